"""The images on which a model may be scored: those that it has not been trained on."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnlab.data.classes import match_classes
from cnnlab.data.dataset import Dataset
from cnnlab.data.loading import cache_folder, find, is_named, is_tfds, load_dataset
from cnnlab.data.options import Options
from cnnlab.data.ranges import PixelRange
from cnnlab.data.settling import settle
from cnnlab.data.slices import carve, without
from cnnlab.data.splits import Split
from cnnlab.errors import UsageError
from cnnlab.files import Location

# The fingerprint of a run on MNIST ends in this. Such a run has seen mnist_5k, a part of its training split.
MNIST_TEST_FINGERPRINT = "f8d6be332bb96f8a"

logger = logging.getLogger(__name__)


class _Candidates(NamedTuple):
    """The split to score. `others` gives the set's training and validation splits, which can take long."""

    name: str
    class_names: tuple[str, ...]
    split: Split
    official: bool
    others: Callable[[], list[Split]]


def load_test_split(
    source: Location | Dataset,
    data_dir: Location | None,
    class_names: Sequence[str],
    class_ids: Sequence[str] = (),
    *,
    seen: np.ndarray | None = None,
    trained_on: Sequence[str] = (),
    pixel_range: PixelRange = "auto",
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
    if isinstance(source, Dataset) or is_named(source):
        candidates = _of_dataset(load_dataset(source, data_dir, **options), pixel_range)
    else:
        candidates = _of_source(source, data_dir, [*class_names, *class_ids], pixel_range, Options(options))
    name, names, split, official, others = candidates
    seen = np.empty(0, np.uint64) if seen is None else np.asarray(seen, np.uint64)
    if official and name == "mnist_5k" and any(mark.endswith(MNIST_TEST_FINGERPRINT) for mark in trained_on):
        seen = split.hashes
    elif trained_on and not official:
        seen = np.concatenate([seen, *_recognised(split, others, trained_on, seen, name)])
    kept = without(split, seen) if len(seen) else split
    if official and len(kept) < len(split) and _only_own_copies(split, others(), seen):
        kept = split
    if not len(kept):
        raise UsageError(
            f"The model was trained or validated on all {len(split):,} images that {name} has to score. "
            "Evaluate it on other images."
        )
    return match_classes(kept, names, class_names, class_ids, "the model"), len(split) - len(kept)


def _of_dataset(data: Dataset, pixel_range: PixelRange) -> _Candidates:
    others = [split for split in (data.train, data.validation) if split is not None]
    return _Candidates(
        data.name, data.class_names, data.test.with_range(pixel_range), data.official, lambda: others
    )


def _of_source(
    source: Location, data_dir: Location | None, known: list[str], pixel_range: PixelRange, options: Options
) -> _Candidates:
    name, cache = str(source), cache_folder(data_dir)
    found = find(source, data_dir, options, known)
    scored = next(part for part in ("test", "validation", "train") if part in found.parts)
    settled = settle(found, name, options, cache, [scored], pixel_range)
    for option in "seed", "flip", "case", "value_range":  # They may bear on the training split alone.
        options.get(option)
    options.refuse_unused(source)
    for left_out in *found.left_out, *settled.broken:
        logger.warning("Left out of %s: %s", name, left_out)

    @functools.cache
    def others() -> list[Split]:
        parts = found.parts.keys() - {scored}
        splits = settle(found, name, options, cache, parts, settled.pixel_range).splits if parts else {}
        return [split for _, split in splits.values()]

    return _Candidates(name, *settled.splits[scored], is_tfds(source) and scored != "train", others)


def _only_own_copies(test: Split, others: list[Split], seen: np.ndarray) -> bool:
    overlap = np.intersect1d(test.hashes, seen)
    for other in others:
        overlap = np.setdiff1d(overlap, other.hashes)
    return not len(overlap)


def _recognised(
    split: Split, others: Callable[[], list[Split]], fingerprints: Sequence[str], seen: np.ndarray, name: str
) -> list[np.ndarray]:
    """The hashes of training images that the three marks in each fingerprint lead to."""
    found: list[np.ndarray] = []
    marks = np.array(split.marks())
    for fingerprint in set(fingerprints):
        _, *training_marks, test_hash = fingerprint.split("-")
        if split.fingerprint.startswith(test_hash):  # The very split that the run was tested on.
            found += [other.hashes for other in others()]
            continue
        marked = split.hashes[np.isin(marks, training_marks)]
        if not len(marked):
            continue
        if any(set(training_marks) <= set(other.marks()) for other in others()):  # They are copies of those.
            found += [other.hashes for other in others()]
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


def scored_split(dataset: Dataset) -> Split:
    """The test split without training images, which it can still hold if made by hand or for format 1."""
    test = dataset.test if dataset.official else without(dataset.test, dataset.train.hashes)
    if not len(test):
        raise UsageError(f"All test images of {dataset.name} are copies of training images. Give others.")
    return test
