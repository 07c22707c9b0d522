"""A few images of some classes of a data set. Only those that are shown are decoded."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from cnnlab.data import ArraySplit, Dataset, Split
from cnnlab.data.images import flatten
from cnnlab.report.canvas import evenly
from cnnlab.report.pictures import Tile

MOST_CLASSES = 20
MOST_PER_CLASS = 10
MOST_PHOTOGRAPHS = 40
MOST_DECODED_PIXELS = 50_000_000  # Only a JPEG can be decoded at a fraction of its size.
SMALL_SIDE, PHOTOGRAPH_SIDE = 40, 72
GAP = 2


class ClassSample(NamedTuple):
    """A class, its number of images in each split, and a row of its training images if it has any."""

    name: str
    counts: dict[str, int]
    strip: Tile | None


def class_samples(data: Dataset) -> list[ClassSample]:
    """All classes in their order. Of more than 20, an even choice from the largest to the smallest."""
    splits = {"Training": data.train, "Validation": data.validation, "Test": data.test}
    counts = {
        part: np.bincount(split.labels, minlength=data.num_classes)
        for part, split in splits.items()
        if split is not None
    }
    labels = np.arange(data.num_classes)
    if len(labels) > MOST_CLASSES:
        labels = np.argsort(-counts["Training"], kind="stable")[evenly(len(labels), MOST_CLASSES)]
    each, side = MOST_PER_CLASS, SMALL_SIDE
    if data.image_shape is None:
        side = PHOTOGRAPH_SIDE
        affordable = min(MOST_PHOTOGRAPHS, MOST_DECODED_PIXELS // math.prod(data.train.picture(0, side).size))
        each = max(1, min(each, affordable // len(labels)))

    samples = []
    for label in labels.tolist():
        name, positions = data.class_names[label], np.flatnonzero(data.train.labels == label)
        shown = positions[evenly(len(positions), each)].tolist()
        thumbnails = [_thumbnail(data.train, index, side) for index in shown]
        strip = Tile(np.hstack(thumbnails), f"Images of {name}") if thumbnails else None
        samples.append(ClassSample(name, {part: int(sizes[label]) for part, sizes in counts.items()}, strip))
    return samples


def _thumbnail(split: Split, index: int, side: int) -> np.ndarray:
    """A square RGBA picture with a transparent gap on its right."""
    picture = split.picture(index, side)
    if isinstance(split, ArraySplit):
        picture = picture.convert("RGB")  # An array's fourth channel is data, and not transparency.
    is_enlarged = min(picture.size) < side
    resampling = Image.Resampling.NEAREST if is_enlarged else Image.Resampling.BILINEAR
    square = ImageOps.fit(flatten(picture, "RGB"), (side, side), resampling)
    return np.asarray(square.convert("RGBA").crop((0, 0, side + GAP, side)))
