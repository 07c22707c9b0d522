"""Convolution as matrix products, for the CPU.

XLA's own CPU convolution has slow gradients, and is far slower still inside a loop or on a small
map. Here a map is cut into patches and each patch is turned into a tile of outputs by one of two
methods. Each first packs the kernel into matrices, and then multiplies. Both are plain `jax.numpy`, so
their gradients are matrix products too, and `jvp` and `vmap` need no rules.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from cnnlab.ops.tiling import Axis

# Where Winograd's polynomials are evaluated, besides infinity. More would cost too much precision.
POINTS = np.array([0, 1, -1, 2, -0.5, 0.5, -2])


class Method(NamedTuple):
    pack: Callable[[jax.Array, Axis, Axis], jax.Array]
    multiply: Callable[[jax.Array, jax.Array, Axis, Axis], jax.Array]


def _lay_out(kernel: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    """The kernel at each position of the tile, as [outputs * F, places * C]."""

    def placement(axis: Axis) -> np.ndarray:  # [place, output, tap]
        reach = np.arange(axis.tile)[:, None] * axis.stride + np.arange(axis.window)
        return (axis.places[:, None, None] == reach).astype(kernel.dtype)

    places, (channels, features) = len(rows.places) * len(columns.places), kernel.shape[2:]
    layout = np.einsum("iap,jbq->ijabpq", placement(rows), placement(columns))
    layout = layout.reshape(-1, rows.window * columns.window)
    if not np.array_equal(layout, np.eye(len(layout))):
        kernel = layout @ kernel.reshape(-1, channels * features)
    return kernel.reshape(places, -1, channels, features).transpose(1, 3, 0, 2).reshape(-1, places * channels)


# One product. With tiles of one pixel this is im2col. Larger tiles multiply by some zeros, but copy less.
UNROLLED = Method(_lay_out, lambda matrix, patches, *_: matrix @ patches.reshape(matrix.shape[1], -1))


def _evaluation(axis: Axis, terms: int) -> np.ndarray:
    """From the coefficients of a polynomial to its values."""
    return np.vstack([np.vander(POINTS[: axis.span - 1], terms, increasing=True), np.eye(terms)[-1]])


def _kernel_values(kernel: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    """[points, F, C]."""
    spread = np.kron(_evaluation(rows, rows.window), _evaluation(columns, columns.window))
    values = spread.astype(kernel.dtype) @ kernel.reshape(spread.shape[1], -1)
    return values.reshape(-1, *kernel.shape[2:]).mT


def _multiply_values(weights: jax.Array, patches: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    def into(axis: Axis) -> np.ndarray:
        return np.linalg.inv(_evaluation(axis, axis.span)).T[:, axis.places]

    points, _, channels = weights.shape
    back = np.kron(_evaluation(rows, rows.tile), _evaluation(columns, columns.tile)).T.astype(weights.dtype)
    # One axis after the other would multiply less, but take a second pass over memory.
    there = np.kron(into(rows), into(columns)).astype(weights.dtype)
    values = there @ patches.reshape(there.shape[1], -1)
    return back @ (weights @ values.reshape(points, channels, -1)).reshape(points, -1)


# Minimal filtering: 36 products for a 4x4 tile under a 3x3 kernel, in place of 144. Patch and kernel are
# taken to the values of polynomials at a few points, multiplied there, and taken back.
WINOGRAD = Method(_kernel_values, _multiply_values)
