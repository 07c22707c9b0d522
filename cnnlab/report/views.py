"""What a notebook shows for each kind of object: a fragment of HTML that runs no script and fetches nothing.

A view shows a fixed number of classes, rows or pictures at most, however large its object is.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn

from cnnlab import models
from cnnlab.analysis.comparison import Record
from cnnlab.console import abbreviate, counted
from cnnlab.data import Dataset, description
from cnnlab.data.found import some
from cnnlab.inference import Classifier, Scores
from cnnlab.inference.predictions import Predictions
from cnnlab.models.parts import Network
from cnnlab.report.canvas import png
from cnnlab.report.figures import learning_curves, run_figures
from cnnlab.report.ladder import Ladder
from cnnlab.report.pages import render
from cnnlab.report.pictures import image_tile
from cnnlab.report.samples import class_samples
from cnnlab.report.summary import summarize
from cnnlab.report.table import Table
from cnnlab.report.tables import FEWEST_FOR_TOP5, format_verdict, has_uneven_classes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 40
MOST_GUESSES = 5
MOST_CLASS_NAMES = 10
LARGEST_PICTURE = 256
SMALL_IMAGE = 32, 32, 3
PIXELS_PER_INCH = 88


@functools.singledispatch
def view(value: object) -> str:
    """The HTML of a `Displayed` object."""
    raise TypeError(f"There is no view of a {type(value).__name__}.")


@view.register
def _dataset(data: Dataset) -> str:
    title, facts = description.title(data), description.facts(data)
    samples = class_samples(data)
    if len(samples) < data.num_classes:
        facts.append(f"Shown: {len(samples)} of the classes, from the largest to the smallest")
    largest = max(sample.counts["Training"] for sample in samples)
    return _render("dataset", title=title, facts=facts, samples=samples, largest=largest)


@view.register
def _network(network: Network) -> str:
    """A network has no input size of its own, so it is drawn on that of its paper or of its small form."""
    info = models.identify(network)
    if info is None or models.form(network) == "small":
        return _layers(network, SMALL_IMAGE, [])
    return _layers(network, info.image_shape, [])


@view.register
def _classifier(classifier: Classifier) -> str:
    names = classifier.class_names
    facts = [f"{len(names):,} classes: {some(names, MOST_CLASS_NAMES)}"]
    return _layers(classifier.model, classifier.preprocessing.shape, facts)


def _layers(model: nn.Module, image_shape: Sequence[int], facts: list[str]) -> str:
    try:
        layers = summarize(model, image_shape)._repr_html_()
    except Exception as error:  # A user's code may raise anything, and a display is no place for a traceback.
        cause = some(str(error).splitlines()[:1]) or type(error).__name__
        size = "x".join(map(str, image_shape))
        advice = "cnnlab.summarize(model, image_shape) takes another size, and raises the whole error."
        layers, facts = (
            "",
            [f"{type(model).__name__} cannot be drawn on {size} images: {cause}", advice, *facts],
        )
    return _render("network", layers=layers, facts=facts)


@view.register
def _scores(scores: Scores) -> str:
    title = f"Scores on {counted(scores.test_examples, 'test image')}"
    return _render("scores", title=title, figures=_figures(dataclasses.asdict(scores)), facts=[], charts=[])


@view.register
def _predictions(predictions: Predictions) -> str:
    cards = []
    for pixels, path, guesses in predictions.shown:
        stride = math.ceil(max(pixels.shape[:2]) / LARGEST_PICTURE)
        tile = image_tile(pixels[::stride, ::stride], Path(path).name if path else "")
        cards.append((tile, guesses[:MOST_GUESSES]))
    return _render("predictions", cards=cards, total=len(predictions))


@view.register
def _table(table: Table) -> str:
    shown = table.rows[:MOST_ROWS]
    columns = dataclasses.replace(table.grid, rows=table.grid.rows[:MOST_ROWS]).columns()
    has_curves = any(any(row.histories) for row in table.rows)
    return _render(
        "table",
        labels=columns.pop("Model"),
        notes=columns.pop("Notes", None),
        columns=columns,
        verdicts=[format_verdict(table, row) for row in shown],
        total=len(table.rows),
        caption=table.grid.caption,
        charts=[_chart(learning_curves(table))] if has_curves else [],
    )


@view.register
def _ladder(ladder: Ladder) -> str:
    title, charts = f"A ladder of {counted(len(ladder.rungs), 'rung')}", [_chart(ladder.staircase())]
    return _render("scores", title=title, figures={}, facts=[], charts=charts) + ladder.grid._repr_html_()


def run_view(result: Record, history: Sequence[Record], temperature: float, workdir: Path | None) -> str:
    """A run's scores over its learning curves."""
    facts = []
    if result.get("top1_error") is not None:
        recipe, steps = result["settings"]["recipe"], counted(result["steps"], "step")
        facts.append(
            f"{result['parameters']:,} parameters, {abbreviate(result['multiply_adds'])} multiply-adds. "
            f"Recipe {recipe['name']}: {steps} of {recipe['batch_size']:,} images, "
            f"in {result['train_seconds']:,.1f} s without compilation."
        )
        if recipe.get("label_smoothing"):
            facts.append("The training loss includes label smoothing, and the validation loss does not.")
    if result.get("status") == "chance":
        facts.append("It ended at chance.")
    if result.get("prior_corrected"):
        facts.append("Predictions are corrected for the classes' shares in training.")
    if workdir:
        facts.append(f"Run folder: {workdir}")
    charts = [_chart(figure) for figure in run_figures(history, result, temperature)] if history else []
    return _render("scores", title=run_title(result), figures=_figures(result), facts=facts, charts=charts)


def run_title(result: Record) -> str:
    on_data = f" on {result['dataset']}" if "dataset" in result else ""
    return f"{result['model']}{on_data}, seed {result['settings']['seed']}"


def _figures(scores: Record) -> dict[str, str]:
    """Those of the scores that were measured and say something, by their titles."""
    percents = {
        "Test error": scores.get("top1_error"),
        "With one test view": scores.get("one_view_error"),
        "Validation error": scores.get("validation_error"),
    }
    if len(scores.get("class_recall") or ()) >= FEWEST_FOR_TOP5:
        percents["Top-5 error"] = scores["top5_error"]
    if has_uneven_classes(scores):
        percents["Balanced error"] = scores["balanced_error"]
    figures = {title: f"{value:.2f}%" for title, value in percents.items() if value is not None}
    if scores.get("loss") is not None:
        figures["Test loss"] = f"{scores['loss']:.3f}"
    if scores.get("calibration_error") is not None:
        figures["Calibration error"] = f"{scores['calibration_error']:.1f} points"
    if scores.get("left_out"):
        figures["Left out, as seen in training"] = counted(scores["left_out"], "image")
    return figures


def _chart(figure: Figure) -> tuple[bytes, str, int]:
    """The picture, what it shows, and its width on the page."""
    titles = ", ".join(axes.get_title() for axes in figure.axes)
    return png(figure), titles, round(PIXELS_PER_INCH * figure.get_figwidth())


def _render(name: str, **values: Any) -> str:
    return render(f"views/{name}.html", **values)
