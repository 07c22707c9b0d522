"""What was inferred about a data set, for the terminal and for a run's record."""

import dataclasses
from typing import TYPE_CHECKING, Any

from cnnlab.data.found import some
from cnnlab.files import as_stored

if TYPE_CHECKING:
    from cnnlab.data.dataset import Dataset

PRINTED_CLASSES = 10
COLORS = {1: "grey", 3: "colour", 4: "four channels"}


def title(data: Dataset) -> str:
    counts = ", ".join(f"{count:,} {part}" for part, count in _counts(data).items())
    carved = " (carved out by cnnlab)" if data.carved else ""
    return f"Images of {data.name}, in {data.num_classes:,} classes: {counts}{carved}"


def facts(data: Dataset) -> list[str]:
    """The images' size and range, where the labels came from, and what was left out."""
    size = "photographs"
    if data.image_shape:
        height, width, channels = data.image_shape
        size = f"{height}x{width}, {COLORS[channels]}"
    black, white = data.pixel_range if isinstance(data.pixel_range, tuple) else (0, 255)
    lines = [f"Size: {size}, with pixels from {black:g} to {white:g}"]
    if data.reading:
        lines.append(f"Labels: {'; '.join(data.reading)}")
    return lines + [f"Left out: {left_out}" for left_out in data.left_out]


def describe(data: Dataset) -> str:
    return "\n".join([title(data), f"Classes: {some(data.class_names, PRINTED_CLASSES)}", *facts(data)])


def record(data: Dataset) -> dict[str, Any]:
    return {
        "name": data.name,
        "source": data.source,
        "options": as_stored(dict(data.options)),
        "official": data.official,
        "carved": data.carved,
        "splits": _counts(data),
        "classes": data.num_classes,
        "image_shape": as_stored(data.image_shape),
        "pixel_range": as_stored(data.pixel_range),
        "mirrorable": data.mirrorable,
        "light_on_dark": data.light_on_dark,
        "labels": list(data.reading),
        "left_out": as_stored(list(map(dataclasses.asdict, data.left_out))),
    }


def _counts(data: Dataset) -> dict[str, int]:
    splits = {"training": data.train, "validation": data.validation, "test": data.test}
    return {part: len(split) for part, split in splits.items() if split is not None}
