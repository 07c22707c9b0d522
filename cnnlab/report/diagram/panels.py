"""Draws a stage: its nodes in their columns and lanes, the links between them, and a frame around a block."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

from cnnlab.analysis.stages import Stage, block_of
from cnnlab.report.diagram.drawing import Mark, Point, Shape, rectangle
from cnnlab.report.diagram.frames import HEADING, PADDING, PILE, frame, heading
from cnnlab.report.diagram.glyphs import SIGN_RADIUS, SIGNS, Scale, glyph
from cnnlab.report.diagram.lanes import Cell, Link, arrange

WIRE = "#4a5460"
GAP = 12  # Between columns.
TRACK = 7  # What a gap grows by for each upright line in it.
LANE_GAP = 10


@dataclasses.dataclass(frozen=True)
class Panel:
    """A stage, or as much of it as fits a row. Its main path is at y = 0, and its left edge at x = 0.

    `inlets` and `outlets` are the y, from the top, at which lines cross its left and right edge.
    """

    marks: list[Mark]
    width: float
    above: float
    below: float
    inlets: list[float]
    outlets: list[float]
    is_continued: bool


def wire(points: Sequence[Point], is_dashed: bool = False) -> Shape:
    return Shape(points, WIRE, radius=7, width=1.2, is_dashed=is_dashed)


def panels(stage: Stage, scale: Scale, widest: float, is_last: bool) -> list[Panel]:
    """One panel, or several if the stage is wider than `widest`."""
    grid = _Grid(stage, scale, is_last)
    return [grid.panel(columns) for columns in grid.split(widest)]


class _Grid:
    def __init__(self, stage: Stage, scale: Scale, is_last: bool) -> None:
        self.stage, self.block, self.is_last = stage, block_of(stage.nodes), is_last
        self.nodes, links = arrange(stage.nodes)
        lasts = dict(zip(stage.nodes, stage.last, strict=True))
        self.glyphs = {cell: glyph(node, lasts[node], self.block, scale) for cell, node in self.nodes.items()}
        self.count = 1 + max(cell.column for cell in self.nodes)
        self.cells: list[list[Cell]] = [[] for _ in range(self.count)]
        for cell in self.nodes:
            self.cells[cell.column].append(cell)
        self.widths = [max(self.glyphs[cell].width for cell in cells) for cells in self.cells]

        # For the gap before each column: the links that cross it, and the cells at which they fork or meet.
        self.crossing: list[list[Link]] = [[] for _ in range(self.count)]
        self.tracks: list[list[Cell]] = [[] for _ in range(self.count)]
        for link in links:
            for column in range(link.start.column + 1, link.end.column + 1):
                self.crossing[column].append(link)
        self.drops = {link for link in links if self._can_drop(link)}
        for column, crossing in enumerate(self.crossing):
            turns = {self._turn(link, column) for link in crossing}
            self.tracks[column] = sorted(cell for cell in turns if cell is not None)

    def _can_drop(self, link: Link) -> bool:
        """Whether the link can enter a sign straight from above or below."""
        column, lane = link.end.column, link.lane_at(link.end.column - 1)
        if self.nodes[link.end].kind not in SIGNS or lane == link.end.lane:
            return False
        low, high = sorted([lane, link.end.lane])
        passing = [other.lane for other in self.crossing[column] if other.end.column > column]
        holding = [cell.lane for cell in self.cells[column] if cell != link.end]
        return lane not in passing and not any(low <= other <= high for other in holding)

    def _turn(self, link: Link, column: int) -> Cell | None:
        """If the link changes lanes before this column, the cell whose upright line it takes."""
        before, after = link.lane_at(column - 1), link.lane_at(column)
        if before == after or (column == link.end.column and link in self.drops):
            return None
        if column == link.end.column and len(self.nodes[link.end].inputs) > 1:
            return link.end
        return link.start

    def _gap(self, column: int) -> float:
        return GAP + TRACK * len(self.tracks[column])

    def split(self, widest: float) -> list[range]:
        """Runs of columns of about one width. Each ends where few lines cross."""
        ends = [0, *itertools.accumulate(self._gap(c) + self.widths[c] for c in range(self.count))]
        runs, start = [], 0
        while ends[-1] - ends[start] > widest and start < self.count - 1:
            rest = ends[-1] - ends[start]
            goal = ends[start] + rest / -(-rest // widest)
            costs: dict[int, float] = {}
            for stop in range(start + 1, self.count):
                if costs and ends[stop] - ends[start] > widest:
                    break
                lines = len({link.lane_at(stop - 1) for link in self.crossing[stop]})
                costs[stop] = lines + 5 * abs(ends[stop] - goal) / widest
            runs.append(range(start, min(costs, key=costs.__getitem__)))
            start = runs[-1].stop
        return [*runs, range(start, self.count)]

    def panel(self, columns: range) -> Panel:
        cells = [cell for column in columns for cell in self.cells[column]]
        links = list(dict.fromkeys(link for column in columns for link in self.crossing[column]))
        heights, above, below = self._heights(columns)
        titles = heading(self.stage, is_continued=columns.start > 0)
        content = sum(self._gap(column) + self.widths[column] for column in columns)
        width = content
        if titles:
            width = GAP + max(content + PADDING, titles[-1].x + titles[-1].width + PADDING)

        gaps, centres, x = {}, {}, (width - content + GAP - PADDING) / 2 if titles else 0
        for column in columns:
            gaps[column] = x
            centres[column] = x + self._gap(column) + self.widths[column] / 2
            x += self._gap(column) + self.widths[column]

        marks: list[Mark] = []
        if titles:
            above, below = above + PADDING + HEADING, below + PADDING / 2
            marks += frame(self.stage, rectangle(GAP, -above, width, below))
            marks += [title.moved(GAP, -above) for title in titles]
            if self.stage.times > 1:
                width, below = width + PILE, below + PILE
        for cell in cells:
            marks += [
                mark.moved(centres[cell.column], heights[cell.lane]) for mark in self.glyphs[cell].marks
            ]
        for link in links:
            marks += self._link(link, columns, gaps, centres, heights, width)

        outlets = {link.lane_at(columns[-1]) for link in links if link.end.column >= columns.stop}
        is_continued = columns.stop < self.count
        leaving = self.crossing[columns.stop] if is_continued else []
        for cell in self.cells[columns[-1]]:
            starts_here = any(link.start == cell for link in leaving)
            if starts_here or not (is_continued or self.is_last):
                start = centres[cell.column] + self.glyphs[cell].outlet
                marks.append(wire([(start, heights[cell.lane]), (width, heights[cell.lane])]))
                outlets.add(cell.lane)
        inlets = {link.lane_at(columns.start - 1) for link in self.crossing[columns.start]}
        ports = [[heights[lane] for lane in sorted(lanes)] for lanes in (inlets, outlets)]
        return Panel(marks, width, above, below, ports[0], ports[1], is_continued)

    def _heights(self, columns: range) -> tuple[dict[int, float], float, float]:
        """The y of each lane, as near the main one as it can be, and how far all reach up and down."""
        extents: dict[int, dict[int, tuple[float, float]]] = collections.defaultdict(dict, {0: {}})
        for column in columns:
            for link in self.crossing[column]:
                extents.setdefault(link.lane_at(column - 1), {})
                drops_here = column == link.end.column and link in self.drops
                extents[link.lane_at(column - 1 if drops_here else column)][column] = 1, 1
            for cell in self.cells[column]:
                extents[cell.lane][column] = self.glyphs[cell].above, self.glyphs[cell].below

        heights, reaches = {0: 0.0}, []
        for direction in -1, 1:
            outer, inner = (0, 1) if direction < 0 else (1, 0)
            skyline = {column: extent[outer] for column, extent in extents[0].items()}
            y = 0.0
            for lane in sorted((lane for lane in extents if lane * direction > 0), key=abs):
                own = extents[lane].items()
                needs = [skyline.get(column, 0) + LANE_GAP + extent[inner] for column, extent in own]
                y = max([y + 2 * LANE_GAP, *needs])
                skyline.update({column: y + extent[outer] for column, extent in own})
                heights[lane] = direction * y
            reaches.append(max([y, *skyline.values()]))
        return heights, reaches[0], reaches[1]

    def _link(
        self,
        link: Link,
        columns: range,
        gaps: dict[int, float],
        centres: dict[int, float],
        heights: dict[int, float],
        width: float,
    ) -> list[Mark]:
        first, last = max(link.start.column + 1, columns.start), min(link.end.column, columns[-1])
        y = heights[link.lane_at(first - 1)]
        x = centres[first - 1] + self.glyphs[link.start].outlet if first > columns.start else 0
        points = [(x, y)]
        for column in range(first, last + 1):
            if turn := self._turn(link, column):
                x = gaps[column] + TRACK * (1 + self.tracks[column].index(turn))
                points += [(x, y), (x, heights[link.lane_at(column)])]
                y = points[-1][1]
        if link.end.column not in columns:
            return [wire([*points, (width, y)], link.is_resized)]
        x, goal = centres[last], heights[link.end.lane]
        if link in self.drops:
            direction = (0, 1 if goal > y else -1)
            points.append((x, y))
            tip = x, goal - direction[1] * SIGN_RADIUS
        else:
            direction, tip = (1, 0), (x + self.glyphs[link.end].inlet, y)
        return _arrow(points, tip, direction, link.is_resized)


def _arrow(points: list[Point], tip: Point, direction: tuple[int, int], is_dashed: bool) -> list[Mark]:
    right, down = direction
    x, y = tip[0] - 6 * right, tip[1] - 6 * down
    head = [tip, (x + 3 * down, y + 3 * right), (x - 3 * down, y - 3 * right)]
    return [wire([*points, (x, y)], is_dashed), Shape(head, fill=WIRE)]
