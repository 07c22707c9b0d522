"""ResNet: He, Zhang, Ren and Sun (2015)."""

from functools import partial
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer

from cnnlab import ops
from cnnlab.errors import UsageError
from cnnlab.layers import Activation, Conv, GlobalMeanPool, MaxPool, Normalization, activate, normalize
from cnnlab.layers.arguments import is_module_class, unpack
from cnnlab.models.blocks import call_block, fit_block
from cnnlab.models.fields import PAPER_UNLESS_SMALL, Block, CheckedModule, check_fields
from cnnlab.models.parts import Form, Network, he_fan_in, he_fan_out, head, scaled

Shortcut = Literal["A", "B", "C", "none"]
Version = Literal["v1", "v1.5"]

MAX_STAGES = 12  # Each doubles the maps. The papers have three or four.


@check_fields
class ResidualBlock(CheckedModule):
    """activation(x + F(x)), where F is the method `residual`, which a subclass defines.

    Where the shape changes, shortcut A skips pixels and adds zero maps, and B projects with a 1x1
    convolution. C always projects. With "none" the block is that of a plain network. F(x) is multiplied
    by `branch_scale`.
    """

    features: int
    strides: int = 1
    shortcut: Shortcut = "B"
    branch_scale: float = 1.0
    activation: Activation = "relu"
    normalization: Normalization = "batch"
    dtype: Dtype = jnp.float32
    kernel_init: Initializer = he_fan_in

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        y = self.residual(x, train)
        if self.shortcut == "none":
            return activate(self.activation, y)
        if self.shortcut == "C" or (self.shortcut == "B" and x.shape != y.shape):
            x = self.conv_norm(x, y.shape[-1], 1, self.strides, train, "projection")
        elif x.shape != y.shape:
            x = ops.max_pool(x, window=1, stride=self.strides)
            x = ops.concatenate([x, jnp.zeros_like(y[..., x.shape[-1] :])])
        if self.branch_scale != 1:
            y = self.branch_scale * y
        return activate(self.activation, x + y)

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        """F(x): the correction that the block adds to its input."""
        raise NotImplementedError(f"{type(self).__name__} must define residual(self, x, train).")

    @nn.nowrap
    def conv_norm(
        self, x: jax.Array, maps: int, size: int, strides: int, train: bool, name: str
    ) -> jax.Array:
        """A convolution and its normalisation, which makes a bias needless."""
        conv = partial(
            Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=self.kernel_init
        )
        x = conv(maps, size, strides, padding=size // 2, name=name)(x)
        return normalize(self.normalization, x, train, f"{name}_norm")


class BasicBlock(ResidualBlock):
    """Two 3x3 convolutions with `features` maps: the left of the paper's Figure 5."""

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        x = activate(self.activation, self.conv_norm(x, self.features, 3, self.strides, train, "conv1"))
        return self.conv_norm(x, self.features, 3, 1, train, "conv2")


@check_fields
class Bottleneck(ResidualBlock):
    """1x1 and 3x3 convolutions with `features` maps, then a 1x1 with four times as many.

    Version "v1" is the paper's and strides in the first 1x1 convolution; "v1.5" is torchvision's and
    timm's and strides in the 3x3. Their parameters have the same shapes.
    """

    version: Version = "v1"

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        first, second = (self.strides, 1) if self.version == "v1" else (1, self.strides)
        x = activate(self.activation, self.conv_norm(x, self.features, 1, first, train, "conv1"))
        x = activate(self.activation, self.conv_norm(x, self.features, 3, second, train, "conv2"))
        return self.conv_norm(x, 4 * self.features, 1, 1, train, "conv3")


@check_fields
class Residual(Network):
    """A stem, then stages of blocks. Each stage after the first halves the sides and doubles the maps.

    The block is `BasicBlock`, or `Bottleneck` with `bottleneck`, unless `block` gives another class.
    With `normalization="none"` every residual is divided by the root of the number of blocks, since the
    variance would otherwise double in each. `remat` recomputes each block in the backward pass, which
    saves memory.
    """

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
            if self.bottleneck and not issubclass(kind, Bottleneck):
                raise UsageError(
                    f"bottleneck=True and block={kind.__name__} both choose the block. Set only one."
                )
            self.bottleneck = issubclass(kind, Bottleneck)
        if self.block in (BasicBlock, Bottleneck):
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
        maps = x.shape[-1]
        for stage, count in enumerate(self.blocks):
            for i in range(count):
                strides = 2 if stage > 0 and i == 0 else 1
                x = block(x, features=maps * 2**stage, strides=strides, name=f"conv{stage + 2}_{i + 1}")
        return head(GlobalMeanPool(name="pool")(x), self.num_classes, head_init)

    def stem(self, x: jax.Array, conv: partial[Conv], train: bool) -> jax.Array:
        """The layers before the first block. `conv` is `Conv` with the network's settings."""
        raise NotImplementedError

    @nn.nowrap
    def fitted_block(self) -> partial[nn.Module]:
        """The block's class, with this network's settings filled in."""
        block = self.block
        if block is None:
            block = Bottleneck if self.bottleneck else BasicBlock
        settings = {
            "shortcut": self.shortcut,
            "version": self.version,
            "branch_scale": 1.0,
            "activation": self.activation,
            "normalization": self.normalization,
            "dtype": self.dtype,
            "kernel_init": self.initializers(self.activation, paper=he_fan_out)[0],
        }
        causes = {name: name for name in ("shortcut", "version", "activation", "normalization")}
        if is_module_class(block) and issubclass(unpack(block)[0], BasicBlock):
            del causes["version"]  # Both versions have the same basic block.
        if self.normalization == "none":
            settings["branch_scale"], causes["branch_scale"] = sum(self.blocks) ** -0.5, "normalization"
        return fit_block(self, block, Bottleneck, ("features", "strides"), settings, causes)


@check_fields
class ResNet(Residual):
    """The ImageNet networks, with blocks named as in the paper's Table 1: conv2_1, conv2_2, ...

    The stem is a 7x7 convolution and a pool, which quarter each side. The small form has one 3x3.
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
    """The CIFAR networks of depth 6n + 2: n blocks each of 16, 32 and 64 maps, with shortcut A."""

    blocks: tuple[int, ...] = (3, 3, 3)
    shortcut: Shortcut = "A"

    @nn.nowrap
    def stem(self, x: jax.Array, conv: partial[Conv], train: bool) -> jax.Array:
        x = conv(scaled(16, self.width), 3, name="conv1")(x)
        return activate(self.activation, normalize(self.normalization, x, train, "conv1_norm"))
