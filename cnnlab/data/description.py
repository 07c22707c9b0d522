"""What was inferred about a data set, for the terminal and for a run's record."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnlab.data.found import some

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
        "options": {name: _plain(value) for name, value in data.options.items()},
        "official": data.official,
        "carved": data.carved,
        "splits": _counts(data),
        "classes": data.num_classes,
        "image_shape": _plain(data.image_shape),
        "pixel_range": _plain(data.pixel_range),
        "mirrorable": data.mirrorable,
        "light_on_dark": data.light_on_dark,
        "labels": list(data.reading),
        "left_out": [{**dataclasses.asdict(item), "names": list(item.names)} for item in data.left_out],
    }


def _counts(data: Dataset) -> dict[str, int]:
    splits = {"training": data.train, "validation": data.validation, "test": data.test}
    return {part: len(split) for part, split in splits.items() if split is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
