"""Shapes and text at given places, written as SVG or as a matplotlib figure. y runs downwards."""

import dataclasses
import functools
import html
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cnnlab import files
from cnnlab.errors import UsageError
from cnnlab.report import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[float, float]

INK, GREY = "#1c2128", "#57606a"
UNITS_PER_INCH = canvas.DOTS_PER_INCH / 2
_FONTS = "'Helvetica Neue', Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif"
_ARC = 0.448  # Control points this share of the radius from a corner make a quarter circle.


@dataclasses.dataclass(frozen=True)
class Shape:
    """A line through points or, with a `fill`, a polygon. `radius` rounds its corners."""

    points: Sequence[Point]
    stroke: str = "none"
    fill: str = "none"
    radius: float = 0
    width: float = 1
    is_dashed: bool = False

    def moved(self, right: float, down: float) -> Shape:
        return dataclasses.replace(self, points=[(x + right, y + down) for x, y in self.points])

    def steps(self) -> Iterator[tuple[str, list[Point]]]:
        """The outline, as the commands M, L, C and Z of an SVG path."""
        points, is_closed = self.points, self.fill != "none"
        for i, corner in enumerate(points):
            command = "L" if i else "M"
            if not self.radius or (not is_closed and i in (0, len(points) - 1)):
                yield command, [corner]
                continue
            before, after = points[i - 1], points[(i + 1) % len(points)]
            radius = min(self.radius, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
            yield command, [_towards(corner, before, radius)]
            controls = [_towards(corner, other, _ARC * radius) for other in (before, after)]
            yield "C", [*controls, _towards(corner, after, radius)]
        if is_closed:
            yield "Z", []


@dataclasses.dataclass(frozen=True)
class Text:
    """One line, with its baseline at `y`. `hint` is what a browser shows under the pointer."""

    words: str
    x: float
    y: float
    size: float = 11
    colour: str = INK
    is_bold: bool = False
    anchor: Literal["start", "middle"] = "middle"
    hint: str = ""

    def moved(self, right: float, down: float) -> Text:
        return dataclasses.replace(self, x=self.x + right, y=self.y + down)

    @property
    def width(self) -> float:
        """In matplotlib's font, which is wider than those that a browser is asked for."""
        return self.size * sum(_advance(character, self.is_bold) for character in _printable(self.words))


Mark = Shape | Text


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Drawing:
    """The picture of a network. A notebook shows it.

    Attributes:
        title: the network's name.
        width: in CSS pixels.
        height: in CSS pixels.
        marks: its shapes and text, from back to front.

    Example:
        >>> from cnnlab import create_model
        >>> from cnnlab.report.diagram import draw_network
        >>> picture = draw_network(create_model("mlp"), (28, 28, 1))
        >>> picture.svg().startswith("<svg")
        True
    """

    title: str
    width: int
    height: int
    marks: Sequence[Mark]

    def svg(self) -> str:
        """One `<svg>` element, for a file or a page. Its words are text, which can be searched and edited."""
        opening = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" '
            f'width="{self.width}" height="{self.height}" style="max-width: 100%; height: auto" '
            f'role="img" aria-label="The layers of {_escape(self.title)}" '
            f'font-family="{_FONTS}" stroke-linejoin="round">'
        )
        ground = f'<rect width="{self.width}" height="{self.height}" fill="#fff"/>'
        marks = (_svg_shape(mark) if isinstance(mark, Shape) else _svg_text(mark) for mark in self.marks)
        return "\n".join([opening, ground, *marks, "</svg>\n"])

    def figure(self) -> Figure:
        """The same picture as a matplotlib figure."""
        from matplotlib.patches import PathPatch
        from matplotlib.path import Path as Outline

        codes = {"M": Outline.MOVETO, "L": Outline.LINETO, "C": Outline.CURVE4, "Z": Outline.CLOSEPOLY}
        points_per_unit = 72 / UNITS_PER_INCH
        figure = canvas.blank(self.width / UNITS_PER_INCH, self.height / UNITS_PER_INCH)
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        for mark in self.marks:
            if isinstance(mark, Text):
                axes.text(
                    mark.x,
                    mark.y,
                    canvas.plain(_printable(mark.words), longest=len(mark.words)),
                    size=mark.size * points_per_unit,
                    color=mark.colour,
                    weight="bold" if mark.is_bold else "normal",
                    ha="center" if mark.anchor == "middle" else "left",
                )
                continue
            steps = [(point, codes[step]) for step, points in mark.steps() for point in points or [(0, 0)]]
            patch = PathPatch(
                Outline([point for point, _ in steps], [code for _, code in steps]),
                facecolor=mark.fill,
                edgecolor=mark.stroke,
                linewidth=mark.width * points_per_unit,
                linestyle=(0, (3, 2.5)) if mark.is_dashed else "-",
                joinstyle="round",
            )
            axes.add_artist(patch)
        return figure

    def save(self, path: files.Location) -> None:
        """Writes the picture to a file.

        Args:
            path: ends in .svg, .png or .pdf, which chooses the format.
        """
        match Path(path).suffix.lower():
            case ".svg":
                files.write_output(path, self.svg())
            case ".png":
                files.write_output(path, canvas.png(self.figure()))
            case ".pdf":
                files.write_output(path, canvas.pdf(self.figure()))
            case _:
                raise UsageError(f"A picture's file must end in .svg, .png or .pdf, which {path} does not.")

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Picture of {self.title}, {self.width}x{self.height}>"


def rectangle(left: float, top: float, right: float, bottom: float) -> list[Point]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _towards(start: Point, goal: Point, distance: float) -> Point:
    share = distance / math.dist(start, goal) if distance else 0
    return start[0] + share * (goal[0] - start[0]), start[1] + share * (goal[1] - start[1])


@functools.cache
def _advance(character: str, is_bold: bool) -> float:
    """A character's width as a share of the font's size. One that the font lacks counts as a square."""
    from matplotlib import font_manager

    wanted = font_manager.FontProperties(family=["DejaVu Sans"], weight="bold" if is_bold else "normal")
    font = font_manager.get_font(font_manager.findfont(wanted))
    if not font.get_char_index(ord(character)):
        return 1
    font.set_size(100, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 65536 / 100


def _printable(words: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(character if character.isprintable() else " " for character in words)


def _escape(words: str) -> str:
    return html.escape(_printable(words))


def _svg_shape(shape: Shape) -> str:
    steps = (step + " ".join(f"{x:.1f} {y:.1f}" for x, y in points) for step, points in shape.steps())
    dashes = ' stroke-dasharray="4 3"' if shape.is_dashed else ""
    look = f'fill="{shape.fill}" stroke="{shape.stroke}" stroke-width="{shape.width:g}"{dashes}'
    return f'<path d="{"".join(steps)}" {look}/>'


def _svg_text(text: Text) -> str:
    weight = ' font-weight="bold"' if text.is_bold else ""
    look = f'font-size="{text.size:g}" fill="{text.colour}" text-anchor="{text.anchor}"{weight}'
    hint = f"<title>{_escape(text.hint)}</title>" if text.hint else ""
    return f'<text x="{text.x:.1f}" y="{text.y:.1f}" {look}>{_escape(text.words)}{hint}</text>'
