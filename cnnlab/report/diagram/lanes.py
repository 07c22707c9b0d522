"""Puts the nodes of a stage on a grid. The main path has lane 0, and each branch a lane of its own."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from cnnlab.analysis.nodes import Node


class Cell(NamedTuple):
    """Lanes below 0 lie above the main path. The output of the stage before is in column -1."""

    column: int
    lane: int


@dataclasses.dataclass(frozen=True)
class Link:
    """A line from one cell to another, which passes the columns between them in `lane`."""

    start: Cell
    end: Cell
    lane: int
    is_resized: bool

    def lane_at(self, column: int) -> int:
        if column <= self.start.column:
            return self.start.lane
        return self.end.lane if column >= self.end.column else self.lane


def arrange(nodes: Sequence[Node]) -> tuple[dict[Cell, Node], list[Link]]:
    """No two nodes share a cell, and no link passes through a cell that holds a node or another link."""
    entry = nodes[0].inputs[:1]  # The image has none.
    everything = [*entry, *nodes]
    # Each node comes as late as it can, so that the ends of branches line up.
    steps_left = {nodes[-1]: 0}
    for node in reversed(everything[:-1]):
        steps_left[node] = 1 + max(steps_left[reader] for reader in node.readers)
    columns = {node: steps_left[everything[0]] - steps - len(entry) for node, steps in steps_left.items()}

    order = {node: number for number, node in enumerate(nodes)}
    main, *branches = _paths(everything) or [everything]
    lanes = dict.fromkeys(main, 0)
    link_lanes = dict.fromkeys(itertools.pairwise(main), 0)
    taken = {Cell(column, 0) for column in range(columns[main[-1]] + 1)}
    # Short branches come first, so that they lie inside the long ones.
    for branch in sorted(branches, key=lambda branch: columns[branch[-1]] - columns[branch[0]]):
        first, *between, last = branch
        is_above = last.kind == "add" or not between or order[between[0]] < order[main[1]]
        span = range(columns[first] + 1, columns[last])
        candidates = itertools.count(-1, -1) if is_above else itertools.count(1)
        lane = next(lane for lane in candidates if taken.isdisjoint(Cell(column, lane) for column in span))
        taken.update(Cell(column, lane) for column in span)
        lanes.update(dict.fromkeys(between, lane))
        link_lanes.update(dict.fromkeys(itertools.pairwise(branch), lane))

    cells = {node: Cell(columns[node], lane) for node, lane in lanes.items()}
    links = []
    for (source, reader), lane in link_lanes.items():
        if columns[reader] == columns[source] + 1:
            lane = lanes[reader]
        links.append(Link(cells[source], cells[reader], lane, source in reader.resized))
    return {cells[node]: node for node in nodes}, links


def _paths(nodes: Sequence[Node]) -> list[list[Node]]:
    """Paths that hold each link once. The first runs from end to end, and each other joins earlier ones."""
    readers = collections.defaultdict(list)
    for node in nodes[1:]:
        for source in node.inputs:
            readers[source].append(node)

    # The main path is the longest, but it keeps to the maps: a gate that is computed from them is a branch.
    lengths: dict[Node, int] = {}
    before_maps: set[Node] = set()
    for node in reversed(nodes):
        if any(reader.pixels > 1 or reader in before_maps for reader in readers[node]):
            before_maps.add(node)
        is_gate = node.pixels == 1 and node in before_maps
        lengths[node] = max(map(lengths.__getitem__, readers[node]), default=0) + (-1 if is_gate else 1)

    paths, placed = [], {nodes[0]}
    for node in nodes:
        while readers[node]:
            path = [node]
            while len(path) == 1 or path[-1] not in placed:
                placed.add(path[-1])
                if not readers[path[-1]]:
                    break
                reader = max(readers[path[-1]], key=lengths.__getitem__)
                readers[path[-1]].remove(reader)
                path.append(reader)
            paths.append(path)
    return paths
