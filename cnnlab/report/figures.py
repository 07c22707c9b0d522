"""Charts of runs and comparisons. Save one with `figure.savefig(path)`, or let a notebook show it."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnlab.analysis.comparison import Record, Row, sweep_lines
from cnnlab.analysis.statistics import Estimate
from cnnlab.console import abbreviate
from cnnlab.errors import UsageError, check_choice
from cnnlab.report.canvas import evenly, panels, plain, say, scale_percentages, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from cnnlab.report.table import Table

CURVES = {"train_error": "Training error", "validation_error": "Validation error"}
FACTS = {"year": "year", "parameters": "parameters", "multiply_adds": "multiply-adds"}
MOST_NAMED_ROWS = 30
NAMED_OF_MANY = 9
GREY: dict[str, Any] = {"color": "0.75", "zorder": 1}
MOST_NAMED_TICKS = 22
MOST_SWEPT_TICKS = 7
SPLITS = {"training": "train", "validation": "validation"}


def learning_curves(table: Table, curves: Sequence[str] = tuple(CURVES)) -> Figure:
    """Each row's error by epoch: the mean over its seeds, in a band from the lowest to the highest."""
    for key in curves:
        check_choice("curve", key, CURVES)
    named, others = _looks([row for row in table.rows if any(row.histories)], table)
    figure = panels([CURVES[key] for key in curves], _legend(named, others, GREY))
    for axes, key in zip(figure.axes, curves, strict=True):
        for row, look in named:
            _draw_curve(axes, _histories(row), key, look)
        _draw_grey_lines(axes, [_curve(_histories(row), key)[:2] for row in others])
        axes.set(xlabel="Epoch", ylabel="Error %")
        if not axes.has_data():
            say(axes, f"No {CURVES[key].lower()} was logged.")
    scale_percentages(figure.axes)
    return figure


def error_against(table: Table, fact: str) -> Figure:
    """Test error against "year", "parameters" or "multiply_adds". Bars are one standard deviation."""
    check_choice("fact", fact, FACTS)
    named, others = _looks([row for row in table.rows if row.fact(fact) and row.estimate()], table)
    named = [(row, dict(look, linestyle="")) for row, look in named]
    dots: dict[str, Any] = dict(GREY, marker=".", linestyle="")
    figure = panels([f"Test error against {FACTS[fact]}"], _legend(named, others, dots))
    [axes] = figure.axes
    if not named and not others:
        say(axes, f"No row has both a score and its {FACTS[fact]}.")
        return figure
    for row, look in named:
        axes.errorbar(row.fact(fact), *_error(row), capsize=3, **look)
    if others:
        axes.plot([row.fact(fact) for row in others], [_error(row).mean for row in others], **dots)
    axes.set(xlabel=FACTS[fact].capitalize(), ylabel="Error %")
    low, high = axes.dataLim.intervalx
    if fact == "year":
        axes.set_xlim(low - 2, high + 2)
        axes.locator_params("x", integer=True, nbins=6)
    else:
        decades = [10**n for n in range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 2)]
        axes.set_xscale("log")
        axes.set_xticks(decades, [abbreviate(decade) for decade in decades])
        axes.set_xlim(0.8 * decades[0], 1.2 * decades[-1])
        axes.minorticks_off()
    scale_percentages([axes])
    return figure


def error_against_sweep(table: Table) -> Figure:
    """Test error against the swept option, a line for each model. Bars are one standard deviation.

    For "train_size" that is against the number of training images.
    """
    if table.sweep is None:
        raise UsageError("This table is not a sweep of one numeric recipe option.")
    name = "training images" if table.sweep == "train_size" else table.sweep
    series = sweep_lines(table.rows, table.sweep)
    labels = list(series)
    named = labels if len(labels) <= MOST_NAMED_ROWS else labels[:NAMED_OF_MANY]
    legend = [(label, style(number)) for number, label in enumerate(named)]
    figure = panels([f"Test error against {name}"], legend)
    [axes] = figure.axes
    if not series:
        say(axes, "No row has a score.")
        return figure
    for label, look in legend:
        places, errors = zip(*series[label], strict=True)
        spreads = [error.std or 0 for error in errors]
        axes.errorbar(places, [error.mean for error in errors], spreads, capsize=3, markersize=4, **look)
    unnamed = [series[label] for label in labels[len(named) :]]
    _draw_grey_lines(axes, [([x for x, _ in line], [error.mean for _, error in line]) for line in unnamed])

    values = sorted({place for line in series.values() for place, _ in line})
    if 0 < 8 * values[0] <= values[-1]:
        axes.set_xscale("log")
    if len(values) <= MOST_SWEPT_TICKS:
        axes.set_xticks(values, [f"{value:,g}" for value in values])
        axes.minorticks_off()
    axes.set(xlabel=plain(name), ylabel="Error %")
    scale_percentages([axes])
    return figure


