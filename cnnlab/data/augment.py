"""Random changes that keep the label, for use inside a compiled training step.

Each is `f(key, images, ...) -> images` on float32 NHWC from 0 to 255, and draws anew for each image.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cnnlab.data.preprocessing import Preprocessing
from cnnlab.data.splits import Split

COLOR_SAMPLE_PIXELS = 1_000_000
LUMA = np.float32([0.299, 0.587, 0.114])


def flip(key: jax.Array, images: jax.Array) -> jax.Array:
    """Mirrors half of the images, on average, from left to right."""
    mirrored = jax.random.bernoulli(key, shape=(len(images),))
    return jnp.where(mirrored[:, None, None, None], images[:, :, ::-1], images)


def shift(key: jax.Array, images: jax.Array, pixels: int, fill: np.ndarray | str | None = None) -> jax.Array:
    """Moves each image by up to `pixels` along each axis: "pad 4, then crop".

    What is uncovered is black, unless `fill` gives a colour or is "mirror".
    """
    margins = (0, 0), (pixels, pixels), (pixels, pixels), (0, 0)
    if fill is None:
        padded = jnp.pad(images, margins)
    elif isinstance(fill, str):
        padded = jnp.pad(images, margins, "reflect")
    else:
        padded = jnp.pad(images - fill, margins) + fill
    # One uniform draw compiles faster than `randint`, which makes two.
    origins = (jax.random.uniform(key, (len(images), 2)) * (2 * pixels + 1)).astype(jnp.int32)

    def window(image: jax.Array, origin: jax.Array) -> jax.Array:
        return lax.dynamic_slice(image, (origin[0], origin[1], jnp.int32(0)), images.shape[1:])

    # Fused with a later flip, the block copies would turn into a gather of single pixels.
    return lax.optimization_barrier(jax.vmap(window)(padded, origins))


def cutout(key: jax.Array, images: jax.Array, side: int, fill: Any = 0.0) -> jax.Array:
    """Hides a square behind the colour `fill` (DeVries and Taylor, 2017). It may reach past the edge."""
    return jnp.where(random_boxes(key, images.shape, np.full((len(images), 2), side)), fill, images)


def random_boxes(key: jax.Array, shape: tuple[int, ...], sides: Any) -> jax.Array:
    """A mask [N, H, W, 1] with one box in each image. `sides` is [N, 2], and the centres lie anywhere."""
    starts = jax.random.uniform(key, (shape[0], 2)) * np.array(shape[1:3]) - sides / 2

    def covered(axis: int) -> jax.Array:
        offsets = np.arange(shape[1 + axis]) + 0.5 - starts[:, axis, None]
        return (offsets >= 0) & (offsets < sides[:, axis, None])

    return covered(0)[:, :, None, None] & covered(1)[:, None, :, None]


def jitter(key: jax.Array, images: jax.Array, strength: float = 0.4) -> jax.Array:
    """Scales brightness, contrast and saturation, each by a factor within 1 +- `strength`."""
    brightness, contrast, saturation = jax.random.uniform(
        key, (3, len(images), 1, 1, 1), minval=1 - strength, maxval=1 + strength
    )
    grey = (images * LUMA).sum(axis=-1, keepdims=True) if images.shape[-1] == 3 else images
    mean = grey.mean(axis=(1, 2), keepdims=True)
    saturated = grey + saturation * (images - grey)
    return brightness * (mean + contrast * (saturated - mean))


def distort(key: jax.Array, images: jax.Array, strength: float = 1.0) -> jax.Array:
    """The distortions of LeCun et al. (1998): shift, scale, squeeze and horizontal shear.

    The paper gives no ranges. At strength 1 they are 7% of the side (2 of 28 pixels), 10%, 10% and 0.2.
    Measured from the centre, output pixel (y, x) reads the input at (a y + b, c x + d y + e). The row
    does not depend on x, so bilinear interpolation takes one pass over rows and one over columns.
    """
    count, height, width, _ = images.shape
    draws = strength * jax.random.uniform(key, (5, count, 1), minval=-1, maxval=1)
    down, right, scale, squeeze, shear = draws
    y, x = np.arange(height) - (height - 1) / 2, np.arange(width) - (width - 1) / 2
    rows = (1 + 0.1 * scale) * (1 + 0.1 * squeeze) * y + height / 14 * down
    columns = (1 + 0.1 * scale) * (1 - 0.1 * squeeze) * x + width / 14 * right
    columns = columns[:, None, :] + (0.2 * shear * y)[:, :, None]
    row_weights = jnp.maximum(0, 1 - jnp.abs(rows[..., None] - y))
    images = jnp.einsum("nyh,nhwc->nywc", row_weights, images, precision="highest")
    # Shear would need a matrix for every row, so this pass looks up the two neighbours instead.
    padded = jnp.pad(images, ((0, 0), (0, 0), (1, 1), (0, 0)))
    fraction, left = jnp.modf((columns[..., None] + (width + 1) / 2).clip(0, width + 1))
    before, after = (jnp.take_along_axis(padded, left.astype(int) + i, axis=2, mode="clip") for i in (0, 1))
    return before + fraction * (after - before)


def shift_colors(key: jax.Array, images: jax.Array, components: np.ndarray, sd: float = 0.1) -> jax.Array:
    """AlexNet's change of lighting: adds the sum of a_i `components[i]`, with a_i ~ N(0, sd²) per image."""
    amounts = sd * jax.random.normal(key, (len(images), len(components)))
    return images + (amounts @ components)[:, None, None, :]


def color_components(split: Split, preprocessing: Preprocessing) -> np.ndarray:
    """The principal axes of the pixels' colours as rows, largest first, on the 0-255 scale.

    Each has the length of the standard deviation along it, which is the square root of the eigenvalue.
    The paper's formula has the eigenvalue itself, whose effect would depend on the unit of the pixels.
    """
    pixels = preprocessing.sample(split).reshape(-1, preprocessing.channels)
    pixels = pixels[np.random.RandomState(0).randint(len(pixels), size=min(len(pixels), COLOR_SAMPLE_PIXELS))]
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(pixels, rowvar=False)))
    axes = axes * np.where(axes[0] < 0, -1, 1)  # LAPACK builds differ in the signs they pick.
    return (axes * np.sqrt(variances.clip(0))).T[::-1].astype(np.float32)
