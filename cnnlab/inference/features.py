"""What a network hands to its head."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cnnlab.errors import UsageError
from cnnlab.layers.stock import adapt_stock_layers
from cnnlab.models.calling import in_mode
from cnnlab.models.tracing import trace

COLLECTION = "cnnlab_features"


def find_head(model: nn.Module, image_shape: Sequence[int]) -> tuple[str, ...]:
    """The path of the layer named `head`, or else of the last dense or convolutional one that is used."""
    traced = trace(model, image_shape)
    if any(traced.calls[operation.layer].path == ("head",) for operation in traced.operations):
        return ("head",)
    for operation in reversed(traced.operations):
        call = traced.calls[operation.layer]
        if traced.parameters.get(call.path) and traced.has_weights(operation):
            if call.path:
                return call.path
            break
    raise UsageError(
        f"{type(model).__name__} does not end in a layer, so it has no features to give. "
        'Put its last weights in a module of their own, such as nn.Dense, or name a module "head".'
    )


def predict_features(model: nn.Module, variables: Mapping[str, Any], inputs: jax.Array) -> jax.Array:
    """The head's input in evaluation mode, as one float32 vector per image."""
    head = find_head(model, inputs.shape[1:])

    def keep(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output, layer = call(*args, **kwargs), context.module
        if context.method_name == "__call__" and layer.scope and layer.path == head:
            given = jax.tree.leaves([args, kwargs])[0]
            # Only a variable can leave a module that is under `nn.remat` or `nn.jit`.
            layer.put_variable(COLLECTION, "input", _as_vectors(layer, given, output, len(inputs)))
        return output

    model, mode = in_mode(model, train=False)
    with nn.intercept_methods(keep), adapt_stock_layers():
        _, state = model.apply(variables, inputs, **mode, mutable=COLLECTION)
    return jax.tree.leaves(state)[0]


def _as_vectors(head: nn.Module, given: jax.Array, output: Any, count: int) -> jax.Array:
    """Maps are averaged over their positions, unless the head has weights for each position."""
    given = jnp.asarray(given, jnp.float32)
    kernel = nn.unbox(head.variables.get("params", {})).get("kernel")
    if given.ndim > 2 and kernel is not None and kernel.size == math.prod(given.shape[1:]) * output.shape[-1]:
        return given.reshape(count, -1)
    return given.reshape(count, -1, given.shape[-1]).mean(1)
