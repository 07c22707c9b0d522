"""One decoding pass over encoded images, which finds all that must be known before training."""

import concurrent.futures
import contextlib
import dataclasses
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from PIL import Image

from cnnlab.console import progress_bar
from cnnlab.data.cache import keep
from cnnlab.data.hashes import has_color, pixel_hash
from cnnlab.data.images import File, default_workers, eight_bit, read
from cnnlab.data.ranges import PixelRange, to_bytes
from cnnlab.data.splits import FORM, MAX_NATIVE_SIDE
from cnnlab.errors import UsageError

# Small images stay in memory up to this size, so that training need not decode them again.
KEPT_BYTES = 2**30
CACHED_BYTES = 2**26  # The facts of other sets are stored if their files take more than this.
THREADED_BYTES = 2**13  # On smaller files, threads only fight over the interpreter lock.
CHUNK = 1024
BROKEN, BYTES, INTEGERS, FLOATS = range(4)
FACTS = np.dtype([("kind", "u1"), ("hash", "u8"), ("form", FORM), ("low", "f8"), ("high", "f8")])


class Store(Protocol):
    """Encoded images. Several threads may call it at once."""

    def __len__(self) -> int: ...

    def open(self, index: int) -> File: ...

    def describe(self, index: int) -> str:
        """What a message calls this image."""

    def name(self, index: int) -> str:
        """What a record calls it: without any path above the data set."""

    def digest(self, indices: np.ndarray) -> bytes:
        """A hash of these images that does not depend on where they are stored."""

    def stamp(self) -> tuple[str, int]:
        """See `cache.stamp`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Surveyed:
    """A store with the `facts` of each image, as the source of a `LazySplit`.

    `kept` has the pixels that are in memory. With `transposed`, the store has rows and columns swapped.
    """

    store: Store
    transposed: bool
    facts: np.ndarray
    kept: list[np.ndarray | None]
    pixel_range: PixelRange = "auto"

    @classmethod
    def of(cls, store: Store, cache: Path, transposed: bool = False) -> Self:
        key, size = store.stamp()
        stored = cache / "surveys" / f"{key}{'-transposed' if transposed else ''}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):
            facts = np.load(stored)
            if facts.dtype == FACTS and facts.shape == (len(store),):
                return cls(store, transposed, facts, [None] * len(store))
        surveyed = cls(store, transposed, np.zeros(len(store), FACTS), [None] * len(store))
        surveyed._examine_all(threaded=size > THREADED_BYTES * len(store))
        if size > CACHED_BYTES and not surveyed._is_in_memory():
            keep(stored, surveyed.facts)
        return surveyed

    @property
    def hashes(self) -> np.ndarray:
        return self.facts["hash"]

    @property
    def forms(self) -> np.ndarray:
        return self.facts["form"]

    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        kept = self.kept[index]
        image = self._read(index, min_side) if kept is None else kept
        return eight_bit(image, self.describe(index), self.pixel_range)

    def describe(self, index: int) -> str:
        return self.store.describe(index)

    def digest(self, indices: np.ndarray) -> bytes:
        digest = self.store.digest(indices)
        return digest[::-1] if self.transposed else digest  # They are other pictures.

    def with_range(self, pixel_range: PixelRange) -> Self:
        if pixel_range in ("auto", self.pixel_range) or not (self.facts["kind"] > BYTES).any():
            return self
        return dataclasses.replace(self, pixel_range=pixel_range)

    def stack(self, indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray | None:
        forms = self.forms[indices]
        fits = (forms["height"] == shape[0]) & (forms["width"] == shape[1]) & ~forms["fourth"]
        if shape[2] == 1:
            fits &= ~forms["color"]
        if shape[2] == 4 or not fits.all() or not self._is_in_memory():
            return None
        images = np.empty((len(indices), *shape), np.uint8)
        for row, index in enumerate(indices.tolist()):
            pixels = to_bytes(np.asarray(self.kept[index]), self.pixel_range, "an image", in_file=True)
            images[row] = np.atleast_3d(pixels)[..., : shape[2]]
        return images

    def problem(self, index: int) -> str:
        """Why an image is `BROKEN`."""
        try:
            self._examine(index)
        except UsageError as error:
            return str(error)
        return f"{self.describe(index)} could not be read."

    def _is_in_memory(self) -> bool:
        return sum(pixels is not None for pixels in self.kept) == np.count_nonzero(self.facts["kind"])

    def _read(self, index: int, min_side: int | None = None) -> Image.Image | np.ndarray:
        image = read(self.store.open(index), self.describe(index), min_side)
        return np.asarray(image).swapaxes(0, 1) if self.transposed else image

    def _examine(self, index: int) -> np.ndarray:
        """Notes the facts of an image, and returns its pixels."""
        pixels = np.asarray(self._read(index))
        kind, low, high = BYTES, 0, 255
        if pixels.dtype != np.uint8:
            kind, low, high = FLOATS if pixels.dtype.kind == "f" else INTEGERS, pixels.min(), pixels.max()
            if not np.isfinite([low, high]).all():
                raise UsageError(f"{self.describe(index)} has pixels that are NaN or infinite.")
        fourth = pixels.shape[2:] == (4,) and pixels[..., 3].min() < 255
        self.facts[index] = (
            kind,
            pixel_hash(pixels),
            (*pixels.shape[:2], has_color(pixels), fourth),
            low,
            high,
        )
        return pixels

    def _examine_all(self, threaded: bool) -> None:
        def small_pixels(index: int) -> np.ndarray | None:
            with contextlib.suppress(UsageError):  # Its facts stay zero, which is BROKEN.
                pixels = self._examine(index)
                if max(pixels.shape[:2]) <= MAX_NATIVE_SIDE:
                    return pixels
            return None

        count, kept_bytes = len(self.store), 0
        with (
            concurrent.futures.ThreadPoolExecutor(default_workers()) as pool,
            progress_bar("Reading images", count, unit="image") as bar,
        ):
            for start in range(0, count, CHUNK):
                indices = range(start, min(start + CHUNK, count))
                results = pool.map(small_pixels, indices) if threaded else map(small_pixels, indices)
                for index, pixels in zip(indices, results, strict=True):
                    kept_bytes += 0 if pixels is None else pixels.nbytes
                    if kept_bytes <= KEPT_BYTES:
                        self.kept[index] = pixels
                    bar.update()
        if kept_bytes > KEPT_BYTES:  # The set will be streamed.
            self.kept[:] = [None] * count
