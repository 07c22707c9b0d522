"""ZFNet: Zeiler and Fergus (2013)."""

from functools import partial

import flax.linen as nn
import jax

from cnnlab.layers import Activation, Conv, LocalResponseNorm, activate, normalize
from cnnlab.models.fields import PAPER_UNLESS_SMALL, check_fields
from cnnlab.models.parts import (
    Form,
    Network,
    NormalizationOrLRN,
    Pooling,
    dropout,
    flatten,
    halve,
    head,
    pad_28_to_32,
    scaled,
)


@check_fields
class ZFNet(Network):
    """AlexNet with a finer first layer (7x7 at stride 2), a strided second layer and no groups.

    It is the network of the paper's Figure 3, and takes the arguments of `Network` too.

    Args:
        form: "paper", or "small" for a 5x5 first layer at stride 1 and 1,024 units in fc6 and fc7.
        width: multiplies the maps and units of the hidden layers.
        activation: a name, such as "relu", or a callable.
        pooling: "overlapping", "max", "mean" or "none".
        normalization: "lrn" follows the first two pools. Any other name or callable follows each convolution.
        dropout: the rate of dropout after fc6 and fc7.

    Example:
        >>> from cnnlab.models import ZFNet, count
        >>> count(ZFNet(), (224, 224, 3)).parameters
        62357608
    """

    num_classes: int = 1000
    form: Form = PAPER_UNLESS_SMALL
    width: float = 1.0
    activation: Activation = "relu"
    pooling: Pooling = "overlapping"
    normalization: NormalizationOrLRN = "lrn"
    dropout: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=nn.initializers.normal(0.01))
        normalization = "none" if self.normalization == "lrn" else self.normalization
        layer = partial(Conv, use_bias=normalization == "none", dtype=self.dtype, kernel_init=init)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=init)
        act = partial(activate, self.activation)
        small = self.form == "small"

        def conv(
            x: jax.Array, maps: int, size: int, name: str, strides: int = 1, padding: int = 1
        ) -> jax.Array:
            x = layer(scaled(maps, self.width), size, strides, padding, name=name)(x)
            return act(normalize(normalization, x, train, f"{name}_norm"))

        def lrn(x: jax.Array, name: str) -> jax.Array:
            return LocalResponseNorm(name=name)(x) if self.normalization == "lrn" else x

        x = self.take(images)
        if self.form == "small":
            x = conv(pad_28_to_32(x), 96, 5, "conv1", padding=2)
        else:
            x = conv(x, 96, 7, "conv1", strides=2, padding=1)  # 96@110x110
        x = lrn(halve(x, self.pooling, "pool1"), "lrn1")  # 96@55x55
        x = conv(x, 256, 5, "conv2", strides=2, padding=2 if small else 0)  # 256@26x26
        x = lrn(halve(x, self.pooling, "pool2"), "lrn2")  # 256@13x13
        x = conv(x, 384, 3, "conv3")
        x = conv(x, 384, 3, "conv4")
        x = conv(x, 256, 3, "conv5")
        x = flatten(halve(x, self.pooling, "pool5"))  # 256@6x6
        units = scaled(1024 if small else 4096, self.width)
        x = dropout(act(dense(units, name="fc6")(x)), self.dropout, train, "dropout6")
        x = dropout(act(dense(units, name="fc7")(x)), self.dropout, train, "dropout7")
        return head(x, self.num_classes, head_init)
