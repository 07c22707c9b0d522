"""How examples reach the devices: as indices into data that stays there, or batch by batch from the host."""

import contextlib
import functools
import itertools
from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

import numpy as np

from cnnlab.data import ArraySplit, Preprocessing, Split, batch_indices, training_batches
from cnnlab.data.order import alternating_flips
from cnnlab.devices import Devices
from cnnlab.training.recipe import Recipe

MOST_RESIDENT_BYTES = 2**30
MOST_EXAMPLES_PER_CALL = 2**15


class Call(NamedTuple):
    """The input of one compiled call: `steps` steps, each on the examples in one row of `indices`.

    `mirrored`, if given, says for each index whether that image is flipped.
    """

    images: Any
    labels: Any
    indices: np.ndarray
    steps: np.ndarray
    mirrored: np.ndarray | None = None


class Feed(Protocol):
    examples: int

    def sample(self, count: int) -> np.ndarray:
        """Up to so many inputs, evenly spread over the split."""

    def calls(self, seed: int, start: int, count: int, most_steps: int) -> Generator[Call]:
        """The input for `count` steps from `start`, with at most `most_steps` in a call."""

    def close(self) -> None:
        """Ends any work that runs ahead."""


class ResidentFeed:
    """Keeps all examples on every device, so that a call can take many steps with no transfer."""

    def __init__(self, inputs: np.ndarray, labels: np.ndarray, recipe: Recipe, devices: Devices) -> None:
        self.examples = len(labels)
        self._inputs, self._labels, self._recipe, self._devices = inputs, labels, recipe, devices

    @functools.cached_property
    def _resident(self) -> Any:
        return self._devices.replicate((self._inputs, self._labels))

    def sample(self, count: int) -> np.ndarray:
        return self._inputs[:: max(1, self.examples // count)][:count]

    def calls(self, seed: int, start: int, count: int, most_steps: int) -> Generator[Call]:
        batch, devices = self._recipe.batch_size, self._devices
        inputs, labels = self._resident
        rows = min(most_steps, max(1, MOST_EXAMPLES_PER_CALL // batch))
        for first in range(start, start + count, rows):
            steps = min(rows, start + count - first)
            indices = np.zeros((rows, batch), np.int32)  # One shape for any number of steps.
            indices[:steps] = batch_indices(self.examples, batch, seed, first, steps, self._recipe.order)
            mirrored = _mirrored(self._recipe, indices, self.examples, seed, first, devices)
            counts = np.full(devices.local, steps, np.int32)
            yield Call(inputs, labels, _by_device(indices, devices), counts, mirrored)

    def close(self) -> None:
        pass


class StreamFeed:
    """Sends one batch per call. Each host reads and decodes its own part of the batch alone."""

    def __init__(self, split: Split, preprocessing: Preprocessing, recipe: Recipe, devices: Devices) -> None:
        self.examples = len(split)
        self._split, self._preprocessing, self._recipe, self._devices = split, preprocessing, recipe, devices
        self._open = contextlib.ExitStack()
        self._position: tuple[int, int] | None = None

    def sample(self, count: int) -> np.ndarray:
        return self._preprocessing.sample(self._split.spread(count))

    def calls(self, seed: int, start: int, count: int, most_steps: int) -> Generator[Call]:
        recipe, devices = self._recipe, self._devices
        if self._position != (seed, start):
            self.close()
            options: dict[str, Any] = {"crop": recipe.crop, "order": recipe.order, "shard": devices.shard}
            batches = training_batches(
                self._split, self._preprocessing, recipe.batch_size, seed, start, **options
            )
            self._batches = self._open.enter_context(contextlib.closing(batches))
        self._position = (seed, start + count)
        indices = np.tile(
            np.arange(recipe.batch_size // devices.count, dtype=np.int32), (devices.local, 1, 1)
        )
        counts = np.ones(devices.local, np.int32)
        for step, (images, labels) in enumerate(itertools.islice(self._batches, count), start):
            examples = batch_indices(self.examples, recipe.batch_size, seed, step, 1, recipe.order)
            mirrored = _mirrored(recipe, examples, self.examples, seed, step, devices)
            yield Call(devices.split(images), devices.split(labels), indices, counts, mirrored)

    def close(self) -> None:
        self._open.close()
        self._position = None


def _by_device(rows: np.ndarray, devices: Devices) -> np.ndarray:
    """[steps, batch] -> this host's [devices, steps, examples]."""
    return rows.reshape(len(rows), devices.shard[1], devices.local, -1)[:, devices.shard[0]].swapaxes(0, 1)


def _mirrored(
    recipe: Recipe, indices: np.ndarray, examples: int, seed: int, start: int, devices: Devices
) -> np.ndarray | None:
    if recipe.flip and recipe.alternate_flips and not recipe.frozen_body:
        return _by_device(alternating_flips(indices, examples, seed, start), devices)
    return None


def create_feed(split: Split, preprocessing: Preprocessing, recipe: Recipe, devices: Devices) -> Feed:
    """The faster feed for a split that `cnnlab.data.prepare` has fitted. Both give the same batches."""
    if isinstance(split, ArraySplit) and split.images.nbytes <= MOST_RESIDENT_BYTES:
        return ResidentFeed(split.images, split.labels, recipe, devices)
    return StreamFeed(split, preprocessing, recipe, devices)
