"""A user's own network, as it was when the stored runs were made."""

import flax.linen as nn


class Net(nn.Module):
    num_classes: int = 10
    maps: int = 4

    @nn.compact
    def __call__(self, images, train: bool):
        x = nn.Conv(self.maps, (5, 5), strides=4, use_bias=False)(images)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.Dropout(0.1, deterministic=not train)(x.reshape(len(x), -1))
        return nn.Dense(self.num_classes)(x)
