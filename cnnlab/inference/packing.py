"""Packs a network's kernels for the CPU once, and not in every call. That matters most for single images."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.extend
import numpy as np

from cnnlab import ops
from cnnlab.layers import Conv

Apply = Callable[[Mapping[str, Any], Any], jax.Array]


def with_packed_kernels(apply: Apply, variables: Mapping[str, Any]) -> Callable[[np.ndarray], jax.Array]:
    """`apply` on these variables, compiled. The kernels are packed anew for each new shape of input."""

    def traced(variables: Mapping[str, Any], pixels: Any, convolve: Callable[..., jax.Array]) -> jax.Array:
        """Hands `convolve` each convolution, except those inside a transform such as `nn.scan`."""
        level = jax.extend.core.get_opaque_trace_state()

        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            is_plain = context.method_name == "correlate" and type(layer).correlate is Conv.correlate
            if is_plain and jax.extend.core.get_opaque_trace_state() == level:
                return convolve(*args, layer.strides, layer.padding, layer.feature_group_count)
            return call(*args, **kwargs)

        with nn.intercept_methods(intercept):
            return apply(variables, pixels)

    @jax.jit
    def pack(variables: Mapping[str, Any], pixels: Any) -> list[Any]:
        """The logits are not returned, so only the packing is compiled."""
        kernels = []

        def convolve(*arguments: Any) -> jax.Array:
            kernels.append(ops.pack(*arguments))
            return ops.conv(*arguments, packed=kernels[-1])

        traced(variables, pixels, convolve)
        return kernels

    @jax.jit
    def run(variables: Mapping[str, Any], kernels: list[Any], pixels: Any) -> jax.Array:
        rest = iter(kernels)
        return traced(variables, pixels, lambda *arguments: ops.conv(*arguments, packed=next(rest)))

    packed = functools.lru_cache(1)(lambda shape: pack(variables, np.zeros(shape, np.uint8)))
    return lambda pixels: run(variables, packed(np.shape(pixels)), pixels)
