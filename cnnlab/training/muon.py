"""Muon (Jordan et al., 2024): momentum whose update of each weight matrix is made nearly orthogonal."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonDimensionNumbers

ADAMW_UPDATE_SIZE = 0.2  # The usual root mean square of an AdamW update (Liu et al., 2025).

# airbench94 (Jordan, 2024). Its rates are for a loss that is summed over the batch.
FILTER_RATE, BIAS_RATE, HEAD_RATE = 0.24, 0.053, 0.67
NESTEROV_MOMENTUM = 0.85
NEWTON_SCHULZ_STEPS = 3
WHITENING_SHARE = 3 / 8  # Of the run, in which the whitening layer's bias learns.


def muon(momentum: float) -> optax.GradientTransformation:
    """The direction of a step, as `optax.scale_by_adam` gives one: Muon's for hidden kernels, else Adam's.

    Muon's updates are scaled to the size of Adam's, so that both take one rate and one decay.
    """

    def to_adam_size(updates: optax.Updates, params: Any) -> optax.Updates:
        def scaled(update: jax.Array) -> jax.Array:
            longer_side = max(update.shape[-1], update.size // update.shape[-1])
            return ADAMW_UPDATE_SIZE * longer_side**0.5 * update

        return jax.tree.map(scaled, updates)

    def role(path: jax.tree_util.KeyPath, weight: jax.Array) -> str:
        is_hidden_kernel = _has(path, "kernel") and weight.ndim > 1 and not _has(path, "head")
        return "muon" if is_hidden_kernel else "adam"

    orthogonal = optax.contrib.scale_by_muon(beta=momentum, weight_dimension_numbers=_as_matrices)
    directions = {
        "muon": optax.chain(orthogonal, optax.stateless(to_adam_size)),
        "adam": optax.scale_by_adam(momentum),
    }
    return optax.partition(directions, lambda params: jax.tree.map_with_path(role, params))


def airbench(
    schedule: optax.Schedule, steps: int, momentum: float, weight_decay: float, batch_size: int
) -> optax.GradientTransformation:
    """The optimiser of airbench94: Muon on filters of a fixed norm, and Nesterov SGD on all else.

    Args:
        schedule: the filters' rate. The other rates keep their proportion to it.
        steps: the length of the run.
        momentum: that of Muon.
        weight_decay: for each example of the batch, on all but the filters.
        batch_size: turns the mean loss into the summed one.
    """

    def nesterov(rate: float, schedule: optax.Schedule) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(weight_decay / rate),
            optax.sgd(schedule, NESTEROV_MOMENTUM, nesterov=True),
            optax.scale(batch_size * rate / FILTER_RATE),
        )

    def early(step: Any) -> jax.Array:
        """The whole schedule, within the first part of the run."""
        return jnp.where(step < WHITENING_SHARE * steps, schedule(step / WHITENING_SHARE), 0)

    def role(path: jax.tree_util.KeyPath, weight: jax.Array) -> str:
        if _has(path, "kernel"):
            return "filter" if weight.ndim > 2 else "head"
        return "whitening" if _has(path, "whiten") else "bias"

    filters = optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.contrib.scale_by_muon(
            ns_steps=NEWTON_SCHULZ_STEPS, beta=0, nesterov=False, weight_dimension_numbers=_as_matrices
        ),
        optax.scale_by_learning_rate(schedule),
        optax.stateless_with_tree_map(_from_fixed_norm),
    )
    rules = {
        "filter": filters,
        "head": optax.chain(optax.stateless_with_tree_map(_by_fan_in), nesterov(HEAD_RATE, schedule)),
        "bias": nesterov(BIAS_RATE, schedule),
        "whitening": nesterov(BIAS_RATE, early),
    }
    return optax.partition(rules, lambda params: jax.tree.map_with_path(role, params))


def _from_fixed_norm(update: jax.Array, kernel: Any) -> jax.Array:
    """The update that first rescales a kernel, so that its filters have a mean squared norm of 1."""
    rescaled = kernel * kernel.shape[-1] ** 0.5 / jnp.maximum(jnp.linalg.vector_norm(kernel), 1e-12)
    return rescaled - kernel + update


def _by_fan_in(gradient: jax.Array, kernel: Any) -> jax.Array:
    """Makes a dense layer learn as if its output were divided by its fan-in, as airbench94's is."""
    return gradient / len(gradient) ** 2


def _as_matrices(kernels: Any) -> Any:
    """Each kernel as a matrix with one column for each output."""
    return jax.tree.map(
        lambda kernel: MuonDimensionNumbers(tuple(range(kernel.ndim - 1)), kernel.ndim - 1), kernels
    )


def _has(path: jax.tree_util.KeyPath, name: str) -> bool:
    return jax.tree_util.DictKey(name) in path
