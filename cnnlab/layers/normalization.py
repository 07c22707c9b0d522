"""Batch normalisation (2015), local response normalisation (2012), and the choice of a normalisation."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from cnnlab import ops
from cnnlab.errors import check_choice
from cnnlab.layers.arguments import (
    build_in_mode,
    field_defaults,
    is_module_class,
    mode_keywords,
    parameters,
    unpack,
)

Normalization = Literal["none", "batch", "group", "layer"] | Callable[..., Any]


class BatchNorm(nn.Module):
    """Batch normalisation with the variables of `nn.BatchNorm`, in the precision of its input.

    In a pmap over `ops.BATCH_AXIS` the statistics are those of the whole batch; anywhere else, those of
    the array at hand.

    Args:
        use_running_average: true in evaluation and false in training. It may be given to the call instead.
        momentum: the share of the old running value that stays, so the default 0.9 is PyTorch's 0.1.
        epsilon: is added to the variance.

    Example:
        >>> import jax
        >>> from cnnlab.layers import BatchNorm
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> BatchNorm(use_running_average=True).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 8, 8, 3)
    """

    use_running_average: bool | None = None
    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array, use_running_average: bool | None = None) -> jax.Array:
        frozen = nn.merge_param("use_running_average", self.use_running_average, use_running_average)
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        if frozen:
            return ops.normalize(x, running_mean.value, running_variance.value, scale, bias, self.epsilon)
        y, mean, variance = ops.batch_norm(x, scale, bias, self.epsilon)
        if not self.is_initializing():
            for running, value in (running_mean, mean), (running_variance, variance):
                running.value = self.momentum * running.value + (1 - self.momentum) * value
        return y


class LocalResponseNorm(nn.Module):
    """x / (k + alpha S) ** beta, where S sums the squares of `size` neighbouring channels.

    The defaults are the AlexNet paper's. Caffe and PyTorch take the mean for the sum: divide their alpha
    by `size`.

    Args:
        size: the number of channels in the sum, centred on the one that is normalised.
        alpha: the weight of the sum.
        beta: the exponent.
        k: the offset.

    Example:
        >>> import jax.numpy as jnp
        >>> from cnnlab.layers import LocalResponseNorm
        >>> maps = jnp.ones((1, 1, 1, 1))
        >>> LocalResponseNorm(size=1, alpha=1.0, beta=1.0, k=1.0).apply({}, maps).round(3).item()
        0.5
    """

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 2.0

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.local_response_norm(x, self.size, self.alpha, self.beta, self.k)


NORMALIZATIONS: dict[str, Callable[..., Any]] = {
    "batch": BatchNorm,
    "group": nn.GroupNorm,
    "layer": nn.LayerNorm,
}


def normalize(normalization: Normalization, x: jax.Array, train: bool, name: str | None = None) -> jax.Array:
    """Passes the maps through a new normalisation layer of the module that is running.

    Args:
      normalization: "none", a name of `NORMALIZATIONS`, a module class, a partial of one, or a function.
        A class is built with `name`, and with the maps' `dtype` if it has that field, and is then called
        on the maps. A function is called on the maps. Either gets the mode if it has a field or a
        parameter named `train`, `training`, `is_train`, `is_training`, `deterministic` or
        `use_running_average`.
      x: NHWC maps.
      train: whether to use the statistics of the batch, and update the running ones.
      name: the layer's name; by default Flax numbers it.

    Example:
        >>> import flax.linen as nn
        >>> import jax
        >>> from cnnlab.layers import normalize
        >>> class Block(nn.Module):
        ...     @nn.compact
        ...     def __call__(self, x, train):
        ...         return normalize("batch", x, train, name="norm")
        >>> sorted(Block().init(jax.random.key(0), jax.numpy.ones((1, 8, 8, 3)), train=False))
        ['batch_stats', 'params']
    """
    if isinstance(normalization, str):
        check_choice("normalization", normalization, ["none", *NORMALIZATIONS])
        if normalization == "none":
            return x
        normalization = NORMALIZATIONS[normalization]
    if not is_module_class(normalization):
        return normalization(x, **mode_keywords(parameters(normalization), train))

    kind, fields = unpack(normalization)
    if "dtype" in field_defaults(kind):
        fields.setdefault("dtype", x.dtype)
    if kind is nn.GroupNorm:
        # Flax's default of 32 groups fits neither a narrow layer nor a `group_size`.
        fields.setdefault("num_groups", None if fields.get("group_size") else _groups(x.shape[-1]))
    layer, mode = build_in_mode(kind, train, **(fields | {"name": name}))
    return layer(x, **mode)


def _groups(maps: int) -> int:
    """The most groups, up to 32, that divide the maps and have two or more each."""
    return max((groups for groups in range(1, min(32, maps // 2) + 1) if maps % groups == 0), default=1)
