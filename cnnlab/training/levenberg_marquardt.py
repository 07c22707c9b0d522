"""The stochastic diagonal Levenberg-Marquardt method of LeCun et al. (1998), appendix C."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from cnnlab.layers import RBF
from cnnlab.models.calling import in_mode

CURVATURE_EXAMPLES = 500


class CurvatureState(NamedTuple):
    curvature: optax.Params


def levenberg_marquardt(
    learning_rate: optax.ScalarOrSchedule, damping: float = 0.02
) -> optax.GradientTransformation:
    """Gives weight k the rate learning_rate / (damping + h_k).

    Hand it the curvature h before each pass, with `optax.tree.set(state, curvature=h)`.

    Args:
        learning_rate: a number or a schedule.
        damping: bounds the rate of a weight without curvature.

    Example:
        >>> optimizer = levenberg_marquardt(0.1)
        >>> state = optax.tree.set(optimizer.init(jnp.zeros(2)), curvature=jnp.array([0.08, 0.98]))
        >>> optimizer.update(jnp.ones(2), state)[0].round(3)
        Array([-1. , -0.1], dtype=float32)
    """

    def update(gradients: optax.Updates, state: Any, params: Any = None) -> tuple[optax.Updates, Any]:
        return jax.tree.map(lambda g, h: g / (damping + h), gradients, state.curvature), state

    scale = optax.GradientTransformation(lambda params: CurvatureState(optax.tree.zeros_like(params)), update)
    return optax.chain(scale, optax.scale_by_learning_rate(learning_rate))


def estimate_curvature(
    key: jax.Array, variables: Mapping[str, Any], images: jax.Array, *, model: nn.Module
) -> Any:
    """The Gauss-Newton diagonal of a squared error, averaged over the images, for any linen module.

    The paper back-propagates second derivatives, d_i = f'(a_i)^2 sum_m u_mi^2 d_m, and sums d_i x_j^2
    over the connections that share a weight. That is ordinary back-propagation with every term squared
    and no cross terms. Here the gradient gets a random sign at each unit, which makes the cross terms
    cancel on average, so the expected square of the gradient is the paper's quantity.

    The squared error is that of the outputs or, before RBF units, of the states that they compare.

    Args:
        key: draws the signs.
        variables: the model's.
        images: its inputs. The paper takes 500.
        model: any linen module.

    Example:
        >>> model, inputs = nn.Dense(1), jnp.array([[3.0]])
        >>> variables = model.init(jax.random.key(0), inputs)
        >>> estimate_curvature(jax.random.key(1), variables, inputs, model=model)["kernel"].tolist()
        [[18.0]]
    """

    model, mode = in_mode(model, train=False)

    def probe(params: Any, image: jax.Array, key: jax.Array) -> jax.Array:
        layers = itertools.count()

        def scramble(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            x = args[0] if isinstance(context.module, RBF) else call(*args, **kwargs)
            if context.method_name != "__call__" or not isinstance(x, jax.Array):
                return x
            signs = jax.random.rademacher(jax.random.fold_in(key, next(layers)), x.shape, x.dtype)
            fixed = jax.lax.stop_gradient(x)
            return fixed + signs * (x - fixed)

        with nn.intercept_methods(scramble):
            outputs = model.apply({**variables, "params": params}, image[None], **mode)
        return jnp.asarray(outputs).sum()

    def add(total: Any, example: Any) -> tuple[Any, None]:
        gradients = jax.grad(probe)(variables["params"], *example)
        return jax.tree.map(lambda h, g: h + 2 * g * g / len(images), total, gradients), None

    examples = images, jax.random.split(key, len(images))
    return jax.lax.scan(add, optax.tree.zeros_like(variables["params"]), examples)[0]
