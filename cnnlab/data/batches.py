"""Batches of uint8 images: sliced from memory where that is possible, else streamed through Grain."""

import contextlib
import dataclasses
import itertools
import sys
import weakref
from collections.abc import Callable, Generator
from typing import Self

import numpy as np

from cnnlab.console import progress_bar
from cnnlab.data.crops import CROPS
from cnnlab.data.images import default_workers
from cnnlab.data.order import batch_indices
from cnnlab.data.preprocessing import Preprocessing
from cnnlab.data.splits import ArraySplit, LazySplit, Pictures, Split
from cnnlab.errors import UsageError, check_choice

Batches = Generator[tuple[np.ndarray, np.ndarray]]

DECODE_ONCE_BYTES = 2**30
PADDING_LABEL = -1

_DECODED = weakref.WeakKeyDictionary[Pictures, dict[tuple[Preprocessing, bytes], np.ndarray]]()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FittedSplit(ArraySplit):
    """Centre crops in memory. Any other view is taken from the `original`, never from a crop."""

    original: Split
    preprocessing: Preprocessing

    def take(self, indices: np.ndarray) -> Self:
        return dataclasses.replace(super().take(indices), original=self.original.take(indices))

    def _compute_hashes(self) -> np.ndarray:
        return self.original.hashes


def prepare(split: Split, preprocessing: Preprocessing, crop: str = "center") -> Split:
    """Decodes and fits a split's images once, so that later passes are quick.

    The result is held in memory at the network's size, unless crops are random or it would pass 1 GiB.

    Args:
        split: the images and labels.
        preprocessing: the size and colour mode to fit them to.
        crop: the recipe's `crop`. All but "center" are random.

    Example:
        >>> import cnnlab
        >>> split, preprocessing = cnnlab.load_dataset("mnist_5k").test, cnnlab.Preprocessing(14, 14, 1)
        >>> cnnlab.data.prepare(split.spread(10), preprocessing).images.shape
        (10, 14, 14, 1)
    """
    check_choice("crop", crop, CROPS)
    original, preprocessing = _source(split, preprocessing)
    if crop == "center" and _fitted_images(split, original, preprocessing) is not None:
        return split if isinstance(split, FittedSplit) else original
    if crop != "center" or len(split) * np.prod(preprocessing.shape) > DECODE_ONCE_BYTES:
        return LazySplit.over(original, split.labels)
    return FittedSplit(
        _decode_once(original, _unscaled(preprocessing)), split.labels, original, preprocessing
    )


def _decode_once(split: Split, preprocessing: Preprocessing) -> np.ndarray:
    """The fitted images. Those of a source's last three splits are kept, for the next run of a comparison."""
    kept, key = {}, (preprocessing, b"")
    if isinstance(split, LazySplit):
        kept, key = _DECODED.setdefault(split.source, {}), (preprocessing, split.positions.tobytes())
    if key not in kept:
        images = preprocessing.ready_images(split)
        if images is None:
            images = np.empty((len(split), *preprocessing.shape), np.uint8)
            with (
                contextlib.closing(evaluation_batches(split, preprocessing, 1)) as batches,
                progress_bar("Resizing images", len(split), unit="image") as bar,
            ):
                for index, (views, _) in enumerate(batches):
                    images[index] = views[0, 0]
                    bar.update()
        if len(kept) == 3:
            del kept[next(iter(kept))]
        kept[key] = images
    return kept[key]


