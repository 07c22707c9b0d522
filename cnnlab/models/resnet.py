"""ResNet: He, Zhang, Ren and Sun (2015)."""

from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax

from cnnlab.errors import UsageError
from cnnlab.layers import Activation, Conv, GlobalMeanPool, MaxPool, Normalization, activate, normalize
from cnnlab.layers.arguments import is_module_class, unpack
from cnnlab.models.blocks import call_block, fit_block
from cnnlab.models.fields import PAPER_UNLESS_SMALL, Block, check_fields
from cnnlab.models.parts import Form, Network, he_fan_in, he_fan_out, head, scaled
from cnnlab.models.residual_blocks import BasicBlock, Bottleneck, Shortcut, Version

MAX_STAGES = 12  # Each doubles the maps. The papers have three or four.


@check_fields
class Residual(Network):
    """A stem, then stages of blocks. Each stage after the first halves the sides and doubles the maps.

    Args:
        blocks: the number of blocks in each stage.
        bottleneck: whether the block is `Bottleneck` and not `BasicBlock`.
        version: where a bottleneck strides; see `Bottleneck`.
        shortcut: "A", "B", "C" or "none"; see `ResidualBlock`.
        width: multiplies the maps of every layer.
        activation: a name, such as "relu", or a callable.
        normalization: a name or a callable. With "none", every residual is divided by the root of the number
            of blocks, since each block would otherwise double the variance.
        remat: recomputes each block in the backward pass, which saves memory.
        block: a module class to use in place of the paper's block.
    """

    # A later paper's network names the blocks between which `bottleneck` chooses, and those of its own
    # fields that they take.
    paper_basic: ClassVar[type[nn.Module] | None] = BasicBlock
    paper_bottleneck: ClassVar[type[nn.Module]] = Bottleneck
    block_options: ClassVar[tuple[str, ...]] = ()

    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False
    version: Version = "v1"
    shortcut: Shortcut = "B"
    width: float = 1.0
    activation: Activation = "relu"
    normalization: Normalization = "batch"
    remat: bool = False
    block: Block = None

    def __post_init__(self) -> None:
        if is_module_class(self.block):
            kind, _ = unpack(self.block)
            is_bottleneck = issubclass(kind, (Bottleneck, self.paper_bottleneck))
            is_asked = self.bottleneck and not self.checked_fields["bottleneck"].default
            if is_asked and not is_bottleneck:
                raise UsageError(
                    f"bottleneck=True and block={kind.__name__} both choose the block. Set only one."
                )
            self.bottleneck = is_bottleneck
        if self.block in (self.paper_basic, self.paper_bottleneck):
            self.block = None
        super().__post_init__()
        if len(self.blocks) > MAX_STAGES:
            raise UsageError(f"blocks may have up to {MAX_STAGES} stages, not {len(self.blocks)}.")
        self.fitted_block()

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=he_fan_out, paper_head=he_fan_in)
        conv = partial(Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=init)
        block = partial(call_block, self.fitted_block(), train=train, dtype=self.dtype, remat=self.remat)

        x = self.stem(self.take(images), conv, train)
        for fields in self.layout(x.shape[-1]):
            x = block(x, **fields)
        return head(GlobalMeanPool(name="pool")(x), self.num_classes, head_init)

    def stem(self, x: jax.Array, conv: partial[Conv], train: bool) -> jax.Array:
        """The layers before the first block. `conv` is `Conv` with the network's settings."""
        raise NotImplementedError

    @nn.nowrap
    def layout(self, maps: int) -> list[dict[str, Any]]:
        """The features, strides and name of each block, where the first stage has so many maps."""
        layout = []
        for stage, count in enumerate(self.blocks):
            for i in range(count):
                strides = 2 if stage > 0 and i == 0 else 1
                name = f"conv{stage + 2}_{i + 1}"
                layout.append({"features": maps * 2**stage, "strides": strides, "name": name})
        return layout

    @nn.nowrap
    def fitted_block(self) -> partial[nn.Module]:
        """The block's class, with this network's settings filled in."""
        block = self.block
        if block is None:
            block = self.paper_bottleneck if self.bottleneck else self.paper_basic
        if block is None:
            raise UsageError(f"{type(self).__name__} has no basic block. Leave bottleneck at true.")
        options = ("shortcut", "version", "activation", "normalization", *self.block_options)
        settings = {name: getattr(self, name) for name in options} | {
            "branch_scale": 1.0,
            "dtype": self.dtype,
            "kernel_init": self.initializers(self.activation, paper=he_fan_out)[0],
        }
        causes = {name: name for name in options}
        if is_module_class(block) and issubclass(unpack(block)[0], self.paper_basic or BasicBlock):
            del causes["version"]  # Both versions have the same basic block.
        if self.normalization == "none":
            settings["branch_scale"], causes["branch_scale"] = sum(self.blocks) ** -0.5, "normalization"
        return fit_block(self, block, self.paper_bottleneck, ("features", "strides"), settings, causes)


@check_fields
class ResNet(Residual):
    """The residual networks for ImageNet; by default ResNet-18.

    A 7x7 convolution and a pool quarter each side. Stages of blocks follow, each after the first with half
    the sides and twice the maps. Blocks are named as in the paper's Table 1: conv2_1, conv2_2, and so on.
    It takes the arguments of its bases, `Residual` and `Network`, too.

    Args:
        form: "paper", or "small" for a stem of one 3x3 convolution.

    Example:
        >>> from cnnlab.models import ResNet, count
        >>> count(ResNet(blocks=(1, 1, 1, 1)), (224, 224, 3)).depth
        10
    """

    num_classes: int = 1000
    form: Form = PAPER_UNLESS_SMALL

    @nn.nowrap
    def stem(self, x: jax.Array, conv: partial[Conv], train: bool) -> jax.Array:
        size, strides = (3, 1) if self.form == "small" else (7, 2)
        x = conv(scaled(64, self.width), size, strides, padding=size // 2, name="conv1")(x)
        x = activate(self.activation, normalize(self.normalization, x, train, "conv1_norm"))
        return x if self.form == "small" else MaxPool(3, 2, padding=1, name="pool1")(x)


@check_fields
class CifarResNet(Residual):
    """The residual networks for CIFAR, of depth 6n + 2; by default ResNet-20.

    One 3x3 convolution is followed by n blocks each of 16, 32 and 64 maps, with shortcut A. Its arguments
    are those of `ResNet`, without `form`.

    Example:
        >>> from cnnlab.models import CifarResNet, count
        >>> count(CifarResNet(blocks=(1, 1, 1)), (32, 32, 3)).depth
        8
    """

    blocks: tuple[int, ...] = (3, 3, 3)
    shortcut: Shortcut = "A"

    @nn.nowrap
    def stem(self, x: jax.Array, conv: partial[Conv], train: bool) -> jax.Array:
        x = conv(scaled(16, self.width), 3, name="conv1")(x)
        return activate(self.activation, normalize(self.normalization, x, train, "conv1_norm"))
