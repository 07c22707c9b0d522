"""SE-ResNet: Hu, Shen and Sun (2017)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer

from cnnlab.layers import Activation, GlobalMeanPool, activate
from cnnlab.models.fields import CheckedModule, check_fields
from cnnlab.models.parts import he_fan_in
from cnnlab.models.residual_blocks import BasicBlock, Bottleneck
from cnnlab.models.resnet import ResNet


@check_fields
class SqueezeExcitation(CheckedModule):
    """Multiplies each map by a gate from 0 to 1, which two dense layers compute from the means of all maps.

    Args:
        reduction: the first dense layer has so many times fewer units than there are maps.
        activation: that of the first dense layer: a name or a callable.
        dtype: the precision of the computation.
        kernel_init: the initialiser of the dense layers.

    Example:
        >>> from cnnlab.models import SqueezeExcitation, count
        >>> count(SqueezeExcitation(reduction=16), (8, 8, 256)).parameters
        8464
    """

    reduction: int = 16
    activation: Activation = "relu"
    dtype: Dtype = jnp.float32
    kernel_init: Initializer = he_fan_in

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=self.kernel_init)
        maps = x.shape[-1]
        squeezed = GlobalMeanPool(name="pool")(x)
        hidden = activate(self.activation, dense(max(1, maps // self.reduction), name="fc1")(squeezed))
        gates = nn.sigmoid(dense(maps, name="fc2")(hidden))
        return x * gates[:, None, None, :]


@check_fields
class SEBasicBlock(BasicBlock):
    """A `BasicBlock` whose residual passes through `SqueezeExcitation`.

    It takes the arguments of `BasicBlock` too.

    Args:
        reduction: see `SqueezeExcitation`.

    Example:
        >>> from cnnlab.models import SEBasicBlock, count
        >>> count(SEBasicBlock(features=16, reduction=4), (8, 8, 16)).parameters  # A BasicBlock has 4,672.
        4820
    """

    reduction: int = 16

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        gate = SqueezeExcitation(self.reduction, self.activation, self.dtype, self.kernel_init, name="se")
        return gate(super().residual(x, train))


@check_fields
class SEBottleneck(Bottleneck):
    """A `Bottleneck` whose residual passes through `SqueezeExcitation`.

    It takes the arguments of `Bottleneck` too.

    Args:
        reduction: see `SqueezeExcitation`.

    Example:
        >>> from cnnlab.models import SEBottleneck, count
        >>> count(SEBottleneck(features=64), (8, 8, 256)).parameters  # A Bottleneck has 70,400.
        78864
    """

    reduction: int = 16

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        gate = SqueezeExcitation(self.reduction, self.activation, self.dtype, self.kernel_init, name="se")
        return gate(super().residual(x, train))


@check_fields
class SEResNet(ResNet):
    """A `ResNet` with squeeze-and-excitation in every block; by default SE-ResNet-50.

    It takes the arguments of `ResNet` too, and its `bottleneck` chooses between `SEBasicBlock` and
    `SEBottleneck`.

    Args:
        reduction: see `SqueezeExcitation`.

    Example:
        >>> from cnnlab.models import ResNet, SEResNet, count
        >>> gated, bare = SEResNet(blocks=(1,)), ResNet(blocks=(1,), bottleneck=True)
        >>> count(gated, (64, 64, 3)).parameters - count(bare, (64, 64, 3)).parameters
        8464
    """

    paper_basic = SEBasicBlock
    paper_bottleneck = SEBottleneck
    block_options = ("reduction",)

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    reduction: int = 16
