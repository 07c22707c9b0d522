"""Trained runs: opening them again, and scoring them."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab import inference
from cnnlab.console import counted, long_call, note
from cnnlab.data import DATASET_NAMES, Dataset, Split, load_dataset, load_test_split
from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.inference import Classifier, Scores
from cnnlab.plans.entries import Model
from cnnlab.plans.stored import is_recorded_model, stored_classifier, stored_dataset
from cnnlab.records import RunFolder
from cnnlab.report import views


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A trained network with its scores and its log. `train` returns it, and a notebook shows its curves.

    Attributes:
        classifier: the trained network, ready to predict.
        result: the scores and settings, such as "top1_error" in percent. It is what result.json holds.
        history: the loss and the errors at each logged step, as in metrics.jsonl.
        workdir: the run folder, or None if nothing was written.

    Example:
        >>> import cnnlab
        >>> run = cnnlab.train("softmax", steps=5, verbose=False)
        >>> run.result["test_examples"], run.history[-1]["step"], run.workdir
        (1000, 5, None)
    """

    classifier: Classifier
    result: dict[str, Any]
    history: list[dict[str, Any]]
    workdir: Path | None

    def __repr__(self) -> str:
        error = self.result.get("top1_error")
        outcome = "no score" if error is None else f"test error {error:.2f}%"
        return f"<Run of {views.run_title(self.result)}: {outcome}>"

    def _repr_html_(self) -> str:
        return views.run_view(self.result, self.history, self.classifier.temperature, self.workdir)


type Trained = Run | Classifier | Location


def load_run(workdir: Location, model: Model | None = None, dtype: str | None = None) -> Classifier:
    """Opens the trained network in a run folder. Nothing that the folder names is imported or run.

    Args:
        workdir: the run folder.
        model: for a run of your own module, that module again.
        dtype: the precision to compute in, "float32" or "bfloat16"; by default that of the training.

    Returns:
        The classifier. That of an unfinished run has the weights of its last checkpoint.

    Raises:
        UsageError: if the folder holds no weights, or the model no longer computes what it did in training.

    Example:
        >>> import tempfile, cnnlab
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run = cnnlab.train("softmax", steps=5, workdir=folder, verbose=False)
        ...     classifier = load_run(folder)
        >>> classifier.class_names[:3]
        ('0', '1', '2')
    """
    return stored_classifier(RunFolder(workdir), model, dtype)


def recorded_run(workdir: Location, model: Model | None = None, dtype: str | None = None) -> Run:
    """A run folder's records around its classifier. An unfinished run's result has only its settings."""
    folder = RunFolder(workdir)
    config = folder.config()
    result = folder.result() or {"model": config["settings"]["model"], "settings": config["settings"]}
    result["format_version"] = config["format_version"]  # That in which its log began.
    return Run(load_run(workdir, model, dtype), result, folder.history(), folder.path)


@long_call()
def evaluate(
    classifiers: Trained | Sequence[Trained],
    dataset: Location | Dataset | None = None,
    data_dir: Location | None = None,
    *,
    crops: int = 1,
    batch_size: int | None = None,
    data_options: Mapping[str, Any] | None = None,
) -> Scores:
    """Scores a trained network or an ensemble on a data set's test split. Classes are matched by name.

    Images that any member was trained or validated on are left out, and counted in `Scores.left_out`.

    Args:
        classifiers: a run, its folder or a classifier, or a list of them, whose probabilities are averaged.
        dataset: a `Dataset`, or what `load_dataset` takes; by default the first run's data.
        data_dir: as for `load_dataset`.
        crops: the views of each image: 1, 2 (with its mirror), 6 (also moved by a pixel) or 10 (the
            centre and the corners, with their mirrors).
        batch_size: images at a time. It changes no score.
        data_options: the options of `load_dataset`.

    Returns:
        The errors in percent, the loss and each class's recall.

    Raises:
        UsageError: if a class of the data is none of the network's, or it was trained on every image.

    Example:
        >>> import cnnlab
        >>> run = cnnlab.train("softmax", steps=5, verbose=False)
        >>> evaluate(run, "mnist_5k").top1_error == run.result["top1_error"]
        True
    """
    given = (
        classifiers
        if isinstance(classifiers, Sequence) and not isinstance(classifiers, str)
        else [classifiers]
    )
    members = [recorded_run(each) if isinstance(each, str | os.PathLike) else each for each in given]
    if not members or not all(isinstance(member, Run | Classifier) for member in members):
        raise UsageError("evaluate takes a run, its folder or a classifier, or a list of them.")
    if dataset is None and (dataset := own_dataset(members[0], data_dir)) is None:
        raise UsageError("Name the images to score on with --dataset.")
    networks = [member.classifier if isinstance(member, Run) else member for member in members]
    if isinstance(dataset, str) and dataset in DATASET_NAMES:
        dataset, data_options = load_dataset(dataset, data_dir, **(data_options or {})), None
    for member in members:
        if isinstance(member, Run) and member.workdir and isinstance(dataset, Dataset):
            _check_model(member, dataset)
    split, left_out = unseen_split(networks, dataset, data_dir, data_options)
    return dataclasses.replace(inference.evaluate(networks, split, crops, batch_size), left_out=left_out)


def own_dataset(run: Run | Classifier, data_dir: Location | None) -> Dataset | None:
    """The data that a run was trained on, if it can be found."""
    if isinstance(run, Classifier):
        return None
    if run.workdir:
        return stored_dataset(RunFolder(run.workdir).config(), data_dir)
    return load_dataset(run.result["dataset"], data_dir) if run.result["dataset"] in DATASET_NAMES else None


def unseen_split(
    members: Sequence[Classifier],
    data: Location | Dataset,
    data_dir: Location | None,
    data_options: Mapping[str, Any] | None,
) -> tuple[Split, int]:
    """The test images that no member has seen, and how many others there were."""
    first = members[0]
    hashes = [member.seen for member in members if member.seen is not None]
    split, left_out = load_test_split(
        data,
        data_dir,
        first.class_names,
        first.class_ids,
        seen=np.concatenate(hashes) if hashes else None,
        trained_on=[member.trained_on for member in members if member.trained_on],
        pixel_range=first.preprocessing.pixel_range,
        **(data_options or {}),
    )
    if left_out:
        note(f"Left out {counted(left_out, 'image')} that the model was trained or validated on.")
    return split, left_out


def _check_model(run: Run, dataset: Dataset) -> None:
    """A user's model of format 1 is checked on its own data, which `load_run` does not download."""
    folder = RunFolder(str(run.workdir))
    config = folder.config()
    if config["fingerprints"] is None and config["architecture"] is None:
        is_recorded_model(folder, run.classifier.model, dataset)
