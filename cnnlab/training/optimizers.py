"""From a recipe to an optax transformation, and what it takes to drive any such transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cnnlab.training.levenberg_marquardt import levenberg_marquardt
from cnnlab.training.muon import airbench, muon
from cnnlab.training.recipe import Recipe

# A function from a learning rate to an optimiser, such as `optax.lion`.
type OptimizerFactory = Callable[..., optax.GradientTransformation]


def create_schedule(recipe: Recipe, steps: int, rate: Any = None) -> optax.Schedule:
    """The learning rate at each step of a run.

    Args:
        recipe: gives the schedule's shape.
        steps: the length of the run.
        rate: takes the place of the recipe's `learning_rate`, and may be a traced value.

    Example:
        >>> schedule = create_schedule(Recipe(learning_rate=1, schedule="cosine", warmup=0), steps=100)
        >>> round(float(schedule(50)), 3)
        0.5
    """
    if rate is None:
        rate = recipe.learning_rate
    if recipe.schedule == "constant":
        return optax.constant_schedule(rate)
    if recipe.schedule == "steps":
        starts = [round(milestone * steps) for milestone in recipe.milestones]
        return optax.join_schedules([optax.constant_schedule(rate * f) for f in recipe.factors], starts)
    # Zero is reached one step before the first and one after the last, so every step moves.
    rising = np.floor(recipe.warmup * steps)

    def schedule(step: Any) -> jax.Array:
        falling = (steps - step) / (steps - rising)
        if recipe.schedule == "cosine":
            falling = jnp.sin(jnp.minimum(falling, 1) * np.pi / 2) ** 2
        return rate * jnp.minimum((step + 1) / (rising + 1), falling)

    return schedule


def kernels(params: Any) -> Any:
    """True for kernels, and False for biases and the scales of a normalisation."""
    return jax.tree.map_with_path(lambda path, _: jax.tree_util.DictKey("kernel") in path, params)


def create_optimizer(recipe: Recipe, steps: int, rate: Any = None) -> optax.GradientTransformation:
    """The recipe's optimiser, with its clipping, decay and averaging.

    Args:
        recipe, steps, rate: see `create_schedule`.

    Example:
        >>> optimizer = create_optimizer(Recipe(optimizer="sgd", learning_rate=0.5, warmup=0), steps=10)
        >>> weights = {"kernel": jnp.ones(1)}
        >>> optimizer.update(weights, optimizer.init(weights), weights)[0]["kernel"].tolist()
        [-0.5]
    """
    schedule = create_schedule(recipe, steps, rate)
    decayed = kernels if recipe.decay == "kernels" else None
    chain = [optax.clip_by_global_norm(recipe.clip_norm)] if recipe.clip_norm else []
    decay = [optax.add_decayed_weights(recipe.weight_decay, decayed)] if recipe.weight_decay else []
    if recipe.optimizer == "adamw":
        chain += [optax.scale_by_adam(recipe.momentum), *decay, optax.scale_by_learning_rate(schedule)]
    elif recipe.optimizer == "muon":
        chain += [muon(recipe.momentum), *decay, optax.scale_by_learning_rate(schedule)]
    elif recipe.optimizer == "airbench":
        chain.append(airbench(schedule, steps, recipe.momentum, recipe.weight_decay, recipe.batch_size))
    elif recipe.optimizer == "levenberg_marquardt":
        chain += [*decay, levenberg_marquardt(schedule)]
    else:
        chain += [*decay, optax.sgd(schedule, recipe.momentum or None, recipe.optimizer == "nesterov")]
    if recipe.averaging:
        chain.append(polyak_average(recipe.averaging))
    return optax.chain(*chain)


class PolyakState(NamedTuple):
    updates: jax.Array
    polyak_average: optax.Params


def polyak_average(decay: float) -> optax.GradientTransformation:
    """Keeps a running average of the weights and leaves the updates alone. It goes last in a chain.

    The decay grows as (1 + t) / (10 + t) up to its limit, so a short run forgets its random start.
    """

    def update(updates: optax.Updates, state: Any, params: Any = None) -> tuple[optax.Updates, PolyakState]:
        share = 1 - jnp.minimum(decay, (1 + state.updates) / (10 + state.updates))
        average = optax.incremental_update(optax.apply_updates(params, updates), state.polyak_average, share)
        return updates, PolyakState(state.updates + 1, average)

    return optax.GradientTransformation(lambda params: PolyakState(jnp.int32(0), params), update)


class SlowWeights(NamedTuple):
    lookahead: optax.OptState
    slow: optax.Params


def is_optimizer(value: Any) -> bool:
    """Whether this can stand for an optax transformation, as `optax.MultiSteps` does."""
    return hasattr(value, "init") and hasattr(value, "update")


def on_plain_weights(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """The optimiser itself, or a wrapper that keeps the slow weights which `optax.lookahead` asks for."""

    def init(params: optax.Params) -> SlowWeights:
        return SlowWeights(optimizer.init(optax.LookaheadParams.init_synced(params)), params)

    def step(gradients: optax.Updates, state: Any, params: Any = None) -> tuple[optax.Updates, SlowWeights]:
        updates: Any
        updates, inner = optimizer.update(
            gradients, state.lookahead, optax.LookaheadParams(params, state.slow)
        )
        return updates.fast, SlowWeights(inner, optax.apply_updates(state.slow, updates.slow))

    try:
        state = jax.eval_shape(init, jnp.zeros(1)).lookahead
    except Exception:  # It needs the model's own tree of weights, so it takes no pairs.
        return optimizer
    return optax.GradientTransformation(init, step) if isinstance(state, optax.LookaheadState) else optimizer


def update(
    optimizer: optax.GradientTransformation, gradients: Any, state: Any, params: Any, loss: jax.Array
) -> tuple[optax.Updates, optax.OptState]:
    """`optimizer.update`, with the loss as `value` for those that take it. optax does not say which do."""
    try:
        return optax.with_extra_args_support(optimizer).update(gradients, state, params, value=loss)
    except TypeError:
        return optimizer.update(gradients, state, params)


def evaluation_weights(state: optax.OptState, params: Any) -> Any:
    """The weights to score. Some optimisers step from one point, and are meant to be scored at another."""
    kinds = PolyakState, SlowWeights, optax.contrib.ScheduleFreeState, optax.contrib.SAMState
    for part in jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds)):
        if isinstance(part, PolyakState):
            params = _where_kept(part.polyak_average, params)
        elif isinstance(part, SlowWeights):
            params = _where_kept(part.slow, params)
        elif isinstance(part, optax.contrib.ScheduleFreeState):
            whole = part._replace(z=_where_kept(part.z, params))
            params = jax.device_get(optax.contrib.schedule_free_eval_params(whole, params))
        elif isinstance(part, optax.contrib.SAMState):
            if part.steps_since_sync:  # The weights stand at an adversarial point.
                params = _where_kept(part.cache, params)
            params = evaluation_weights(part.opt_state, params)
    return params


def _where_kept(kept: Any, params: Any) -> Any:
    """Under `optax.partition`, an optimiser keeps only some of the weights."""
    return jax.tree.map(
        lambda own, other: own if isinstance(other, optax.MaskedNode) else other, params, kept
    )
