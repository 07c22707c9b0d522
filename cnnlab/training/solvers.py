"""Solvers that see all examples at once, for models so small that they need no training loop.

An objective maps (params, data) to a number. The data is an argument so that it is not compiled in.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
import scipy

from cnnlab.console import progress_bar

Objective = Callable[[Any, Any], jax.Array]
Stop = Literal["tolerance", "max_steps", "diverged", "exact"]

ROWS_AT_A_TIME = 4096


class Descent(NamedTuple):
    """The final parameters, the loss at the start and after each step, and why it ended."""

    params: Any
    losses: np.ndarray
    stop: Stop


def gradient_descent(
    objective: Objective, params: Any, data: Any, learning_rate: float, tolerance: float, max_steps: int
) -> Descent:
    """Steps against the gradient until a step changes the loss by at most `tolerance`."""

    @jax.jit
    def step(params: Any, state: None, data: Any, rate: float) -> tuple[jax.Array, Any, None]:
        loss, gradient = jax.value_and_grad(objective)(params, data)
        return loss, optax.tree.add_scale(params, -rate, gradient), state

    bound = functools.partial(step, data=jax.device_put(data), rate=learning_rate)
    return _descend(bound, params, None, tolerance, max_steps)


def lbfgs(objective: Objective, params: Any, data: Any, tolerance: float, max_steps: int) -> Descent:
    """optax's L-BFGS, with the same rule for stopping. Its line search chooses the size of each step."""
    solver = optax.lbfgs()

    @jax.jit
    def step(params: Any, state: Any, data: Any) -> tuple[jax.Array, Any, Any]:
        def value(params: Any) -> jax.Array:
            return objective(params, data)

        loss, gradient = optax.value_and_grad_from_state(value)(params, state=state)
        updates, state = solver.update(gradient, state, params, value=loss, grad=gradient, value_fn=value)
        return loss, optax.apply_updates(params, updates), state

    # As NumPy arrays the state has the types that a step gives it, so the step is compiled once.
    state = jax.device_get(jax.jit(solver.init)(params))
    return _descend(functools.partial(step, data=jax.device_put(data)), params, state, tolerance, max_steps)


def least_squares(
    inputs: np.ndarray, targets: np.ndarray, ridge: float = 0.0, bias: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The W and b that minimise the mean of |x W + b - target|^2, plus ridge |W|^2, in closed form.

    They solve the normal equations, in float64. Where those leave weights open, as for a pixel that is
    always black, the smallest are taken. Without `bias`, b is zero.
    """
    x_mean, y_mean = (bias * array.mean(axis=0, dtype=np.float64) for array in (inputs, targets))
    gram, moments = ridge * np.eye(len(x_mean)), np.zeros((len(x_mean), len(y_mean)))
    for start in range(0, len(inputs), ROWS_AT_A_TIME):
        rows = slice(start, start + ROWS_AT_A_TIME)
        x = inputs[rows] - x_mean
        gram += x.T @ x / len(inputs)
        moments += x.T @ (targets[rows] - y_mean) / len(inputs)
    weights = scipy.linalg.lstsq(gram, moments, cond=1e-12, lapack_driver="gelsy")[0]
    return weights, y_mean - x_mean @ weights


def _descend(step: Callable[..., Any], params: Any, state: Any, tolerance: float, max_steps: int) -> Descent:
    """`step` gives the loss where it stands, and the next parameters and state."""
    losses: list[float] = []
    before = params
    with progress_bar("Descending", None, unit=" steps") as bar:
        while True:
            loss, after, state = step(params, state)
            if not math.isfinite(loss):
                return Descent(jax.device_get(before), np.array(losses), "diverged")
            losses.append(float(loss))
            has_settled = len(losses) > 1 and abs(losses[-1] - losses[-2]) <= tolerance
            if has_settled or len(losses) > max_steps:
                return Descent(
                    jax.device_get(params), np.array(losses), "tolerance" if has_settled else "max_steps"
                )
            before, params = params, after
            bar.set_postfix(loss=losses[-1], refresh=False)
            bar.update()
