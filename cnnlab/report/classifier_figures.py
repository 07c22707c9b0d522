"""Charts of one classifier: its confusions, its error by class, its calibration, and its signals by depth."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cnnlab.analysis.explanations import DepthProfile
from cnnlab.inference import Reliability
from cnnlab.report.canvas import PANEL_WIDTH, blank, panels, place, plain
from cnnlab.report.figures import lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_NAMED = 20
LONGEST_NAME = 20
INCHES_PER_LETTER = 0.075


def confusion_figure(
    confusion: np.ndarray, class_names: Sequence[str], classes: Sequence[int] | None = None
) -> Figure:
    """The confusion matrix, or its rows and columns for some `classes`.

    Up to 20 classes have their names and counts written out. More are drawn as dots, by class index.
    """
    shown = np.arange(len(confusion)) if classes is None else np.asarray(classes)
    counts = confusion if classes is None else confusion[np.ix_(shown, shown)]
    rows, columns = np.nonzero(counts)
    shares = counts[rows, columns] / confusion.sum(axis=1)[shown[rows]]
    names = [_short(class_names[index]) for index in shown.tolist()] if len(shown) <= MOST_NAMED else []
    margin = 0.45 + INCHES_PER_LETTER * max(map(len, names), default=4)
    side = PANEL_WIDTH - margin - 0.2
    figure = blank(PANEL_WIDTH, margin + side + 0.4)
    axes = place(figure, margin, margin, side, side)
    cell = 72 * side / len(shown)  # In points.

    # Mistakes are few beside hits, so the root of a share sets its shade.
    colors = np.where((rows == columns)[:, None], (0.13, 0.4, 0.67), (0.8, 0.15, 0.1))
    shades = np.column_stack([colors, 0.1 + 0.9 * np.sqrt(shares)])
    axes.scatter(columns, rows, max(cell, 2) ** 2, shades, marker="s", linewidths=0)
    axes.set(
        xlim=(-0.5, len(shown) - 0.5), ylim=(len(shown) - 0.5, -0.5), xlabel="Read as", ylabel="True class"
    )
    axes.set_title("Confusion matrix" + ("" if classes is None else f": {len(shown)} classes"), fontsize=11)
    if names:
        axes.set_xticks(range(len(names)), names, fontsize=8.5, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(len(names)), names, fontsize=8.5)
        for row, column, share in zip(rows.tolist(), columns.tolist(), shares, strict=True):
            text, color = str(counts[row, column]), "white" if share > 0.45 else "black"
            size = min(9, 0.7 * cell, 1.45 * cell / len(text))
            axes.text(column, row, text, ha="center", va="center_baseline", fontsize=size, color=color)
    return figure


def class_error_figure(errors: np.ndarray, class_names: Sequence[str]) -> Figure:
    """The error of the 20 worst classes, from `class_errors`."""
    scored = np.count_nonzero(~np.isnan(errors))
    worst = np.argsort(-errors, kind="stable")[: min(scored, MOST_NAMED)]
    names = [_short(class_names[index]) for index in worst]
    margin, height = 0.25 + INCHES_PER_LETTER * max(map(len, names)), 0.1 * len(worst) + 1.6
    figure = blank(PANEL_WIDTH, height + 0.95)
    axes = place(figure, margin, 0.55, PANEL_WIDTH - margin - 0.2, height)
    axes.bar_label(axes.barh(range(len(worst)), errors[worst]), fmt="%.1f", padding=2, fontsize=8.5)
    axes.set_yticks(range(len(worst)), names, fontsize=8.5)
    axes.set(xlabel="Error %", xlim=(0, 1.18 * errors[worst[0]] or 1), ylim=(len(worst) - 0.5, -0.5))
    axes.set_title(
        "Error by class" + (f": the worst {len(worst)}" if len(worst) < scored else ""), fontsize=11
    )
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def reliability_figure(reliability: Reliability) -> Figure:
    """Accuracy against confidence. The area of a bin's mark grows with its number of images."""
    figure = panels(["Reliability"])
    [axes] = figure.axes
    images, confidence, accuracy = reliability
    axes.plot([0, 100], [0, 100], color="0.5", linestyle="--", linewidth=1)
    axes.vlines(confidence, confidence, accuracy, color="C3", linewidth=1)
    axes.scatter(confidence, accuracy, 8 + 250 * images / images.sum(), color="C0", zorder=3, clip_on=False)
    axes.text(98, 3, f"Calibration error: {reliability.calibration_error:.1f} points", ha="right", fontsize=9)
    axes.set(xlabel="Confidence %", ylabel="Accuracy %", xlim=(0, 102), ylim=(-2, 104))
    return figure


def sparsity_figure(profile: DepthProfile) -> Figure:
    series = {"exactly zero": 100 * profile.zero, "within 1% of zero": 100 * profile.near_zero}
    figure = lines(
        series, profile.layers, title="Activation sparsity", xlabel="Layer", ylabel="% of its inputs"
    )
    figure.axes[0].set_ylim(-3, 103)
    return figure


def gradient_figure(profile: DepthProfile) -> Figure:
    series = {"gradient": profile.gradient}
    return lines(series, profile.layers, title="Gradient size", xlabel="Layer", ylabel="RMS", log=True)


def _short(name: str) -> str:
    """ImageNet's long names are lists of synonyms, of which the first will do."""
    return plain(name.split(", ")[0] if len(name) > LONGEST_NAME else name, LONGEST_NAME)
