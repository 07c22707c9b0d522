"""The blocks of ResNet: He, Zhang, Ren and Sun (2015)."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer

from cnnlab import ops
from cnnlab.layers import Activation, Conv, Normalization, activate, normalize
from cnnlab.models.fields import CheckedModule, check_fields
from cnnlab.models.parts import he_fan_in

Shortcut = Literal["A", "B", "C", "none"]
Version = Literal["v1", "v1.5"]


@check_fields
class ResidualBlock(CheckedModule):
    """The base of residual blocks. It computes activation(x + F(x)); a subclass defines F as `residual`.

    Args:
        features: the maps of the block's stage.
        strides: 2 halves the sides of the maps.
        shortcut: what becomes of x where F changes the shape. "A" skips pixels and adds zero maps, and "B"
            projects with a 1x1 convolution. "C" always projects. "none" adds no x, as in a plain network.
        branch_scale: a factor for F(x).
        activation: a name, such as "relu", or a callable.
        normalization: a name, such as "batch" or "none", or a callable.
        dtype: the precision of the computation.
        kernel_init: the initialiser of the convolutions.

    Example:
        >>> from cnnlab.models import ResidualBlock, count
        >>> class OneConv(ResidualBlock):
        ...     def residual(self, x, train):
        ...         return self.conv_norm(x, self.features, 3, self.strides, train, "conv")
        >>> count(OneConv(features=4), (8, 8, 4)).parameters
        152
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
        if self._projects(x, y):
            x = self.conv_norm(x, y.shape[-1], 1, self.strides, train, "projection")
        return activate(self.activation, self._add(x, y))

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        """F(x): the correction that the block adds to its input."""
        raise NotImplementedError(f"{type(self).__name__} must define residual(self, x, train).")

    @nn.nowrap
    def conv_norm(
        self, x: jax.Array, maps: int, size: int, strides: int, train: bool, name: str, groups: int = 1
    ) -> jax.Array:
        """A convolution and its normalisation, with the block's settings."""
        x = self._conv(x, maps, size, strides, name, groups)
        return normalize(self.normalization, x, train, f"{name}_norm")

    @nn.nowrap
    def _conv(
        self, x: jax.Array, maps: int, size: int, strides: int, name: str, groups: int = 1
    ) -> jax.Array:
        layer = Conv(
            maps,
            size,
            strides,
            padding=size // 2,
            feature_group_count=groups,
            use_bias=self.normalization == "none",  # A normalisation would subtract it again.
            dtype=self.dtype,
            kernel_init=self.kernel_init,
            name=name,
        )
        return layer(x)

    @nn.nowrap
    def _projects(self, x: jax.Array, y: jax.Array) -> bool:
        return self.shortcut == "C" or (self.shortcut == "B" and x.shape != y.shape)

    @nn.nowrap
    def _add(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """The shortcut x plus the residual y. Shapes that still differ are met as in shortcut A."""
        if x.shape != y.shape:
            x = ops.max_pool(x, window=1, stride=self.strides)
            x = ops.concatenate([x, jnp.zeros_like(y[..., x.shape[-1] :])])
        if self.branch_scale != 1:
            y = self.branch_scale * y
        return x + y


class BasicBlock(ResidualBlock):
    """A residual block of two 3x3 convolutions with `features` maps: the left of the paper's Figure 5.

    Its arguments are those of `ResidualBlock`.

    Example:
        >>> from cnnlab.models import BasicBlock, count
        >>> count(BasicBlock(features=16), (8, 8, 16)).parameters
        4672
    """

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        x = activate(self.activation, self.conv_norm(x, self.features, 3, self.strides, train, "conv1"))
        return self.conv_norm(x, self.features, 3, 1, train, "conv2")


@check_fields
class Bottleneck(ResidualBlock):
    """A residual block of 1x1 and 3x3 convolutions with `features` maps, then a 1x1 with four times as many.

    It takes the arguments of `ResidualBlock` too.

    Args:
        version: "v1" strides in the first 1x1 convolution, as the paper does. "v1.5" strides in the 3x3, as
            torchvision and timm do. Their parameters have the same shapes.

    Example:
        >>> from cnnlab.models import Bottleneck, count
        >>> count(Bottleneck(features=64), (8, 8, 256)).parameters
        70400
    """

    version: Version = "v1"

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        first, second = (self.strides, 1) if self.version == "v1" else (1, self.strides)
        x = activate(self.activation, self.conv_norm(x, self.features, 1, first, train, "conv1"))
        x = activate(self.activation, self.conv_norm(x, self.features, 3, second, train, "conv2"))
        return self.conv_norm(x, 4 * self.features, 1, 1, train, "conv3")