def run_curves(
    history: Sequence[Record], measure: str = "error", splits: Sequence[str] = tuple(SPLITS)
) -> Figure:
    """One run's "error" or "loss" by epoch, from the lines of its metrics.jsonl."""
    check_choice("measure", measure, ("error", "loss"))
    logged = [name for name in splits if any(f"{SPLITS[name]}_{measure}" in record for record in history)]
    looks = {name: style(number) for number, name in enumerate(SPLITS) if name in logged}
    title = measure if len(splits) > 1 else f"{splits[0]} {measure}"
    figure = panels([title.capitalize()], list(looks.items()))
    [axes] = figure.axes
    for name, look in looks.items():
        _draw_curve(axes, [history], f"{SPLITS[name]}_{measure}", look)
    axes.set(xlabel="Epoch", ylabel="Error %" if measure == "error" else "Loss")
    if measure == "error":
        scale_percentages([axes])
    return figure


def run_figures(history: Sequence[Record], result: Record, temperature: float = 1.0) -> list[Figure]:
    """One run's errors and losses. Two losses share a chart only if both are the same cross-entropy."""
    settings = result.get("settings", {})
    is_other_loss = settings.get("recipe", {}).get("loss", "cross_entropy") != "cross_entropy"
    is_other_temperature = result.get("format_version") == 1 and temperature != 1  # It validated at 1.
    if is_other_loss or "loss" in settings.get("code", {}) or is_other_temperature:
        losses = [run_curves(history, "loss", [split]) for split in SPLITS]
    else:
        losses = [run_curves(history, "loss")]
    return [run_curves(history), *(figure for figure in losses if figure.axes[0].has_data())]


def lines(
    series: Mapping[str, Any],
    x: Sequence[Any] | None = None,
    *,
    title: str = "",
    xlabel: str = "",
    ylabel: str = "",
    log: bool = False,
) -> Figure:
    """Named series over `x`, which may be numbers or names, and by default counts from 0."""
    legend = [(name, style(number)) for number, name in enumerate(series)]
    names = [plain(name, 18) for name in (() if x is None else x) if isinstance(name, str)]
    upright = 0.07 * max(map(len, names), default=0)
    figure = panels([title], legend if len(legend) > 1 else (), upright)
    [axes] = figure.axes
    for values, (_, look) in zip(series.values(), legend, strict=True):
        places = np.arange(len(values)) if x is None or names else x
        axes.plot(places, values, markersize=4, markevery=1 + len(values) // 25, **look)
    if names:
        shown = evenly(len(names), MOST_NAMED_TICKS)
        axes.set_xticks(shown, [names[i] for i in shown], fontsize=8.5, rotation=90)
    axes.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    if log and axes.dataLim.ymax > 0:
        axes.set_yscale("log", nonpositive="mask")
    return figure


def _looks(rows: Sequence[Row], table: Table) -> tuple[list[tuple[Row, dict[str, Any]]], list[Row]]:
    """The rows that a legend names, each with its look, and the rest. Of many, it names the first few."""
    labels = [row.label for row in table.rows]
    if len(labels) > MOST_NAMED_ROWS:
        labels = [label for i, label in enumerate(labels) if i < NAMED_OF_MANY or label == table.baseline]
    looks = {label: style(number) for number, label in enumerate(labels)}
    named = [(row, looks[row.label]) for row in rows if row.label in looks]
    return named, [row for row in rows if row.label not in looks]


def _legend(
    named: Sequence[tuple[Row, dict[str, Any]]], others: Sequence[Row], grey: dict[str, Any]
) -> list[tuple[str, dict[str, Any]]]:
    legend = [(row.label, look) for row, look in named]
    return [*legend, (f"{len(others):,} more", grey)] if others else legend


def _error(row: Row) -> Estimate:
    error = row.estimate()
    assert error
    return error


def _histories(row: Row) -> list[Sequence[Record]]:
    """Those of the runs behind the row's mean. If all diverged, what they logged until then."""
    pairs = zip(row.results, row.histories, strict=True)
    return [history for result, history in pairs if result["status"] != "diverged"] or list(row.histories)


def _curve(histories: Sequence[Sequence[Record]], key: str) -> tuple[list[float], ...]:
    """The epochs, and at each the mean, the lowest and the highest."""
    by_epoch = collections.defaultdict(list)
    for history in histories:
        for record in history:
            if key in record:
                by_epoch[record["epoch"]].append(record[key])
    epochs = sorted(by_epoch)
    return epochs, *([reduce(by_epoch[epoch]) for epoch in epochs] for reduce in (statistics.fmean, min, max))


def _draw_curve(axes: Axes, histories: Sequence[Sequence[Record]], key: str, look: dict[str, Any]) -> None:
    epochs, mean, low, high = _curve(histories, key)
    if not epochs:
        return
    axes.plot(epochs, mean, linewidth=1.3, markersize=4, markevery=1 + len(epochs) // 8, **look)
    if len(histories) > 1:
        axes.fill_between(epochs, low, high, color=look["color"], alpha=0.15, linewidth=0)


def _draw_grey_lines(axes: Axes, curves: Sequence[Sequence[Sequence[float]]]) -> None:
    """Any number of (x, y) as one artist, which takes no longer to draw than a few lines."""
    from matplotlib.collections import LineCollection

    if segments := [np.column_stack(curve) for curve in curves if len(curve[0])]:
        axes.add_collection(LineCollection(segments, linewidth=0.6, **GREY))
