"""Passes over maps with numbers for each channel. A formula is written once, for arrays and for kernels."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cnnlab.ops.backend import suit_kernels
from cnnlab.ops.curves import RELU, SMOOTH, Curve, Pixels
from cnnlab.ops.kernels import channelwise
from cnnlab.ops.kernels.channelwise import Formula
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.operation import Arrays, Operation, filled


@dataclasses.dataclass(frozen=True)
class Channelwise(Operation):
    formula: Formula

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [inputs[0]] * self.formula.outputs + [inputs[0][-1:]] * self.formula.sums

    def plain(self, *arrays: jax.Array) -> Arrays:
        maps, numbers, outputs = (
            arrays[: self.formula.maps],
            arrays[self.formula.maps :],
            self.formula.outputs,
        )
        results = self.formula.function(*maps, *self.formula.constants(*numbers))
        return [
            *results[:outputs],
            *(terms.reshape(-1, terms.shape[-1]).sum(0) for terms in results[outputs:]),
        ]

    def generated(self, *arrays: jax.Array) -> Arrays:
        return channelwise.evaluate(self.formula, *arrays)

    def can_add(self) -> bool:
        return (self.formula.outputs, self.formula.sums) == (1, 0)

    def generated_plus(self, other: jax.Array, *arrays: jax.Array) -> Arrays:
        return channelwise.evaluate(_plus(self.formula), arrays[0], other, *arrays[1:])


@functools.cache
def _plus(formula: Formula) -> Formula:
    def plus(first: Pixels, other: Pixels, *rest: Pixels) -> list[Pixels]:
        return [formula.function(first, *rest)[0] + other]

    return formula._replace(function=plus, maps=formula.maps + 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finishing(Operation):
    """An operation that can take on what follows it: the sum with one more input, its last; and a curve."""

    adds: bool = False
    curve: Curve | None = None

    def takes(self, curve: Curve) -> bool:
        """Whether it can end in this curve. A ReLU's gradient needs only the result, so that always can."""
        return curve is RELU

    def ramp(self, *arrays: jax.Array) -> Arrays | None:
        """Maps, a gain and a shift for each channel, if the result is relu(maps * gain + shift)."""
        return None

    def finish(self, y: jax.Array, arrays: Arrays) -> Arrays:
        if self.adds:
            y += arrays[-1]
        return [self.curve.value(y) if self.curve else y]


@functools.cache
def affine_formula(adds: bool, curve: Curve | None) -> Formula:
    """Takes x, the maps to add if there are any, a gain and a bias."""

    def affine(x: Pixels, *rest: Pixels) -> list[Pixels]:
        *other, gain, bias = rest
        y = x * gain + bias + other[0] if adds else x * gain + bias
        return [curve.value(y) if curve else y]

    return Formula(affine, 1 + adds, 1)


@functools.cache
def _affine_gradient(curve: Curve | None) -> Channelwise:
    def affine_gradient(dy: Pixels, x: Pixels, gain: Pixels, bias: Pixels) -> list[Pixels]:
        passed = curve.passed(x * gain + bias, dy) if curve else dy
        return [passed * gain, passed * x, passed]

    return Channelwise(Formula(affine_gradient, 2, 1, 2))


@dataclasses.dataclass(frozen=True)
class Affine(Finishing):
    """x * gain + bias."""

    def takes(self, curve: Curve) -> bool:
        return curve is RELU or not self.adds

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        x, gain, bias = arrays[:3]
        return self.finish(x * gain + bias, arrays)

    def ramp(self, *arrays: jax.Array) -> Arrays | None:
        return arrays if self.curve is RELU and not self.adds else None

    def generated(self, *arrays: jax.Array) -> Arrays:
        x, gain, bias, *other = arrays
        return channelwise.evaluate(affine_formula(self.adds, self.curve), x, *other, gain, bias)

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (x, gain, bias), (dx, dgain, dbias, *dother) = arrays[:3], filled(tangents)
        (y,), gradient = self(*arrays), _affine_gradient(None if self.adds else self.curve)
        (dy,) = gradient.transposed([x.shape, x, gain, bias], [dx, dgain, dbias])
        if self.adds:
            dy = bias_tangent(dy + dother[0], jnp.zeros_like(bias), y) if self.curve else dy + dother[0]
        return [y], [dy]


@dataclasses.dataclass(frozen=True)
class Bias(Finishing):
    """x + bias."""

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs[:1]

    def plain(self, *arrays: jax.Array) -> Arrays:
        return self.finish(arrays[0] + arrays[1], arrays)

    def generated(self, *arrays: jax.Array) -> Arrays:
        x, bias, *other = arrays
        return Affine(adds=self.adds, curve=self.curve).generated(x, jnp.ones_like(bias), bias, *other)

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (y,), (dx, dbias, *dother) = self(*arrays), filled(tangents)
        return [y], [bias_tangent(sum(dother, dx), dbias, y if self.curve else None)]


def _gated_total(dy: Pixels, y: Pixels) -> list[Pixels]:
    passed = RELU.passed(y, dy)
    return [passed, passed]


_TOTAL = Channelwise(Formula(lambda dy: [dy], 1, sums=1))
_GATED_TOTAL = Channelwise(Formula(_gated_total, 2, 1, 1, in_place=True))


def bias_tangent(rest: jax.Array, dbias: jax.Array, y: jax.Array | None) -> jax.Array:
    """rest + dbias. If the result `y` of a ReLU is given, only where that is positive."""
    if y is None:
        return rest + _TOTAL.transposed([rest.shape], [dbias])[0]
    return _GATED_TOTAL.transposed([rest.shape, y], [rest, dbias])[0]


@functools.cache
def _curve_formulas(curve: Curve) -> tuple[Formula, Formula]:
    """Those of its value and of its gradient."""
    return Formula(lambda x: [curve.value(x)], 1, 1), Formula(
        lambda dy, x: [curve.passed(x, dy)], 2, 1, in_place=True
    )


@dataclasses.dataclass(frozen=True)
class Activation(Operation):
    curve: Curve

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return inputs

    def plain(self, *arrays: jax.Array) -> Arrays:
        return [self.curve.value(*arrays)]

    def generated(self, *arrays: jax.Array) -> Arrays:
        return channelwise.evaluate(_curve_formulas(self.curve)[0], *arrays)

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (x,), gradient = arrays, Channelwise(_curve_formulas(self.curve)[1])
        return self(x), gradient.transposed([x.shape, x], tangents)


def activate(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """function(x). On NHWC maps a kernel computes it, if it is one of the usual smooth activations."""
    for curve in SMOOTH:
        if curve.plain is function and jnp.ndim(x) == 4 and suit_kernels(x):
            return Activation(curve)(x)[0].astype(x.dtype)
    return function(x)


def per_channel(x: jax.Array, bias: jax.Array, gain: jax.Array | None = None) -> jax.Array:
    """x * gain + bias, with one number per channel, in the precision of `x`."""
    if bias.shape == x.shape[-1:] and suit_kernels(x, bias):
        (y,) = Bias()(x, bias) if gain is None else Affine()(x, jnp.broadcast_to(gain, bias.shape), bias)
        return y.astype(x.dtype)
    return ((x if gain is None else x * gain) + bias).astype(x.dtype)
