"""Network in Network: Lin, Chen and Yan (2013)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from cnnlab import ops
from cnnlab.layers import Activation, Conv, Normalization, activate, normalize
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import Network, Pooling, dropout, halve, scaled

# The ReLU of a class's map passes no gradient while the map is below zero, and such a class is never learned.
# The softmax ignores a bias that all classes share, so the maps can start well above zero.
CLASS_BIAS = 4.0


class ClassMaps(Conv):
    """A convolution to one map for each class, a ReLU, and the mean of each map as that class's logit."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.global_mean(nn.relu(super().__call__(x)))


@check_fields
class NiN(Network):
    """Network in Network for CIFAR: three convolutions, each followed by two of 1x1, and no dense layer.

    The last 1x1 convolution, `head`, makes one map for each class, and the means of these maps are the
    logits. Sizes, layer names and `initialization="paper"` follow the authors' configuration file. It takes
    the arguments of `Network` too.

    Args:
        width: multiplies the maps of the hidden layers.
        activation: that of the hidden layers: a name or a callable.
        pooling: "overlapping", "max", "mean" or "none".
        normalization: what follows each hidden convolution: a name or a callable.
        dropout: the rate of dropout after each pool.

    Example:
        >>> from cnnlab.models import NiN, count
        >>> count(NiN(), (32, 32, 3)).parameters
        966986
    """

    width: float = 1.0
    activation: Activation = "relu"
    pooling: Pooling = "overlapping"
    normalization: Normalization = "none"
    dropout: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=nn.initializers.normal(0.05))
        head_bias = nn.initializers.constant(0.0 if self.initialization == "paper" else CLASS_BIAS)
        layer = partial(Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=init)
        class_maps = partial(ClassMaps, dtype=jnp.float32, kernel_init=head_init, bias_init=head_bias)

        def conv(x: jax.Array, maps: int, size: int, name: str) -> jax.Array:
            x = layer(scaled(maps, self.width), size, name=name)(x)
            return activate(self.activation, normalize(self.normalization, x, train, f"{name}_norm"))

        x = conv(self.take(images), 192, 5, "conv1")  # 192@32x32
        x = conv(x, 160, 1, "cccp1")
        x = conv(x, 96, 1, "cccp2")
        x = dropout(halve(x, self.pooling, "pool1"), self.dropout, train, "dropout1")
        x = conv(x, 192, 5, "conv2")  # 192@16x16
        x = conv(x, 192, 1, "cccp3")
        x = conv(x, 192, 1, "cccp4")
        x = dropout(halve(x, self.pooling, "pool2"), self.dropout, train, "dropout2")
        x = conv(x, 192, 3, "conv3")  # 192@8x8
        x = conv(x, 192, 1, "cccp5")
        return class_maps(self.num_classes, 1, name="head")(x)
