"""What tracing can show to be wrong with a network or an optimiser, before anything is compiled."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from cnnlab import layers
from cnnlab.data.preprocessing import STATISTICS_SAMPLE
from cnnlab.devices import check_memory
from cnnlab.errors import ModelError, UsageError
from cnnlab.inference import predict_logits
from cnnlab.layers.arguments import MODES
from cnnlab.models.tracing import Trace
from cnnlab.training import Recipe
from cnnlab.training.optimizers import update
from cnnlab.training.step import training_pass
from cnnlab.training.trainer import devices_for


def check_logits(model: nn.Module, variables: Any, image_shape: Sequence[int], classes: int) -> None:
    for count in 2, 1:
        images = jax.ShapeDtypeStruct((count, *image_shape), jnp.float32)
        shape = jax.eval_shape(functools.partial(predict_logits, model), variables, images).shape
        if shape != (count, classes):
            raise UsageError(
                f"a batch of {count} gives an output of shape {shape}, but the data has {classes} classes. "
                f"Return logits of shape (batch, {classes})."
            )


def check_training_mode(model: nn.Module, variables: Any, image_shape: Sequence[int]) -> int:
    """Refuses a network whose BatchNorm or dropout is never on. Gives the number of its auxiliary heads."""
    is_on: dict[str, bool] = {}

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, nn.BatchNorm | layers.BatchNorm):
            kind, switch = "BatchNorm", "use_running_average"
        elif isinstance(layer, nn.Dropout) and not (isinstance(layer.rate, int | float) and layer.rate == 0):
            kind, switch = "dropout", "deterministic"
        else:
            return call(*args, **kwargs)
        if context.method_name == "__call__":
            values = getattr(layer, switch), kwargs.get(switch), *args[1:2]
            is_on[kind] = is_on.get(kind, False) or not any(value is True for value in values)
        return call(*args, **kwargs)

    def train(variables: Any, images: jax.Array) -> Any:
        with nn.intercept_methods(watch):
            return training_pass(model, variables, images, jax.random.split(jax.random.key(0)), jnp.int32(0))

    heads, _ = jax.eval_shape(train, variables, jax.ShapeDtypeStruct((2, *image_shape), jnp.float32))
    for kind in is_on:
        if not is_on[kind]:
            raise UsageError(
                f"its {kind} would stay in evaluation mode in training. Switch it by a field or an argument "
                f"of __call__ with one of the names {', '.join(MODES)}."
            )
    return len(heads) - 1


def check_optimizer(label: str, optimizer: optax.GradientTransformation, params: Any) -> None:
    def first_step(params: Any) -> Any:
        updates, _ = update(optimizer, params, optimizer.init(params), params, jnp.float32(0))
        return optax.apply_updates(params, updates)

    try:
        jax.eval_shape(first_step, params)
    except Exception as error:
        raise ModelError.of(f"The optimiser of {label}", error) from error


def check_image_size(recipe: Recipe, channels: int) -> None:
    """Asked before any image is enlarged to that size."""
    images = max(recipe.batch_size // devices_for(recipe).count, STATISTICS_SAMPLE)
    check_memory(4 * images * channels * (recipe.image_size or 0) ** 2, f"image_size={recipe.image_size}")


def check_size(recipe: Recipe, variables: Any, image_shape: Sequence[int], traced: Trace) -> None:
    """Refuses what cannot fit by a low estimate. The exact need is known, and checked, after compilation."""
    images = recipe.batch_size // devices_for(recipe).count
    weights = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(variables))
    largest_layer = max((math.prod(step.outputs[0].shape) for step in traced.operations), default=0)
    copies = 3  # The weights, their gradient, and the updated weights or the optimiser's state.
    maps = 0 if recipe.frozen_body else math.prod(image_shape) + 4 * largest_layer // recipe.accumulate
    check_memory(copies * weights + images * maps, "This network")
