"""Passes over maps with numbers for each channel. A formula is written once, for arrays and for kernels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cnnlab.ops.backend import suit_kernels
from cnnlab.ops.kernels import channelwise
from cnnlab.ops.kernels.channelwise import Formula
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.kernels.values import Vector
from cnnlab.ops.operation import Arrays, Operation, filled

type Pixels = Any  # Whole maps as an array, or some channels of one pixel as a kernel's `Vector`.


@dataclasses.dataclass(frozen=True)
class Channelwise(Operation):
    formula: Formula

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [inputs[0]] * self.formula.outputs + [inputs[0][-1:]] * self.formula.sums

    def plain(self, *arrays: jax.Array) -> Arrays:
        results, outputs = self.formula.function(*arrays), self.formula.outputs
        return [
            *results[:outputs],
            *(terms.reshape(-1, terms.shape[-1]).sum(0) for terms in results[outputs:]),
        ]

    def generated(self, *arrays: jax.Array) -> Arrays:
        return channelwise.evaluate(self.formula, *arrays)


def where_positive(test: Pixels, x: Pixels) -> Pixels:
    return (test > 0).where(x, 0) if isinstance(test, Vector) else jnp.where(test > 0, x, 0)


def rectify(x: Pixels) -> Pixels:
    return x.at_least(0) if isinstance(x, Vector) else jax.nn.relu(x)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finishing(Operation):
    """An operation that can take on what follows it: the sum with one more input, its last; and a ReLU."""

    adds: bool = False
    relu: bool = False

    def finish(self, y: jax.Array, arrays: Arrays) -> Arrays:
        if self.adds:
            y += arrays[-1]
        return [rectify(y) if self.relu else y]


# The forms of `Affine`, by whether it adds and whether it rectifies.
_AFFINE = {
    (False, False): Formula(lambda x, gain, bias: [x * gain + bias], 1, 1),
    (False, True): Formula(lambda x, gain, bias: [rectify(x * gain + bias)], 1, 1),
    (True, False): Formula(lambda x, other, gain, bias: [x * gain + bias + other], 2, 1),
    (True, True): Formula(lambda x, other, gain, bias: [rectify(x * gain + bias + other)], 2, 1),
}


@dataclasses.dataclass(frozen=True)
class Affine(Finishing):
    """x * gain + bias."""

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        x, gain, bias = arrays[:3]
        return self.finish(x * gain + bias, arrays)

    def generated(self, *arrays: jax.Array) -> Arrays:
        x, gain, bias, *other = arrays
        return channelwise.evaluate(_AFFINE[self.adds, self.relu], x, *other, gain, bias)

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (x, gain), (dx, dgain, dbias, *dother) = arrays[:2], filled(tangents)
        (y,) = self(*arrays)
        rest = sum(dother, dx * gain)
        return [y], [affine_tangent(rest, x, jnp.zeros_like(gain), dgain, dbias, y if self.relu else None)]


@dataclasses.dataclass(frozen=True)
class Bias(Finishing):
    """x + bias."""

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        return self.finish(arrays[0] + arrays[1], arrays)

    def generated(self, *arrays: jax.Array) -> Arrays:
        x, bias, *other = arrays
        return Affine(adds=self.adds, relu=self.relu).generated(x, jnp.ones_like(bias), bias, *other)

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (y,), (dx, dbias, *dother) = self(*arrays), filled(tangents)
        return [y], [bias_tangent(sum(dother, dx), dbias, y if self.relu else None)]


def _sums(dy: Pixels, x: Pixels, mean: Pixels) -> list[Pixels]:
    return [dy * (x - mean), dy]


def _gated_sums(dy: Pixels, x: Pixels, y: Pixels, mean: Pixels) -> list[Pixels]:
    passed = where_positive(y, dy)
    return [passed, *_sums(passed, x, mean)]


def _gated_total(dy: Pixels, y: Pixels) -> list[Pixels]:
    passed = where_positive(y, dy)
    return [passed, passed]


_SUMS = Channelwise(Formula(_sums, 2, sums=2))
_GATED_SUMS = Channelwise(Formula(_gated_sums, 3, 1, 2))
_TOTAL = Channelwise(Formula(lambda dy: [dy], 1, sums=1))
_GATED_TOTAL = Channelwise(Formula(_gated_total, 2, 1, 1))


def affine_tangent(
    rest: jax.Array, x: jax.Array, mean: jax.Array, dgain: jax.Array, dbias: jax.Array, y: jax.Array | None
) -> jax.Array:
    """rest + (x - mean) * dgain + dbias. Given the result `y` of a ReLU, only where that is positive."""
    if y is None:
        return rest + _SUMS.transposed([x.shape, x, mean], [dgain, dbias])[0]
    return _GATED_SUMS.transposed([x.shape, x, y, mean], [rest, dgain, dbias])[0]


def bias_tangent(rest: jax.Array, dbias: jax.Array, y: jax.Array | None) -> jax.Array:
    """rest + dbias. If the result `y` of a ReLU is given, only where that is positive."""
    if y is None:
        return rest + _TOTAL.transposed([rest.shape], [dbias])[0]
    return _GATED_TOTAL.transposed([rest.shape, y], [rest, dbias])[0]


def per_channel(x: jax.Array, bias: jax.Array, gain: jax.Array | None = None) -> jax.Array:
    """x * gain + bias, with one number per channel, in the precision of `x`."""
    if bias.shape == x.shape[-1:] and suit_kernels(x, bias):
        (y,) = Bias()(x, bias) if gain is None else Affine()(x, jnp.broadcast_to(gain, bias.shape), bias)
        return y.astype(x.dtype)
    return ((x if gain is None else x * gain) + bias).astype(x.dtype)
