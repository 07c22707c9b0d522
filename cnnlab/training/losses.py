"""Losses. Each maps logits [N, classes] and integer labels [N] to one loss per example."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from cnnlab.layers import scaled_tanh

Loss = Callable[[jax.Array, jax.Array], jax.Array]

# The distance at which the MAP criterion rejects an image. LeCun et al. give no value. A code is 84
# numbers of +-1, so 20 is the distance of a state that is wrong in five places.
REJECTION_DISTANCE = 20.0


def cross_entropy(
    logits: jax.Array, labels: jax.Array, smoothing: float = 0.0, temperature: float = 1.0
) -> jax.Array:
    """-log softmax(logits / temperature)[label], with a share `smoothing` of the target on all classes.

    Args:
        logits: [examples, classes].
        labels: the class of each example.
        smoothing: from 0 to below 1.
        temperature: what the logits are divided by.

    Example:
        >>> round(float(cross_entropy(jnp.array([[0.0, 0.0]]), jnp.array([0]))[0]), 3)
        0.693
    """
    return jnp.asarray(
        optax.softmax_cross_entropy(
            logits / temperature, optax.smooth_labels(_one_hot(logits, labels), smoothing)
        )
    )


def hinge(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The multiclass SVM loss: the sum over the other classes of max(0, 1 + logit - logit[label]).

    Args:
        logits: [examples, classes].
        labels: the class of each example.

    Example:
        >>> round(float(hinge(jnp.array([[2.0, 1.5, 0.0]]), jnp.array([0]))[0]), 3)
        0.5
    """
    margins = 1 + logits - _own(logits, labels)[:, None]
    return (jax.nn.relu(margins) * (1 - _one_hot(logits, labels))).sum(axis=-1)


def squared_error(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The squared distance from the outputs to targets of 1 for the label and -1 for the other classes.

    Args:
        logits: [examples, classes].
        labels: the class of each example.

    Example:
        >>> round(float(squared_error(jnp.array([[1.0, 0.0]]), jnp.array([0]))[0]), 3)
        1.0
    """
    return jnp.square(logits - (2 * _one_hot(logits, labels) - 1)).sum(axis=-1)


def squashed_error(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The same after the scaled tanh, through which the output units of 1989 to 1998 passed."""
    return squared_error(scaled_tanh(logits), labels)


def rbf_mse(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """LeNet-5's MSE criterion: the distance y[label] to the right code. Its logits are -y.

    Args:
        logits: [examples, classes].
        labels: the class of each example.

    Example:
        >>> round(float(rbf_mse(jnp.array([[-3.0, -40.0]]), jnp.array([0]))[0]), 3)
        3.0
    """
    return -_own(logits, labels)


def rbf_map(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """LeNet-5's MAP criterion, y[label] + log(exp(-j) + sum of exp(-y)). It also pushes wrong codes away.

    Args:
        logits: [examples, classes].
        labels: the class of each example.

    Example:
        >>> round(float(rbf_map(jnp.array([[-3.0, -3.0]]), jnp.array([0]))[0]), 3)
        0.693
    """
    return rbf_mse(logits, labels) + jnp.logaddexp(-REJECTION_DISTANCE, jax.nn.logsumexp(logits, axis=-1))


def _one_hot(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)


def _own(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return (logits * _one_hot(logits, labels)).sum(axis=-1)


LOSSES: dict[str, Loss] = {
    loss.__name__: loss for loss in (cross_entropy, hinge, squared_error, squashed_error, rbf_mse, rbf_map)
}
