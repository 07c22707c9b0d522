"""What the families share: the common fields, the initialisers, and a few steps on maps."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer

from cnnlab.display import Displayed
from cnnlab.errors import UsageError
from cnnlab.layers import Activation, MaxPool, MeanPool, Normalization
from cnnlab.models.fields import CheckedModule, check_fields

Form = Literal["paper", "small"]
Pooling = Literal["max", "mean", "overlapping", "none"]
NormalizationOrLRN = Literal["lrn"] | Normalization


def fan_in_normal(gain: float) -> Initializer:
    """Variance gain / fan-in: 1 is LeCun's scaling, 2 is He's. Not truncated, which compiles slowly."""
    return nn.initializers.variance_scaling(gain, "fan_in", "normal")


def lecun_1998(key: jax.Array, shape: Any, dtype: Any = jnp.float32, printed: bool = False) -> jax.Array:
    """Uniform with variance 1 / fan-in, or as the LeNet-5 paper prints it, within +-2.4 / fan-in.

    With the printed formula the signal fades from layer to layer, the curvature is nearly zero, and the
    paper's own optimiser saturates the network within twenty steps.
    """
    fan_in = math.prod(shape[:-1])
    limit = 2.4 / fan_in if printed else math.sqrt(3 / fan_in)
    return jax.random.uniform(key, shape, dtype, -limit, limit)


he_fan_in = fan_in_normal(2.0)
he_fan_out = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


@check_fields
class Network(CheckedModule, Displayed):
    """The base of the catalog's networks, with the fields that all of them have.

    A network is a linen module. It is called as `network(images, train=False)` on NHWC images, and gives
    float32 logits. A wrong value in any field is refused when the network is constructed.

    Args:
        num_classes: the number of logits. ImageNet networks have 1,000 by default.
        dtype: the precision of the computation. Parameters and logits are float32.
        initialization: "paper" starts the weights as the network's paper did, and "default" scales them by
            fan-in. `create_model` calls it `init`.

    Example:
        >>> from cnnlab.models import Network, create_model
        >>> isinstance(create_model("lenet5"), Network)
        True
    """

    num_classes: int = 10
    dtype: Dtype = jnp.float32
    initialization: Literal["default", "paper"] = "default"

    @nn.nowrap
    def initializers(
        self, activation: Activation, paper: Initializer, paper_head: Initializer | None = None
    ) -> tuple[Initializer, Initializer]:
        """How the weights of the hidden layers start, and how those of the head do.

        Unless the paper's way is asked for, they are scaled by fan-in: as LeCun proposed for squashing
        functions, and as He did for all others.
        """
        if self.initialization == "paper":
            return paper, paper_head or paper
        head_init = fan_in_normal(1 / 3)  # Small logits, so the first steps are not spent on undoing them.
        if activation in ("sigmoid", "tanh", "scaled_tanh"):
            return fan_in_normal(1.0), head_init
        return he_fan_in, head_init

    @nn.nowrap
    def take(self, images: jax.Array) -> jax.Array:
        """The input, checked and in the network's precision."""
        if images.ndim != 4:
            raise UsageError(f"Images must be [batch, height, width, channels], not shape {images.shape}.")
        return jnp.asarray(images, self.dtype)


def head(x: jax.Array, num_classes: int, kernel_init: Initializer) -> jax.Array:
    """The last layer: float32 logits."""
    return nn.Dense(num_classes, dtype=jnp.float32, kernel_init=kernel_init, name="head")(flatten(x))


def dropout(x: jax.Array, rate: float, train: bool, name: str) -> jax.Array:
    """Dropout, and no layer at all at a rate of 0."""
    return nn.Dropout(rate, deterministic=not train, name=name)(x) if rate else x


def flatten(x: jax.Array) -> jax.Array:
    """One vector per image, in the order row, column, channel."""
    return jax.lax.collapse(x, 1)


def scaled(maps: int, width: float, multiple: int = 1) -> int:
    """A layer's size under a width multiplier."""
    return max(1, round(maps * width / multiple)) * multiple


def pad_to(x: jax.Array, size: int, background: float = 0.0) -> jax.Array:
    """Centres maps in a square of at least `size` pixels."""
    margins = [max(0, size - length) for length in x.shape[1:3]]
    if not any(margins):
        return x
    sides = [(margin // 2, margin - margin // 2, 0) for margin in margins]
    return jax.lax.pad(x, jnp.asarray(background, x.dtype), [(0, 0, 0), *sides, (0, 0, 0)])


def pad_28_to_32(x: jax.Array, background: float = 0.0) -> jax.Array:
    """Fits MNIST-sized images to a network made for 32 pixels, and refuses smaller ones."""
    if min(x.shape[1:3]) < 28:
        raise UsageError(
            f"A {x.shape[1]}x{x.shape[2]} image is too small for this network, which needs 28x28. "
            "Use larger images, or a ResNet."
        )
    return pad_to(x, 32, background)


def halve(x: jax.Array, pooling: Pooling, name: str) -> jax.Array:
    """Pools n pixels to n // 2, whichever the kind, so that an ablation changes nothing else.

    "max" and "mean" have 2x2 windows, "overlapping" is the maximum of 3x3, and "none" keeps every
    second pixel.
    """
    if pooling == "overlapping":
        return MaxPool(3, 2, ceil=True, name=name)(x)
    if pooling == "none":
        return MaxPool(1, 2, name=name)(x[:, 1:, 1:])
    return (MaxPool if pooling == "max" else MeanPool)(2, 2, name=name)(x)
