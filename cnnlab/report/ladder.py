"""The result of a ladder: its table of gains, and its staircase."""

import dataclasses
import functools
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnlab import files
from cnnlab.analysis.comparison import Row, successive_differences
from cnnlab.analysis.statistics import Difference
from cnnlab.console import abbreviate, counted
from cnnlab.display import Displayed
from cnnlab.files import Location
from cnnlab.report import canvas
from cnnlab.report.caption import short_trials
from cnnlab.report.grid import Grid
from cnnlab.report.table import Table
from cnnlab.report.tables import format_estimate, format_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LADDER_OUTPUTS = ("ladder.json", "ladder.md", "ladder.tex", "staircase.png", "staircase.pdf")

# By verdict: the words, the colour of the step, and that of its text.
LOOKS = {
    "better": ("a gain", "#9ecae1", "#08519c"),
    "within noise": ("within noise", "#e3e3e3", "#555555"),
    "worse": ("a loss", "#fdbe85", "#a63603"),
    None: ("no verdict", "#f5f5f5", "#555555"),
}
ACCURACY_TICKS = (0, 20, 40, 60, 70, 80, 85, 90, 92, 94, 96, 97, 98, 99, 99.5, 99.8, 99.9)
INCHES_PER_STEP = 0.95
SMALLEST_ERROR = 0.05  # An axis of logarithms has no place for zero.


