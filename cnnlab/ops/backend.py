"""The choice between cnnlab's CPU kernels and the plain operations of `lax`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import subjaxprs

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.launching import MOST_ELEMENTS

_ONLY_NATIVE = jax.make_user_context(False)


def only_native() -> contextlib.AbstractContextManager[Any]:
    """A context in which every operation is traced as the plain `lax` one, for a CPU too."""
    return _ONLY_NATIVE(True)


def uses_kernels() -> bool:
    """Whether what is traced now may run on the kernels."""
    return not _ONLY_NATIVE.value and jax.default_backend() == "cpu" and host.is_available()


def suit_kernels(*arrays: Any) -> bool:
    """Whether the kernels are in use and take such arrays, once they are cast to float32."""
    return uses_kernels() and all(map(_is_ordinary, map(jax.typeof, arrays)))


def _is_ordinary(array: Any) -> bool:
    has_sharded_type = any(array.sharding.spec) or bool(array.manual_axis_type.varying)
    return (
        array.dtype in (jnp.float32, jnp.bfloat16, jnp.float16) and fits(array.shape) and not has_sharded_type
    )


def fits(shape: Sequence[Any]) -> bool:
    """Whether a kernel can hold an array of this shape, which in an export may be symbolic."""
    if any(map(jax.export.is_symbolic_dim, shape)):
        return False
    return 0 < jax.ShapeDtypeStruct(shape, jnp.float32).size <= MOST_ELEMENTS


def is_slow_in_loops(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether the function holds XLA's CPU convolution, whose gradient is 25 times slower inside a loop."""
    if jax.default_backend() != "cpu":
        return False
    return holds(
        jax.make_jaxpr(function)(*arguments), lambda step: step.primitive is jax.lax.conv_general_dilated_p
    )


def holds(jaxpr: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """Whether any equation of a jaxpr, or of one inside it, is such a one."""
    seen, waiting = {jaxpr}, [jaxpr]
    while waiting:
        current = waiting.pop()
        if any(map(is_wanted, current.eqns)):
            return True
        waiting += set(subjaxprs(current)) - seen
        seen.update(waiting)
    return False
