"""What a network expects of its input: a size, a colour mode and a scale."""

import dataclasses
import os
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from cnnlab.data import crops, digits
from cnnlab.data.appearance import has_fourth_channel
from cnnlab.data.dataset import Dataset
from cnnlab.data.images import as_picture, flatten
from cnnlab.data.ranges import PixelRange
from cnnlab.data.splits import ArraySplit, Split
from cnnlab.errors import UsageError, check_choice

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
# Mean and standard deviation on the 0-1 scale; None stands for that of the training split.
SCALINGS = {
    "standard": (None, None),
    "unit": (0.0, 1.0),
    "lenet": (0.1 / 1.275, 1 / 1.275),  # Background -0.1, ink 1.175.
    "symmetric": (0.5, 0.5),
    "mean": (None, 1 / 255),
}
PHOTOGRAPH_SIDE = 224
MAX_SIDE = 4096
STATISTICS_SAMPLE = 512
SAMPLE_PIXELS = 2**27
FORM_SAMPLE = 32


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Fits pictures to a network on the host, and normalises their pixels on the device.

    Attributes:
        height, width: the size of the network's input.
        channels: 1 for grey, 3 for colour, or 4.
        interpolation: Pillow's filter for resizing, such as "bilinear" or "bicubic".
        resize: the short side before the centre crop; with None the picture just covers the crop.
        mean, std: on the 0-1 scale, per channel or one for all.
        light_on_dark: whether other pictures are first brought to MNIST's form.
        ink_box: the side of the square that the ink fills in that form.
        pixel_range: the values that are black and white in images of more than 8 bits. With "auto", a data
            set has its own, and a single picture the narrowest usual one that holds it. With None, the
            type decides: 16-bit files span 0 to 65,535.

    Example:
        >>> import cnnlab, numpy as np
        >>> preprocessing = cnnlab.Preprocessing(32, 32, channels=1, mean=(0.5,), std=(0.5,))
        >>> pixels = preprocessing.fit(np.zeros((60, 80, 3), np.uint8))
        >>> pixels.shape, round(float(preprocessing.normalize(pixels).max()), 3)
        ((32, 32, 1), -1.0)
    """

    height: int
    width: int
    channels: int = 3
    resize: int | None = None
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    light_on_dark: bool = False
    ink_box: int = digits.DIGIT_BOX
    pixel_range: PixelRange = None

    def __post_init__(self) -> None:
        for name in "mean", "std":  # JSON brings lists, which cannot be hashed.
            object.__setattr__(self, name, tuple(float(value) for value in getattr(self, name)))
        if self.pixel_range is not None and self.pixel_range != "auto":
            object.__setattr__(self, "pixel_range", tuple(self.pixel_range))
            if len(self.pixel_range) != 2 or not self.pixel_range[0] < self.pixel_range[1]:
                raise UsageError(f"pixel_range must rise from black to white, not be {self.pixel_range}.")
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if min(self.size) < 1 or self.channels not in (1, 3, 4):
            raise UsageError(f"An image needs a positive size and 1, 3 or 4 channels, not {self.shape}.")
        if max(self.size) > MAX_SIDE or (self.resize or 0) > 2 * MAX_SIDE:
            side = max(self.size) if max(self.size) > MAX_SIDE else self.resize
            raise UsageError(f"An image_size of {side:,} is past the limit of {MAX_SIDE:,} pixels.")
        if self.resize is not None and self.resize < max(self.size):
            raise UsageError(f"resize={self.resize} is smaller than the crop, {self.height}x{self.width}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        """(height, width, channels)"""
        return self.height, self.width, self.channels

    @property
    def size(self) -> crops.Size:
        """(width, height), as Pillow orders them."""
        return self.width, self.height

    @classmethod
    def for_dataset(cls, dataset: Dataset, scaling: str = "standard", image_size: int | None = None) -> Self:
        """Small images keep their size; photographs get the papers' 224 pixels out of 256."""
        check_choice("scaling", scaling, SCALINGS)
        photograph = PHOTOGRAPH_SIDE, PHOTOGRAPH_SIDE, 4 if has_fourth_channel(dataset.train) else 3
        height, width, channels = dataset.image_shape or photograph
        if image_size is not None:
            height = width = image_size
        resize = None if dataset.image_shape else round(height * crops.MARGIN)
        plain = cls(height, width, channels, resize, pixel_range=dataset.pixel_range)
        mean, std = SCALINGS[scaling]
        means, stds = plain._moments(dataset.train) if mean is None else ((), ())
        if dataset.light_on_dark:
            as_digits = cls(digits.SIDE, digits.SIDE, 1, pixel_range=dataset.pixel_range)
            box = digits.usual_box(as_digits.sample(dataset.train.spread(100)))
            plain = dataclasses.replace(plain, light_on_dark=True, ink_box=box)
        return dataclasses.replace(
            plain,
            mean=means if mean is None else (mean,) * channels,
            std=stds if std is None else (std,) * channels,
        )

    def adapted_to(self, dataset: Dataset) -> Self:
        """Pretrained weights' preprocessing, for training on a data set: it takes the set's pixel range."""
        if has_fourth_channel(dataset.train) and self.channels != 4:
            raise UsageError(
                f"The images of {dataset.name} have 4 channels, and these weights take {self.channels}. "
                "Give the first three, images[..., :3]."
            )
        return dataclasses.replace(self, pixel_range=dataset.pixel_range)

    def normalize(self, pixels: Any) -> jax.Array:
        """The network's float32 input, (pixels / 255 - mean) / std. Works under `jit`."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return (jnp.asarray(pixels, jnp.float32) - 255 * mean) * (1 / (255 * std))

    def fit(self, item: Any) -> np.ndarray:
        """A path, PIL image or array as uint8 HWC at the network's size, exactly as in evaluation."""
        name = str(item) if isinstance(item, str | os.PathLike) else "The picture"
        return self.views(as_picture(item, self.pixel_range), name)[0]

    def views(self, picture: Image.Image, name: str, corners: bool = False) -> np.ndarray:
        """The centre crop and, if asked for, the four corner crops, as uint8 NHWC."""
        picture = self._convert(picture, name)
        scaled = crops.scaled_size(picture.size, self.size, self.resize)
        if corners and scaled == self.size:  # No margin to crop from: shift, as training on such images does.
            x, y = self.width // 8, self.height // 8
            whole = picture.resize(scaled, self._resample)
            shifts = (0, 0), (-x, -y), (x, -y), (-x, y), (x, y)
            views = [whole.crop((dx, dy, dx + self.width, dy + self.height)) for dx, dy in shifts]
        else:
            views = crops.scale_and_crop(picture, self.size, scaled, self._resample, corners)
        return np.stack([np.asarray(view).reshape(self.shape) for view in views])

    def random_view(self, split: Split, index: int, crop: str, random: np.random.Generator) -> np.ndarray:
        """One of the papers' training crops of an example, as uint8 HWC."""
        picture = split.picture(index, crops.side_needed(crop, self.size))
        picture = self._convert(picture, split.describe(index))
        box = crops.random_box(crop, picture.size, self.size, random)
        return np.asarray(picture.resize(self.size, self._resample, box)).reshape(self.shape)

    def for_split(self, split: Split) -> Self:
        """A split that has MNIST's form as a whole keeps every image as it is, the odd or noisy ones too."""
        if not self.light_on_dark:
            return self
        few = split.spread(FORM_SAMPLE)
        is_ready = digits.are_light_on_dark(map(few.picture, range(len(few))))
        return dataclasses.replace(self, light_on_dark=not is_ready)

    def ready_images(self, split: Split) -> np.ndarray | None:
        """All images of a split, if they are in memory and `fit` would return each as it is."""
        if self.resize not in (None, min(self.size)) or self.light_on_dark:
            return None
        if isinstance(split, ArraySplit):
            return split.images if split.images.shape[1:] == self.shape else None
        return split.stack(np.arange(len(split)), self.shape)

    def sample(self, split: Split) -> np.ndarray:
        """Fitted images for statistics: all of them if that is free, else an even sample."""
        split = split.with_range(self.pixel_range)
        fitting = self.for_split(split)
        if isinstance(split, ArraySplit) and fitting.ready_images(split) is not None:
            return split.images
        few = split.spread(min(STATISTICS_SAMPLE, max(1, SAMPLE_PIXELS // (self.height * self.width))))
        side = self.resize or max(self.size)
        return np.concatenate([fitting.views(few.picture(i, side), few.describe(i)) for i in range(len(few))])

    def _moments(self, split: Split) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and standard deviation on the 0-1 scale, exactly, from its histogram."""
        images = self.ready_images(split)
        if images is None:
            images = self.sample(split)
        rows = images.reshape(-1, *images.shape[2:])
        pieces = np.array_split(rows, 1 + rows.size // 2**24)
        counts = np.sum([as_picture(piece).histogram() for piece in pieces], axis=0).reshape(-1, 256)
        shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256) / 255
        means = shares @ levels
        stds = np.sqrt((shares * (levels - means[:, None]) ** 2).sum(axis=1))
        return tuple(means.round(6)), tuple(np.maximum(stds, 1 / 255).round(6))

    @property
    def _resample(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def _convert(self, picture: Image.Image, name: str) -> Image.Image:
        if self.light_on_dark:
            picture = digits.to_mnist_form(picture, self.ink_box, name)
        if self.channels < 4:
            return flatten(picture, "L" if self.channels == 1 else "RGB")
        if picture.mode != "RGBA":
            raise UsageError(f"{name} lacks the fourth channel that the model was trained on.")
        return Image.merge("CMYK", picture.split())  # As RGBA, resizing would weigh by the fourth channel.
