"""A hash of an image's decoded pixels, by which copies are found.

Runs store these hashes, so the result for a given image must never change.
"""

import hashlib

import numpy as np


def pixel_hash(pixels: np.ndarray) -> int:
    """64 bits for an HW or HWC image, whatever the form in which the picture was stored.

    Grey stored as RGB counts as grey, an opaque fourth channel as absent, and 8-bit values that were
    stored in a wider type as the 8-bit values.
    """
    if pixels.dtype != np.uint8:
        pixels = _narrowest(pixels)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.shape[2] == 4 and (pixels[..., 3] == 255).all():
        pixels = pixels[..., :3]
    if pixels.shape[2] == 3 and not has_color(pixels):
        pixels = pixels[..., :1]
    digest = hashlib.sha256(b"%d,%d,%d:" % pixels.shape)
    digest.update(np.ascontiguousarray(pixels))
    return int.from_bytes(digest.digest()[:8], "little")


def pixel_hashes(images: np.ndarray) -> np.ndarray:
    """`pixel_hash` of each image of an NHWC array, as uint64."""
    return np.fromiter(map(pixel_hash, images), np.uint64, len(images))


def has_color(pixels: np.ndarray) -> bool:
    """Whether the red, green and blue of an HW or HWC image differ anywhere."""
    if pixels.ndim == 2 or pixels.shape[2] < 3:
        return False
    red, green, blue = pixels[len(pixels) // 2, pixels.shape[1] // 2, :3].tolist()
    if not red == green == blue:  # One pixel settles it for most photographs.
        return True
    return bool((pixels[..., 0] != pixels[..., 1]).any() or (pixels[..., 0] != pixels[..., 2]).any())


def _narrowest(pixels: np.ndarray) -> np.ndarray:
    """The pixels as uint8 if that loses nothing, else as float32."""
    values = pixels.astype("<f4")
    scales = [(1.0, 0.0), (1 / 257, 1e-6)]  # Each with the relative error that rounding can explain.
    if pixels.dtype.kind in "fb":
        scales.insert(0, (255.0, 1e-3))
    low, high = values.min(), values.max()
    for scale, tolerance in scales:
        if low >= 0 and high <= 255.5 / scale:
            scaled = values * scale
            whole = np.rint(scaled)
            if (np.abs(scaled - whole) <= tolerance * whole).all():
                return whole.astype(np.uint8)
    return values
