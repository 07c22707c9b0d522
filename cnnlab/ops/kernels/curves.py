"""Activation functions on vectors. Each gives its value and its slope; LLVM drops what is not used."""

import math
from collections.abc import Sequence

from cnnlab.ops.kernels.values import Vector

LARGEST_EXPONENT = 87.0  # Up to here, e ** x and its inverse are normal numbers in float32.
ROUNDER = 1.5 * 2**23  # A sum with this has no fraction left, and the whole number in its last bits.
LN2_HIGH = 355 / 512  # So short that its products with the exponents are exact.
# Abramowitz and Stegun, 7.1.26: erfc(z) = t * polynomial(t) * exp(-z²) with t = 1 / (1 + p z), within 1.5e-7.
ERFC_P = 0.3275911
ERFC_POLYNOMIAL = 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """A power of two and a small rest, such that e ** x = power * (1 + rest)."""
    x = x.at_least(-LARGEST_EXPONENT).at_most(LARGEST_EXPONENT)
    rounded = x * math.log2(math.e) + (ROUNDER + 127)
    whole = rounded - (ROUNDER + 127)
    left = x - whole * LN2_HIGH - whole * (math.log(2) - LN2_HIGH)
    return rounded.shifted_left(23), left * _polynomial(left, [1 / math.factorial(n) for n in range(1, 8)])


def _exp(x: Vector) -> Vector:
    power, rest = _split_exp(x)
    return power * rest + power


def tanh(x: Vector) -> tuple[Vector, Vector]:
    power, rest = _split_exp(x * 2)
    above_one = power * rest + (power - 1)  # Precise near 0 too.
    y = above_one / (above_one + 2)
    return y, x.like(1) - y * y


def scaled_tanh(x: Vector) -> tuple[Vector, Vector]:
    y, slope = tanh(x * (2 / 3))
    return y * 1.7159, slope * (1.7159 * 2 / 3)


def sigmoid(x: Vector) -> tuple[Vector, Vector]:
    y = x.like(1) / (_exp(x * -1) + 1)
    return y, y - y * y


def silu(x: Vector) -> tuple[Vector, Vector]:
    gate, slope = sigmoid(x)
    return x * gate, x * slope + gate


def gelu(x: Vector) -> tuple[Vector, Vector]:
    """The form with tanh, as a sigmoid of twice its argument."""
    linear, square = 2 * math.sqrt(2 / math.pi), x * x
    gate, slope = sigmoid(x * (square * (0.044715 * linear) + linear))
    return x * gate, x * slope * (square * (3 * 0.044715 * linear) + linear) + gate


def exact_gelu(x: Vector) -> tuple[Vector, Vector]:
    bell = _exp(x * x * -0.5)
    t = x.like(1) / (x.magnitude() * (ERFC_P / math.sqrt(2)) + 1)
    tail = t * _polynomial(t, [coefficient / 2 for coefficient in ERFC_POLYNOMIAL]) * bell
    gate = (x < 0).where(tail, x.like(1) - tail)
    return x * gate, x * bell * (1 / math.sqrt(2 * math.pi)) + gate
