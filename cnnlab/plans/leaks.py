"""Keeps the images that an earlier run was trained on out of the scores of a run that starts from it."""

import contextlib
import dataclasses
from collections.abc import Iterable

import numpy as np

from cnnlab.console import note
from cnnlab.data import Dataset, Split, load_test_split
from cnnlab.data.found import LeftOut
from cnnlab.data.slices import without
from cnnlab.errors import UsageError
from cnnlab.plans import networks
from cnnlab.plans.stored import stored_dataset
from cnnlab.records import RunFolder


def images_seen_by(folder: RunFolder, dataset: Dataset) -> np.ndarray | None:
    """The hashes of the images behind a run's weights, or None if they are unknown.

    Format 1 kept none, so its data is read again, from the data folder of `dataset`.
    """
    if (seen := folder.seen()) is not None:
        return seen
    with contextlib.suppress(UsageError):
        if own := stored_dataset(folder.config(), dataset.options.get("data_dir")):
            return own.seen()
    return None


def without_seen_images(dataset: Dataset, sources: Iterable[networks.Source], is_choosing: bool) -> Dataset:
    """The data set, less the test and validation images that any run among the sources has seen.

    All rows of a table get the result, so that they are still scored on the same images.

    Args:
        dataset: with its validation slice held out.
        sources: the models of the rows.
        is_choosing: whether settings will be ranked or tuned by their validation error.
    """
    unseen = dataset
    weights = [source for source in sources if networks.is_pretrained(source)]
    for source in filter(networks.is_run, dict.fromkeys(weights)):
        folder = RunFolder(source)
        trained_on, seen = folder.config()["settings"]["data_fingerprint"], images_seen_by(folder, dataset)
        if seen is None:
            _check_marks(dataset, source, trained_on)
        test = _unseen_test_split(unseen, source, trained_on, seen)
        validation = unseen.validation
        # A run with these very splits has looked at the validation images, but not learned from them.
        has_same_splits = trained_on.partition("-")[0] == dataset.fingerprint().partition("-")[0]
        if validation is not None and seen is not None and not has_same_splits:
            validation = without(validation, seen)
            if not len(validation) and is_choosing:
                raise UsageError(
                    f"{source} was trained or validated on all validation images of {dataset.name}, so they "
                    "cannot choose between settings. Sweep or tune on other images."
                )
        left_out = list(unseen.left_out)
        for part, before, after in ("test", unseen.test, test), ("validation", unseen.validation, validation):
            if before is not None and after is not None and len(after) < len(before):
                cause = f"of the {part} split that {source} was trained or validated on"
                left_out.append(LeftOut(cause, len(before) - len(after)))
        unseen = dataclasses.replace(
            unseen, test=test, validation=validation or None, left_out=tuple(left_out)
        )
    return unseen


def _unseen_test_split(dataset: Dataset, source: str, trained_on: str, seen: np.ndarray | None) -> Split:
    try:
        test, left_out = load_test_split(
            dataset, None, dataset.class_names, seen=seen, trained_on=[trained_on]
        )
    except UsageError as error:
        raise UsageError(
            f"A run that starts from {source} cannot be scored on {dataset.name}. {error}"
        ) from error
    return test if left_out else dataset.test


def _check_marks(dataset: Dataset, source: str, trained_on: str) -> None:
    """Of a run whose images are unknown, only the three that its fingerprint marks can be looked for."""
    _, *marks, test_hash = trained_on.split("-")
    if dataset.test.fingerprint.startswith(test_hash):  # The run was tested on this very split.
        return
    splits = [split for split in (dataset.train, dataset.validation, dataset.test) if split is not None]
    if any(set(marks).intersection(split.marks()) for split in splits):
        raise UsageError(
            f"{dataset.name} holds images that {source} was trained on, and that run does not record which. "
            "Put its data back where it was in training, or use other images."
        )
    note(f"{source} does not record its images, and its data is gone. None of its three marked ones is here.")
