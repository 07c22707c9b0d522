"""Pooling. On the CPU it is done with slices, since the gradient of `reduce_window` is slow there."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cnnlab.ops.backend import dispatch, linear, store
from cnnlab.ops.windows import Padding, Pair, output_size

_jit = functools.partial(jax.jit, static_argnames=("window", "stride", "padding", "ceil"))


@_jit
def max_pool(x: jax.Array, window: int, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """The largest value of each window. `ceil` keeps a last, partial window, as Caffe does."""
    geometry = window, stride, _padding(x, window, stride, padding, ceil)
    return dispatch(
        x,
        cpu=lambda x: lax.optimization_barrier(_largest(_fold(x, -np.inf, *geometry), window)),
        native=lambda x: _reduce(x, -np.inf, lax.max, *geometry),
    )


@_jit
def mean_pool(x: jax.Array, window: int, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """The mean of each window, over the pixels that lie inside the map."""
    pads = _padding(x, window, stride, padding, ceil)
    rows, columns = (
        np.convolve(np.pad(np.ones(size), pad), np.ones(window), "valid")[::stride]
        for size, pad in zip(x.shape[1:3], pads, strict=True)
    )
    shares = (1 / np.outer(rows, columns)[:, :, None]).astype(x.dtype)

    def cpu(x: jax.Array) -> jax.Array:
        total = linear(
            lambda folded: functools.reduce(lax.add, _taps(folded, window)),
            lambda y: _spread(y, window, stride),
            _fold(x, 0, window, stride, pads),
        )
        return lax.optimization_barrier(total * shares)

    return dispatch(x, cpu=cpu, native=lambda x: _reduce(x, 0.0, lax.add, window, stride, pads) * shares)


@jax.jit
def global_mean(x: jax.Array) -> jax.Array:
    """The mean of each whole map: [N, H, W, C] -> [N, C]."""
    mean = functools.partial(jnp.mean, axis=(1, 2), keepdims=True)
    return dispatch(x, cpu=lambda x: store(mean(store(x))), native=mean)[:, 0, 0]


def _padding(x: jax.Array, window: int, stride: int, padding: int, ceil: bool) -> Padding:
    def both_ends(size: int) -> Pair:
        extra = -(size + 2 * padding - window) % stride if ceil else 0
        starts_inside = padding + extra < window
        return padding, padding + extra * starts_inside

    pads = both_ends(x.shape[1]), both_ends(x.shape[2])
    output_size(x.shape[1:3], (window, window), (stride, stride), pads)
    return pads


def _reduce(
    x: jax.Array, fill: float, combine: Callable, window: int, stride: int, pads: Padding
) -> jax.Array:
    shape, strides = (1, window, window, 1), (1, stride, stride, 1)
    return lax.reduce_window(x, fill, combine, shape, strides, ((0, 0), *pads, (0, 0)))


def _fold(x: jax.Array, fill: float, window: int, stride: int, pads: Padding) -> jax.Array:
    """Pads CHWN maps and folds each axis into [blocks, stride]: the gradient of a strided slice is slow."""
    channels, height, width, batch = x.shape
    rows, columns = output_size((height, width), (window, window), (stride, stride), pads)
    high, wide = rows + (window - 1) // stride, columns + (window - 1) // stride
    (top, _), (left, _) = pads
    margins = (
        (top, high * stride - top - height, 0),
        (left * batch, (wide * stride - left - width) * batch, 0),
    )
    x = lax.pad(x.reshape(channels, height, -1), np.array(fill, x.dtype), [(0, 0, 0), *margins])
    return store(x[..., None]).reshape(channels, high, stride, wide, stride, batch)


def _taps(folded: jax.Array, window: int) -> list[jax.Array]:
    """For each place in the window, row by row, the pixels that fall on it."""
    _, high, stride, wide, _, _ = folded.shape
    rows, columns = high - (window - 1) // stride, wide - (window - 1) // stride
    places = itertools.product([divmod(place, stride) for place in range(window)], repeat=2)
    return [folded[:, i : i + rows, a, j : j + columns, b] for (i, a), (j, b) in places]


def _spread(y: jax.Array, window: int, stride: int, chosen: jax.Array | None = None) -> jax.Array:
    """The way back to folded maps: each output goes to all places of its window, or to the `chosen` one."""
    reach = (window - 1) // stride
    high, wide = y.shape[1] + reach, y.shape[2] + reach

    def neighbours(x: jax.Array) -> list[jax.Array]:
        x = lax.optimization_barrier(jnp.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)]))
        return [x[:, reach - i :, None, reach - j :, None][:, :high, :, :wide] for i, j in blocks]

    blocks = list(itertools.product(range(reach + 1), repeat=2))
    places = np.full(((reach + 1) * stride,) * 2, -1, np.int32)
    places[:window, :window] = np.arange(window**2).reshape(window, window)
    grids = [places.reshape(-1, stride, reach + 1, stride)[i, :, None, j, :, None] for i, j in blocks]
    masks: Any = (
        [grid >= 0 for grid in grids]
        if chosen is None
        else map(jnp.equal, neighbours(chosen), grids, strict=True)
    )
    return functools.reduce(jnp.add, (jnp.where(*pair, 0) for pair in zip(masks, neighbours(y), strict=True)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _largest(folded: jax.Array, window: int) -> jax.Array:
    return functools.reduce(lax.max, _taps(folded, window))


@_largest.defjvp
def _largest_jvp(window: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    """Of equal values the first gets the gradient, as in `lax`. Only its place is kept for the way back."""
    largest = _largest(primals[0], window)
    first = jnp.zeros(largest.shape, jnp.int32)
    for place, tap in reversed(list(enumerate(_taps(primals[0], window)))):
        first = lax.select(tap == largest, lax.full_like(first, place), first)
    backward = functools.partial(_spread, window=window, stride=primals[0].shape[2], chosen=first)
    return largest, jax.linear_transpose(backward, largest)(*tangents)[0]
