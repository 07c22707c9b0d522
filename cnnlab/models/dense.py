"""The baselines that ignore the layout of the image: softmax regression and the multilayer perceptron."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from cnnlab.layers import Activation, activate
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import Network, dropout, flatten, head, lecun_1998


@check_fields
class Softmax(Network):
    """Softmax regression: one weight for each pixel and class.

    The loss is convex, so the weights always start at zero. It takes the arguments of `Network` too.

    Args:
        bias: whether each class has a bias.

    Example:
        >>> from cnnlab.models import Softmax, count
        >>> count(Softmax(), (28, 28, 1)).parameters
        7850
    """

    bias: bool = True

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        layer = nn.Dense(
            self.num_classes, self.bias, jnp.float32, kernel_init=nn.initializers.zeros, name="head"
        )
        return layer(flatten(self.take(images)))


@check_fields
class MLP(Network):
    """A multilayer perceptron; by default the 300-100 network of LeCun et al. (1998).

    The paper gives no initialisation for it, so `initialization="paper"` is that of LeNet-5. It takes the
    arguments of `Network` too.

    Args:
        hidden: the units of each hidden layer.
        activation: a name, such as "relu", or a callable.
        dropout: the rate of dropout after each hidden layer.

    Example:
        >>> from cnnlab.models import MLP, count
        >>> count(MLP(hidden=(300,)), (28, 28, 1)).parameters
        238510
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
