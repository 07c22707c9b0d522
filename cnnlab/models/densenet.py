"""DenseNet: Huang, Liu, van der Maaten and Weinberger (2017)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer

from cnnlab import ops
from cnnlab.errors import UsageError
from cnnlab.layers import Activation, Conv, GlobalMeanPool, MaxPool, Normalization, activate, normalize
from cnnlab.models.blocks import call_block, fit_block
from cnnlab.models.fields import PAPER_UNLESS_SMALL, Block, CheckedModule, check_fields
from cnnlab.models.parts import Form, Network, Pooling, dropout, halve, he_fan_in, he_fan_out, head, scaled


@check_fields
class DenseLayer(CheckedModule):
    """Makes new maps from all the earlier ones: normalisation, activation and a 3x3 convolution.

    Args:
        growth: the number of new maps. The layer returns only these.
        bottleneck: whether the same three steps, with a 1x1 convolution to 4 * `growth` maps, come first.
        dropout: the rate of dropout after each convolution.
        activation: a name, such as "relu", or a callable.
        normalization: a name, such as "batch" or "none", or a callable.
        dtype: the precision of the computation.
        kernel_init: the initialiser of the weights.

    Example:
        >>> from cnnlab.models import DenseLayer, count
        >>> count(DenseLayer(growth=12, bottleneck=False), (8, 8, 16)).parameters
        1760
    """

    growth: int = 32
    bottleneck: bool = True
    dropout: float = 0.0
    activation: Activation = "relu"
    normalization: Normalization = "batch"
    dtype: Dtype = jnp.float32
    kernel_init: Initializer = he_fan_in

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(
            Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=self.kernel_init
        )
        if self.bottleneck:
            x = activate(self.activation, normalize(self.normalization, x, train, "norm1"))
            x = dropout(conv(4 * self.growth, 1, name="conv1")(x), self.dropout, train, "dropout1")
        x = activate(self.activation, normalize(self.normalization, x, train, "norm2"))
        return dropout(conv(self.growth, 3, name="conv2")(x), self.dropout, train, "dropout2")


@check_fields
class DenseBlock(CheckedModule):
    """Layers that each read the block's input and the output of every layer before them.

    It returns the input and all new maps, joined by channel.

    Args:
        layers: the number of layers.
        growth: the new maps of each layer.
        layer: the class of the layers, or a `functools.partial` of it.
        remat: recomputes each layer in the backward pass, which saves memory.

    Example:
        >>> from cnnlab.models import DenseBlock, count
        >>> count(DenseBlock(layers=2, growth=12), (8, 8, 16)).depth
        4
    """

    layers: int = 6
    growth: int = 32
    layer: Callable[..., nn.Module] = DenseLayer
    remat: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        layer = partial(call_block, self.layer, train=train, dtype=x.dtype, remat=self.remat)
        maps = [x]
        for i in range(1, self.layers + 1):
            new = layer(*maps, growth=self.growth, name=f"layer{i}")
            if new.shape != (*x.shape[:3], self.growth):
                raise UsageError(
                    f"A DenseNet's layer must return only its new maps, of shape "
                    f"{(*x.shape[:3], self.growth)}, not {new.shape}. The network joins them to the others."
                )
            # Joining at once compiles faster. With remat the pieces stay apart, so each is stored only once.
            maps = [*maps, new] if self.remat else [ops.concatenate([*maps, new])]
        return ops.concatenate(maps)


@check_fields
class Transition(CheckedModule):
    """What lies between dense blocks: normalisation, activation, a 1x1 convolution and a pool.

    Args:
        features: the maps of the convolution.
        pooling: "max" or "mean" of 2x2, "overlapping" for the maximum of 3x3, or "none" to skip pixels.
        dropout: the rate of dropout after the convolution.
        activation: a name, such as "relu", or a callable.
        normalization: a name, such as "batch" or "none", or a callable.
        dtype: the precision of the computation.
        kernel_init: the initialiser of the weights.

    Example:
        >>> from cnnlab.models import Transition, count
        >>> count(Transition(features=4), (8, 8, 8)).parameters
        48
    """

    features: int
    pooling: Pooling = "mean"
    dropout: float = 0.0
    activation: Activation = "relu"
    normalization: Normalization = "batch"
    dtype: Dtype = jnp.float32
    kernel_init: Initializer = he_fan_in

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(
            Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=self.kernel_init
        )
        x = activate(self.activation, normalize(self.normalization, x, train, "norm"))
        x = dropout(conv(self.features, 1, name="conv")(x), self.dropout, train, "dropout")
        return halve(x, self.pooling, "pool")


@check_fields
class DenselyConnected(Network):
    """A stem, then dense blocks joined by transitions.

    Args:
        blocks: the number of layers in each block.
        growth: the new maps of each layer.
        bottleneck: the paper's BC: a 1x1 convolution before each 3x3, and transitions that halve the maps.
        width: multiplies the growth and the maps of the stem.
        activation: a name, such as "relu", or a callable.
        pooling: that of the transitions: "mean", "max", "overlapping" or "none".
        normalization: a name, such as "batch" or "none", or a callable.
        dropout: the rate of dropout after each convolution but the stem's.
        remat: recomputes each layer in the backward pass, so that memory grows with a block's depth and not
            with its square.
        block: a module class to use in place of `DenseLayer`.
    """

    blocks: tuple[int, ...] = (6, 12, 24, 16)
    growth: int = 32
    bottleneck: bool = True
    width: float = 1.0
    activation: Activation = "relu"
    pooling: Pooling = "mean"
    normalization: Normalization = "batch"
    dropout: float = 0.0
    remat: bool = False
    block: Block = None

    def __post_init__(self) -> None:
        if self.block is DenseLayer:
            self.block = None
        super().__post_init__()
        self.fitted_block()

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=he_fan_out, paper_head=he_fan_in)
        conv = partial(Conv, use_bias=self.normalization == "none", dtype=self.dtype, kernel_init=init)
        growth = scaled(self.growth, self.width)
        dense_block = partial(DenseBlock, growth=growth, layer=self.fitted_block(), remat=self.remat)
        transition = partial(Transition, pooling=self.pooling, **self.layer_settings())

        maps = 2 * growth if self.bottleneck else scaled(16, self.width)
        x = self.stem(self.take(images), maps, conv, train)
        for i, layers in enumerate(self.blocks, 1):
            x = dense_block(layers, name=f"block{i}")(x, train)
            if i < len(self.blocks):
                maps = x.shape[-1] // 2 if self.bottleneck else x.shape[-1]
                x = transition(features=maps, name=f"transition{i}")(x, train)
        x = activate(self.activation, normalize(self.normalization, x, train, "norm"))
        return head(GlobalMeanPool(name="pool")(x), self.num_classes, head_init)

    def stem(self, x: jax.Array, maps: int, conv: partial[Conv], train: bool) -> jax.Array:
        """The layers before the first block. `conv` is `Conv` with the network's settings."""
        raise NotImplementedError

    @nn.nowrap
    def layer_settings(self) -> dict[str, Any]:
        """What the layers and the transitions have in common."""
        return {
            "dropout": self.dropout,
            "activation": self.activation,
            "normalization": self.normalization,
            "dtype": self.dtype,
            "kernel_init": self.initializers(self.activation, paper=he_fan_out)[0],
        }

    @nn.nowrap
    def fitted_block(self) -> partial[nn.Module]:
        """The layer's class, with this network's settings filled in."""
        settings = {"bottleneck": self.bottleneck} | self.layer_settings()
        causes = {name: name for name in ("dropout", "activation", "normalization")}
        block = DenseLayer if self.block is None else self.block
        return fit_block(self, block, DenseLayer, ("growth",), settings, causes)


