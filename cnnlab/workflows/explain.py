"""`cnnlab.explain`: one page on what a classifier has learned."""

import dataclasses
import html
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab import files
from cnnlab.analysis.findings import Findings, fitted, gather
from cnnlab.console import note
from cnnlab.data import Dataset, Split, load_dataset
from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.inference import Classifier
from cnnlab.inference.classifier import Picture
from cnnlab.report.diagram import draw_network, name_of
from cnnlab.report.explanation_page import explanation_page
from cnnlab.workflows.runs import Run, own_dataset, recorded_run, unseen_split


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The page that `explain` makes. A notebook shows it.

    Attributes:
        page: the HTML, which holds all its pictures.
        findings: the arrays behind the page.
    """

    page: str
    findings: Findings

    def save(self, path: Location) -> None:
        """Writes the page to a file.

        Args:
            path: the file, such as "lenet.html".
        """
        files.write_output(path, self.page)

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self.page)}" style="width: 100%; height: 50rem"></iframe>'


def explain(
    source: Run | Classifier | Location,
    data: Location | Dataset | None = None,
    *,
    image: Picture | None = None,
    output: Location | None = None,
    data_dir: Location | None = None,
    data_options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Explanation:
    """Makes a page of a classifier's layers, learning curves, mistakes, filters, maps and saliency.

    Args:
        source: a run, its folder, or any classifier, such as `load_pretrained` gives.
        data: the test images, as for `evaluate`. By default a run's own, if they are still where
            they were. Without any, the page has no confusions and no mistakes.
        image: the picture to follow through the network; by default the first test image, else a sample.
        output: where to save the page.
        data_dir: where a named data set is stored, as for `load_dataset`.
        data_options: further arguments of `load_dataset`.
        name: what the page calls the network.

    Returns:
        The page, which a notebook shows, and the arrays behind it.

    Example:
        >>> import cnnlab
        >>> data = cnnlab.load_dataset("mnist_5k").subset(train=100, test=20)
        >>> linear = cnnlab.solve("softmax", data, solver="least_squares", weight_decay=0.1).classifier
        >>> explain(linear).findings.class_templates.shape
        (10, 28, 28, 1)
    """
    if isinstance(source, str | os.PathLike):
        source = recorded_run(source)
    if isinstance(source, Run):
        classifier, history, result = source.classifier, source.history, source.result
        name = name or result["model"]
        data = data or own_dataset(source, data_dir)
        if data is None:
            note("The run's own data was not found, so the page shows no mistakes. Name it with --dataset.")
    elif isinstance(source, Classifier):
        classifier, history, result = source, [], {}
    else:
        raise UsageError(f"explain takes a run, its folder or a classifier, not a {type(source).__name__}.")

    split, left_out = (None, 0) if data is None else unseen_split([classifier], data, data_dir, data_options)
    pixels, about = _choose_image(classifier, image, split)
    findings = gather(classifier, pixels, split, left_out)
    dataset = data.name if isinstance(data, Dataset) else Path(data or "").name or str(data)
    name = name or name_of(classifier.model)
    network = draw_network(classifier.model, classifier.preprocessing.shape, name)
    page = explanation_page(findings, history, name, dataset, about, result, network)
    explanation = Explanation(page, findings)
    if output is not None:
        explanation.save(output)
    return explanation


def _choose_image(
    classifier: Classifier, image: Picture | None, split: Split | None
) -> tuple[np.ndarray, str]:
    """The pixels, and what the page calls them."""
    fit = classifier.preprocessing.fit
    if image is not None:
        return fit(image), Path(image).name if isinstance(image, str | os.PathLike) else "the one given"
    if split is not None:
        label = classifier.class_names[split.labels[0]]
        return fitted(classifier, split, [0])[0], f"the first test image, of class “{label}”"
    if classifier.preprocessing.light_on_dark:
        return fitted(classifier, load_dataset("mnist_5k").test, [0])[0], "a digit from MNIST"
    from matplotlib.cbook import get_sample_data

    return fit(get_sample_data("grace_hopper.jpg", asfileobj=False)), "matplotlib's sample of Grace Hopper"
