"""Batch and local response normalisation."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cnnlab.ops.backend import suit_kernels
from cnnlab.ops.channelwise import Channelwise, Finishing, affine_formula, per_channel
from cnnlab.ops.curves import RELU, Curve, Pixels
from cnnlab.ops.kernels import response
from cnnlab.ops.kernels.channelwise import Formula
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.kernels.response import Response
from cnnlab.ops.kernels.values import Vector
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


_MOMENTS = Channelwise(Formula(lambda x, share: [x * share, x * share * x], 1, sums=2))


def _for_each_channel(x: jax.Array, number: float) -> np.ndarray:
    return np.full(x.shape[-1:], number, np.float32)


def _share(x: jax.Array) -> np.ndarray:
    """That of one pixel in a mean."""
    return _for_each_channel(x, 1 / math.prod(x.shape[:-1]))


@jax.jit
def batch_moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Float32 mean and biased variance per channel, over all devices where `BATCH_AXIS` is bound."""
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), range(x.ndim - 1)
    if suit_kernels(x):
        mean, square = _MOMENTS(x, _share(x))
    else:
        mean, square = x.mean(axes), (x * x).mean(axes)
    if batch_is_split():
        mean, square = lax.pmean((mean, square), BATCH_AXIS)
    return mean, jnp.maximum(square - mean * mean, 0)


def normalize(
    x: jax.Array, mean: jax.Array, variance: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> jax.Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias per channel, in the precision of `x`."""
    gain, shift = jax.jit(_coefficients)(mean, variance, scale, bias, epsilon)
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
        (y,) = _BatchNorm(batch_is_split())(x, mean, variance, scale, bias, _for_each_channel(x, epsilon))
        return y.astype(x.dtype), mean, variance
    return normalize(x, mean, variance, scale, bias, epsilon), mean, variance


def _inverse_root(x: Pixels) -> Pixels:
    return x.like(1) / x.sqrt() if isinstance(x, Vector) else lax.rsqrt(x)


def _coefficients(mean: Pixels, variance: Pixels, scale: Pixels, bias: Pixels, epsilon: Any) -> list[Pixels]:
    """The gain and the shift."""
    gain = scale * _inverse_root(variance + epsilon)
    return [gain, bias - mean * gain]


_COEFFICIENTS = Channelwise(Formula(_coefficients, 5, 2))


@functools.cache
def _forward(adds: bool, curve: Curve | None) -> Channelwise:
    return Channelwise(affine_formula(adds, curve)._replace(constants=_coefficients))


def _sum_constants(
    mean: Pixels, variance: Pixels, scale: Pixels, bias: Pixels, epsilon: Pixels
) -> list[Pixels]:
    return [*_coefficients(mean, variance, scale, bias, epsilon), mean, _inverse_root(variance + epsilon)]


def _back_constants(dscale: Pixels, dbias: Pixels, share: Pixels, *numbers: Pixels) -> list[Pixels]:
    gain, shift, mean, inverse = _sum_constants(*numbers)
    return [gain, shift, mean, dscale * (gain * inverse * share), dbias * (gain * share)]


@functools.cache
def _backward(curve: Curve | None) -> tuple[Channelwise, Channelwise]:
    """Two passes: for the gradients of the scale and the bias, and from those for that of x.

    The curve's slope is computed again in each, which is cheaper than to keep it. Without a curve, a
    shortcut mostly needs the same gradient, so that is not overwritten.
    """

    def sums(
        dy: Pixels, x: Pixels, gain: Pixels, shift: Pixels, mean: Pixels, inverse: Pixels
    ) -> list[Pixels]:
        passed = curve.passed(x * gain + shift, dy) if curve else dy
        return [passed * ((x - mean) * inverse), passed]

    def back(dy: Pixels, x: Pixels, *constants: Pixels) -> list[Pixels]:
        gain, shift, mean, slope, offset = constants
        passed = curve.passed(x * gain + shift, dy) if curve else dy
        return [passed * gain - ((x - mean) * slope + offset)]

    return (
        Channelwise(Formula(sums, 2, sums=2, constants=_sum_constants)),
        Channelwise(Formula(back, 2, outputs=1, constants=_back_constants, in_place=bool(curve))),
    )


def _gated_sums(dy: Pixels, x: Pixels, y: Pixels, *constants: Pixels) -> list[Pixels]:
    passed, (*_, mean, inverse) = RELU.passed(y, dy), constants
    return [passed, passed * ((x - mean) * inverse), passed]


_GATED_SUMS = Channelwise(Formula(_gated_sums, 3, 1, 2, _sum_constants, in_place=True))


@dataclasses.dataclass(frozen=True)
class _BatchNorm(Finishing):
    """Takes the arguments of `normalize`, where the mean and the variance are those of `x`."""

    is_split: bool

    def takes(self, curve: Curve) -> bool:
        return curve is RELU or not self.adds

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        return _forward(self.adds, self.curve).plain(arrays[0], *arrays[6:], *arrays[1:6])

    def generated(self, *arrays: jax.Array) -> Arrays:
        return _forward(self.adds, self.curve).generated(arrays[0], *arrays[6:], *arrays[1:6])

    def ramp(self, *arrays: jax.Array) -> Arrays | None:
        if self.adds or self.curve is not RELU:
            return None
        return [arrays[0], *_COEFFICIENTS(*map(lax.stop_gradient, arrays[1:]))]

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        """The moments' tangents are derived anew from that of `x`, so that one kernel gives its gradient."""
        (y,), x, numbers = self(*arrays), arrays[0], arrays[1:6]
        dx, dscale, dbias, *dother = filled([tangents[0], *tangents[3:5], *tangents[6:]])
        sums, back = _backward(None if self.adds else self.curve)
        channels = x.shape[-1:]
        rest, *by_moments = back.transposed([x.shape, x, channels, channels, _share(x), *numbers], [dx])
        if self.is_split:
            by_moments = lax.pmean(by_moments, BATCH_AXIS)
        totals, rest = [dscale + by_moments[0], dbias + by_moments[1]], sum(dother, rest)
        if self.adds and self.curve:
            return [y], _GATED_SUMS.transposed([x.shape, x, y, *numbers], [rest, *totals])
        return [y], [rest + sums.transposed([x.shape, x, *numbers], totals)[0]]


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