@check_fields
class DenseNet(DenselyConnected):
    """The densely connected networks for ImageNet; by default DenseNet-121.

    ResNet's stem is followed by dense blocks, which transitions join.
    It takes the arguments of its bases, `DenselyConnected` and `Network`, too.

    Args:
        form: "paper", or "small" for a stem of one 3x3 convolution.

    Example:
        >>> from cnnlab.models import DenseNet, count
        >>> count(DenseNet(blocks=(1, 1)), (64, 64, 3)).depth
        7
    """

    num_classes: int = 1000
    form: Form = PAPER_UNLESS_SMALL

    @nn.nowrap
    def stem(self, x: jax.Array, maps: int, conv: partial[Conv], train: bool) -> jax.Array:
        size, strides = (3, 1) if self.form == "small" else (7, 2)
        x = conv(maps, size, strides, padding=size // 2, name="conv1")(x)
        x = activate(self.activation, normalize(self.normalization, x, train, "conv1_norm"))
        return x if self.form == "small" else MaxPool(3, 2, padding=1, name="pool1")(x)


@check_fields
class CifarDenseNet(DenselyConnected):
    """The densely connected networks for CIFAR; by default DenseNet-BC-100.

    One 3x3 convolution is followed by three dense blocks with a growth of 12. Its arguments are those of
    `DenseNet`, without `form`.

    Example:
        >>> from cnnlab.models import CifarDenseNet, count
        >>> count(CifarDenseNet(blocks=(1, 1, 1)), (32, 32, 3)).depth
        10
    """

    blocks: tuple[int, ...] = (16, 16, 16)
    growth: int = 12

    @nn.nowrap
    def stem(self, x: jax.Array, maps: int, conv: partial[Conv], train: bool) -> jax.Array:
        return conv(maps, 3, name="conv1")(x)
