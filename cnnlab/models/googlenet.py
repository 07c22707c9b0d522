"""GoogLeNet: Szegedy et al. (2014)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer

from cnnlab import ops
from cnnlab.layers import (
    Activation,
    AdaptiveMeanPool,
    BatchNorm,
    Conv,
    GlobalMeanPool,
    LocalResponseNorm,
    MaxPool,
    MeanPool,
    Normalization,
    activate,
    normalize,
)
from cnnlab.layers.arguments import field_defaults, is_module_class, unpack
from cnnlab.models.blocks import call_block, fit_block
from cnnlab.models.fields import PAPER_UNLESS_SMALL, Block, CheckedModule, check_fields
from cnnlab.models.parts import (
    Form,
    Network,
    NormalizationOrLRN,
    Pooling,
    dropout,
    flatten,
    halve,
    he_fan_in,
    head,
    pad_28_to_32,
    scaled,
)

# The paper's Table 1: 1x1; reduce, 3x3; reduce, 5x5; the projection after the pool.
MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
AUXILIARY_HEADS = {"4a": "aux1", "4d": "aux2"}

_paper_init = nn.initializers.lecun_uniform()


def _conv(
    x: jax.Array,
    maps: int,
    size: int,
    name: str,
    strides: int = 1,
    *,
    train: bool,
    activation: Activation,
    normalization: Normalization,
    dtype: Dtype,
    kernel_init: Initializer,
) -> jax.Array:
    """Convolution, normalisation and activation. BatchNorm has the epsilon of torchvision's GoogLeNet."""
    if normalization == "batch":
        normalization = partial(BatchNorm, epsilon=1e-3)
    conv = partial(Conv, use_bias=normalization == "none", dtype=dtype, kernel_init=kernel_init)
    x = conv(maps, size, strides, padding=size // 2, name=name)(x)
    return activate(activation, normalize(normalization, x, train, f"{name}_norm"))


@check_fields
class Inception(CheckedModule):
    """GoogLeNet's module: 1x1, 3x3 and 5x5 convolutions and a pool side by side, joined by channel.

    Args:
        features: a row of the paper's Table 1: the maps of the 1x1; of the 3x3's reduction and the 3x3; of
            the 5x5's reduction and the 5x5; and of the projection after the pool.
        large_size: the side of the large kernel.
        activation: a name, such as "relu", or a callable.
        normalization: a name, such as "batch" or "none", or a callable.
        dtype: the precision of the computation.
        kernel_init: the initialiser of the weights.

    Example:
        >>> from cnnlab.models import Inception, count
        >>> count(Inception(features=(64, 96, 128, 16, 32, 32)), (28, 28, 192)).parameters
        163696
    """

    features: tuple[int, ...] = MODULES["3a"]
    large_size: int = 5
    activation: Activation = "relu"
    normalization: Normalization = "none"
    dtype: Dtype = jnp.float32
    kernel_init: Initializer = he_fan_in

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(
            _conv,
            train=train,
            activation=self.activation,
            normalization=self.normalization,
            dtype=self.dtype,
            kernel_init=self.kernel_init,
        )
        ones, reduce3, threes, reduce5, fives, projected = self.features
        branches = [
            conv(x, ones, 1, "conv1"),
            conv(conv(x, reduce3, 1, "reduce3"), threes, 3, "conv3"),
            conv(conv(x, reduce5, 1, "reduce5"), fives, self.large_size, "conv5"),
            conv(MaxPool(3, 1, padding=1, name="pool")(x), projected, 1, "projection"),
        ]
        return ops.concatenate(branches)


@check_fields
class AuxiliaryHead(CheckedModule):
    """A classifier on GoogLeNet's middle maps, whose loss carries a gradient to the early layers.

    It is a mean pool, a 1x1 convolution to 128 maps, 1,024 dense units, dropout and the logits.

    Args:
        num_classes: the number of logits.
        width: multiplies the maps and units of the hidden layers.
        dropout: the rate of dropout before the logits.
        adaptive: pools maps of any size to 4x4, as torchvision does, and not with 5x5 windows at stride 3.
        activation: a name, such as "relu", or a callable.
        normalization: a name, such as "batch" or "none", or a callable.
        dtype: the precision of the computation.
        kernel_init: the initialiser of the weights.
        head_init: the initialiser of the last layer.

    Example:
        >>> from cnnlab.models import AuxiliaryHead, count
        >>> count(AuxiliaryHead(num_classes=10), (14, 14, 512)).depth
        3
    """

    num_classes: int = 1000
    width: float = 1.0
    dropout: float = 0.7
    adaptive: bool = False
    activation: Activation = "relu"
    normalization: Normalization = "none"
    dtype: Dtype = jnp.float32
    kernel_init: Initializer = he_fan_in
    head_init: Initializer = he_fan_in

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(
            _conv,
            train=train,
            activation=self.activation,
            normalization=self.normalization,
            dtype=self.dtype,
            kernel_init=self.kernel_init,
        )
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=self.kernel_init)
        window = min(5, *x.shape[1:3])
        x = AdaptiveMeanPool(4, name="pool")(x) if self.adaptive else MeanPool(window, 3, name="pool")(x)
        x = conv(x, scaled(128, self.width), 1, "conv")
        x = activate(self.activation, dense(scaled(1024, self.width), name="fc")(flatten(x)))
        return head(dropout(x, self.dropout, train, "dropout"), self.num_classes, self.head_init)


