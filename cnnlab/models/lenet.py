"""The LeNets of LeCun, Bottou, Bengio and Haffner (1998), and the form that tutorials teach.

The papers' forms expect the papers' pixel scale: background -0.1, ink 1.175.
"""

from functools import partial
from typing import Literal

import flax.linen as nn
import jax
from flax.typing import Initializer

from cnnlab.errors import UsageError
from cnnlab.layers import (
    RBF,
    Activation,
    AdaptiveMeanPool,
    Conv,
    LocalConv,
    Normalization,
    Subsample,
    TableConv,
    activate,
    normalize,
)
from cnnlab.layers.radial import Codes
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import (
    Network,
    Pooling,
    dropout,
    fan_in_normal,
    flatten,
    halve,
    head,
    lecun_1998,
    pad_28_to_32,
    pad_to,
)

BACKGROUND = -0.1

# For each map of C3, the maps of S2 that it reads.
LENET5_TABLE = "012 123 234 345 045 015 0123 1234 2345 0345 0145 0125 0134 1245 0235 012345"
LENET1_TABLE = "0 01 01 1 01 01 2 23 23 3 23 23"
LENET4_TABLE = "024 135 246 357 046 157 026 137 035 146 257 036 147 025 136 247"


def _wired(table: str) -> partial[TableConv]:
    return partial(TableConv, table=tuple(tuple(map(int, row)) for row in table.split()))


@check_fields
class LeNet(Network):
    """The options and the two kinds of layer that LeNet-1, -4 and -5 have in common.

    Args:
        activation: a name, such as "relu", or a callable.
        pooling: "trainable" is the paper's subsampling. Others are "max", "mean", "overlapping" and "none".
        full_c3: whether each map of C3 reads all maps of S2, and not only those of the paper's table.
        printed_init: with `initialization="paper"`, draws the weights within +-2.4 / fan-in, as the paper
            prints it. Otherwise their variance is 1 / fan-in.
    """

    activation: Activation = "scaled_tanh"
    pooling: Literal["trainable", Pooling] = "trainable"
    full_c3: bool = False
    printed_init: bool = False

    @property
    def paper_init(self) -> Initializer:
        """How the weights start under `initialization="paper"`."""
        return partial(lecun_1998, printed=self.printed_init)

    @nn.nowrap
    def convolve(self, x: jax.Array, maps: int, name: str, table: str = "") -> jax.Array:
        """A C layer: 5x5 kernels without padding, on the maps that the table names, then the activation."""
        init, _ = self.initializers(self.activation, self.paper_init)
        conv = _wired(table) if table and not self.full_c3 else Conv
        x = conv(maps, 5, padding=0, dtype=self.dtype, kernel_init=init, name=name)(x)
        return activate(self.activation, x)

    @nn.nowrap
    def subsample(self, x: jax.Array, name: str, copies: int = 1) -> jax.Array:
        """An S layer: trained pooling of 2x2 blocks, then the activation."""
        if self.pooling != "trainable":
            return halve(x, self.pooling, name).repeat(copies, axis=-1)
        is_printed = self.initialization == "paper" and self.printed_init
        start = self.paper_init if is_printed else Subsample.scale_init
        return activate(self.activation, Subsample(copies, start, name=name)(x))


@check_fields
class LeNet5(LeNet):
    """LeNet-5 as LeCun et al. (1998) built it, for 28x28 or 32x32 images.

    The logits are the negated distances of F6 from a fixed code for each class. The paper does not say how
    biases start; here they start at zero.
    It takes the arguments of its bases, `LeNet` and `Network`, too.

    Args:
        output: "rbf" for the distances, or "linear" for a trained layer.
        codes: "digits" for pictures of the digits, or "random" for seeded codes.

    Example:
        >>> from cnnlab.models import LeNet5, count
        >>> count(LeNet5(), (32, 32, 1)).parameters
        60000
    """

    output: Literal["rbf", "linear"] = "rbf"
    codes: Codes = "digits"

    @property
    def temperature(self) -> float:
        """What training with cross-entropy divides the logits by. Distances between codes are near 100,
        so the plain softmax of them would be certain of every image, and learn from its mistakes alone."""
        return 16.0 if self.output == "rbf" else 1.0

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, self.paper_init)
        if self.output == "rbf" and self.initialization != "paper":
            init = fan_in_normal(0.01)  # The distances magnify F6 about twentyfold, so it has to start small.
        x = pad_28_to_32(self.take(images), BACKGROUND)  # 32x32
        x = self.convolve(x, 6, "c1")  # 6@28x28, 156 parameters
        x = self.subsample(x, "s2")  # 6@14x14, 12
        x = self.convolve(x, 16, "c3", LENET5_TABLE)  # 16@10x10, 1,516
        x = self.subsample(x, "s4")  # 16@5x5, 32
        x = self.convolve(x, 120, "c5")  # 120@1x1, 48,120
        x = nn.Dense(84, dtype=self.dtype, kernel_init=init, name="f6")(flatten(x))  # 84, 10,164
        x = activate(self.activation, x)
        if self.output == "linear":
            return head(x, self.num_classes, head_init)
        return RBF(self.num_classes, self.codes, name="head")(x)


