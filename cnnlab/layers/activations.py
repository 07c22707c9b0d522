"""The activation functions that the networks can be given, by name or as a callable."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from cnnlab import ops
from cnnlab.errors import check_choice
from cnnlab.layers.arguments import is_module_class
from cnnlab.ops.curves import exact_gelu, scaled_tanh

Activation = (
    Literal["sigmoid", "tanh", "scaled_tanh", "relu", "softplus", "gelu", "exact_gelu", "silu"]
    | Callable[..., Any]
)


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "scaled_tanh": scaled_tanh,
    "relu": jax.nn.relu,
    "softplus": jax.nn.softplus,
    "gelu": jax.nn.gelu,
    "exact_gelu": exact_gelu,
    "silu": jax.nn.silu,
}


def activate(activation: Activation, x: jax.Array) -> jax.Array:
    """Applies an activation function.

    Args:
        activation: "sigmoid", "tanh", "scaled_tanh", "relu", "softplus", "gelu", "exact_gelu" or "silu"; a
            function of the maps; or a module class such as `nn.PReLU`, of which a new layer is made.
        x: any array.

    Example:
        >>> import jax.numpy as jnp
        >>> from cnnlab.layers import activate
        >>> activate("relu", jnp.array([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """
    if isinstance(activation, str):
        check_choice("activation", activation, ACTIVATIONS)
        return ops.activate(ACTIVATIONS[activation], x)
    if is_module_class(activation):
        return activation()(x)
    return ops.activate(activation, x)
