"""ResNet-20 as a user would write it, from Flax's stock layers alone."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp


class StockResNet20(nn.Module):
    num_classes: int = 10

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(nn.Conv, kernel_size=(3, 3), padding=1, use_bias=False)
        norm = partial(nn.BatchNorm, use_running_average=not train, momentum=0.9)
        x = nn.relu(norm()(conv(16)(x)))
        for maps in 16, 16, 16, 32, 32, 32, 64, 64, 64:
            added = maps - x.shape[-1]
            y = nn.relu(norm()(conv(maps, strides=2 if added else 1)(x)))
            if added:
                x = jnp.pad(x[:, ::2, ::2], [(0, 0), (0, 0), (0, 0), (0, added)])
            x = nn.relu(x + norm()(conv(maps)(y)))
        return nn.Dense(self.num_classes)(x.mean((1, 2)))
