"""What all figures share. They are matplotlib `Figure` objects, made without pyplot or its global state.

Margins are set in inches, since a layout engine would draw every figure twice. A panel is about as wide as
a phone, so that a page can show it unshrunk.
"""

import functools
import io
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL_WIDTH, PANEL_HEIGHT = 4.6, 3.3
DOTS_PER_INCH = 150
LEGEND_LINE = 0.19
LONGEST_LABEL = 56
MARKERS = "osD^vP*"  # Seven of them and ten colours tell 70 series apart.
DASHES = ("-", "--", ":", "-.")
PERCENT_TICKS = (0, 0.5, 1, 2, 5, 10, 20, 50, 100)


def blank(width: float, height: float) -> Figure:
    """An empty figure that also shows itself as the last value of a notebook's cell."""
    from matplotlib.figure import Figure

    figure = Figure((width, height), DOTS_PER_INCH)
    figure._repr_png_ = functools.partial(png, figure)  # type: ignore[attr-defined]
    return figure


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def pdf(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes at a place that is given in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def panels(
    titles: Sequence[str], legend: Sequence[tuple[str, dict[str, Any]]] = (), room: float = 0
) -> Figure:
    """Panels side by side, over a legend of (label, line style) that the figure grows to hold.

    `room` is more inches below the panels, for long tick labels.
    """
    from matplotlib.lines import Line2D

    labels = [plain(label) for label, _ in legend]
    width = PANEL_WIDTH * len(titles)
    columns = max(1, int(width / (0.65 + 0.07 * max(map(len, labels), default=0))))
    below = LEGEND_LINE * -(-len(labels) // columns) + 0.1 + room
    figure = blank(width, PANEL_HEIGHT + below)
    for number, title in enumerate(titles):
        axes = place(figure, number * PANEL_WIDTH + 0.75, below + 0.5, PANEL_WIDTH - 1, PANEL_HEIGHT - 0.85)
        axes.set_title(plain(title), fontsize=11, y=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.9")
        axes.set_axisbelow(True)
    if legend:
        handles = [Line2D([], [], **line) for _, line in legend]
        # The space keeps a label that starts with an underscore from being left out.
        spaced = [f" {label}" for label in labels]
        options = {"fontsize": 9, "frameon": False, "columnspacing": 1, "handletextpad": 0.2}
        figure.legend(handles, spaced, loc="lower center", ncols=columns, **options)
    return figure


def style(number: int) -> dict[str, Any]:
    """The look of a series. A row of a comparison keeps it in all figures."""
    dashes = DASHES[number // 10 % len(DASHES)]
    return {"color": f"C{number % 10}", "marker": MARKERS[number % len(MARKERS)], "linestyle": dashes}


def plain(text: str, longest: int = LONGEST_LABEL) -> str:
    """Anyone's text as one short line in which dollars start no formula and the font has every character."""
    from matplotlib import font_manager

    text = " ".join(text.split())
    if len(text) > longest:  # The end is kept, since that is where the rows of a sweep differ.
        text = f"{text[: longest // 2]}…{text[-(longest - 1 - longest // 2) :]}"
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(c if font.get_char_index(ord(c)) else "?" for c in text).replace("$", r"\$")


def scale_percentages(panels: Sequence[Axes]) -> None:
    """One scale for all panels. It is logarithmic above 1% if the errors differ so much that they need it."""
    spans = [axes.dataLim.intervaly for axes in panels if axes.has_data()]
    if not spans:
        return
    low, high = max(0, min(itertools.chain(*spans))), max(itertools.chain(*spans))
    for axes in panels:
        if high > 8 * max(low, 1):
            axes.set_yscale("symlog", linthresh=1, linscale=0.5)
            axes.set_yticks(PERCENT_TICKS, [f"{tick:g}" for tick in PERCENT_TICKS])
            axes.minorticks_off()
            axes.set_ylim(0.85 * low - 0.05, 1.15 * high)
        else:
            margin = 0.07 * (high - low) or 0.5
            axes.set_ylim(low - margin, high + margin)


def evenly(total: int, most: int) -> list[int]:
    """Up to `most` of so many positions, with the first and the last.

    >>> evenly(10, 4), evenly(2, 4)
    ([0, 3, 6, 9], [0, 1])
    """
    return np.linspace(0, total - 1, min(total, most)).round().astype(int).tolist()


def say(axes: Axes, message: str) -> None:
    """Fills a panel that has nothing to show."""
    axes.text(0.5, 0.5, message, ha="center", va="center", color="0.35", transform=axes.transAxes)
    axes.set_axis_off()
