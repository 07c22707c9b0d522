"""The baselines that ignore the layout of the image: softmax regression and the multilayer perceptron."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from cnnlab.layers import Activation, activate
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import Network, dropout, flatten, head, lecun_1998


@check_fields
class Softmax(Network):
    """One weight per pixel and class. The loss is convex, so they start at zero under either `init`."""

    bias: bool = True

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        layer = nn.Dense(
            self.num_classes, self.bias, jnp.float32, kernel_init=nn.initializers.zeros, name="head"
        )
        return layer(flatten(self.take(images)))


@check_fields
class MLP(Network):
    """Fully connected layers; by default the 300-100 network of LeCun et al. (1998).

    The paper does not say how it initialised this network; `init="paper"` does as it did for LeNet-5.
    """

    hidden: tuple[int, ...] = (300, 100)
    activation: Activation = "sigmoid"
    dropout: float = 0.0

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=lecun_1998)
        x = flatten(self.take(images))
        for i, units in enumerate(self.hidden, 1):
            x = nn.Dense(units, dtype=self.dtype, kernel_init=init, name=f"hidden{i}")(x)
            x = dropout(activate(self.activation, x), self.dropout, train, f"dropout{i}")
        return head(x, self.num_classes, head_init)
