"""Pixels of any depth, brought to 8 bits by one range for a whole data set."""

from typing import Literal

import numpy as np

from cnnlab.errors import UsageError

# The values that become black and white; 8-bit images never change. They are integers if the pixels were.
Range = tuple[float, float]
# "auto" leaves the choice to the data. None goes by each image's type, as runs of format 1 did.
PixelRange = Range | Literal["auto"] | None

DEPTHS = (8, 10, 12, 14, 16)
OVERSHOOT = 0.25  # Resampling takes floats this far beyond their range.
OUTLIERS = 0.01  # The share of images that may be clipped, so that a hot pixel does not darken all others.
LEAST_FILL = 1 / 8  # Of a usual range. Floats that fill less are stretched.
CHUNK_VALUES = 2**22


def usual_range(low: float, high: float, is_float: bool) -> Range:
    """The narrowest usual range that holds the values: 0 to 1, or that of 8 to 16 bits. Else their own."""
    if is_float:
        for top in (1.0, *(2.0**depth - 1 for depth in DEPTHS)):
            if -OVERSHOOT * min(top, high) <= low and high <= top * (1 + OVERSHOOT):
                return 0.0, top
        return float(low), float(high if high > low else low + 1)
    for depth in DEPTHS:
        if low >= 0 and high < 2**depth:
            return 0, 2**depth - 1
    return int(low), int(max(high, low + 1))


def range_of_set(lows: np.ndarray, highs: np.ndarray, are_floats: np.ndarray) -> Range:
    """One range for images with these least and greatest values."""
    is_float = bool(are_floats.all())
    low = float(np.quantile(lows, OUTLIERS, method="lower"))
    high = float(np.quantile(highs, 1 - OUTLIERS, method="higher"))
    black, white = usual_range(low, high, is_float)
    if is_float and black == 0 and 0 < high < LEAST_FILL * white:
        return 0.0, high
    return black, white


def range_by_type(values: np.ndarray, in_file: bool = False) -> Range | None:
    """The range that format 1 took for one file or array, or None where it refused the values."""
    low, high = values.min(), values.max()
    is_16_bit = values.dtype.kind == "u" and values.dtype.itemsize == 2
    if in_file and values.dtype.kind != "f":
        return (0, 65535) if is_16_bit or high > 255 else (0, 255)
    if values.dtype.kind in "fb" and low >= 0 and high <= 1.001:
        return 0.0, 1.0
    if low >= 0 and high <= 255:
        return 0, 255
    return (0, 65535) if is_16_bit else None


def to_bytes(values: np.ndarray, pixel_range: PixelRange, name: str, in_file: bool = False) -> np.ndarray:
    """The pixels of an image, or of a batch that shares a range, as uint8."""
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    is_float = values.dtype.kind in "fb"
    if pixel_range is None:
        if in_file and values.ndim == 3:  # Pillow keeps the high byte of 16-bit colour.
            return (values >> 8).astype(np.uint8)
        pixel_range = range_by_type(values, in_file)
    elif pixel_range == "auto" or _is_of_another_kind(pixel_range, high, is_float):
        pixel_range = usual_range(low, high, is_float)
        if is_float and pixel_range[0] < 0 and not in_file:  # Probably normalised already.
            pixel_range = None
    if pixel_range is None or not np.isfinite([low, high]).all():
        raise out_of_range(name, low, high)
    return scale(values, pixel_range)


def scale(values: np.ndarray, pixel_range: Range) -> np.ndarray:
    """Maps the range onto uint8, and clips what lies outside."""
    black, white = pixel_range
    scaled = np.empty(values.shape, np.uint8)
    rows = max(1, CHUNK_VALUES // values[0].size)
    for start in range(0, len(values), rows):
        part = np.subtract(values[start : start + rows], black, dtype=np.float32)
        part *= 255 / (white - black)
        scaled[start : start + rows] = np.rint(part, out=part).clip(0, 255)
    return scaled


def out_of_range(name: str, low: float, high: float, advice: str = "") -> UsageError:
    return UsageError(
        f"The pixels of {name} range from {low:g} to {high:g}. Give pixels from 0 to 255, or floats from "
        f"0 to 1; cnnlab normalises them itself.{advice}"
    )


def _is_of_another_kind(pixel_range: Range, high: float, is_float: bool) -> bool:
    """Whether these are floats up to 1 for a range of integers, or integers for a range of fractions."""
    if is_float:
        return isinstance(pixel_range[1], int) and high <= 1 + OVERSHOOT
    return isinstance(pixel_range[1], float) and pixel_range[1] <= 1
