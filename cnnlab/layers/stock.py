"""Lets Flax's stock layers, in a user's model, behave as cnnlab's own do."""

import contextlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from cnnlab import ops

MOST_GROUPS = 4  # The CPU lowering compiles each group on its own.
# Stock neighbours keep to NHWC, so on narrower layers the transposes cost more than `ops.conv` saves.
FEWEST_CHANNELS = 128


def adapt_stock_layers(step: jax.Array | None = None) -> contextlib.AbstractContextManager[None]:
    """A context in which `nn.Conv` and `nn.BatchNorm` change as follows. Their variables stay the same.

    - `nn.Conv` computes with `ops.conv` where that is faster on a CPU: on wide layers and tiny maps.
    - `nn.BatchNorm` takes its statistics over all devices, whatever its author called their axis.
    - Given the training `step`, Flax's default momentum of 0.99 is reached gradually, as
      (1 + step) / (10 + step). Otherwise 37% of the initial statistics would be left after 100 steps.
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module  # A copy made for this call, so the user's object is not changed.
        changes: dict[str, Any] = {}
        if type(layer) is nn.Conv and layer.conv_general_dilated is None:
            changes["conv_general_dilated"] = _conv_general_dilated
        elif isinstance(layer, nn.BatchNorm):
            if layer.axis_name is None or not ops.is_bound(layer.axis_name):
                changes["axis_name"] = ops.BATCH_AXIS if ops.batch_is_split() else None
            if step is not None and layer.momentum is nn.BatchNorm.momentum:
                changes["momentum"] = jnp.minimum(layer.momentum, (1 + step) / (10 + step))
        for name, value in changes.items():
            object.__setattr__(layer, name, value)
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)


def _conv_general_dilated(
    x: jax.Array, kernel: jax.Array, strides: Any, padding: Any, **options: Any
) -> jax.Array:
    dilations, groups = {*options["lhs_dilation"], *options["rhs_dilation"]}, options["feature_group_count"]
    if x.ndim == 4 and dilations == {1} and groups <= MOST_GROUPS and options["precision"] is None:
        is_tiny = x.shape[1] < kernel.shape[0]  # XLA's CPU convolution falls to a naive loop on such a map.
        if is_tiny or min(kernel.shape[2:]) >= FEWEST_CHANNELS:
            return ops.conv(x, kernel, strides, padding, groups)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)
