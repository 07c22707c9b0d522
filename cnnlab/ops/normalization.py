"""Batch and local response normalisation."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from cnnlab.ops.backend import suit_kernels
from cnnlab.ops.channelwise import (
    Affine,
    Channelwise,
    Finishing,
    Pixels,
    affine_tangent,
    per_channel,
    where_positive,
)
from cnnlab.ops.kernels import response
from cnnlab.ops.kernels.channelwise import Formula
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.kernels.response import Response
from cnnlab.ops.operation import Arrays, Operation, filled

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


_MOMENTS = Channelwise(Formula(lambda x: [x, x * x], 1, sums=2))


@jax.jit
def batch_moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Float32 mean and biased variance per channel, over all devices where `BATCH_AXIS` is bound."""
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), range(x.ndim - 1)
    if suit_kernels(x):
        moments = [total / math.prod(x.shape[:-1]) for total in _MOMENTS(x)]
    else:
        moments = [x.mean(axes), (x * x).mean(axes)]
    mean, square = lax.pmean(moments, BATCH_AXIS) if batch_is_split() else moments
    return mean, jnp.maximum(square - mean * mean, 0)


def normalize(
    x: jax.Array, mean: jax.Array, variance: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> jax.Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias per channel, in the precision of `x`."""
    gain, shift = _coefficients(mean, variance, scale, bias, epsilon)
    return per_channel(x, shift, gain)


def batch_norm(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`x` normalised by its own `batch_moments`, and those."""
    mean, variance = batch_moments(x)
    if (
        isinstance(epsilon, float)
        and scale.shape == bias.shape == mean.shape
        and suit_kernels(x, scale, bias)
    ):
        (y,) = _BatchNorm(epsilon, batch_is_split())(x, mean, variance, scale, bias)
        return y.astype(x.dtype), mean, variance
    return normalize(x, mean, variance, scale, bias, epsilon), mean, variance


@jax.jit
def _coefficients(
    mean: jax.Array, variance: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, jax.Array]:
    gain = scale * lax.rsqrt(variance + epsilon)
    return gain, bias - mean * gain


def _back(dy: Pixels, x: Pixels, slope: Pixels, offset: Pixels, mean: Pixels, gain: Pixels) -> list[Pixels]:
    return [dy * gain + ((x - mean) * slope + offset)]


def _rectified_back(
    dy: Pixels, x: Pixels, slope: Pixels, offset: Pixels, mean: Pixels, gain: Pixels, shift: Pixels
) -> list[Pixels]:
    return _back(where_positive(x * gain + shift, dy), x, slope, offset, mean, gain)


def _rectified_sums(dy: Pixels, x: Pixels, mean: Pixels, gain: Pixels, shift: Pixels) -> list[Pixels]:
    passed = where_positive(x * gain + shift, dy)
    return [passed * (x - mean), passed]


_BACK = Channelwise(Formula(_back, 2, 1))
_RECTIFIED_BACK = Channelwise(Formula(_rectified_back, 2, 1))
_RECTIFIED_SUMS = Channelwise(Formula(_rectified_sums, 2, sums=2))


@dataclasses.dataclass(frozen=True)
class _BatchNorm(Finishing):
    """`normalize`, where the mean and the variance are those of `x`."""

    epsilon: float
    is_split: bool

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        return Affine(adds=self.adds, relu=self.relu).plain(*self._affine_inputs(arrays))

    def generated(self, *arrays: jax.Array) -> Arrays:
        return Affine(adds=self.adds, relu=self.relu).generated(*self._affine_inputs(arrays))

    def _affine_inputs(self, arrays: Arrays) -> Arrays:
        return arrays[0], *_coefficients(*arrays[1:5], self.epsilon), *arrays[5:]

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        """The moments' tangents are derived anew from that of `x`, so that one kernel gives its gradient."""
        x, gain, shift, *other = self._affine_inputs(arrays)
        (mean, variance), (dx, dscale, dbias, *dother) = arrays[1:3], filled([tangents[0], *tangents[3:]])
        (y,) = Affine(adds=self.adds, relu=self.relu)(x, gain, shift, *other)
        # A ReLU's gate is cheaper to compute again from x than to read from y, unless something was added.
        gates_from_x = self.relu and not self.adds
        arguments: list[Any] = [x.shape, x, mean.shape, mean.shape, mean, gain]
        if gates_from_x:
            rest, *sums = _RECTIFIED_BACK.transposed([*arguments, shift], [dx])
        else:
            rest, *sums = _BACK.transposed(arguments, [dx])
        if self.is_split:
            sums = lax.pmean(sums, BATCH_AXIS)
        count = math.prod(x.shape[:-1])
        dgain, dshift = _coefficient_tangents(variance + self.epsilon, gain, count, *sums, dscale, dbias)
        if gates_from_x:
            return [y], [
                rest + _RECTIFIED_SUMS.transposed([x.shape, x, mean, gain, shift], [dgain, dshift])[0]
            ]
        return [y], [affine_tangent(sum(dother, rest), x, mean, dgain, dshift, y if self.relu else None)]


@functools.partial(jax.jit, static_argnums=2)
def _coefficient_tangents(
    variance: jax.Array,
    gain: jax.Array,
    count: int,
    moment: jax.Array,
    total: jax.Array,
    dscale: jax.Array,
    dbias: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Those of y = (x - mean) * gain + bias, given the sums of (x - mean) * dx and of dx."""
    return dscale * lax.rsqrt(variance) - moment * (gain / (variance * count)), dbias - total * (gain / count)


def local_response_norm(
    x: jax.Array, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 2.0
) -> jax.Array:
    """x / (k + alpha * S) ** beta, where S is the sum (not the mean) of squares over `size` channels."""
    settings = Response(size, alpha, k)
    if beta == response.BETA and 0 < size <= response.MOST_NEIGHBOURS and suit_kernels(x):
        return _Response(settings)(x)[0].astype(x.dtype)
    return _plain_response(x, settings, beta)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _plain_response(x: jax.Array, settings: Response, beta: float = response.BETA) -> jax.Array:
    size, alpha, k = settings
    squares = jnp.pad(x * x, [(0, 0)] * (x.ndim - 1) + [(size // 2, (size - 1) // 2)])
    total = functools.reduce(lax.add, (squares[..., i : i + x.shape[-1]] for i in range(size)))
    return x * jnp.exp(-beta * jnp.log(k + alpha * total))  # Several times faster than a power.


@dataclasses.dataclass(frozen=True)
class _Response(Operation):
    settings: Response

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs

    def plain(self, *arrays: jax.Array) -> Arrays:
        return [_plain_response(arrays[0], self.settings)]

    def generated(self, *arrays: jax.Array) -> Arrays:
        return [response.normalize(self.settings, *arrays)]

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (x,) = arrays
        return self(x), _ResponseGradient(self.settings).transposed([x, x.shape], tangents)


@dataclasses.dataclass(frozen=True)
class _ResponseGradient(Operation):
    settings: Response

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        x, dy = arrays
        return list(jax.vjp(_Response(self.settings).plain, x)[1]([dy]))

    def generated(self, *arrays: jax.Array) -> Arrays:
        return [response.gradient(self.settings, *arrays)]
