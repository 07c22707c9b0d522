"""The views that the papers take of a photograph. Sizes are (width, height), as in Pillow."""

import math

import numpy as np
from PIL import Image

Size = tuple[int, int]
Box = tuple[float, float, float, float]

CROPS = ("center", "square", "random", "scale", "area")
# The papers crop 224 pixels from a short side of 256, or of up to 480. Other sizes keep the ratios.
MARGIN = 256 / 224
LARGEST_SCALE = 480 / 224
SMALLEST_AREA = 0.08
WIDEST_ASPECT = 4 / 3
# Scaling the whole of a thin strip would take memory without bound, so only its middle is scaled.
STRIP_ASPECT = 50


def scaled_size(size: Size, target: Size, short_side: int | None) -> Size:
    """The size with this short side, rounded down as in torchvision; for None, the least that covers."""
    width, height = size
    if short_side is None:
        if width * target[1] >= height * target[0]:
            return width * target[1] // height, target[1]
        return target[0], height * target[0] // width
    if width <= height:
        return short_side, int(short_side * height / width)
    return int(short_side * width / height), short_side


def scale_and_crop(
    picture: Image.Image, target: Size, scaled: Size, resample: Image.Resampling, corners: bool = False
) -> list[Image.Image]:
    """The centre of the scaled picture, exactly as torchvision and timm take it; then the four corners."""
    spare_x, spare_y = scaled[0] - target[0], scaled[1] - target[1]
    origins = [(round(spare_x / 2), round(spare_y / 2))]
    if corners:
        origins += [(0, 0), (spare_x, 0), (0, spare_y), (spare_x, spare_y)]
    boxes = [(x, y, x + target[0], y + target[1]) for x, y in origins]
    if max(scaled) > STRIP_ASPECT * min(scaled):
        return [picture.resize(target, resample, _unscale(box, scaled, picture.size)) for box in boxes]
    whole = picture.resize(scaled, resample)
    return [whole.crop(box) for box in boxes]


def random_box(crop: str, size: Size, target: Size, random: np.random.Generator) -> Box:
    """The part of a picture that one training example shows.

    - "square" (AlexNet): any 224 pixels of the central 256x256, with the short side at 256.
    - "random" (VGG): any 224 pixels of the whole picture, at that scale.
    - "scale" (ResNet): likewise, with the short side drawn from 256 to 480.
    - "area" (GoogLeNet): 8% to 100% of the area, at an aspect ratio from 3/4 to 4/3.
    """
    fitting = min(size[0] / target[0], size[1] / target[1])
    zoom = {"scale": random.uniform(MARGIN, LARGEST_SCALE), "area": 1}.get(crop, MARGIN)
    width, height = target[0] * fitting / zoom, target[1] * fitting / zoom
    for _ in range(10 if crop == "area" else 0):
        area = size[0] * size[1] * random.uniform(SMALLEST_AREA, 1)
        aspect = WIDEST_ASPECT ** random.uniform(-1, 1)
        if area * aspect <= size[0] ** 2 and area / aspect <= size[1] ** 2:
            width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
            break
    field = (target[0] * fitting, target[1] * fitting) if crop == "square" else size
    left = max(0, size[0] - field[0]) / 2 + random.random() * max(0, field[0] - width)
    top = max(0, size[1] - field[1]) / 2 + random.random() * max(0, field[1] - height)
    return left, top, min(left + width, size[0]), min(top + height, size[1])


def side_needed(crop: str, target: Size) -> int:
    """The short side at which even the closest random crop is not enlarged."""
    zoom = {"scale": LARGEST_SCALE, "area": math.sqrt(WIDEST_ASPECT / SMALLEST_AREA)}.get(crop, MARGIN)
    return math.ceil(max(target) * zoom)


def _unscale(box: Box, scaled: Size, size: Size) -> Box:
    left, top, right, bottom = (edge * size[i % 2] / scaled[i % 2] for i, edge in enumerate(box))
    return left, top, right, bottom
