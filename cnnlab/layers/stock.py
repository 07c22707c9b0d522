"""Lets Flax's stock layers, in a user's model, behave as cnnlab's own do."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from cnnlab import ops


def adapt_stock_layers(step: jax.Array | None = None) -> contextlib.AbstractContextManager[None]:
    """A context in which `nn.Conv` and `nn.BatchNorm` change as follows. Their variables stay the same.

    - Both run on cnnlab's CPU kernels, where those are in use.
    - `nn.BatchNorm` takes its statistics over all devices, whatever its author called their axis.
    - Given the training `step`, Flax's default momentum of 0.99 is reached gradually, as
      (1 + step) / (10 + step). Otherwise 37% of the initial statistics would be left after 100 steps.
    - Given the training `step`, the model as a whole goes through `ops.fused`.
    """
    is_to_fuse = step is not None and ops.uses_kernels()

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        nonlocal is_to_fuse
        layer = context.module  # A copy made for this call, so the user's object is not changed.
        is_call = context.method_name == "__call__"
        if is_to_fuse and is_call and layer.scope and not layer.path:
            is_to_fuse = False
            return _call_fused(layer, *args, **kwargs)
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
        if is_call and type(layer) is nn.BatchNorm and ops.uses_kernels():
            return _batch_norm(layer, call, *args, **kwargs)
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)


def _call_fused(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Calls a bound model as a pure function, which can be rewritten, and keeps the variables it sets."""
    scope = model.scope
    assert scope
    rngs = {name: stream.as_jax_rng() for name, stream in scope.rngs.items()}
    apply = functools.partial(nn.Module.apply, model.clone(), rngs=rngs, mutable=scope.mutable or [])
    output, collections = ops.fused(apply)(model.variables, *args, **kwargs)
    for collection, variables in collections.items():
        for name, value in variables.items():
            model.put_variable(collection, name, value)
    return output


def _conv_general_dilated(
    x: jax.Array, kernel: jax.Array, strides: Any, padding: Any, **options: Any
) -> jax.Array:
    dilations, groups = {*options["lhs_dilation"], *options["rhs_dilation"]}, options["feature_group_count"]
    if x.ndim == 4 and dilations == {1} and ops.uses_kernels():
        return ops.conv(x, kernel, strides, padding, groups)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def _batch_norm(
    layer: nn.BatchNorm,
    stock: Callable[..., jax.Array],
    x: jax.Array,
    use_running_average: bool | None = None,
    *,
    mask: jax.Array | None = None,
) -> jax.Array:
    """The layer's result through `ops`, or with any unusual setting from its own `stock` code."""
    params, running = (layer.variables.get(name, {}) for name in ("params", "batch_stats"))
    arrays: list[Any] = [x, params.get("scale"), params.get("bias"), running.get("mean"), running.get("var")]
    is_usual = (
        mask is None
        and not layer.is_initializing()
        and all(getattr(each, "dtype", None) == jnp.float32 for each in arrays)
        and all(each.shape == x.shape[-1:] for each in arrays[1:])
        and layer.dtype in (None, jnp.float32)
        and layer.axis in (-1, x.ndim - 1)
        and layer.axis_name == (ops.BATCH_AXIS if ops.batch_is_split() else None)
        and (layer.use_scale, layer.use_bias, layer.use_fast_variance, layer.axis_index_groups)
        == (True, True, True, None)
    )
    if not is_usual:
        return stock(x, use_running_average, mask=mask)
    if nn.merge_param("use_running_average", layer.use_running_average, use_running_average):
        return ops.normalize(
            x, running["mean"], running["var"], params["scale"], params["bias"], layer.epsilon
        )
    y, mean, variance = ops.batch_norm(x, params["scale"], params["bias"], layer.epsilon)
    for name, value in ("mean", mean), ("var", variance):
        layer.put_variable("batch_stats", name, layer.momentum * running[name] + (1 - layer.momentum) * value)
    return y
