"""JAX's random numbers, bit for bit, from a kernel. XLA compiles a loop of its own for each draw."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import primitives

from cnnlab.ops.backend import fits
from cnnlab.ops.kernels import threefry
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.operation import Arrays, Operation

GENERATOR = "threefry2x32"
# The options for which the kernel gives what JAX does.
_USUAL = {"bit_width": 32, "num_streams": 1, "out_sharding": None}
_DRAWS = primitives.random_bits_p, primitives.random_split_p, primitives.random_fold_in_p


@dataclasses.dataclass(frozen=True)
class _Hashes(Operation):
    """Takes a key's two words and the first counter."""

    length: int
    is_folded: bool
    number_type = jnp.uint32

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [(self.length,) if self.is_folded else (self.length, 2)]

    def plain(self, *arrays: jax.Array) -> Arrays:
        key, first = arrays
        counters = first + jnp.arange(self.length, dtype=jnp.uint32)
        high, low = primitives.threefry2x32_p.bind(key[0], key[1], jnp.zeros_like(counters), counters)
        return [high ^ low if self.is_folded else jnp.stack([high, low], -1)]

    def generated(self, *arrays: jax.Array) -> Arrays:
        key, first = arrays
        return [threefry.hashes(key, first, self.length, self.is_folded)]


def is_usual_draw(equation: Any) -> bool:
    """Whether an equation makes bits or keys from one key of JAX's default generator."""
    if equation.primitive not in _DRAWS:
        return False
    key, options = equation.invars[0].aval, dict(equation.params)
    shape = options.pop("shape", ())
    with equation.ctx.manager:
        counts_in_order = jax.config.values["jax_threefry_partitionable"]
    return (
        counts_in_order
        and key.dtype == jax.random.key_dtype(GENERATOR)
        and all(each.aval.shape == () and not each.aval.manual_axis_type.varying for each in equation.invars)
        and options.items() <= _USUAL.items()
        and fits((*shape, 2))
    )


def draw(equation: Any, key: jax.Array, first: Any = 0) -> jax.Array:
    """The result of such an equation. `first` is the number that is folded in."""
    shape, gives_bits = equation.params.get("shape", ()), equation.primitive is primitives.random_bits_p
    (words,) = _Hashes(math.prod(shape), gives_bits)(jax.random.key_data(key), first)
    if gives_bits:
        return words.reshape(shape)
    return jax.random.wrap_key_data(words.reshape(*shape, 2), impl=GENERATOR)
