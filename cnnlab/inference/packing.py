"""Packs a network's kernels for the CPU once, and not in every call. That matters most for single images."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cnnlab import ops

Apply = Callable[[Mapping[str, Any], Any], jax.Array]


def with_packed_kernels(apply: Apply, variables: Mapping[str, Any]) -> Callable[[np.ndarray], jax.Array]:
    """`apply` on these variables, compiled. The kernels are packed anew for each new shape of input."""
    prepared = functools.lru_cache(1)(functools.partial(ops.prepare, apply, variables))
    return lambda pixels: prepared(jax.ShapeDtypeStruct(pixels.shape, jax.typeof(pixels).dtype))(pixels)
