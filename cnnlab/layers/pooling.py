"""Layers that shrink maps."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Initializer

from cnnlab import ops


class Pool(nn.Module):
    """A square window that slides over each map.

    Args:
        window: the side of the square.
        stride: the step between windows.
        padding: the pixels added on every side. They count neither for a maximum nor for a mean.
        ceil: keeps a last, partial window, as Caffe does.
    """

    window: int = 2
    stride: int = 2
    padding: int = 0
    ceil: bool = False


class MaxPool(Pool):
    """The largest value of each window.

    Example:
        >>> import jax
        >>> from cnnlab.layers import MaxPool
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> MaxPool(3, 2, ceil=True).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 4, 4, 3)
    """

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.max_pool(x, self.window, self.stride, self.padding, self.ceil)


class MeanPool(Pool):
    """The mean of each window, over the pixels that lie inside the map.

    Example:
        >>> import jax
        >>> from cnnlab.layers import MeanPool
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> MeanPool().init_with_output(jax.random.key(0), maps)[0].shape
        (1, 4, 4, 3)
    """

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.mean_pool(x, self.window, self.stride, self.padding, self.ceil)


class GlobalMeanPool(nn.Module):
    """The mean of each whole map: [N, H, W, C] -> [N, C].

    Example:
        >>> import jax
        >>> from cnnlab.layers import GlobalMeanPool
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> GlobalMeanPool().init_with_output(jax.random.key(0), maps)[0].shape
        (1, 3)
    """

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.global_mean(x)


class AdaptiveMeanPool(nn.Module):
    """Averages maps of any size to a square, over the windows of PyTorch's AdaptiveAvgPool2d.

    Args:
        size: the side of the output maps.

    Example:
        >>> import jax
        >>> from cnnlab.layers import AdaptiveMeanPool
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> AdaptiveMeanPool(3).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 3, 3, 3)
    """

    size: int

    def __call__(self, x: jax.Array) -> jax.Array:
        if x.shape[1:3] == (self.size, self.size):
            return x
        rows, columns = (self._weights(length).astype(x.dtype) for length in x.shape[1:3])
        return jnp.einsum("nhwc,ih,jw->nijc", x, rows, columns, precision="highest")

    def windows(self, length: int) -> list[tuple[int, int]]:
        """Where each window starts and stops along a side of this length."""
        return [(i * length // self.size, math.ceil((i + 1) * length / self.size)) for i in range(self.size)]

    def _weights(self, length: int) -> np.ndarray:
        weights = np.zeros((self.size, length), np.float32)
        for row, (start, stop) in zip(weights, self.windows(length), strict=True):
            row[start:stop] = 1 / (stop - start)
        return weights


class Subsample(nn.Module):
    """LeNet's pooling: the sum of each 2x2 block, times a trained coefficient, plus a trained bias.

    Each map has one coefficient and one bias.

    Args:
        copies: the output maps that are made from each input map; LeNet-4 makes two.
        scale_init: draws the first coefficients. By default the layer starts as a mean.

    Example:
        >>> import jax
        >>> from cnnlab.layers import Subsample
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> Subsample(copies=2).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 4, 4, 6)
    """

    copies: int = 1
    scale_init: Initializer = nn.initializers.constant(0.25)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        maps = x.shape[-1] * self.copies
        # Drawn as the weights of units with four inputs, so that an initialiser sees the true fan-in.
        scale = self.param("scale", lambda key: self.scale_init(key, (4, maps), jnp.float32)[0])
        bias = self.param("bias", nn.initializers.zeros, (maps,), jnp.float32)
        means = ops.mean_pool(x, 2, 2)
        if self.copies > 1:
            means = jnp.repeat(means, self.copies, axis=-1)
        return ops.per_channel(means, bias, 4 * scale)
