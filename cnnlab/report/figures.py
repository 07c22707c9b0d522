"""Charts of runs and comparisons. Save one with `figure.savefig(path)`, or let a notebook show it."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnlab.analysis.comparison import Record, Row
from cnnlab.analysis.statistics import Estimate
from cnnlab.errors import check_choice
from cnnlab.report.canvas import evenly, panels, plain, say, scale_percentages, style
from cnnlab.report.tables import abbreviate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from cnnlab.report.table import Table

CURVES = {"train_error": "Training error", "validation_error": "Validation error"}
FACTS = {"year": "year", "parameters": "parameters", "multiply_adds": "multiply-adds"}
MOST_NAMED_TICKS = 22


def learning_curves(table: Table, curves: Sequence[str] = tuple(CURVES)) -> Figure:
    """Each row's error by epoch: the mean over its seeds, in a band from the lowest to the highest."""
    for key in curves:
        check_choice("curve", key, CURVES)
    drawn = [(row, style(number)) for number, row in enumerate(table.rows) if any(row.histories)]
    figure = panels([CURVES[key] for key in curves], [(row.label, look) for row, look in drawn])
    for axes, key in zip(figure.axes, curves, strict=True):
        for row, look in drawn:
            _draw_curve(axes, _histories(row), key, look)
        axes.set(xlabel="Epoch", ylabel="Error %")
        if not axes.has_data():
            say(axes, f"No {CURVES[key].lower()} was logged.")
    scale_percentages(figure.axes)
    return figure


def error_against(table: Table, fact: str) -> Figure:
    """Test error against "year", "parameters" or "multiply_adds". Bars are one standard deviation."""
    check_choice("fact", fact, FACTS)
    points: list[tuple[Row, Estimate, dict[str, Any]]] = [
        (row, error, dict(style(number), linestyle=""))
        for number, row in enumerate(table.rows)
        if row.fact(fact) and (error := row.estimate())
    ]
    figure = panels([f"Test error against {FACTS[fact]}"], [(row.label, look) for row, _, look in points])
    [axes] = figure.axes
    if not points:
        say(axes, f"No row has both a score and its {FACTS[fact]}.")
        return figure
    for row, error, look in points:
        axes.errorbar(row.fact(fact), error.mean, error.std, capsize=3, **look)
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


def run_curves(history: Sequence[Record], measure: str = "error") -> Figure:
    """One run's "error" or "loss" by epoch, from the lines of its metrics.jsonl."""
    check_choice("measure", measure, ("error", "loss"))
    parts = {"training": f"train_{measure}", "validation": f"validation_{measure}"}
    logged = {name: key for name, key in parts.items() if any(key in record for record in history)}
    figure = panels([measure.capitalize()], [(name, style(number)) for number, name in enumerate(logged)])
    [axes] = figure.axes
    for number, key in enumerate(logged.values()):
        _draw_curve(axes, [history], key, style(number))
    axes.set(xlabel="Epoch", ylabel="Error %" if measure == "error" else "Loss")
    if measure == "error":
        scale_percentages([axes])
    return figure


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


def _histories(row: Row) -> list[Sequence[Record]]:
    """Those of the runs behind the row's mean. If all diverged, what they logged until then."""
    pairs = zip(row.results, row.histories, strict=True)
    return [history for result, history in pairs if result in row.counted or not row.counted]


def _draw_curve(axes: Axes, histories: Sequence[Sequence[Record]], key: str, look: dict[str, Any]) -> None:
    by_epoch = collections.defaultdict(list)
    for history in histories:
        for record in history:
            if key in record:
                by_epoch[record["epoch"]].append(record[key])
    if not by_epoch:
        return
    epochs = sorted(by_epoch)
    low, mean, high = ([reduce(by_epoch[epoch]) for epoch in epochs] for reduce in (min, np.mean, max))
    axes.plot(epochs, mean, linewidth=1.3, markersize=4, markevery=1 + len(epochs) // 8, **look)
    if len(histories) > 1:
        axes.fill_between(epochs, low, high, color=look["color"], alpha=0.15, linewidth=0)
