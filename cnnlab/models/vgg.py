"""VGG: Simonyan and Zisserman (2014)."""

from functools import partial
from typing import Literal

import flax.linen as nn
import jax

from cnnlab.layers import Activation, Conv, LocalResponseNorm, activate, normalize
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

MAPS = (64, 128, 256, 512, 512)

# The paper's Table 1: the kernel sizes in each of the five stages.
CONFIGURATIONS = {
    "A": ((3,), (3,), (3, 3), (3, 3), (3, 3)),
    "B": ((3, 3), (3, 3), (3, 3), (3, 3), (3, 3)),
    "C": ((3, 3), (3, 3), (3, 3, 1), (3, 3, 1), (3, 3, 1)),
    "D": ((3, 3), (3, 3), (3, 3, 3), (3, 3, 3), (3, 3, 3)),
    "E": ((3, 3), (3, 3), (3, 3, 3, 3), (3, 3, 3, 3), (3, 3, 3, 3)),
}


@check_fields
class VGG(Network):
    """Five stages of 3x3 convolutions, each closed by a pool, then three dense layers; by default VGG-16.

    The paper started its deep networks from a trained A, and notes that Glorot's initialisation makes this
    needless; `initialization="paper"` is Glorot's. It takes the arguments of `Network` too.

    Args:
        configuration: a column of the paper's Table 1, from "A" (11 layers) to "E" (19).
        form: "paper", or "small" for 512 units in fc6 and fc7.
        width: multiplies the maps and units of the hidden layers.
        activation: a name, such as "relu", or a callable.
        pooling: "max" or "mean" of 2x2, "overlapping" for the maximum of 3x3, or "none" to skip pixels.
        normalization: "lrn" follows the first layer, as in the paper's A-LRN. Any other name or callable
            follows each convolution, which keeps its bias as in torchvision.
        dropout: the rate of dropout after fc6 and fc7.

    Example:
        >>> from cnnlab.models import VGG, count
        >>> count(VGG(configuration="A"), (224, 224, 3)).depth
        11
    """

    num_classes: int = 1000
    configuration: Literal["A", "B", "C", "D", "E"] = "D"
    form: Form = PAPER_UNLESS_SMALL
    width: float = 1.0
    activation: Activation = "relu"
    pooling: Pooling = "max"
    normalization: NormalizationOrLRN = "none"
    dropout: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=nn.initializers.glorot_uniform())
        conv = partial(Conv, dtype=self.dtype, kernel_init=init)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=init)
        norm = partial(normalize, "none" if self.normalization == "lrn" else self.normalization, train=train)
        act = partial(activate, self.activation)

        x = pad_28_to_32(self.take(images))
        for stage, (maps, sizes) in enumerate(zip(MAPS, CONFIGURATIONS[self.configuration], strict=True), 1):
            for i, size in enumerate(sizes, 1):
                x = conv(scaled(maps, self.width), size, name=f"conv{stage}_{i}")(x)
                x = act(norm(x, name=f"conv{stage}_{i}_norm"))
                if self.normalization == "lrn" and (stage, i) == (1, 1):
                    x = LocalResponseNorm(name="lrn1")(x)
            x = halve(x, self.pooling, f"pool{stage}")
        units = scaled(512 if self.form == "small" else 4096, self.width)
        x = dropout(act(dense(units, name="fc6")(flatten(x))), self.dropout, train, "dropout6")
        x = dropout(act(dense(units, name="fc7")(x)), self.dropout, train, "dropout7")
        return head(x, self.num_classes, head_init)
