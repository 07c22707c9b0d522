"""airbench94: Jordan (2024), in its form for Muon."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab import ops
from cnnlab.errors import UsageError
from cnnlab.layers import Activation, Conv, MaxPool, activate
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import Network, flatten, scaled

MAPS = (64, 256, 256)
SMALLEST_SIDE = 9
WHITENING_EPSILON = 5e-4
NORM_MOMENTUM, NORM_EPSILON = 0.6, 1e-12


def partly_identity(key: jax.Array, shape: tuple[int, ...], dtype: Dtype = jnp.float32) -> jax.Array:
    """The first filters each pass one input map on unchanged. The others start as PyTorch's do."""
    height, width, inputs, outputs = shape
    limit = 1 / math.sqrt(height * width * inputs)
    kernel = jax.random.uniform(key, shape, dtype, -limit, limit)
    identity = jnp.zeros(shape, dtype).at[height // 2, width // 2].set(jnp.eye(inputs, outputs, dtype=dtype))
    return jnp.where(jnp.arange(outputs) < inputs, identity, kernel)


def small_uniform(key: jax.Array, shape: tuple[int, ...], dtype: Dtype = jnp.float32) -> jax.Array:
    """Uniform, with a standard deviation of 1 / fan-in."""
    return jax.random.uniform(key, shape, dtype, -math.sqrt(3), math.sqrt(3)) / shape[0]


def whitening_filters(images: jax.Array) -> jax.Array:
    """The principal axes of all 2x2 patches, each scaled to unit variance, and then their negatives."""
    corners = images[:, :-1, :-1], images[:, :-1, 1:], images[:, 1:, :-1], images[:, 1:, 1:]
    patches = jnp.concatenate(corners, axis=-1).reshape(-1, 4 * images.shape[-1]).astype(jnp.float32)
    variances, axes = jnp.linalg.eigh(jnp.matmul(patches.T, patches, precision="highest") / len(patches))
    axes = jnp.where(axes[0] < 0, -axes, axes)  # Solvers differ in the signs that they pick.
    filters = (axes / jnp.sqrt(variances + WHITENING_EPSILON)).reshape(2, 2, images.shape[-1], -1)
    return jnp.concatenate([filters, -filters], axis=-1)


class Whitening(Conv):
    """A convolution whose filters come from the images that `init` is given. Only its bias is trained."""

    def make_kernel(self, x: jax.Array) -> jax.Array:
        return self.variable("from_data", "kernel", whitening_filters, x).value


class ShiftedNorm(nn.Module):
    """Batch normalisation with a trained bias, and a scale that stays 1."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = x.shape[-1:]
        scale, bias = jnp.ones(shape), self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        if not train:
            return ops.normalize(x, running_mean.value, running_variance.value, scale, bias, NORM_EPSILON)
        y, mean, variance = ops.batch_norm(x, scale, bias, NORM_EPSILON)
        if not self.is_initializing():
            for running, value in (running_mean, mean), (running_variance, variance):
                running.value = NORM_MOMENTUM * running.value + (1 - NORM_MOMENTUM) * value
        return y


@check_fields
class Airbench(Network):
    """A frozen whitening layer, three blocks of two 3x3 convolutions, and a maximum over each map.

    It has one way to start, its author's. `init` takes the whitening filters from its images, so in a
    loop of your own, give it some thousands of real ones.

    Attributes:
        width: multiplies the maps of the blocks.
        activation: by default the exact GELU.

    Example:
        >>> images = jax.random.normal(jax.random.key(0), (8, 32, 32, 3))
        >>> variables = jax.eval_shape(Airbench().init, jax.random.key(0), images)
        >>> sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
        1971352
    """

    width: float = 1.0
    activation: Activation = "exact_gelu"

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(Conv, kernel_size=3, use_bias=False, dtype=self.dtype, kernel_init=partly_identity)
        act = partial(activate, self.activation)

        x = self.take(images)
        if min(x.shape[1:3]) < SMALLEST_SIDE:
            raise UsageError(f"This network needs images of {SMALLEST_SIDE} pixels a side or more.")
        x = act(Whitening(8 * x.shape[-1], 2, padding=0, dtype=self.dtype, name="whiten")(x))
        for block, maps in enumerate(MAPS, 1):
            x = conv(scaled(maps, self.width), name=f"conv{block}_1")(x)
            x = MaxPool(2, 2, name=f"pool{block}")(x)
            x = act(ShiftedNorm(name=f"conv{block}_1_norm")(x, train))
            x = conv(scaled(maps, self.width), name=f"conv{block}_2")(x)
            x = act(ShiftedNorm(name=f"conv{block}_2_norm")(x, train))
        side = min(x.shape[1:3])  # 3 on CIFAR.
        x = flatten(MaxPool(side, side, name="pool")(x))

        # The author divides the logits by the fan-in. Here the weights and his optimiser do.
        return nn.Dense(self.num_classes, False, jnp.float32, kernel_init=small_uniform, name="head")(x)
