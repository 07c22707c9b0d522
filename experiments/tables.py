"""The tables that the scripts print and the manual shows, from the records of runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import cnnlab
from cnnlab.analysis.comparison import Row
from cnnlab.console import counted
from cnnlab.models import describe
from cnnlab.report.tables import format_estimate

MODELS_1998 = {
    "linear": "softmax",
    "MLP 300": "mlp300",
    "MLP 300-100": "mlp",
    "LeNet-1": "lenet1",
    "LeNet-4": "lenet4",
    "LeNet-5": "lenet5",
}
DISTORTED, BOOSTED = "LeNet-5, distortions", "boosted LeNet-4, distortions"
IMAGENET_VALIDATION_IMAGES = 50_000


def mnist_1998(columns: Mapping[str, Sequence[Row]]) -> cnnlab.Grid:
    """Takes the rows of the recipes "paper" and "today", or of one of them."""
    published = {label: describe(name).published["mnist"] for label, name in MODELS_1998.items()}
    published |= {DISTORTED: 0.8, BOOSTED: 0.7}
    titles = {"paper": "The paper's recipe", "today": "Today's recipe"}
    cells = [{row.label: _error(row) for row in rows} for rows in columns.values()]
    rows = [[label, f"{error:g}", *(each[label] for each in cells)] for label, error in published.items()]
    budgets = [
        f"{titles[name]}: {first.fact('epochs'):g} passes over {first.fact('dataset')}, {_seeds(first)}."
        for name, (first, *_) in columns.items()
    ]
    caption = " ".join(
        ["Test error in percent, at full width. The published errors are on all of MNIST.", *budgets]
    )
    return cnnlab.Grid(["Network", "Published", *map(titles.get, columns)], rows, caption)


def degradation(comparison: cnnlab.Table) -> cnnlab.Grid:
    rows = [
        [
            row.label,
            _error(row, "train_error"),
            _error(row),
            str(describe(row.label).published.get("cifar10", "only plotted")),
        ]
        for row in comparison.rows
    ]
    first = max(comparison.rows, key=lambda row: len(row.results))
    caption = (
        f"Errors in percent on {comparison.dataset}, at width {first.fact('width'):g}, after "
        f"{first.fact('steps'):,} steps, with {_seeds(first)}. The training error is that of the last "
        "batches, with their augmentation."
    )
    return cnnlab.Grid(["Model", "Training error", "Test error", "Published, on CIFAR-10"], rows, caption)


def pretrained(record: Mapping[str, Any]) -> cnnlab.Grid:
    scores = record["measured"]
    rows = [
        [weights, f"{each['test_examples']:,}", f"{each['top1_error']:.2f}", f"{each['top5_error']:.2f}"]
        for weights, each in scores.items()
    ]
    caption = "Errors with one crop. These weights were trained after the papers."
    if any(each["test_examples"] != IMAGENET_VALIDATION_IMAGES for each in scores.values()):
        caption += " This is a sample, not the validation set: do not compare it with published errors."
    return cnnlab.Grid(["Weights", "Images", "Top-1 %", "Top-5 %"], rows, caption)


def _error(row: Row, key: str = "top1_error") -> str:
    text = format_estimate(row.estimate(key)).removesuffix(" (1 seed)")
    if not text:
        return row.failure or "diverged"
    return text if row.having("ok") else f"{text} (at chance)"


def _seeds(row: Row) -> str:
    return counted(len(row.results), "seed")
