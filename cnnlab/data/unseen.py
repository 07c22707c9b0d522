"""The images on which a model may be scored: those that it has not been trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnlab.data.classes import match_classes
from cnnlab.data.dataset import Dataset
from cnnlab.data.loading import DATASET_NAMES, is_tfds, load_dataset, read_parts
from cnnlab.data.options import Options
from cnnlab.data.slices import carve, without
from cnnlab.data.splits import Split
from cnnlab.errors import UsageError
from cnnlab.files import Location

# How the fingerprint of MNIST ends. All of mnist_5k comes from its training split.
MNIST_TEST_FINGERPRINT = "f8d6be332bb96f8a"


def load_test_split(
    source: Location | Dataset,
    data_dir: Location | None,
    class_names: Sequence[str],
    class_ids: Sequence[str] = (),
    *,
    seen: np.ndarray | None = None,
    trained_on: Sequence[str] = (),
    pixel_range: Any = "auto",
    **options: Any,
) -> tuple[Split, int]:
    """The images on which to score a model, and how many were left out because it was trained on them.

    They are the test split, else the validation split, else the whole source, labelled with the positions
    of the model's own classes. An official test split stays whole if all that the model has seen of it
    are the copies that the set's own training split holds.

    Args:
        seen: the `Dataset.seen()` of the model's data; for an ensemble, of all members together.
        trained_on: each member's `Dataset.fingerprint()`. It protects runs that have no `seen`.
        pixel_range: that of the model's `Preprocessing`.
        options: those of `load_dataset`.
    """
    if isinstance(source, Dataset) or source in DATASET_NAMES:
        dataset = load_dataset(source, data_dir, **options)
        name, names, split, official = dataset.name, dataset.class_names, dataset.test, dataset.official
        others = [part for part in (dataset.train, dataset.validation) if part is not None]
    else:
        asked = Options(options)
        parts = read_parts(source, data_dir)
        scored = next(part for part in ("test", "validation", "train") if part in parts)
        if scored == "train":
            asked.seed()
        asked.refuse_unused(source)
        name, (names, split) = str(source), parts.pop(scored)
        official = is_tfds(source) and scored != "train"
        others = [other for _, other in parts.values()]

    seen = np.empty(0, np.uint64) if seen is None else np.asarray(seen, np.uint64)
    if official and name == "mnist_5k" and any(mark.endswith(MNIST_TEST_FINGERPRINT) for mark in trained_on):
        seen = split.hashes
    elif trained_on and not official:
        seen = np.concatenate([seen, *_recognised(split, others, trained_on, seen, name)])
    kept = without(split, seen) if len(seen) else split
    if official and len(kept) < len(split) and _only_own_copies(split, others, seen):
        kept = split
    if not len(kept):
        raise UsageError(
            f"The model was trained or validated on all {len(split):,} images that {name} has to score. "
            "Evaluate it on other images."
        )
    return match_classes(kept, names, class_names, class_ids, "the model"), len(split) - len(kept)


def _only_own_copies(test: Split, others: list[Split], seen: np.ndarray) -> bool:
    overlap = np.intersect1d(test.hashes, seen)
    for other in others:
        overlap = np.setdiff1d(overlap, other.hashes)
    return not len(overlap)


def _recognised(
    split: Split, others: list[Split], fingerprints: Sequence[str], seen: np.ndarray, name: str
) -> list[np.ndarray]:
    """The hashes of training images that the three marks in each fingerprint lead to."""
    found: list[np.ndarray] = []
    marks = np.array(split.marks())
    for fingerprint in set(fingerprints):
        _, *training_marks, test_hash = fingerprint.split("-")
        if split.fingerprint.startswith(test_hash):  # The very split that the run was tested on.
            found += [other.hashes for other in others]
            continue
        marked = split.hashes[np.isin(marks, training_marks)]
        if not len(marked):
            continue
        if any(set(training_marks) <= set(other.marks()) for other in others):  # They are copies of those.
            found += [other.hashes for other in others]
            continue
        carvings = (carve(split, by_content=by_content) for by_content in (True, False))
        train = next((train for train, test in carvings if test.fingerprint.startswith(test_hash)), None)
        if train is not None:
            found.append(train.hashes)
        elif not np.isin(marked, seen).all():
            raise UsageError(
                f"{name} holds images that the model was trained on, and its run does not record which. "
                "Evaluate on the data as it was in training, or on a folder of new images."
            )
    return found
