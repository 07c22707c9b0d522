"""What a set's training images are like: their size, their colours, and whether they resemble MNIST's."""

import numpy as np

from cnnlab.data import digits
from cnnlab.data.images import flatten
from cnnlab.data.splits import MAX_NATIVE_SIDE, ArraySplit, Split

SQUARE_ASPECT = 1.25  # Mixed sizes that are usually closer to a square than this become one.
DIGIT_SAMPLE = 256


def has_fourth_channel(split: Split) -> bool:
    """Whether the images are arrays with a fourth channel. In a file, that is transparency."""
    return isinstance(split, ArraySplit) and split.images.shape[-1] == 4 and bool(split.forms["fourth"].any())


def image_shape(split: Split) -> tuple[int, int, int] | None:
    """The images' usual (height, width, channels), or None if they are large."""
    forms = split.forms
    height, width = (round(float(np.median(forms[side]))) for side in ("height", "width"))
    if max(height, width) > MAX_NATIVE_SIDE:
        return None
    is_usual = (forms["height"] == height) & (forms["width"] == width)
    if is_usual.mean() <= 0.5 and max(height, width) < SQUARE_ASPECT * min(height, width):
        height = width = round((height + width) / 2)
    if has_fourth_channel(split):
        return height, width, 4
    stored_as_color = isinstance(split, ArraySplit) and split.images.shape[-1] == 3
    return height, width, 3 if stored_as_color or forms["color"].any() else 1


def is_light_on_dark(split: Split, shape: tuple[int, int, int] | None) -> bool:
    if shape != (digits.SIDE, digits.SIDE, 1):
        return False
    sample = split.spread(DIGIT_SAMPLE)
    images = [np.asarray(flatten(sample.picture(index), "RGB")) for index in range(len(sample))]
    return all(image.shape[:2] == shape[:2] for image in images) and digits.look_like_mnist(np.stack(images))