@dataclasses.dataclass(frozen=True)
class Ladder(Displayed):
    """What each rung gained over the one below it. `climb` and `load_ladder` return one.

    Attributes:
        table: the comparison of all rungs with the first.
        rungs: for each, its "name", "year" and "paper".

    Example:
        >>> import cnnlab
        >>> rungs = [cnnlab.Rung("Softmax", 1958, "Cox", model="softmax")]
        >>> cnnlab.climb(rungs, seeds=1, steps=2, verbose=False).grid.header[:3]
        ['Rung', 'Year', 'Paper']
    """

    table: Table
    rungs: tuple[Mapping[str, Any], ...]

    @property
    def _rows(self) -> list[Row]:
        """From the bottom up. The table may have ranked them."""
        return [self.table[rung["name"]] for rung in self.rungs]

    @functools.cached_property
    def gains(self) -> dict[str, Difference]:
        """By name, a rung's accuracy minus that of the one below, in points. All intervals hold together."""
        return {
            name: change._replace(mean=-change.mean, low=-change.high, high=-change.low)
            for name, change in successive_differences(self._rows).items()
        }

    @functools.cached_property
    def grid(self) -> Grid:
        """The table of rungs, for printing or as Markdown, LaTeX or HTML."""
        rows = []
        for rung, row in zip(self.rungs, self._rows, strict=True):
            gain, rate = self.gains.get(row.label), row.recipe.get("learning_rate")
            cells = [row.label, str(rung["year"]), rung["paper"], f"{rate:g}" if rate else ""]
            cells += [
                format_estimate(row.estimate()),
                format_interval(gain) if gain else "",
                _verdict(row, gain),
            ]
            rows.append([*cells, _budget(row), abbreviate(row.fact("multiply_adds"))])
        header = [
            "Rung",
            "Year",
            "Paper",
            "Rate",
            "Test error %",
            "Gain",
            "Verdict",
            "Epochs x batch",
            "Multiply-adds",
        ]
        return Grid(header, rows, self._caption())

    def staircase(self) -> Figure:
        """Each rung as a step at its accuracy. Halving the error is the same height anywhere."""
        figure = canvas.blank(max(7, 1 + INCHES_PER_STEP * len(self.rungs)), 6)
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        errors = {row.label: _error(row) for row in self._rows}
        known = [error for error in errors.values() if error] or [50]
        floor, ceiling = min(100, 1.4 * max(known)), min(known) / 1.7
        for place, (name, error) in enumerate(errors.items()):
            if error:
                self._draw_step(axes, place, name, error, floor)

        names = [f"{_wrapped(rung['name'])}\n{rung['year']}" for rung in self.rungs]
        axes.set_xticks(range(len(names)), names, fontsize=9)
        axes.set_yscale("log")
        axes.set_yticks([100 - tick for tick in ACCURACY_TICKS], [f"{tick:g}" for tick in ACCURACY_TICKS])
        axes.minorticks_off()
        axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(floor, ceiling), ylabel="Test accuracy %")
        axes.tick_params(axis="x", length=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(self._title(), loc="left")
        handles, labels = axes.get_legend_handles_labels()
        if distinct := dict(zip(labels, handles, strict=True)):
            title = "Points over the step before,\nwith a 95% interval"
            axes.legend(
                distinct.values(), distinct, title=title, loc="upper left", frameon=False, alignment="left"
            )
        return figure

    def save(self, folder: Location) -> None:
        """Writes ladder.md, ladder.tex, staircase.png and staircase.pdf.

        Args:
            folder: where to write them. Earlier files of those names are replaced.
        """
        folder, figure = Path(folder).expanduser(), self.staircase()
        files.write_text(folder / "ladder.md", self.grid.markdown())
        files.write_text(folder / "ladder.tex", self.grid.latex())
        files.write_bytes(folder / "staircase.png", canvas.png(figure))
        files.write_bytes(folder / "staircase.pdf", canvas.pdf(figure))

    def __str__(self) -> str:
        return str(self.grid)

    def __repr__(self) -> str:
        return f"<Ladder of {counted(len(self.rungs), 'rung')} on {self.table.dataset}>"

    def _draw_step(self, axes: Axes, place: int, name: str, error: float, floor: float) -> None:
        gain = self.gains.get(name)
        words, fill, ink = LOOKS[gain.verdict if gain else None]
        axes.bar(place, error - floor, 1, floor, color=fill, edgecolor="white", label=words if gain else None)
        axes.hlines(error, place - 0.5, place + 0.5, color=ink, linewidth=2)
        text: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "color": ink}
        axes.annotate(f"{100 - error:.1f}", (place, error), (0, -15), fontsize=11, weight="bold", **text)
        if gain:
            interval = f"{gain.mean:+.1f}\n{gain.low:+.1f} to {gain.high:+.1f}"
            axes.annotate(interval, (place, error), (0, 6), fontsize=8, **text)

    def _title(self) -> str:
        """With the length of the runs, on which a gain depends as much as on the data."""
        epochs = sorted({row.fact("epochs") for row in self._rows if row.results})
        lengths = " or ".join(f"{count:g}" for count in epochs)
        title = f"What each idea gained on {canvas.plain(self.table.dataset)}"
        return f"{title} (epochs: {lengths})" if epochs else title

    def _caption(self) -> str:
        first = max(self._rows, key=lambda row: len(row.results))
        if not first.counted:
            return ""
        return (
            f"Top-1 error on the {first.fact('test_examples'):,} test images of {self.table.dataset}, over "
            f"{counted(len(first.results), 'seed')}. A gain is in points over the rung before, with paired "
            "intervals that all hold together at 95%. Each rate was chosen on validation data, with one "
            f"further seed{short_trials(self.table)}."
        )


def _budget(row: Row) -> str:
    return f"{row.fact('epochs'):g} x {row.recipe['batch_size']}" if row.results else ""


def _wrapped(name: str) -> str:
    return textwrap.fill(canvas.plain(name), 12, break_on_hyphens=False)


def _error(row: Row) -> float | None:
    estimate = row.estimate()
    return max(estimate.mean, SMALLEST_ERROR) if estimate else None


def _verdict(row: Row, gain: Difference | None) -> str:
    words = [LOOKS[gain.verdict][0]] if gain else []
    for status, said in ("diverged", "diverged"), ("chance", "at chance"):
        if row.having(status):
            words.append(f"{len(row.having(status))} of {len(row.results)} {said}")
    return row.failure or "; ".join(words)
