"""What did each idea buy? From softmax to airbench94, one change at a time.

python experiments/ladder.py                              # 4,000 digits, a quarter of the width
python experiments/ladder.py --dataset=cifar10 --epochs=2 --batch_size=64 --tune_rates=quick

To add an idea, give `Climber` a field for it if it is no recipe option, and put a `Rung` in the list.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from absl import flags
from flax.typing import Dtype

import cnnlab
from cnnlab import Rung, cli
from cnnlab.layers import Conv, GlobalMeanPool, MaxPool, MeanPool, activate, normalize


class Climber(nn.Module):
    """Softmax regression, until its fields switch the ideas on."""

    num_classes: int = 10
    width: float = 1.0
    hidden_layer: bool = False
    convolution: bool = False
    activation: str = "tanh"
    pooling: str = "mean"
    dropout: float = 0.0
    stacks: bool = False
    normalization: str = "none"
    global_pooling: bool = False
    shortcuts: bool = False
    dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        act = partial(activate, self.activation)
        init = nn.initializers.variance_scaling(2 if self.activation == "relu" else 1, "fan_in", "normal")

        def conv(x: jax.Array, maps: int, size: int) -> jax.Array:
            x = Conv(
                round(maps * self.width),
                size,
                use_bias=self.normalization == "none",
                kernel_init=init,
                dtype=self.dtype,
            )(x)
            return normalize(self.normalization, x, train)

        x = images.astype(self.dtype)
        for maps in (64, 128, 256) if self.convolution else ():
            x = act(conv(x, maps, 3 if self.stacks else 5))
            x = MaxPool()(x) if self.pooling == "max" else MeanPool()(x)
            for _ in range(2 if self.stacks else 0):
                y = conv(act(conv(x, maps, 3)), maps, 3)
                x = act(x + y if self.shortcuts else y)

        if self.global_pooling:  # It takes the place of the hidden layer, and so of its dropout.
            x = GlobalMeanPool()(x)
        x = x.reshape(len(x), -1)
        if self.hidden_layer and not self.global_pooling:
            x = act(nn.Dense(round(512 * self.width), kernel_init=init, dtype=self.dtype)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        small = nn.initializers.variance_scaling(1 / 3, "fan_in", "normal")
        return nn.Dense(self.num_classes, kernel_init=small, name="head")(x.astype(jnp.float32))


def rungs(data: cnnlab.Dataset) -> list[Rung]:
    plain = cnnlab.Recipe("ladder", optimizer="sgd", weight_decay=5e-4, clip_norm=1)
    usual = cnnlab.get_recipe("paper", "resnet20", data)  # It knows whether these images may be mirrored.
    ladder = [
        Rung("Softmax", 1958, "Cox", {"recipe": plain}, model=Climber, rate=0.03),
        Rung("A hidden layer", 1986, "Rumelhart et al.", {"hidden_layer": True}, rate=0.1),
        Rung("Convolution and pooling", 1990, "LeCun et al.", {"convolution": True}),
        Rung("ReLU and max-pooling", 2009, "Jarrett et al.", {"activation": "relu", "pooling": "max"}),
        Rung("Augmentation", 2012, "Krizhevsky et al.", {"shift": usual.shift, "flip": usual.flip}),
        Rung("Dropout", 2012, "Hinton et al.", {"dropout": 0.5}),
        Rung("Deep 3x3 stacks", 2014, "Simonyan and Zisserman", {"stacks": True}),
        Rung("BatchNorm", 2015, "Ioffe and Szegedy", {"normalization": "batch"}),
        Rung("Global mean pooling", 2013, "Lin et al.", {"global_pooling": True}),
        Rung("Shortcuts", 2015, "He et al.", {"shortcuts": True}),
        Rung("Label smoothing", 2016, "Szegedy et al.", {"label_smoothing": 0.1}),
        Rung("Muon", 2024, "Jordan et al.", {"optimizer": "muon", "weight_decay": 0.1}, rate=0.02),
        Rung("airbench94", 2024, "Jordan", model="airbench94"),
    ]
    if data.mirrorable:
        ladder.append(Rung("Six test views", 2024, "Jordan", {"test_crops": 6}))
    return ladder


def main() -> None:
    size = {"model_options": {}, "epochs": 15, "batch_size": 256}
    if flags.FLAGS.dataset == "mnist_5k":
        size = {"model_options": {"width": 0.25}, "epochs": 3, "batch_size": 64}
    arguments = cli.comparison_arguments(flags.FLAGS, **size)
    data = cli.load_data(arguments)
    ladder = cnnlab.climb(rungs(data), data, tune_rates=flags.FLAGS.tune_rates, **arguments)
    print(f"\n{ladder}\nThe picture is {ladder.table.workdir}/staircase.png")


if __name__ == "__main__":
    cli.define_comparison_flags(flags.FLAGS, seeds=5)
    flags.DEFINE_enum("tune_rates", "auto", ["auto", "quick"], "The search for each rung's rate.")
    cli.run(main)
