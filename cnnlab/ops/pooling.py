"""Pooling."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cnnlab.ops.backend import fits, suit_kernels
from cnnlab.ops.kernels import pooling as kernels
from cnnlab.ops.kernels.geometry import Geometry
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.operation import Arrays, Operation
from cnnlab.ops.windows import Padding, Pair, axes, output_size


def max_pool(x: jax.Array, window: int, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """The largest value of each window. `ceil` keeps a last, partial window, as Caffe does."""
    return pool(x, True, (window, window), (stride, stride), _padding(x, window, stride, padding, ceil))


def mean_pool(x: jax.Array, window: int, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """The mean of each window, over the pixels that lie inside the map."""
    pads = _padding(x, window, stride, padding, ceil)
    rows, columns = (
        np.convolve(np.pad(np.ones(size), pad), np.ones(window), "valid")[::stride]
        for size, pad in zip(x.shape[1:3], pads, strict=True)
    )
    shares = (1 / np.outer(rows, columns)[:, :, None]).astype(x.dtype)
    return pool(x, False, (window, window), (stride, stride), pads) * (
        shares if np.any(pads) else shares[0, 0, 0]
    )


def global_mean(x: jax.Array) -> jax.Array:
    """The mean of each whole map: [N, H, W, C] -> [N, C]."""
    return jnp.mean(x, (1, 2), keepdims=True)[:, 0, 0]


def pool(x: jax.Array, is_max: bool, window: Pair, strides: Pair, padding: Padding) -> jax.Array:
    """The largest value, or else the sum, of each window."""
    shape = Geometry(x.shape[0], *axes(x.shape[1:3], window, strides, padding), x.shape[3], x.shape[3])
    touches_map = all(0 <= pad < side for side, pads in zip(window, padding, strict=True) for pad in pads)
    has_kernel = touches_map and not (is_max and shape.taps > kernels.MOST_TAPS)
    if has_kernel and suit_kernels(x) and fits(shape.output_shape):
        compares = is_max and shape.taps > 1  # The gradient of a sum need not read the input again.
        return _Pool(shape, compares)(x)[0].astype(x.dtype)
    return _plain(x, is_max, window, strides, padding)


def _plain(x: jax.Array, is_max: bool, window: Pair, strides: Pair, padding: Padding) -> jax.Array:
    fill, combine = (-np.inf, lax.max) if is_max else (0.0, lax.add)
    return lax.reduce_window(x, fill, combine, (1, *window, 1), (1, *strides, 1), ((0, 0), *padding, (0, 0)))


def _padding(x: jax.Array, window: int, stride: int, padding: int, ceil: bool) -> Padding:
    def both_ends(size: int) -> Pair:
        extra = -(size + 2 * padding - window) % stride if ceil else 0
        starts_inside = padding + extra < window
        return padding, padding + extra * starts_inside

    pads = both_ends(x.shape[1]), both_ends(x.shape[2])
    output_size(x.shape[1:3], (window, window), (stride, stride), pads)
    return pads


@dataclasses.dataclass(frozen=True)
class _Pool(Operation):
    shape: Geometry
    is_max: bool

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [self.shape.output_shape]

    def plain(self, *arrays: jax.Array) -> Arrays:
        rows, columns = self.shape.rows, self.shape.columns
        window, strides = (rows.window, columns.window), (rows.stride, columns.stride)
        return [_plain(arrays[0], self.is_max, window, strides, (rows.padding(), columns.padding()))]

    def generated(self, *arrays: jax.Array) -> Arrays:
        return [(kernels.max_pool if self.is_max else kernels.sum_pool)(self.shape, *arrays)]

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        needed = arrays if self.is_max else ()
        return self(*arrays), _PoolGradient(self).transposed([*needed, self.shape.output_shape], tangents)


@dataclasses.dataclass(frozen=True)
class _PoolGradient(Operation):
    """Takes the input, if the pool is a max-pool, and the output's gradient."""

    pool: _Pool

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [self.pool.shape.input_shape]

    def plain(self, *arrays: jax.Array) -> Arrays:
        x = lax.stop_gradient(arrays[0]) if self.pool.is_max else jnp.zeros(self.shapes()[0], jnp.float32)
        return list(jax.vjp(self.pool.plain, x)[1]([arrays[-1]]))

    def generated(self, *arrays: jax.Array) -> Arrays:
        gradient: Any = kernels.max_pool_gradient if self.pool.is_max else kernels.sum_pool_gradient
        return [gradient(self.pool.shape, *arrays)]
