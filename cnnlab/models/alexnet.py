"""AlexNet: Krizhevsky, Sutskever and Hinton (2012)."""

from functools import partial

import flax.linen as nn
import jax

from cnnlab.layers import Activation, AdaptiveMeanPool, Conv, LocalResponseNorm, MaxPool, activate, normalize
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

_paper_init = nn.initializers.normal(0.01)


@check_fields
class AlexNet(Network):
    """AlexNet as its paper built it, with two groups, local response normalisation and overlapping pools.

    The paper's 55x55 first maps need 227 pixels, or its 224 with a padding of 2; both work. It takes the
    arguments of `Network` too.

    Args:
        form: "paper", or "small" for a 5x5 first layer at stride 2 and 1,024 units in fc6 and fc7.
        width: multiplies the maps and units of the hidden layers.
        activation: a name, such as "relu", or a callable.
        pooling: "max" or "mean" of 2x2, "overlapping" for the maximum of 3x3, or "none" to skip pixels.
        normalization: "lrn" follows the first two layers. Any other name or callable follows each
            convolution.
        dropout: the rate of dropout after fc6 and fc7.
        groups: the parts into which conv2, conv4 and conv5 are split. The paper had one for each GPU.

    Example:
        >>> from cnnlab.models import AlexNet, count
        >>> count(AlexNet(), (224, 224, 3)).parameters
        60965224
    """

    num_classes: int = 1000
    form: Form = PAPER_UNLESS_SMALL
    width: float = 1.0
    activation: Activation = "relu"
    pooling: Pooling = "overlapping"
    normalization: NormalizationOrLRN = "lrn"
    dropout: float = 0.5
    groups: int = 2

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=_paper_init)
        # The paper starts some biases at 1, to give their ReLUs positive inputs.
        lifted = nn.initializers.constant(1.0 if self.initialization == "paper" else 0.0)
        normalization = "none" if self.normalization == "lrn" else self.normalization
        conv = partial(Conv, use_bias=normalization == "none", dtype=self.dtype, kernel_init=init)
        grouped = partial(conv, feature_group_count=self.groups, bias_init=lifted)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=init, bias_init=lifted)
        norm = partial(normalize, normalization, train=train)
        act = partial(activate, self.activation)
        n = partial(scaled, width=self.width, multiple=self.groups)

        def lrn(x: jax.Array, name: str) -> jax.Array:
            return LocalResponseNorm(name=name)(x) if self.normalization == "lrn" else x

        x = self.take(images)
        if self.form == "small":
            x = conv(n(96), 5, strides=2, padding=2, name="conv1")(pad_28_to_32(x))
        else:
            padding = 0 if x.shape[1:3] == (227, 227) else 2
            x = conv(n(96), 11, strides=4, padding=padding, name="conv1")(x)
        x = act(norm(x, name="conv1_norm"))  # 96@55x55
        x = halve(lrn(x, "lrn1"), self.pooling, "pool1")
        x = act(norm(grouped(n(256), 5, name="conv2")(x), name="conv2_norm"))  # 256@27x27
        x = halve(lrn(x, "lrn2"), self.pooling, "pool2")
        x = act(norm(conv(n(384), 3, name="conv3")(x), name="conv3_norm"))  # 384@13x13
        x = act(norm(grouped(n(384), 3, name="conv4")(x), name="conv4_norm"))  # 384@13x13
        x = act(norm(grouped(n(256), 3, name="conv5")(x), name="conv5_norm"))  # 256@13x13
        x = flatten(halve(x, self.pooling, "pool5"))
        units = n(1024 if self.form == "small" else 4096)
        x = dropout(act(dense(units, name="fc6")(x)), self.dropout, train, "dropout6")
        x = dropout(act(dense(units, name="fc7")(x)), self.dropout, train, "dropout7")
        return head(x, self.num_classes, head_init)


@check_fields
class TorchvisionAlexNet(Network):
    """torchvision's AlexNet: other widths than the paper's, no groups and no local response normalisation.

    It takes the arguments of `Network` too.

    Args:
        form: "paper", or "small" for a 5x5 first layer at stride 2 and 1,024 units in fc6 and fc7.
        width: multiplies the maps and units of the hidden layers.
        activation: a name, such as "relu", or a callable.
        dropout: the rate of dropout before fc6 and fc7.

    Example:
        >>> from cnnlab.models import TorchvisionAlexNet, count
        >>> count(TorchvisionAlexNet(), (224, 224, 3)).parameters
        61100840
    """

    num_classes: int = 1000
    form: Form = PAPER_UNLESS_SMALL
    width: float = 1.0
    activation: Activation = "relu"
    dropout: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=_paper_init)
        conv = partial(Conv, dtype=self.dtype, kernel_init=init)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=init)
        act = partial(activate, self.activation)
        n = partial(scaled, width=self.width)
        small = self.form == "small"

        x = self.take(images)
        if small:
            x = act(conv(n(64), 5, strides=2, padding=2, name="conv1")(pad_28_to_32(x)))
        else:
            x = act(conv(n(64), 11, strides=4, padding=2, name="conv1")(x))
        x = MaxPool(3, 2, ceil=small, name="pool1")(x)
        x = act(conv(n(192), 5, name="conv2")(x))
        x = MaxPool(3, 2, ceil=small, name="pool2")(x)
        x = act(conv(n(384), 3, name="conv3")(x))
        x = act(conv(n(256), 3, name="conv4")(x))
        x = act(conv(n(256), 3, name="conv5")(x))
        x = MaxPool(3, 2, ceil=small, name="pool5")(x)
        if not small:
            x = AdaptiveMeanPool(6, name="reduce")(x)
        units = n(1024 if small else 4096)
        x = act(dense(units, name="fc6")(flatten(dropout(x, self.dropout, train, "dropout6"))))
        x = act(dense(units, name="fc7")(dropout(x, self.dropout, train, "dropout7")))
        return head(x, self.num_classes, head_init)
