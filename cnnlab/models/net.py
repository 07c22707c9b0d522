"""Net-1 to Net-5 of LeCun, "Generalization and network design strategies" (1989).

The series walks from dense through local to shared weights. It is not the LeNet series.
"""

from functools import partial
from typing import Literal

import flax.linen as nn
import jax

from cnnlab.layers import Activation, AdaptiveMeanPool, Conv, LocalConv, activate
from cnnlab.models.fields import check_fields
from cnnlab.models.parts import Network, flatten, head, lecun_1998


@check_fields
class Net(Network):
    """Net-1 to Net-5 of LeCun (1989), on images averaged down to 16x16.

    | Net | First hidden layer     | Second hidden layer    |
    |-----|------------------------|------------------------|
    | 1   |                        |                        |
    | 2   | 12 units, dense        |                        |
    | 3   | one 8x8 map, local 3x3 | one 4x4 map, local 5x5 |
    | 4   | two 8x8 maps, shared   | one 4x4 map, local 5x5 |
    | 5   | two 8x8 maps, shared   | four 4x4 maps, shared  |

    Every unit has a bias of its own, also where weights are shared. Windows that overhang a map read zeros.
    The logits are the output units before their squashing. It takes the arguments of `Network` too.

    Args:
        number: which of the five networks.
        activation: a name, such as "relu", or a callable.
        weight_sharing: false gives every unit of Net-4 and Net-5 weights of its own.

    Example:
        >>> from cnnlab.models import Net, count
        >>> count(Net(number=5), (16, 16, 1)).parameters
        1060
    """

    number: Literal[1, 2, 3, 4, 5] = 5
    activation: Activation = "scaled_tanh"
    weight_sharing: bool = True

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        init, head_init = self.initializers(self.activation, paper=lecun_1998)
        act = partial(activate, self.activation)
        local = partial(LocalConv, unit_bias=True, dtype=self.dtype, kernel_init=init)
        layer = Conv if self.weight_sharing else LocalConv
        shared = partial(layer, unit_bias=True, dtype=self.dtype, kernel_init=init)

        x = AdaptiveMeanPool(16, name="reduce")(self.take(images))
        match self.number:
            case 2:
                x = act(nn.Dense(12, dtype=self.dtype, kernel_init=init, name="h1")(flatten(x)))
            case 3:
                x = act(local(1, 3, strides=2, padding=1, name="h1")(x))
                x = act(local(1, 5, strides=2, padding=2, name="h2")(x))
            case 4:
                x = act(shared(2, 3, strides=2, padding=1, name="h1")(x))
                x = act(local(1, 5, strides=2, padding=2, name="h2")(x))
            case 5:
                x = act(shared(2, 3, strides=2, padding=1, name="h1")(x))
                x = act(shared(4, 5, strides=2, padding=2, name="h2")(x))
        return head(x, self.num_classes, head_init)
