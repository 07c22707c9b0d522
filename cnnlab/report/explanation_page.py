"""The page of one classifier."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from cnnlab.analysis.comparison import Record
from cnnlab.analysis.findings import Errors, Findings
from cnnlab.analysis.mistakes import class_errors, commonest_confusions
from cnnlab.report import classifier_figures as charts
from cnnlab.report import pictures
from cnnlab.report.canvas import evenly, png
from cnnlab.report.diagram import Drawing
from cnnlab.report.figures import run_figures
from cnnlab.report.grid import Grid
from cnnlab.report.pages import render
from cnnlab.report.tables import FEWEST_FOR_TOP5

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LAYERS = 12
MOST_CONFUSIONS = 10
CLOSE_UP = 12


def explanation_page(
    findings: Findings,
    history: Sequence[Record],
    name: str,
    dataset: str,
    image: str,
    result: Record | None = None,
    network: Drawing | None = None,
) -> str:
    """`name`, `dataset` and `image` are its words for the network, the test images and the one image.

    `result` is that of the run whose `history` this is. `network` is the network's picture.
    """
    names, filters, templates = findings.class_names, findings.first_filters, findings.class_templates
    maps, profile = list(findings.feature_maps.items()), findings.depth_profile
    by_depth = [
        [layer, f"{100 * zero:.1f}", f"{100 * near_zero:.1f}", f"{gradient:.2e}"]
        for layer, zero, near_zero, gradient in zip(*profile, strict=True)
    ]
    return render(
        "explanation.html",
        name=name,
        dataset=dataset,
        image=image,
        findings=findings,
        network=network,
        only_head=bool(result and result.get("settings", {}).get("recipe", {}).get("frozen_body")),
        shows_top5=len(names) >= FEWEST_FOR_TOP5,
        curves=_drawn(*run_figures(history, result or {}, findings.temperature)) if history else [],
        errors=findings.errors and _errors(findings.errors, names),
        filters=[] if filters is None else [pictures.filter_tile(filters)],
        templates=[]
        if templates is None
        else list(map(pictures.weight_tile, templates, names, strict=False)),
        focus=_focus(findings),
        maps=pictures.feature_map_tiles(dict(maps[index] for index in evenly(len(maps), MOST_LAYERS))),
        depth=_drawn(charts.sparsity_figure(profile), charts.gradient_figure(profile)) if by_depth else [],
        depth_grid=Grid(("Layer", "Zero %", "Near zero %", "Gradient"), by_depth),
    )


def _errors(errors: Errors, names: Sequence[str]) -> dict[str, Any]:
    confusion = errors.confusion
    by_class, pairs, totals = class_errors(confusion), commonest_confusions(confusion), confusion.sum(axis=1)
    figures = [charts.confusion_figure(confusion, names), charts.class_error_figure(by_class, names)]
    if len(names) > charts.MOST_NAMED and len(pairs):
        most_confused = list(dict.fromkeys(pairs.ravel().tolist()))[:CLOSE_UP]
        figures.insert(1, charts.confusion_figure(confusion, names, most_confused))
    commonest = [
        [names[true], names[read], f"{confusion[true, read]:,} of {totals[true]:,}"]
        for true, read in pairs[:MOST_CONFUSIONS]
    ]
    classes = [
        [str(i), names[i], f"{totals[i]:,}", f"{recall:.1f}", f"{100 - recall:.1f}"]
        for i, recall in enumerate(errors.scores.class_recall)
        if recall is not None
    ]
    return {
        "scores": errors.scores,
        "interval": scipy.stats.binomtest(totals.sum() - confusion.trace(), totals.sum()).proportion_ci(),
        "charts": _drawn(*figures),
        "commonest": Grid(("True class", "Read as", "Images"), commonest),
        "classes": Grid(("Index", "Class", "Images", "Recall %", "Error %"), classes),
        "has_few_classes": len(classes) <= charts.MOST_NAMED,
        "reliability": _drawn(charts.reliability_figure(errors.reliability)),
        "mistakes": pictures.mistake_tiles(errors.mistakes, errors.images, names, errors.names),
    }


def _focus(findings: Findings) -> list[list[pictures.Tile]]:
    rows = []
    for (_, name, probability), saliency, grad_cam in findings.focus:
        rows.append([pictures.image_tile(findings.pixels, f"{name} ({probability:.1%})")])
        # A few pixels have gradients so large that they would leave all others black.
        rows[-1].append(
            pictures.heat_tile(saliency.clip(0, np.quantile(saliency, 0.995) or None), "Saliency")
        )
        if grad_cam is not None:
            caption = "Grad-CAM" if grad_cam.any() else "Grad-CAM is zero throughout"
            rows[-1].append(pictures.heat_tile(grad_cam, caption, findings.pixels, findings.map_extent))
    return rows


def _drawn(*figures: Figure) -> list[tuple[bytes, str]]:
    return [(png(figure), figure.axes[0].get_title()) for figure in figures]
