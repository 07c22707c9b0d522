"""Splits made from arrays that are not uint8."""

import dataclasses
import hashlib
from typing import Self

import numpy as np

from cnnlab.data.hashes import pixel_hash
from cnnlab.data.ranges import PixelRange, Range, out_of_range, range_by_type, scale, to_bytes
from cnnlab.data.splits import ArraySplit


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DeepSplit(ArraySplit):
    """`images` are the `positions` of `values` in 8 bits. A model with another range reads them anew.

    The fingerprint covers the images as their type alone would scale them, by `plain_range`. So it does
    not depend on the range, and is the one that runs of format 1 have.
    """

    values: np.ndarray
    positions: np.ndarray
    pixel_range: PixelRange
    plain_range: Range | None

    @classmethod
    def of(cls, values: np.ndarray, labels: np.ndarray, pixel_range: PixelRange) -> Self:
        images = to_bytes(values, pixel_range, "the images")
        return cls(images, labels, values, np.arange(len(values)), pixel_range, range_by_type(values))

    def take(self, indices: np.ndarray) -> Self:
        changes = {name: getattr(self, name)[indices] for name in ("images", "labels", "positions")}
        return self._derive(indices, **changes)

    def with_range(self, pixel_range: PixelRange) -> Self:
        if pixel_range in ("auto", self.pixel_range):
            return self
        values = self.values[self.positions]
        if pixel_range is not None:
            images = to_bytes(values, pixel_range, "the images")
        elif self.plain_range is not None:
            images = scale(values, self.plain_range)
        else:
            raise out_of_range("the images", values.min(), values.max())
        return self._derive(slice(None), images=images, pixel_range=pixel_range)

    def digest(self, indices: np.ndarray) -> bytes:
        digest = hashlib.sha256(str(self.images.shape[1:]).encode())
        for start in range(0, len(indices), 256):
            values = self.values[self.positions[indices[start : start + 256]]]
            plain = values.astype("<f4") if self.plain_range is None else scale(values, self.plain_range)
            digest.update(plain.tobytes())
        return digest.digest()

    def _compute_hashes(self) -> np.ndarray:
        return np.array([pixel_hash(self.values[position]) for position in self.positions], np.uint64)