class LeNet4(LeNet):
    """LeNet-4: layers of 4, 8, 16 and 16 maps, then 120 units and the output.

    Its connection table was not published. Here each map of C3 reads three maps of S2, which meets the
    paper's 260,000 connections. The paper's 17,000 parameters cannot be met, as C5 alone has 48,120. Its
    arguments are those of `LeNet5`, without `output` and `codes`.

    Example:
        >>> from cnnlab.models import LeNet4, count
        >>> count(LeNet4(), (32, 32, 1)).parameters
        50698
    """

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        _, head_init = self.initializers(self.activation, self.paper_init)
        x = pad_28_to_32(self.take(images), BACKGROUND)  # 32x32
        x = self.convolve(x, 4, "c1")  # 4@28x28
        x = self.subsample(x, "s2", copies=2)  # 8@14x14
        x = self.convolve(x, 16, "c3", LENET4_TABLE)  # 16@10x10
        x = self.subsample(x, "s4")  # 16@5x5
        x = self.convolve(x, 120, "c5")  # 120@1x1
        return head(x, self.num_classes, head_init)


class LeNet1(LeNet):
    """LeNet-1 (1990): two convolutions with their subsampling, then the output.

    It averages the image down to 16x16 and centres it in 28x28. The logits are the output units before their
    squashing. Its arguments are those of `LeNet5`, without `output` and `codes`.

    Example:
        >>> from cnnlab.models import LeNet1, count
        >>> count(LeNet1(), (28, 28, 1)).parameters
        2578
    """

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        _, head_init = self.initializers(self.activation, self.paper_init)
        x = pad_to(AdaptiveMeanPool(16, name="reduce")(self.take(images)), 28, BACKGROUND)  # 28x28
        x = self.convolve(x, 4, "c1")  # 4@24x24
        x = self.subsample(x, "s2")  # 4@12x12
        x = self.convolve(x, 12, "c3", LENET1_TABLE)  # 12@8x8
        x = self.subsample(x, "s4")  # 12@4x4
        return head(x, self.num_classes, head_init)


@check_fields
class ModernLeNet5(Network):
    """LeNet-5 as tutorials teach it: ReLU, max-pooling, a full C3 and a trained linear output.

    It takes the arguments of `Network` too.

    Args:
        activation: a name, such as "relu", or a callable.
        pooling: "max" or "mean" of 2x2, "overlapping" for the maximum of 3x3, or "none" to skip pixels.
        normalization: a name, such as "batch" or "none", or a callable.
        dropout: the rate of dropout after C5 and F6.
        weight_sharing: false gives every unit of C1 and C3 weights of its own.
        full_c3: false connects C3 by the paper's table.

    Example:
        >>> from cnnlab.models import ModernLeNet5, count
        >>> count(ModernLeNet5(), (32, 32, 1)).parameters
        61706
    """

    activation: Activation = "relu"
    pooling: Pooling = "max"
    normalization: Normalization = "none"
    dropout: float = 0.0
    weight_sharing: bool = True
    full_c3: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.weight_sharing or self.full_c3):
            raise UsageError("The C3 table needs shared weights. Set weight_sharing or full_c3 to true.")

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=lecun_1998)
        layer = Conv if self.weight_sharing else LocalConv
        conv = partial(
            layer, padding=0, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=init
        )
        c3 = conv if self.full_c3 else partial(_wired(LENET5_TABLE), **conv.keywords)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=init)
        norm = partial(normalize, self.normalization, train=train)
        act = partial(activate, self.activation)

        x = pad_28_to_32(self.take(images))  # 32x32
        x = act(norm(conv(6, 5, name="c1")(x), name="c1_norm"))  # 6@28x28
        x = halve(x, self.pooling, "s2")  # 6@14x14
        x = act(norm(c3(16, 5, name="c3")(x), name="c3_norm"))  # 16@10x10
        x = halve(x, self.pooling, "s4")  # 16@5x5
        x = dropout(act(dense(120, name="c5")(flatten(x))), self.dropout, train, "dropout5")
        x = dropout(act(dense(84, name="f6")(x)), self.dropout, train, "dropout6")
        return head(x, self.num_classes, head_init)
