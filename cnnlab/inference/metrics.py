"""Top-1 error, top-5 error and loss, as sums in which every example counts exactly once."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

from cnnlab.inference.classifier import predict_logits


def ranks_and_losses(logits: Any, labels: Any) -> tuple[Any, Any]:
    """For each example, how many classes rank above its label, and its cross-entropy."""
    xp = logits.__array_namespace__()
    logits = logits - logits.max(axis=-1, keepdims=True)
    own = xp.take_along_axis(logits, labels[:, None], axis=-1)
    is_earlier = xp.arange(logits.shape[-1]) < labels[:, None]
    ranks = ((logits > own) | ((logits == own) & is_earlier)).sum(axis=-1)
    return ranks, xp.log(xp.exp(logits).sum(axis=-1)) - own[:, 0]


def metric_sums(logits: Any, labels: Any) -> dict[str, Any]:
    """Sums over the examples, of NumPy or JAX arrays. A label of -1 marks padding, which counts for nothing.

    Of equal logits the first ranks higher, as in `argmax`. Logits that are not numbers are errors.

    >>> import numpy as np
    >>> sums = metric_sums(np.array([[2.0, 1.0], [2.0, 1.0], [0.0, 9.0]]), np.array([0, 1, -1]))
    >>> int(sums["examples"]), int(sums["top1_errors"])
    (2, 1)
    """
    xp = logits.__array_namespace__()
    real = labels >= 0
    rank, loss = ranks_and_losses(logits, xp.maximum(labels, 0))
    return {
        "examples": real.sum(),
        "top1_errors": (real & ((rank >= 1) | xp.isnan(loss))).sum(),
        "top5_errors": (real & ((rank >= 5) | xp.isnan(loss))).sum(),
        "loss": xp.where(real, loss, 0).sum(),
    }


def eval_step(
    variables: Mapping[str, Any], images: jax.Array, labels: jax.Array, *, model: nn.Module
) -> dict[str, jax.Array]:
    """The pure evaluation step, for a training loop of your own. It works under `jit`.

    Args:
        variables: the model's weights and running statistics.
        images: a batch of normalised NHWC images.
        labels: their classes. A label of -1 marks padding, which counts for nothing.
        model: any linen module that gives logits. It runs in evaluation mode.

    Returns:
        The batch's sums of "examples", "top1_errors", "top5_errors" and "loss", which is the cross-entropy.

    Example:
        >>> import cnnlab, jax
        >>> model, images = cnnlab.create_model("softmax"), jax.numpy.zeros((3, 28, 28, 1))
        >>> variables = model.init(jax.random.key(0), images)
        >>> sums = cnnlab.eval_step(variables, images, jax.numpy.array([0, 7, -1]), model=model)
        >>> int(sums["examples"]), int(sums["top1_errors"])
        (2, 1)
    """
    return metric_sums(predict_logits(model, variables, images), labels)
