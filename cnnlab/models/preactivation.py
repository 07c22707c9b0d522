"""Pre-activation ResNet (He et al., 2016) and its wide form (Zagoruyko and Komodakis, 2016)."""

from functools import partial

import flax.linen as nn
import jax

from cnnlab.layers import Conv, GlobalMeanPool, activate, normalize
from cnnlab.layers.arguments import field_defaults, unpack
from cnnlab.models.blocks import call_block
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import dropout, he_fan_in, he_fan_out, head, scaled
from cnnlab.models.residual_blocks import ResidualBlock, Shortcut, Version
from cnnlab.models.resnet import Residual


@check_fields
class PreActBlock(ResidualBlock):
    """The base of pre-activation blocks. It computes x + F(activation(norm(x))), with nothing after the sum.

    A subclass defines F as `residual`. A projection reads the activated maps, and is not normalised. It takes
    the arguments of `ResidualBlock` too.

    Args:
        dropout: the rate of dropout before the block's last convolution.
        is_first: whether an identity shortcut starts after the activation too, as in a network's first block.

    Example:
        >>> from cnnlab.layers import Conv
        >>> from cnnlab.models import PreActBlock, count
        >>> class OneConv(PreActBlock):
        ...     def residual(self, x, train):
        ...         return Conv(self.features, 3, self.strides, use_bias=False)(x)
        >>> count(OneConv(features=4), (8, 8, 4)).parameters
        152
    """

    dropout: float = 0.0
    is_first: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        activated = self._norm_activate(x, train, "norm1")
        y = self.residual(activated, train)
        if self.shortcut == "none":
            return y
        if self._projects(x, y):
            x = self._conv(activated, y.shape[-1], 1, self.strides, "projection")
        elif self.is_first:
            x = activated
        return self._add(x, y)

    @nn.nowrap
    def _norm_activate(self, x: jax.Array, train: bool, name: str) -> jax.Array:
        return activate(self.activation, normalize(self.normalization, x, train, name))


class PreActBasicBlock(PreActBlock):
    """Twice normalisation, activation and a 3x3 convolution, added to the input: the paper's Figure 4(e).

    Its arguments are those of `PreActBlock`.

    Example:
        >>> from cnnlab.models import PreActBasicBlock, count
        >>> count(PreActBasicBlock(features=16), (8, 8, 16)).parameters
        4672
    """

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        x = self._conv(x, self.features, 3, self.strides, "conv1")
        x = dropout(self._norm_activate(x, train, "norm2"), self.dropout, train, "dropout")
        return self._conv(x, self.features, 3, 1, "conv2")


@check_fields
class PreActBottleneck(PreActBlock):
    """The three convolutions of `Bottleneck`, each after its normalisation and activation.

    It takes the arguments of `PreActBlock` too.

    Args:
        version: "v1" strides in the first 1x1 convolution, and "v1.5" in the 3x3.

    Example:
        >>> from cnnlab.models import PreActBottleneck, count
        >>> count(PreActBottleneck(features=16), (8, 8, 64)).parameters
        4544
    """

    version: Version = "v1"

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        first, second = (self.strides, 1) if self.version == "v1" else (1, self.strides)
        x = self._conv(x, self.features, 1, first, "conv1")
        x = self._conv(self._norm_activate(x, train, "norm2"), self.features, 3, second, "conv2")
        x = dropout(self._norm_activate(x, train, "norm3"), self.dropout, train, "dropout")
        return self._conv(x, 4 * self.features, 1, 1, "conv3")


@check_fields
class PreActResNet(Residual):
    """The pre-activation ResNets for CIFAR; by default that of depth 20.

    It is `CifarResNet` with every normalisation and activation moved from after one convolution to before
    the next, so a last pair precedes the pool. It takes the arguments of `CifarResNet` too, and its
    `bottleneck` chooses between `PreActBasicBlock` and `PreActBottleneck`.

    Args:
        widening: multiplies the maps of the blocks, but not those of the first convolution.
        dropout: the rate of dropout inside each block.

    Example:
        >>> from cnnlab.models import PreActResNet, count
        >>> count(PreActResNet(blocks=(1, 1, 1)), (32, 32, 3)).parameters
        75290
    """

    paper_basic = PreActBasicBlock
    paper_bottleneck = PreActBottleneck
    block_options = ("dropout",)

    blocks: tuple[int, ...] = (3, 3, 3)
    shortcut: Shortcut = "A"
    widening: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=he_fan_out, paper_head=he_fan_in)
        conv = partial(Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=init)
        block = self.fitted_block()
        layout = self.layout(scaled(16 * self.widening, self.width))
        if "is_first" in field_defaults(unpack(block)[0]):
            layout[0]["is_first"] = True

        x = conv(scaled(16, self.width), 3, name="conv1")(self.take(images))
        for fields in layout:
            x = call_block(block, x, train=train, dtype=self.dtype, remat=self.remat, **fields)
        x = activate(self.activation, normalize(self.normalization, x, train, "norm"))
        return head(GlobalMeanPool(name="pool")(x), self.num_classes, head_init)


@check_fields
class WideResNet(PreActResNet):
    """The wide residual networks; by default WRN-28-10.

    WRN-N-K is a `PreActResNet` with (N - 4) / 6 basic blocks in each stage, `widening` K and shortcut B.
    Its arguments are those of `PreActResNet`.

    Example:
        >>> from cnnlab.models import WideResNet, count
        >>> count(WideResNet(blocks=(2, 2, 2), widening=8), (32, 32, 3)).parameters  # WRN-16-8
        10961370
    """

    blocks: tuple[int, ...] = (4, 4, 4)
    shortcut: Shortcut = "B"
    widening: int = 10
