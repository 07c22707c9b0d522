"""Cuts maps into overlapping patches, each of which yields one tile of a convolution's output."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cnnlab.ops.backend import linear


class Axis(NamedTuple):
    """A convolution along one axis, with its outputs in tiles of `tile`."""

    size: int
    window: int
    stride: int
    before: int  # padding
    outputs: int
    tile: int

    @property
    def tiles(self) -> int:
        return -(-self.outputs // self.tile)

    @property
    def span(self) -> int:
        """The number of pixels under one tile."""
        return (self.tile - 1) * self.stride + self.window

    @property
    def starts(self) -> np.ndarray:
        return np.arange(self.tiles) * self.tile * self.stride - self.before

    @property
    def places(self) -> np.ndarray:
        """The places in a patch that matter: on a small map, the others are padding in every patch."""
        pixels = np.arange(self.span)[:, None] + self.starts
        inside = ((pixels >= 0) & (pixels < self.size)).any(axis=1)
        return np.flatnonzero(inside) if inside.any() else np.arange(1)

    def reversed(self) -> Axis:
        """At stride 1, the convolution from the outputs back to the inputs."""
        return Axis(self.outputs, self.window, 1, self.window - 1 - self.before, self.size, self.tile)


def cut(x: jax.Array, rows: Axis, columns: Axis, spare: int = 0) -> jax.Array:
    """[C, H, W, N] -> [row place, column place, C, tiles * N], as one gather of whole batch vectors.

    The tiles are followed by `spare` empty ones.
    """
    channels, height, width, batch = x.shape
    row = (rows.places[:, None] + rows.starts)[:, None, :, None]
    column = (columns.places[:, None] + columns.starts)[None, :, None, :]
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    pixels = np.where(inside, row * width + column, channels * height * width).astype(np.int32)
    if not spare and np.array_equal(pixels.ravel(), np.arange(height * width)):
        return x.reshape(channels, *inside.shape[:2], -1).transpose(1, 2, 0, 3)
    pixels = pixels.reshape(*inside.shape[:2], 1, -1)
    pixels = np.pad(pixels, [(0, 0)] * 3 + [(0, spare)], constant_values=channels * height * width)
    index = pixels + jnp.arange(channels)[:, None] * height * width
    # Padding points past the end of the array, and reads as zero.
    numbers = lax.GatherDimensionNumbers(offset_dims=(1, 2), collapsed_slice_dims=(), start_index_map=(0,))
    vectors = lax.gather(
        x.reshape(-1, batch), index.reshape(-1, 1), numbers, (1, batch), mode="fill", fill_value=0
    )
    return vectors.reshape(*inside.shape[:2], channels, -1)


def join(y: jax.Array, rows: Axis, columns: Axis, batch: int, spare: int = 0) -> jax.Array:
    """[tile row, tile column, F, (tiles + spare) * N] -> [F, H, W, N]."""

    def forward(y: jax.Array) -> jax.Array:
        y = y[..., : rows.tiles * columns.tiles * batch]
        y = y.reshape(*y.shape[:3], rows.tiles, columns.tiles, batch).transpose(2, 3, 0, 4, 1, 5)
        y = y.reshape(-1, rows.tiles * rows.tile, columns.tiles * columns.tile, batch)
        return y[:, : rows.outputs, : columns.outputs]

    def backward(maps: jax.Array) -> jax.Array:
        high, wide = (Axis(axis.outputs, axis.tile, axis.tile, 0, axis.tiles, 1) for axis in (rows, columns))
        blocks = cut(maps, high, wide, spare)  # It leaves out the places that lie beyond a tiny map.
        return jnp.pad(blocks, [(0, whole - part) for whole, part in zip(y.shape, blocks.shape, strict=True)])

    return linear(forward, backward, y)
