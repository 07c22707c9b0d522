"""Cuts a network's graph into stages that follow one another, and folds those that repeat."""

import dataclasses
import itertools
from collections.abc import Hashable, Sequence

from cnnlab.analysis.nodes import Node

MOST_UNFOLDED = 40  # A network of more nodes has its repeats folded.
LONGEST_PERIOD = 8
LONG_STRETCH = 10


@dataclasses.dataclass(frozen=True)
class Stage:
    """Nodes that read only each other and the output of the stage before. The last is the stage's output.

    Attributes:
        nodes: in the order of computation.
        times: how often these nodes come in a row.
        last: their counterparts in the last of those repeats.
    """

    nodes: Sequence[Node]
    times: int
    last: Sequence[Node]


def find_stages(nodes: Sequence[Node]) -> list[Stage]:
    """A stage is the image, a layer, a block, a repeat, or a long stretch of branches outside any block."""
    parts = _keep_blocks_whole(_cut(nodes))
    found = _fold(parts) if len(nodes) > MOST_UNFOLDED else [Stage(part, 1, part) for part in parts]
    stages = []
    for (is_repeat, block), group in itertools.groupby(found, lambda s: (s.times > 1, block_of(s.nodes))):
        neighbours = list(group)
        if not is_repeat and (block or any(len(stage.nodes) > LONG_STRETCH for stage in neighbours)):
            joined = [node for stage in neighbours for node in stage.nodes]
            stages.append(Stage(joined, 1, joined))
        else:
            stages += neighbours
    return stages


def block_of(nodes: Sequence[Node]) -> tuple[str, ...]:
    """The path of the innermost module that holds the layers among these nodes."""
    blocks = [node.block for node in nodes if node.name] or [node.block for node in nodes]
    levels = zip(*blocks, strict=False)
    return tuple(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))


def _cut(nodes: Sequence[Node]) -> list[list[Node]]:
    """Cuts after each node that no link passes by."""
    last_reader = {source: number for number, node in enumerate(nodes) for source in node.inputs}
    parts, part, farthest = [], [], 0
    for number, node in enumerate(nodes):
        part.append(node)
        if farthest <= number:
            parts.append(part)
            part = []
        farthest = max(farthest, last_reader.get(node, 0))
    return parts


def _keep_blocks_whole(parts: list[list[Node]]) -> list[list[Node]]:
    """Undoes the cuts inside each short block, so that no repeat starts in the middle of one."""
    kept = []
    for block, group in itertools.groupby(parts, block_of):
        inside = list(group)
        if block and sum(map(len, inside)) <= LONG_STRETCH:
            kept.append(list(itertools.chain(*inside)))
        else:
            kept += inside
    return kept


def _fold(parts: list[list[Node]]) -> list[Stage]:
    patterns = [_pattern(part) for part in parts]

    def repeats(start: int, period: int) -> int:
        end = start + period
        while end < len(parts) and patterns[end] == patterns[end - period]:
            end += 1
        return (end - start) // period

    stages, start = [], 0
    while start < len(parts):
        period, times = 1, 1
        for candidate in range(1, LONGEST_PERIOD + 1):
            count = repeats(start, candidate)
            if count > 1 and count * candidate > times * period:
                period, times = candidate, count
        end = start + period * times
        first = list(itertools.chain(*parts[start : start + period]))
        last = list(itertools.chain(*parts[end - period : end]))
        stages.append(Stage(first, times, last))
        start = end
    return stages


def _pattern(part: list[Node]) -> Hashable:
    """All that is drawn of these nodes but their names. A concatenation that adds to its input may grow."""
    places = {node: number for number, node in enumerate(part)}
    pattern = []
    for node in part:
        grows = node.kind == "concatenate" and any(source not in places for source in node.inputs)
        links = tuple((places.get(source), source in node.resized) for source in node.inputs)
        shape = node.shape[:-1] if grows else node.shape
        pattern.append((node.operation, node.window, node.strides, shape, links))
    return len(block_of(part)), *pattern
