"""Concatenation, which XLA does on one thread when the axis is the last."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cnnlab.ops.backend import fits, suit_kernels
from cnnlab.ops.kernels import joining
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.operation import Arrays, Operation, filled


def concatenate(maps: Sequence[jax.Array]) -> jax.Array:
    """Joins NHWC maps along their channels."""
    if len(maps) == 1:
        return maps[0]
    are_alike = len({(x.shape[:-1], x.dtype) for x in maps}) == 1
    if are_alike and suit_kernels(*maps) and fits(*_Concatenation().shapes(*(x.shape for x in maps))):
        return _Concatenation()(*maps)[0].astype(maps[0].dtype)
    return jnp.concatenate(maps, axis=-1)


@dataclasses.dataclass(frozen=True)
class _Concatenation(Operation):
    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [(*inputs[0][:-1], sum(shape[-1] for shape in inputs))]

    def plain(self, *arrays: jax.Array) -> Arrays:
        return [jnp.concatenate(arrays, axis=-1)]

    def generated(self, *arrays: jax.Array) -> Arrays:
        return [joining.concatenate(arrays)]

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        return self(*arrays), self.plain(*filled(tangents))
