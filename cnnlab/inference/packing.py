"""Lays out a network's weights for the CPU once, and not in every call. That matters most for one image."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cnnlab import ops

Apply = Callable[[Mapping[str, Any], Any], jax.Array]
ALIGNMENT = 64  # Bytes. XLA uses a NumPy array that starts at such a boundary in place, and copies any other.


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """In float32 and in C's order, and placed so that a CPU device needs no copy of its own."""
    size = 4 * array.size
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    copy = memory[start : start + size].view(np.float32).reshape(array.shape)
    copy[...] = array
    return copy


def with_packed_kernels(apply: Apply, variables: Mapping[str, Any]) -> Callable[[np.ndarray], jax.Array]:
    """`apply` on these variables, compiled. The kernels are packed anew for each new shape of input."""
    prepared = functools.lru_cache(1)(functools.partial(ops.prepare, apply, variables))
    return lambda pixels: prepared(jax.ShapeDtypeStruct(pixels.shape, jax.typeof(pixels).dtype))(pixels)
