"""Users' modules of stock Flax layers, whose graphs are known."""

import flax.linen as nn
import jax.numpy as jnp


class Gate(nn.Module):
    """Squeeze and excitation."""

    @nn.compact
    def __call__(self, x):
        gate = nn.relu(nn.Dense(x.shape[-1] // 4, name="squeeze")(x.mean((1, 2))))
        return x * nn.sigmoid(nn.Dense(x.shape[-1], name="excite")(gate))[:, None, None]


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        near = nn.relu(nn.Conv(16, (3, 3), name="near")(x))
        narrow = nn.Conv(8, (1, 1), name="narrow")(x)
        far = nn.Conv(16, (3, 3), kernel_dilation=2, padding="CIRCULAR", name="far")(nn.gelu(narrow))
        return nn.relu(x + Gate(name="gate")(nn.GroupNorm(4)(jnp.concatenate([near, far], -1))))


class Gated(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.silu(nn.BatchNorm(not train)(nn.Conv(32, (3, 3), name="stem")(x)))
        x = Mixed(name="mixed")(nn.max_pool(x, (2, 2), (2, 2)))
        x = nn.Dropout(0.1, deterministic=not train)(nn.LayerNorm()(x.mean((1, 2))))
        return nn.Dense(10, name="head")(x)


class Wired(nn.Module):
    """Layer i reads the sum of the outputs `sources[i]`, where 0 is the image and 1 the first layer's."""

    sources: tuple[tuple[int, ...], ...]

    @nn.compact
    def __call__(self, x):
        outputs = [x]
        for number, sources in enumerate(self.sources, 1):
            first, *others = (outputs[source] for source in sources)
            outputs.append(nn.Dense(x.shape[-1], False, name=f"layer{number}")(sum(others, first)))
        return outputs[-1].mean((1, 2))


def random_sources(random, layers):
    """Links that cross as they like. Every layer is read by a later one."""
    sources = [{int(random.integers(max(0, number - 3), number + 1))} for number in range(layers)]
    for number in range(1, layers):
        if not any(number in later for later in sources) or random.random() < 0.2:
            sources[random.integers(number, min(layers, number + 8))].add(number)
    return tuple(tuple(sorted(each)) for each in sources)