@check_fields
class GoogLeNet(Network):
    """A stem, nine Inception modules and a global mean.

    The paper gives neither the constants of its local response normalisation nor an initialisation. The
    former are Caffe's, and `initialization="paper"` is uniform with variance 1 / fan-in. It takes the
    arguments of `Network` too.

    Args:
        variant: "paper", or "torchvision" for 3x3 kernels in place of 5x5, a 2x2 pool after 4e, and auxiliary
            heads that pool to 4x4.
        form: "paper", or "small" for a 3x3 first convolution at stride 1.
        width: multiplies the maps and units of the hidden layers.
        activation: a name, such as "relu", or a callable.
        pooling: "max" or "mean" of 2x2, "overlapping" for the maximum of 3x3, or "none" to skip pixels.
        normalization: "lrn" acts twice in the stem. Any other name or callable follows each convolution.
        dropout: the rate of dropout before the logits. The auxiliary heads have 0.7, or none if this is 0.
        auxiliary: whether two auxiliary heads sow their logits in the collection "auxiliary" in training.
        block: a module class to use in place of `Inception`.

    Example:
        >>> from cnnlab.models import GoogLeNet, create_model
        >>> GoogLeNet(auxiliary=False) == create_model("googlenet", auxiliary=False)
        True
    """

    num_classes: int = 1000
    variant: Literal["paper", "torchvision"] = "paper"
    form: Form = PAPER_UNLESS_SMALL
    width: float = 1.0
    activation: Activation = "relu"
    pooling: Pooling = "overlapping"
    normalization: NormalizationOrLRN = "lrn"
    dropout: float = 0.4
    auxiliary: bool = True
    block: Block = None

    def __post_init__(self) -> None:
        if self.block is Inception:
            self.block = None
        super().__post_init__()
        self.fitted_block()

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        conv: Callable[..., jax.Array] = partial(_conv, train=train, **self.layer_settings())
        block = partial(call_block, self.fitted_block(), train=train, dtype=self.dtype)
        n = partial(scaled, width=self.width)

        def lrn(x: jax.Array, name: str) -> jax.Array:
            if self.normalization != "lrn":
                return x
            return LocalResponseNorm(alpha=1e-4 / 5, k=1.0, name=name)(x)

        x = self.take(images)
        if self.form == "small":
            x = conv(pad_28_to_32(x), n(64), 3, "conv1")
        else:
            x = conv(x, n(64), 7, "conv1", strides=2)
        x = lrn(halve(x, self.pooling, "pool1"), "lrn1")
        x = conv(x, n(64), 1, "reduce2")
        x = conv(x, n(192), 3, "conv2")
        x = halve(lrn(x, "lrn2"), self.pooling, "pool2")
        for label, features in MODULES.items():
            x = block(x, features=tuple(map(n, features)), name=f"inception_{label}")
            if label in AUXILIARY_HEADS and self.auxiliary:
                self.classify_early(x, train, AUXILIARY_HEADS[label])
            if label == "4e" and self.variant == "torchvision" and self.pooling == "overlapping":
                x = MaxPool(2, 2, ceil=True, name="pool4")(x)
            elif label in ("3b", "4e"):
                x = halve(x, self.pooling, f"pool{label[0]}")
        x = dropout(GlobalMeanPool(name="pool5")(x), self.dropout, train, "dropout")
        _, head_init = self.initializers(self.activation, _paper_init)
        return head(x, self.num_classes, head_init)

    @nn.nowrap
    def classify_early(self, x: jax.Array, train: bool, name: str) -> None:
        """Runs the auxiliary head of this name in training, and sows its logits."""
        _, head_init = self.initializers(self.activation, _paper_init)
        classifier = AuxiliaryHead(
            self.num_classes,
            self.width,
            dropout=0.7 if self.dropout else 0.0,
            adaptive=self.variant == "torchvision",
            head_init=head_init,
            name=name,
            **self.layer_settings(),
        )
        if self.is_initializing():
            classifier(x, train)  # Makes its parameters, also where `init` is called with train=False.
        elif train:
            self.sow("auxiliary", f"{name}_logits", classifier(x, train))

    @nn.nowrap
    def layer_settings(self) -> dict[str, Any]:
        """What the stem, the modules and the auxiliary heads have in common. LRN is the stem's alone."""
        init, _ = self.initializers(self.activation, _paper_init)
        normalization = "none" if self.normalization == "lrn" else self.normalization
        return {
            "activation": self.activation,
            "normalization": normalization,
            "dtype": self.dtype,
            "kernel_init": init,
        }

    @nn.nowrap
    def fitted_block(self) -> partial[nn.Module]:
        """The module's class, with this network's settings filled in."""
        block = Inception if self.block is None else self.block
        settings = self.layer_settings() | {"large_size": 3 if self.variant == "torchvision" else 5}
        causes = {"activation": "activation", "large_size": "variant"}
        normalizes = is_module_class(block) and "normalization" in field_defaults(unpack(block)[0])
        if normalizes or settings["normalization"] != "none":  # A block without the field obeys "none".
            causes["normalization"] = "normalization"
        return fit_block(self, block, Inception, ("features",), settings, causes)
