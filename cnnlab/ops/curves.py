"""The activation functions that kernels can compute."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cnnlab.ops.kernels import curves
from cnnlab.ops.kernels.values import Vector

type Pixels = Any  # Whole maps as an array, or some of their numbers as a kernel's `Vector`.


def scaled_tanh(x: jax.Array) -> jax.Array:
    """LeCun's squashing function 1.7159 tanh(2x / 3), scaled so that f(1) = 1 and f(-1) = -1.

    Args:
        x: any array.

    Example:
        >>> from cnnlab.layers import scaled_tanh
        >>> round(float(scaled_tanh(1.0)), 4)
        1.0
    """
    return 1.7159 * jnp.tanh(x * (2 / 3))


def exact_gelu(x: jax.Array) -> jax.Array:
    """x times the normal distribution function of x, which `jax.nn.gelu` approximates by default."""
    return jax.nn.gelu(x, approximate=False)


@dataclasses.dataclass(frozen=True)
class Curve:
    """A function of each number. `generated` writes the code for its value and its slope."""

    plain: Callable[[jax.Array], jax.Array]
    generated: Callable[[Vector], tuple[Vector, Vector]]

    def value(self, x: Pixels) -> Pixels:
        return self.generated(x)[0] if isinstance(x, Vector) else self.plain(x)

    def passed(self, x: Pixels, dy: Pixels) -> Pixels:
        """The gradient before the function, from that after it."""
        return dy * self.generated(x)[1] if isinstance(x, Vector) else jax.jvp(self.plain, [x], [dy])[1]


class _Rectifier(Curve):
    """Its result serves `passed` as well as its argument does."""

    def passed(self, x: Pixels, dy: Pixels) -> Pixels:
        return (x > 0).where(dy, 0) if isinstance(x, Vector) else jnp.where(x > 0, dy, 0)


RELU = _Rectifier(jax.nn.relu, lambda x: (x.at_least(0), (x > 0).where(x.like(1), 0)))
SMOOTH = (
    Curve(jnp.tanh, curves.tanh),
    Curve(scaled_tanh, curves.scaled_tanh),
    Curve(jax.nn.sigmoid, curves.sigmoid),
    Curve(jax.nn.silu, curves.silu),
    Curve(jax.nn.gelu, curves.gelu),
    Curve(exact_gelu, curves.exact_gelu),
)
