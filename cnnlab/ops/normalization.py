"""Batch and local response normalisation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from cnnlab.ops.backend import choose, dispatch, linear, store, to_chwn

# The name of the device axis. Under a `pmap` or `vmap` with this name, statistics cover all shards.
BATCH_AXIS = "batch"


def batch_is_split() -> bool:
    """Whether the caller runs on one of several shards of a batch."""
    return is_bound(BATCH_AXIS) and lax.axis_size(BATCH_AXIS) > 1


def is_bound(axis_name: Any) -> bool:
    """Whether the caller runs inside a `pmap` or `vmap` over the axis of this name."""
    try:
        lax.axis_size(axis_name)
    except NameError:
        return False
    return True


def batch_moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Float32 mean and biased variance per channel, over all devices where `BATCH_AXIS` is bound."""
    moments = _raw_moments(_as_maps(x))
    mean, square = lax.pmean(moments, BATCH_AXIS) if batch_is_split() else moments
    return mean, jnp.maximum(square - mean * mean, 0)


@jax.jit
def _raw_moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    def over(x: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        return x.mean(axes), (x * x).mean(axes)

    return choose(
        x.astype(jnp.promote_types(x.dtype, jnp.float32)),
        cpu=lambda x: over(to_chwn(x), (1, 2, 3)),
        native=lambda x: over(x, (0, 1, 2)),
    )


def normalize(
    x: jax.Array, mean: jax.Array, variance: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> jax.Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias per channel, in the precision of `x`.

    As one multiply-add per element, whose gradient is two sums and one more pass.
    """
    gain = scale * lax.rsqrt(variance + epsilon)
    return per_channel(x, bias - mean * gain, gain)


@jax.jit
def per_channel(x: jax.Array, bias: jax.Array, gain: jax.Array | None = None) -> jax.Array:
    """x * gain + bias, with one number per channel, in the precision of `x`.

    Written out by the caller this would be the same, but on the CPU its gradient would cost two transposes.
    """

    def apply(x: jax.Array, bias: jax.Array, gain: jax.Array | None, shape: tuple[int, ...]) -> jax.Array:
        scaled = x if gain is None else x * gain.reshape(shape)
        return (scaled + bias.reshape(shape)).astype(x.dtype)

    cpu, native = (functools.partial(apply, shape=shape) for shape in ((-1, 1, 1, 1), (-1,)))
    return dispatch(_as_maps(x), bias, gain, cpu=cpu, native=native).reshape(x.shape)


@functools.partial(jax.jit, static_argnames=("size", "alpha", "beta", "k"))
def local_response_norm(
    x: jax.Array, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 2.0
) -> jax.Array:
    """x / (k + alpha * S) ** beta, where S is the sum (not the mean) of squares over `size` channels."""

    before, after = size // 2, (size - 1) // 2

    def sums(x: jax.Array, ends: tuple[int, int], axis: int) -> jax.Array:
        padded = jnp.pad(x, [ends if i == axis else (0, 0) for i in range(4)])
        padded = store(padded) if axis == 0 else padded
        slices = (lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(size))
        return functools.reduce(lax.add, slices)

    def along(x: jax.Array, axis: int) -> jax.Array:
        total = linear(
            lambda x: sums(x, (before, after), axis), lambda x: sums(x, (after, before), axis), x * x
        )
        return x * jnp.exp(-beta * jnp.log(k + alpha * total))  # Several times faster than a power.

    y = dispatch(_as_maps(x), cpu=lambda x: along(store(x), 0), native=lambda x: along(x, 3))
    return y.reshape(x.shape)


def _as_maps(x: jax.Array) -> jax.Array:
    """Views the units of a dense layer as 1x1 maps."""
    return x if x.ndim == 4 else x.reshape(-1, 1, 1, x.shape[-1])
