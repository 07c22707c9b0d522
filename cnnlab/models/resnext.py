"""ResNeXt: Xie, Girshick, Dollár, Tu and He (2017)."""

import jax

from cnnlab.layers import activate
from cnnlab.models.fields import check_fields
from cnnlab.models.residual_blocks import Bottleneck, Version
from cnnlab.models.resnet import ResNet


@check_fields
class ResNeXtBlock(Bottleneck):
    """A bottleneck of many narrow paths side by side, as one grouped convolution: the paper's Figure 3(c).

    It takes the arguments of `Bottleneck` too, and by default strides in its 3x3 convolution.

    Args:
        cardinality: the number of paths.
        path_width: the maps of a path where `features` is 64. They grow in proportion to `features`.

    Example:
        >>> from cnnlab.models import ResNeXtBlock, count
        >>> count(ResNeXtBlock(features=64), (8, 8, 256)).parameters  # A Bottleneck has 70,400.
        71168
    """

    version: Version = "v1.5"
    cardinality: int = 32
    path_width: int = 4

    def residual(self, x: jax.Array, train: bool) -> jax.Array:
        first, second = (self.strides, 1) if self.version == "v1" else (1, self.strides)
        maps = self.cardinality * max(1, self.path_width * self.features // 64)
        x = activate(self.activation, self.conv_norm(x, maps, 1, first, train, "conv1"))
        x = activate(self.activation, self.conv_norm(x, maps, 3, second, train, "conv2", self.cardinality))
        return self.conv_norm(x, 4 * self.features, 1, 1, train, "conv3")


@check_fields
class ResNeXt(ResNet):
    """A `ResNet` of `ResNeXtBlock`s; by default ResNeXt-50 (32x4d).

    It takes the arguments of `ResNet` too.

    Args:
        cardinality: the number of paths in a block.
        path_width: the maps of a path in the first stage. They double with each stage.

    Example:
        >>> from cnnlab.models import ResNeXt, count
        >>> count(ResNeXt(blocks=(1, 1), cardinality=8, path_width=14), (64, 64, 3)).depth
        8
    """

    paper_basic = None
    paper_bottleneck = ResNeXtBlock
    block_options = ("cardinality", "path_width")

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    version: Version = "v1.5"
    cardinality: int = 32
    path_width: int = 4
