"""Scores classifiers on whole splits, over all devices: one view or ten, one network or an ensemble."""

import contextlib
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy

from cnnlab.data import Preprocessing, Split, evaluation_batches
from cnnlab.devices import Devices, unreplicate
from cnnlab.errors import UsageError
from cnnlab.inference.answers import Answers, Scores
from cnnlab.inference.classifier import Classifier
from cnnlab.ops import BATCH_AXIS, fused

MOST_PER_DEVICE = 128
PIXELS_PER_DEVICE = 16 * 224 * 224
ACCELERATOR_FACTOR = 4
SIX_VIEW_WEIGHTS = np.float32([2, 1, 1, 2, 1, 1]) / 8


class Forward:
    """A function of variables and 0-255 pixels, compiled once and then run over any splits."""

    def __init__(
        self,
        function: Callable[[Mapping[str, Any], jax.Array], jax.Array],
        preprocessing: Preprocessing,
        batch_size: int | None = None,
    ) -> None:
        self._devices, self._preprocessing = Devices(), preprocessing
        wanted = batch_size or _default_batch_size(preprocessing)
        self._batch_size = math.ceil(wanted / self._devices.count) * self._devices.count

        def gathered(variables: Mapping[str, Any], pixels: jax.Array) -> jax.Array:
            return jax.lax.all_gather(fused(function)(variables, pixels), BATCH_AXIS, tiled=True)

        self._call = self._devices.map(gathered)

    def batches(self, variables: Mapping[str, Any], split: Split, crops: int = 1) -> Generator[np.ndarray]:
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

    def answers(self, variables: Mapping[str, Any], split: Split, crops: int = 1) -> Answers:
        """For a function that gives logits: all that scores need, from one batch of them at a time."""
        return Answers.of(map(join_views, self.batches(variables, split, crops)), split.labels)


def _default_batch_size(preprocessing: Preprocessing) -> int:
    each = min(MOST_PER_DEVICE, max(1, PIXELS_PER_DEVICE // (preprocessing.height * preprocessing.width)))
    if jax.default_backend() != "cpu":
        each *= ACCELERATOR_FACTOR
    return Devices().count * each


def vote(logits: np.ndarray) -> np.ndarray:
    """[examples, voters, classes] -> the logarithm of the mean softmax, as AlexNet averaged its crops."""
    if logits.shape[1] == 1:
        return logits[:, 0]
    return scipy.special.logsumexp(scipy.special.log_softmax(logits, axis=-1), axis=1) - math.log(
        logits.shape[1]
    )


def join_views(logits: np.ndarray) -> np.ndarray:
    """The views' `vote`. Six are joined as airbench does: a mean of logits, half of it the unmoved pair's."""
    return SIX_VIEW_WEIGHTS @ logits if logits.shape[1] == len(SIX_VIEW_WEIGHTS) else vote(logits)


def score(logits: np.ndarray, labels: np.ndarray) -> Scores:
    """The scores of [examples, classes] logits against their labels."""
    return Answers.of([logits], labels).scores()


def split_logits(
    classifier: Classifier, split: Split, crops: int = 1, batch_size: int | None = None
) -> np.ndarray:
    """The logits of every example, in order."""
    return np.concatenate([batch[:, 0] for batch in member_logits([classifier], split, crops, batch_size)])


def member_logits(
    members: Sequence[Classifier], split: Split, crops: int = 1, batch_size: int | None = None
) -> Generator[np.ndarray]:
    """The logits of several classifiers as [examples, members, classes], batch by batch."""
    if len({member.class_names for member in members}) != 1:
        raise UsageError("The members of an ensemble must have the same classes.")
    batch_size = batch_size or min(_default_batch_size(member.preprocessing) for member in members)
    with contextlib.ExitStack() as open_streams:
        streams = []
        for member in members:
            stream = Forward(member.apply, member.preprocessing, batch_size).batches(
                member.variables, split, crops
            )
            streams.append(map(join_views, open_streams.enter_context(contextlib.closing(stream))))
        for batches in zip(*streams, strict=True):
            yield np.stack(batches, axis=1)


def split_answers(
    classifiers: Classifier | Sequence[Classifier],
    split: Split,
    crops: int = 1,
    batch_size: int | None = None,
) -> Answers:
    """The answers of a classifier, or of the mean softmax of several, on a split with its classes."""
    members = [classifiers] if isinstance(classifiers, Classifier) else list(classifiers)
    return Answers.of(map(vote, member_logits(members, split, crops, batch_size)), split.labels)


def evaluate(
    classifiers: Classifier | Sequence[Classifier],
    split: Split,
    crops: int = 1,
    batch_size: int | None = None,
) -> Scores:
    """The scores of `split_answers`."""
    return split_answers(classifiers, split, crops, batch_size).scores()
