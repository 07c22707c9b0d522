"""Labelled examples, either in memory or decoded on demand."""

import abc
import dataclasses
import functools
import hashlib
from typing import Any, Protocol, Self

import numpy as np
from PIL import Image

from cnnlab.data.hashes import has_color, pixel_hashes
from cnnlab.data.images import as_picture
from cnnlab.data.ranges import PixelRange

MAX_NATIVE_SIDE = 128  # Images up to this size are trained on at their own size.
# An image's size, whether it has colour, and whether it has a fourth channel that is not all 255.
FORM = np.dtype([("height", "i4"), ("width", "i4"), ("color", "?"), ("fourth", "?")])


class Pictures(Protocol):
    """Random access to images. Several threads may call it at once."""

    @property
    def hashes(self) -> np.ndarray:
        """The `pixel_hash` of each image, as uint64."""

    @property
    def forms(self) -> np.ndarray:
        """The `FORM` of each image."""

    def with_range(self, pixel_range: PixelRange) -> Self:
        """The same images, with those that are not stored in 8 bits scaled by this range."""

    def stack(self, indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray | None:
        """These images as uint8 NHWC, if they are in memory and need no change to have this shape."""

    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        """One upright image of mode L, RGB or RGBA; it may be shrunk as far as `min_side`."""

    def describe(self, index: int) -> str:
        """What a message calls this image."""

    def digest(self, indices: np.ndarray) -> bytes:
        """A hash of these images that does not depend on where they are stored."""


class Split(abc.ABC):
    """Labelled images: the training, validation or test part of a `Dataset`.

    A split that is held in memory also has `images`, a uint8 NHWC array. Others decode files on demand.

    Attributes:
        labels: the class of each image, as int32.

    Example:
        >>> import cnnlab
        >>> few = cnnlab.load_dataset("mnist_5k").test.spread(10)
        >>> len(few), few.picture(0).size, few.images.shape
        (10, (28, 28), (10, 28, 28, 1))
    """

    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} images>"

    @abc.abstractmethod
    def take(self, indices: np.ndarray) -> Self:
        """The examples at these positions."""

    @abc.abstractmethod
    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        """One upright PIL image of mode L, RGB or RGBA; it may be shrunk as far as `min_side`."""

    @abc.abstractmethod
    def describe(self, index: int) -> str:
        """What a message calls this image."""

    @abc.abstractmethod
    def digest(self, indices: np.ndarray) -> bytes:
        """A hash of these images that does not depend on where they are stored."""

    @property
    @abc.abstractmethod
    def forms(self) -> np.ndarray:
        """The size and kind of each image, as a structured array."""

    @abc.abstractmethod
    def with_range(self, pixel_range: PixelRange) -> Self:
        """The same images, with those that are not stored in 8 bits scaled by this range."""

    @abc.abstractmethod
    def stack(self, indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray | None:
        """These images as uint8 NHWC, if they are in memory and need no change to have this shape."""

    @abc.abstractmethod
    def _compute_hashes(self) -> np.ndarray: ...

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """One uint64 per image, from its decoded pixels alone. Copies of a picture have the same."""
        return self._compute_hashes()

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the images and labels, in order."""
        content = self.digest(np.arange(len(self))) + self.labels.astype("<i4").tobytes()
        return hashlib.sha256(content).hexdigest()

    def marks(self) -> list[str]:
        """A short hash of each image on its own."""
        return [self.digest(np.array([index])).hex()[:10] for index in range(len(self))]

    def relabel(self, labels: np.ndarray) -> Self:
        """The same images with other labels."""
        return self._derive(slice(None), labels=labels)

    def spread(self, count: int) -> Self:
        """Up to `count` examples, evenly spaced, from which to estimate a statistic."""
        if len(self) <= count:
            return self
        return self.take(np.arange(count) * len(self) // count)

    def _derive(self, indices: np.ndarray | slice, **changes: Any) -> Self:
        """A changed split with the images at `indices`. It inherits their hashes, if those are known."""
        derived = dataclasses.replace(self, **changes)  # type: ignore[type-var]
        if "hashes" in vars(self):
            vars(derived)["hashes"] = self.hashes[indices]
        return derived


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ArraySplit(Split):
    """A split in memory: `images` is uint8 NHWC."""

    images: np.ndarray
    labels: np.ndarray

    def take(self, indices: np.ndarray) -> Self:
        return self._derive(indices, images=self.images[indices], labels=self.labels[indices])

    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        return as_picture(self.images[index])

    def describe(self, index: int) -> str:
        return f"Image {index}"

    def digest(self, indices: np.ndarray) -> bytes:
        digest = hashlib.sha256(str(self.images.shape[1:]).encode())
        for start in range(0, len(indices), 256):
            digest.update(self.images[indices[start : start + 256]].tobytes())
        return digest.digest()

    @functools.cached_property
    def forms(self) -> np.ndarray:
        forms = np.zeros(len(self), FORM)
        forms["height"], forms["width"], channels = self.images.shape[1:]
        if channels > 1:
            forms["color"] = [has_color(image) for image in self.images]
        if channels == 4:
            forms["fourth"] = self.images[..., 3].min(axis=(1, 2)) < 255
        return forms

    def with_range(self, pixel_range: PixelRange) -> Self:
        return self

    def stack(self, indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray | None:
        return self.images[indices] if self.images.shape[1:] == shape else None

    def _compute_hashes(self) -> np.ndarray:
        return pixel_hashes(self.images)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LazySplit(Split):
    """A split that holds only the `positions` of its images in a `source`, and decodes them when asked."""

    source: Pictures
    positions: np.ndarray
    labels: np.ndarray

    @classmethod
    def over(cls, source: Pictures, labels: np.ndarray) -> Self:
        """The whole of a source."""
        return cls(source, np.arange(len(labels)), labels)

    def take(self, indices: np.ndarray) -> Self:
        return dataclasses.replace(self, positions=self.positions[indices], labels=self.labels[indices])

    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        return self.source.picture(int(self.positions[index]), min_side)

    def describe(self, index: int) -> str:
        return self.source.describe(int(self.positions[index]))

    def digest(self, indices: np.ndarray) -> bytes:
        return self.source.digest(self.positions[indices])

    @property
    def forms(self) -> np.ndarray:
        return self.source.forms[self.positions]

    def with_range(self, pixel_range: PixelRange) -> Self:
        source = self.source.with_range(pixel_range)
        return self if source is self.source else dataclasses.replace(self, source=source)

    def stack(self, indices: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray | None:
        return self.source.stack(self.positions[indices], shape)

    def _compute_hashes(self) -> np.ndarray:
        return self.source.hashes[self.positions]
