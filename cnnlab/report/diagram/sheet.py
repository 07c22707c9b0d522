"""Sets a network's panels in rows, between a title and a legend."""

import bisect
import itertools
import math
from collections.abc import Sequence

import flax.linen as nn

from cnnlab import models
from cnnlab.analysis.nodes import Node
from cnnlab.analysis.stages import find_stages
from cnnlab.analysis.structure import find_nodes
from cnnlab.console import abbreviate
from cnnlab.models.counting import count_traced
from cnnlab.models.softmax import WithoutSoftmax
from cnnlab.models.tracing import Trace, trace
from cnnlab.report.diagram.drawing import GREY, Drawing, Mark, Shape, Text, rectangle
from cnnlab.report.diagram.glyphs import (
    COLOURS,
    SIGNS,
    TIMES,
    Scale,
    shade,
    shorten,
    sign,
    window,
    windows_on,
)
from cnnlab.report.diagram.panels import TRACK, Panel, panels, wire

WIDEST_ROW = 1240
NARROWEST = 500
MARGIN = 20
ROW_GAP = 14
MOST_STRETCH = 60  # Rows are spread to one width, by at most so much between two panels.
LEGEND = {
    "convolution": "convolution",
    "pool": "pooling",
    "dense": "dense",
    "concatenate": "concatenation",
    "other": "other",
    "add": "sum",
    "multiply": "product",
}


def draw_network(model: nn.Module, image_shape: Sequence[int], name: str | None = None) -> Drawing:
    """Draws any linen module, with its feature maps to scale and its branches and shortcuts.

    Args:
        model: the module. It is traced on shapes alone, so it needs no variables.
        image_shape: (height, width, channels).
        name: the picture's title. By default the catalog's name, or else the class's.

    Example:
        >>> draw_network(models.create_model("lenet5"), (32, 32, 1)).title
        'lenet5'
    """
    return draw_traced(trace(model, image_shape), name or name_of(model))


def name_of(model: nn.Module) -> str:
    """The catalog's name for the network if it is that very one, and else its class's."""
    if isinstance(model, WithoutSoftmax):
        model = model.network()
    info = models.identify(model)
    if info and type(model) is info.network and not models.changed_options(model):
        return info.name
    return type(model).__name__


def draw_traced(traced: Trace, name: str) -> Drawing:
    nodes, counts = find_nodes(traced), count_traced(traced)
    stages, scale = find_stages(nodes), Scale.of(nodes)
    rows = _rows([each for stage in stages for each in panels(stage, scale, WIDEST_ROW, stage is stages[-1])])

    title = Text(shorten(name, 60), MARGIN, MARGIN + 16, 20, is_bold=True, anchor="start")
    figures = f"{counts.parameters:,} parameters, {abbreviate(counts.multiply_adds)} multiply-adds"
    subtitle = Text(f"Depth {counts.depth}, {figures}", MARGIN, title.y + 19, 12, GREY, anchor="start")
    body, width, bottom = _stack(rows, subtitle.y + ROW_GAP)
    width = max(width, title.width + 2 * MARGIN)
    legend, bottom = _legend(nodes, scale, bottom + 2 * ROW_GAP, width)
    return Drawing(name, math.ceil(width), math.ceil(bottom + MARGIN), [title, subtitle, *body, *legend])


def _rows(parts: Sequence[Panel]) -> list[list[Panel]]:
    """The fewest rows that hold the panels, and as narrow as so few can be."""

    def fill(widest: float) -> list[list[Panel]]:
        rows, width = [[parts[0]]], parts[0].width
        for before, panel in itertools.pairwise(parts):
            if before.is_continued or width + panel.width > widest:
                rows.append([])
                width = 0
            rows[-1].append(panel)
            width += panel.width
        return rows

    fewest = len(fill(WIDEST_ROW))
    return fill(bisect.bisect_left(range(WIDEST_ROW), True, key=lambda widest: len(fill(widest)) <= fewest))


def _stack(rows: list[list[Panel]], top: float) -> tuple[list[Mark], float, float]:
    """The marks of all rows and of the lines that lead from each to the next; their width and bottom."""
    widest = max(NARROWEST, *(sum(panel.width for panel in row) for row in rows))
    lines = max(len(row[-1].outlets) for row in rows)
    edge = MARGIN + TRACK * (lines + 1) if lines else MARGIN
    marks: list[Mark] = []
    leaving: list[tuple[float, float]] = []
    for row in rows:
        # The topmost line turns last and so comes back lowest. That way no two of them cross.
        returns = [top + TRACK * number for number in reversed(range(len(leaving)))]
        if leaving:
            top = returns[0] + ROW_GAP
        axis = top + max(panel.above for panel in row)
        for number, ((x, y), back, inlet) in enumerate(zip(leaving, returns, row[0].inlets, strict=True)):
            right, left = x + TRACK * (len(leaving) - number + 1), edge - TRACK * (number + 2)
            corners = [(right, y), (right, back), (left, back), (left, axis + inlet)]
            marks.append(wire([(x, y), *corners, (edge, axis + inlet)]))

        spare = widest - sum(panel.width for panel in row)
        stretch = min(MOST_STRETCH, spare / max(1, len(row) - 1))
        x = edge
        for panel in row:
            if panel is not row[0] and stretch:
                marks.append(wire([(x, axis), (x + stretch, axis)]))
                x += stretch
            marks += [mark.moved(x, axis) for mark in panel.marks]
            x += panel.width
        leaving = [(x, axis + outlet) for outlet in row[-1].outlets]
        top = axis + max(panel.below for panel in row) + ROW_GAP
    return marks, widest + 2 * edge, top - ROW_GAP


def _legend(nodes: Sequence[Node], scale: Scale, y: float, width: float) -> tuple[list[Mark], float]:
    """The keys of what this picture holds, and their last baseline."""
    kinds = {node.kind for node in nodes}
    keys: list[tuple[list[Mark], str]] = []
    for kind, colour in COLOURS.items():
        if kind in kinds and kind in LEGEND:
            keys.append(
                ([Shape(rectangle(-6, -6, 6, 6), shade(colour, -0.45), colour, 2, 0.8)], LEGEND[kind])
            )
    keys += [(sign(kind, 7).marks, LEGEND[kind]) for kind in SIGNS if kind in kinds]
    if any(windows_on(node, scale) for node in nodes):
        keys.append(([window(11, 16)], "the next layer's window"))
    if any(node.resized for node in nodes):
        keys.append(([wire([(-8, 0), (10, 0)], is_dashed=True)], "resized without weights"))

    marks: list[Mark] = []
    x = float(MARGIN)
    for key, words in keys:
        text = Text(words, 21, 0, colour=GREY, anchor="start")
        if x + text.x + text.width > width - MARGIN:
            x, y = MARGIN, y + 20
        marks += [*(mark.moved(x + 7, y - 4) for mark in key), text.moved(x, y)]
        x += text.x + text.width + 16
    note = f"Sizes are height {TIMES} width {TIMES} channels."
    if any(max(node.strides, default=1) > 1 for node in nodes):
        note += " /2 is a stride."
    note += " Activations and normalisation are not drawn."
    return [*marks, Text(note, MARGIN, y + 20, 10, GREY, anchor="start")], y + 20
