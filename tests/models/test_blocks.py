"""The blocks alone, and users' blocks in the networks."""

import re
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cnnlab import models
from cnnlab.errors import UsageError
from cnnlab.models import BasicBlock, CifarResNet, activations, count, create_model

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(1, size=(4, 8, 8, 3)).astype(np.float32)


class Bare(nn.Module):
    features: int
    strides: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(self.features, (1, 1), self.strides, name="conv")(x)
        return nn.BatchNorm(not train, name="norm")(x)


class ModeAsField(nn.Module):
    features: int
    strides: int
    deterministic: bool

    def setup(self):
        self.norm = nn.BatchNorm(self.deterministic)

    def __call__(self, x):
        return self.norm(x)


class Forwarding(Bare):
    def __call__(self, x, **keywords):
        return super().__call__(x, **keywords)


class UnknownMode(Bare):
    def __call__(self, x, learning=False):
        return super().__call__(x, learning)


class Gated(Bare):
    gate: float


class NewMaps(nn.Module):
    growth: int

    @nn.compact
    def __call__(self, x):
        return nn.Conv(self.growth, (1, 1))(x)


class OneBranch(nn.Module):
    features: tuple[int, ...]

    @nn.compact
    def __call__(self, x):
        return nn.Conv(self.features[0], (1, 1))(x)


def tiny(**fields):
    return CifarResNet(blocks=(1, 1), width=0.25, **fields)


def settings_seen(network, kind):
    """The first block of this class that the network builds."""
    seen = []

    def note(call, args, kwargs, context):
        if isinstance(context.module, kind):
            seen.append(context.module)
        return call(*args, **kwargs)

    with nn.intercept_methods(note):
        jax.eval_shape(network.init, KEY, IMAGES)
    return seen[0]