def training_batches(
    split: Split,
    preprocessing: Preprocessing,
    batch_size: int,
    seed: int,
    start: int = 0,
    *,
    crop: str = "center",
    order: str = "shuffle",
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> Batches:
    """Endless batches of uint8 images and labels, in the order of `batch_indices`.

    A crop depends only on the seed and the example's place in the stream, so a run resumes exactly with any
    number of workers or hosts. Flips are left to `augment`.

    Args:
        split: the images and labels.
        preprocessing: the size and colour mode to fit them to.
        batch_size: the examples in a step, over all hosts.
        seed: sets the order and the crops.
        start: the first step.
        crop: the recipe's `crop`. All but "center" are random.
        order: as for `batch_indices`.
        shard: (this host, all hosts). Each host gets its part of every batch.
        workers: how many images are decoded at once; by default that follows the number of cores.

    Example:
        >>> import cnnlab
        >>> split, preprocessing = cnnlab.load_dataset("mnist_5k").test, cnnlab.Preprocessing(28, 28, 1)
        >>> images, labels = next(cnnlab.data.training_batches(split, preprocessing, 8, seed=0))
        >>> images.shape, labels.shape
        ((8, 28, 28, 1), (8,))
    """
    check_choice("crop", crop, CROPS)
    part = _host_part(batch_size, shard)
    original, preprocessing = _source(split, preprocessing)
    fitted = _fitted_images(split, original, preprocessing) if crop == "center" else None

    def load(number: int) -> np.ndarray:
        step, slot = divmod(number, len(part))
        place = (start + step) * batch_size + part[slot]
        index = batch_indices(len(split), 1, seed, place, 1, order).item()
        if crop == "center":
            return preprocessing.views(original.picture(index), original.describe(index))[0]
        return preprocessing.random_view(original, index, crop, np.random.default_rng([seed, place, 1]))

    def batches() -> Batches:
        with contextlib.closing(_stream(load, sys.maxsize, len(part), workers)) as stream:
            for step in itertools.count(start):
                indices = batch_indices(len(split), batch_size, seed, step, 1, order)[0, part]
                images = np.stack([next(stream) for _ in part]) if fitted is None else fitted[indices]
                yield images, split.labels[indices]

    return batches()


def evaluation_batches(
    split: Split,
    preprocessing: Preprocessing,
    batch_size: int,
    *,
    crops: int = 1,
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> Batches:
    """Every example once, in order, as (images [batch, crops, height, width, channels], labels).

    The last batch is padded with black images labelled -1, so all batches have one shape on all hosts.

    Args:
        split: the images and labels.
        preprocessing: the size and colour mode to fit them to.
        batch_size: the examples in a batch, over all hosts.
        crops: 1 (the centre), 2 (and its mirror), 6 (the centre, moved by a pixel both ways along the
            diagonal, and then their mirrors) or 10 (centre, corners, and then their mirrors).
        shard, workers: as for `training_batches`.

    Example:
        >>> import cnnlab
        >>> split, preprocessing = cnnlab.load_dataset("mnist_5k").test, cnnlab.Preprocessing(28, 28, 1)
        >>> images, labels = next(cnnlab.data.evaluation_batches(split, preprocessing, 8, crops=2))
        >>> images.shape
        (8, 2, 28, 28, 1)
    """
    if crops not in (1, 2, 6, 10):
        raise UsageError(f"crops must be 1, 2, 6 or 10, not {crops}.")
    part = _host_part(batch_size, shard)
    original, preprocessing = _source(split, preprocessing)
    fitted = _fitted_images(split, original, preprocessing) if crops < 10 else None
    mine = np.flatnonzero(np.isin(np.arange(len(split)) % batch_size, part))
    unmirrored = max(1, crops // 2)

    def load(number: int) -> np.ndarray:
        index = int(mine[number])
        return preprocessing.views(original.picture(index), original.describe(index), corners=crops == 10)

    def batches() -> Batches:
        with contextlib.closing(_stream(load, len(mine), len(part), workers)) as stream:
            for first in range(0, len(split), batch_size):
                rows = slice(first + part.start, first + part.stop)
                count = len(split.labels[rows])
                labels = np.full(len(part), PADDING_LABEL, np.int32)
                labels[:count] = split.labels[rows]
                images = np.zeros((len(part), crops, *preprocessing.shape), np.uint8)
                if fitted is not None:
                    images[:count, 0] = fitted[rows]
                else:
                    for row in range(count):
                        images[row, :unmirrored] = next(stream)
                if crops == 6:
                    padded = np.pad(images[:, 0], ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
                    images[:, 1], images[:, 2] = padded[:, :-2, :-2], padded[:, 2:, 2:]
                if crops > 1:
                    images[:, unmirrored:] = images[:, :unmirrored, :, ::-1]
                yield images, labels

    return batches()


def _stream(
    load: Callable[[int], np.ndarray], count: int, batch_size: int, workers: int | None
) -> Generator[np.ndarray]:
    """load(0), load(1), ... computed about two batches ahead. Nothing starts before the first is asked for.

    The workers are threads. Pillow releases the interpreter lock while it decodes and resizes, and
    threads, unlike processes, start at once and need no `__main__` guard.
    """
    import grain

    if workers is None:
        workers = default_workers()
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=max(2 * batch_size, 8 * workers))
    examples = iter(grain.MapDataset.range(count).map(load).to_iter_dataset(options))
    with contextlib.closing(examples):
        yield from examples


def _host_part(batch_size: int, shard: tuple[int, int]) -> range:
    host, hosts = shard
    if batch_size < 1 or batch_size % hosts:
        raise UsageError(f"The batch size {batch_size} must be a positive multiple of the {hosts} host(s).")
    return range(host * batch_size // hosts, (host + 1) * batch_size // hosts)


def _source(split: Split, preprocessing: Preprocessing) -> tuple[Split, Preprocessing]:
    """The images as they came, and how to fit them."""
    original = split.original if isinstance(split, FittedSplit) else split
    original = original.with_range(preprocessing.pixel_range)
    return original, preprocessing.for_split(original)


def _unscaled(preprocessing: Preprocessing) -> Preprocessing:
    """Only what bears on the uint8 pixels."""
    return dataclasses.replace(preprocessing, mean=(0,), std=(1,))


def _fitted_images(split: Split, original: Split, preprocessing: Preprocessing) -> np.ndarray | None:
    """The split's images, if they are in memory and are what `preprocessing.fit` would give."""
    if isinstance(split, FittedSplit):
        return split.images if _unscaled(split.preprocessing) == _unscaled(preprocessing) else None
    return preprocessing.ready_images(original) if isinstance(original, ArraySplit) else None
