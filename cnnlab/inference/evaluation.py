"""Scores classifiers on whole splits, over all devices: one view or ten, one network or an ensemble."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy

from cnnlab.data import Preprocessing, Split, evaluation_batches
from cnnlab.devices import Devices, unreplicate
from cnnlab.errors import UsageError
from cnnlab.inference.classifier import Classifier
from cnnlab.inference.metrics import Scores, metric_sums
from cnnlab.ops import BATCH_AXIS

MOST_PER_DEVICE = 128
PIXELS_PER_DEVICE = 16 * 224 * 224
ACCELERATOR_FACTOR = 4


class Forward:
    """A function of variables and 0-255 pixels, compiled once and then run over any splits."""

    def __init__(
        self,
        function: Callable[[Mapping[str, Any], jax.Array], jax.Array],
        preprocessing: Preprocessing,
        batch_size: int | None = None,
    ) -> None:
        self._devices, self._preprocessing = Devices(), preprocessing
        pixels = preprocessing.height * preprocessing.width
        each = min(MOST_PER_DEVICE, max(1, PIXELS_PER_DEVICE // pixels))
        each *= 1 if jax.default_backend() == "cpu" else ACCELERATOR_FACTOR
        wanted = batch_size or self._devices.count * each
        self._batch_size = math.ceil(wanted / self._devices.count) * self._devices.count

        def gathered(variables: Mapping[str, Any], pixels: jax.Array) -> jax.Array:
            return jax.lax.all_gather(function(variables, pixels), BATCH_AXIS, tiled=True)

        self._call = self._devices.map(gathered)

    def batches(self, variables: Mapping[str, Any], split: Split, crops: int = 1) -> Iterator[np.ndarray]:
        """The function's outputs as [examples, crops, outputs], batch by batch, on every host."""
        devices = self._devices
        variables = devices.replicate(variables)
        batches = evaluation_batches(
            split, self._preprocessing, self._batch_size, crops=crops, shard=devices.shard
        )
        with contextlib.closing(batches):
            for first, (images, _) in zip(range(0, len(split), self._batch_size), batches, strict=True):
                views = [self._call(variables, devices.split(images[:, view])) for view in range(crops)]
                yield np.stack(unreplicate(views), axis=1)[: len(split) - first]

    def logits(self, variables: Mapping[str, Any], split: Split, crops: int = 1) -> np.ndarray:
        """For a function that gives logits: one row per example, with the crops' votes joined."""
        return np.concatenate([vote(views) for views in self.batches(variables, split, crops)])


def vote(logits: np.ndarray) -> np.ndarray:
    """[examples, voters, classes] -> the logarithm of the mean softmax, as AlexNet averaged its crops."""
    if logits.shape[1] == 1:
        return logits[:, 0]
    return scipy.special.logsumexp(scipy.special.log_softmax(logits, axis=-1), axis=1) - math.log(
        logits.shape[1]
    )


def score(logits: np.ndarray, labels: np.ndarray) -> Scores:
    with np.errstate(invalid="ignore"):  # Infinite logits give a loss that is not a number, and errors.
        return Scores.from_sums(metric_sums(logits.astype(np.float64), labels))


def split_logits(
    classifier: Classifier, split: Split, crops: int = 1, batch_size: int | None = None
) -> np.ndarray:
    """The logits of every example, in order."""
    return Forward(classifier.apply, classifier.preprocessing, batch_size).logits(
        classifier.variables, split, crops
    )


def evaluate(
    classifiers: Classifier | Sequence[Classifier],
    split: Split,
    crops: int = 1,
    batch_size: int | None = None,
) -> Scores:
    """Scores a classifier, or the mean softmax of several, on a split labelled with its classes."""
    members = [classifiers] if isinstance(classifiers, Classifier) else list(classifiers)
    if len({member.class_names for member in members}) != 1:
        raise UsageError("The members of an ensemble must have the same classes.")
    logits = [split_logits(member, split, crops, batch_size) for member in members]
    return score(vote(np.stack(logits, axis=1)), split.labels)
