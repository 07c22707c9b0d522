"""Measurements of what makes a network convolutional: local fields, shared filters, pooling, wiring."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cnnlab.data import Split, prepare
from cnnlab.inference import Classifier, Forward
from cnnlab.models import activations

_SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)
SOBEL_FILTERS = np.stack([_SOBEL, _SOBEL.T])[..., None]  # For upright edges and for level ones.

NOISE_IMAGES = 16
# Winograd's algorithm leaves about 1e-7 of the largest gradient just outside a field, in place of zero.
ROUNDING = 1e-5


def filter_responses(
    pixels: np.ndarray, filters: np.ndarray, stride: int = 1, padding: int = 0
) -> np.ndarray:
    """The [height, width, filters] maps of one 0-255 image under [filters, height, width, channels].

    A side of n pixels becomes (n + 2 padding - filter size) // stride + 1.
    """
    padded = np.pad(pixels / 255, ((padding, padding), (padding, padding), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, filters.shape[1:3], (0, 1))
    return np.einsum("hwcij,fijc->hwf", windows[::stride, ::stride], filters)


def measured_receptive_fields(
    model: nn.Module, variables: Mapping[str, Any], image_shape: Sequence[int]
) -> dict[str, np.ndarray]:
    """For each layer with maps, how much each pixel moves the units at their centre: [height, width].

    That is the size of the gradient, as a share of its largest. It is taken on several images of noise,
    since a ReLU or a maximum hides a part of the field on any one. Below 1e-5 it counts as zero, which
    after some twenty layers also cuts off the field's faint rim.
    """
    noise = np.random.default_rng(0).standard_normal((NOISE_IMAGES, *image_shape), np.float32)
    shapes = jax.eval_shape(functools.partial(activations, model), variables, noise)
    names = [name for name, x in shapes.items() if x.ndim == 4]

    @jax.jit
    def influence(variables: Any, layer: int) -> jax.Array:
        def centre(images: jax.Array) -> jax.Array:
            maps = map(activations(model, variables, images).__getitem__, names)
            return jnp.stack([x[:, x.shape[1] // 2, x.shape[2] // 2].sum() for x in maps])[layer]

        return jnp.abs(jax.grad(centre)(noise)).max(axis=(0, 3))

    fields = {}
    for number, name in enumerate(names):
        sizes = np.asarray(influence(variables, number))
        fields[name] = np.where(sizes > ROUNDING * sizes.max(), sizes / (sizes.max() or 1), 0)
    return fields


def extent(field: np.ndarray) -> tuple[int, int]:
    """The rows and columns of the smallest box around all that is not zero."""
    rows, columns = (len(np.trim_zeros(np.count_nonzero(field, axis=axis))) for axis in (1, 0))
    return rows, columns


def errors_under_shifts(classifier: Classifier, split: Split, shifts: Sequence[int]) -> np.ndarray:
    """The top-1 error in percent with all images moved to the right by each number of pixels.

    Negative numbers move them to the left. What comes in at the edge is black.
    """
    preprocessing = classifier.preprocessing
    fitted, columns = prepare(split, preprocessing), jnp.arange(preprocessing.width)

    def shifted(given: Any, pixels: jax.Array) -> jax.Array:
        sources = columns - given["shift"]
        moved = jnp.take(pixels, sources, axis=2, mode="clip")
        is_inside = (sources >= 0) & (sources < preprocessing.width)
        return classifier.apply(given["variables"], moved * is_inside[:, None])

    forward = Forward(shifted, preprocessing)
    runs = ({"variables": classifier.variables, "shift": np.int32(shift)} for shift in shifts)
    return np.array([forward.answers(given, fitted).scores().top1_error for given in runs])


def connection_matrix(table: str) -> np.ndarray:
    """Which input maps (rows) each output map (column) reads, from a table of `cnnlab.models.lenet`.

    >>> connection_matrix("0 01 1").astype(int).tolist()
    [[1, 1, 0], [0, 1, 1]]
    """
    rows = table.split()
    return np.array([[str(source) in row for row in rows] for source in range(int(max(table)) + 1)])