def test_the_se_resnet_of_the_manual_adds_two_dense_layers_to_each_block(tmp_path):
    page = (Path(__file__).parents[2] / "docs/blocks.md").read_text(encoding="utf-8")
    (tmp_path / "se_resnet.py").write_text(
        re.search(r"```python\n(# se_resnet.py\n.*?)```", page, re.DOTALL)[1]
    )
    network = runpy.run_path(tmp_path / "se_resnet.py")["SEResNet"]()
    gates = sum((maps + 1) * (maps // 4) + (maps // 4 + 1) * maps for maps in (16, 32, 64))
    assert count(network, (32, 32, 3)).parameters == 269_722 + 3 * gates
    assert models.identify(network).name == "resnet20"


@pytest.mark.parametrize(
    ("block", "channels", "parameters", "shape"),
    [
        (BasicBlock(16), 16, 2 * (9 * 16 * 16 + 32), (8, 8, 16)),
        (BasicBlock(8, strides=2), 4, 9 * 4 * 8 + 9 * 8 * 8 + 4 * 8 + 3 * 16, (4, 4, 8)),
        (models.Bottleneck(64), 256, 70_400, (8, 8, 256)),
        (models.DenseLayer(), 64, 128 + 64 * 128 + 256 + 9 * 128 * 32, (8, 8, 32)),
        (models.DenseBlock(1), 64, 128 + 64 * 128 + 256 + 9 * 128 * 32, (8, 8, 96)),
        (models.Transition(4), 8, 16 + 8 * 4, (4, 4, 4)),
        (models.Inception(), 192, 163_696, (8, 8, 256)),
        (models.AuxiliaryHead(10), 8, 9 * 128 + 513 * 1024 + 1025 * 10, (10,)),
    ],
)
def test_a_block_works_alone(block, channels, parameters, shape):
    output, variables = jax.eval_shape(block.init_with_output, KEY, np.zeros((1, 8, 8, channels), np.float32))
    assert output.shape[1:] == shape
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters


@pytest.mark.parametrize(
    ("block", "remat"), [(Bare, False), (Bare, True), (ModeAsField, True), (Forwarding, False)]
)
def test_a_users_block_follows_the_mode(block, remat):
    network = tiny(block=block, remat=remat)

    @jax.jit
    def running_means():
        variables = network.init(KEY, IMAGES)
        states = [
            network.apply(variables, IMAGES, train, mutable="batch_stats")[1] for train in (True, False)
        ]
        return [state["batch_stats"]["conv3_1"]["norm"]["mean"] for state in states]

    in_training, in_evaluation = running_means()
    assert np.any(in_training) and not np.any(in_evaluation)


@pytest.mark.parametrize(
    ("name", "block", "path", "kernel"),
    [
        ("resnet50", Bare, ("conv5_3", "conv"), (1, 1, 128, 128)),
        ("resnet8", Bare, ("conv4_1", "conv"), (1, 1, 8, 16)),
        ("densenet121", NewMaps, ("block1", "layer2", "Conv_0"), (1, 1, 24, 8)),
        ("densenet10", NewMaps, ("block1", "layer2", "Conv_0"), (1, 1, 7, 3)),
        ("googlenet", OneBranch, ("inception_3b", "Conv_0"), (1, 1, 16, 32)),
    ],
)
def test_every_family_takes_a_block_with_only_the_required_fields(name, block, path, kernel):
    network = create_model(name, 5, 32, 0.25, block=block)
    logits, variables = jax.eval_shape(network.init_with_output, KEY, np.zeros((2, 32, 32, 3), np.float32))
    layer = variables["params"]
    for key in path:
        layer = layer[key]
    assert (logits.shape, layer["kernel"].shape) == ((2, 5), kernel)


@pytest.mark.parametrize("remat", [False, True])
def test_a_block_without_a_dtype_computes_in_the_networks_precision(remat):
    network = tiny(block=Bare, dtype="bfloat16", remat=remat)
    named = jax.eval_shape(lambda: activations(network, network.init(KEY, IMAGES), IMAGES))
    assert {named[f"conv2_1/{layer}"].dtype for layer in ("conv", "norm")} == {jnp.dtype("bfloat16")}


def test_a_blocks_own_choice_stands_until_the_network_is_told_otherwise():
    class Smooth(BasicBlock):
        activation = "gelu"

    block = settings_seen(tiny(block=Smooth), Smooth)
    assert (block.activation, block.shortcut) == ("gelu", "A")
    assert settings_seen(tiny(block=Smooth, activation="tanh"), Smooth).activation == "tanh"
    assert settings_seen(tiny(block=partial(BasicBlock, shortcut="C")), BasicBlock).shortcut == "C"
    assert settings_seen(tiny(block=Smooth, normalization="none"), Smooth).branch_scale == 2**-0.5


class WithPair(nn.Module):
    features: int
    strides: tuple[int, int]

    @nn.compact
    def __call__(self, x):
        y = nn.Conv(self.features, (3, 3), self.strides)(x)
        return y + (x if self.strides == (1, 1) else nn.Conv(self.features, (1, 1), self.strides)(x))


class WithDefaultPair(WithPair):
    strides: object = (1, 1)


@pytest.mark.parametrize("block", [WithPair, WithDefaultPair])
def test_a_block_that_declares_its_strides_as_a_pair_gets_one(block):
    shapes = jax.eval_shape(create_model("resnet20", block=block).init, KEY, IMAGES)["params"]
    assert sum("Conv_1" in layer for layer in shapes.values()) == 2


def test_a_named_activation_reaches_a_block_as_a_function():
    class Calling(Bare):
        activation: Callable = nn.relu

    assert_allclose(
        settings_seen(tiny(block=Calling, activation="tanh"), Calling).activation(1.0), np.tanh(1), 1e-6
    )


def test_a_subclass_may_set_its_block_without_an_annotation():
    class Mine(CifarResNet):
        block = partial(Gated, gate=0.5)

    assert settings_seen(Mine(), Gated).gate == 0.5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet8", {"block": nn.Dense}, "has no field strides.* fields features, strides"),
        ("densenet10", {"block": Bare}, "has no field growth and needs a value for features"),
        ("googlenet", {"block": NewMaps}, "has no field features"),
        ("resnet8", {"block": Gated}, "needs a value for gate"),
        ("resnet8", {"block": partial(Bare, gate=1)}, "has no field gate"),
        ("resnet8", {"block": partial(Bare, 8)}, "fixes features"),
        ("resnet8", {"block": UnknownMode}, "takes learning, but no mode"),
        ("resnet8", {"block": BasicBlock(8)}, "cannot be an instance of BasicBlock"),
        ("resnet8", {"block": "basic"}, "cannot be a name.*block = MyBlock"),
        ("resnet8", {"block": Bare, "activation": "gelu"}, "no field activation"),
        ("resnet8", {"block": Bare, "normalization": "group"}, "no field normalization"),
        ("resnet8", {"block": Bare, "init": "paper"}, "no field kernel_init"),
        ("resnet8", {"block": Bare, "version": "v1.5"}, "no field version"),
        ("resnet8", {"block": Bare, "shortcut": "B"}, "no field shortcut"),
        ("plain20", {"block": Bare}, "shortcut='none' cannot reach"),
        ("resnet8", {"block": Bare, "bottleneck": True}, "both choose the block"),
        ("resnet8", {"block": partial(BasicBlock, shortcut="C"), "shortcut": "B"}, "contradicts"),
        ("wrn10_1", {"block": Bare, "dropout": 0.3}, "no field dropout"),
        ("resnext50", {"block": BasicBlock, "cardinality": 8}, "no field cardinality"),
        ("densenet10", {"block": NewMaps, "dropout": 0.1}, "no field dropout"),
        ("googlenet", {"block": OneBranch, "normalization": "batch"}, "no field normalization"),
        ("googlenet", {"block": OneBranch, "variant": "torchvision"}, "no field large_size"),
    ],
)
def test_a_block_that_does_not_fit_is_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        create_model(name, **options)


def test_a_block_that_returns_the_wrong_thing_is_told_so():
    class Joining(NewMaps):
        def __call__(self, x):
            return jnp.concatenate([x, super().__call__(x)], axis=-1)

    class Pair(Bare):
        def __call__(self, x):
            return x, x

    with pytest.raises(UsageError, match="only its new maps"):
        count(create_model("densenet10", block=Joining), (8, 8, 3))
    with pytest.raises(UsageError, match=r"Pair must return .* not a tuple"):
        count(tiny(block=Pair), (8, 8, 3))
