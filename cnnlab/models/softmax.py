"""Takes the final softmax off a module, so that losses and explanations see its logits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

from cnnlab.models.calling import in_mode
from cnnlab.models.graph import Operation, Value
from cnnlab.models.tracing import Trace, trace

# Operations that change no value. A "name" marks the output of a layer.
NEUTRAL = ("name", "convert_element_type", "reshape", "squeeze", "broadcast_in_dim", "copy")

# The path of the layer whose output is the logits, if there is one, and whether the module gives
# probabilities.
type Ending = tuple[tuple[str, ...] | None, bool]


class WithoutSoftmax(nn.Module):
    """A module that ends in softmax or log-softmax, cut off before it. The variables are the module's own.

    Where the softmax is not taken straight from a layer's output, the logits are the logarithms of the
    probabilities, which differ from them by one number per image.
    """

    network: Callable[[], nn.Module]  # Flax would make a bare module a child, and nest its variables.
    in_evaluation: Ending
    in_training: Ending

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        path, gives_probabilities = self.in_training if train else self.in_evaluation
        level, outputs = get_opaque_trace_state(), []

        def keep(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output = call(*args, **kwargs)
            is_last_layer = context.method_name == "__call__" and context.module.path == path
            if is_last_layer and get_opaque_trace_state() == level:
                outputs.append(output)
            return output

        network, mode = in_mode(self.network(), train)
        network = network.clone(parent=self, name="network")
        nn.share_scope(self, network)
        with nn.intercept_methods(keep):
            result = network(images, **mode)  # type: ignore[operator]
        if outputs:
            return outputs[-1].reshape(result.shape)
        if gives_probabilities:
            return jnp.log(jnp.maximum(result, jnp.finfo(result.dtype).tiny))
        return result


def without_softmax(model: nn.Module, image_shape: Sequence[int]) -> nn.Module:
    """The module itself if it gives logits, and else one that does."""
    endings = [_ending(trace(model, image_shape, train)) for train in (False, True)]
    if all(ending == (None, False) for ending in endings):
        return model
    return WithoutSoftmax(lambda: model, *endings)


def _ending(traced: Trace) -> Ending:
    """Looks for exp(s) / sum(exp(s)), a mean of such, or s - log(sum(exp(s))). s is x or x - max(x)."""
    makers = {value: operation for operation in traced.operations for value in operation.outputs}

    def maker(value: Value | None) -> Operation | None:
        operation = makers.get(value) if value else None
        while operation and operation.primitive in NEUTRAL:
            operation = makers.get(operation.inputs[0])
        return operation

    def operand(value: Value | None, primitive: str, number: int = 0) -> Value | None:
        operation = maker(value)
        return operation.inputs[number] if operation and operation.primitive == primitive else None

    def is_mixture(value: Value | None) -> bool:
        """Whether this is a softmax, or a sum or mean of several."""
        operation = maker(value)
        if operation is None:
            return False
        sources = [each for each in operation.inputs if each.from_image]
        if operation.primitive in ("add", "reduce_sum"):
            return len(sources) == len(operation.inputs) and all(map(is_mixture, sources))
        if operation.primitive in ("mul", "div") and len(sources) == 1:
            return is_mixture(sources[0])
        total = operand(operand(value, "div", 1), "reduce_sum")
        return bool(operand(operand(value, "div"), "exp") and operand(total, "exp"))

    output = traced.operations[-1].outputs[0] if traced.operations else None
    gives_probabilities = operand(output, "div") is not None
    if gives_probabilities:
        shifted, total = operand(operand(output, "div"), "exp"), operand(output, "div", 1)
    else:
        shifted, total = operand(output, "sub"), operand(operand(output, "sub", 1), "log")
    summed = operand(operand(total, "reduce_sum"), "exp")
    if shifted is None or summed is None:
        return None, is_mixture(output)
    if summed is not shifted:  # Written out by hand, with s computed twice.
        return None, gives_probabilities

    subtracted = operand(shifted, "sub", 1)
    if subtracted and math.prod(subtracted.shape) == 1:  # One number for the image.
        shifted = operand(shifted, "sub") or shifted
    source = makers.get(shifted)
    while source and source.primitive in NEUTRAL:
        if source.primitive == "name" and traced.calls[source.layer].path:
            return traced.calls[source.layer].path, gives_probabilities
        source = makers.get(source.inputs[0])
    return None, gives_probabilities
