"""The fields of the networks: what they take, and what is refused however a network is constructed."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest

from cnnlab import models
from cnnlab.errors import UsageError
from cnnlab.layers.arguments import field_defaults
from cnnlab.models import VGG, CifarResNet, create_model, describe, list_models

KEY = jax.random.key(0)


class Mine(CifarResNet):
    normalization: str = "batch"
    pooling: str = "blur"


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: VGG(pooling="Max"), "Did you mean 'max'"),
        (lambda: CifarResNet(normalization="batchnorm"), "Did you mean 'batch'"),
        (lambda: CifarResNet(normalization="lrn"), "Choices: none, batch, group, layer"),
        (lambda: Mine(normalization="batchnorm"), "Did you mean 'batch'"),
        (lambda: VGG().clone(dropout=1.5), "rate from 0"),
        (lambda: VGG(dtype=None), "Unknown dtype"),
        (lambda: VGG(width=1e30), "up to 1,000"),
        (lambda: models.BasicBlock(8, shortcut="b"), "Unknown shortcut"),
        (lambda: models.ModernLeNet5(weight_sharing=False, full_c3=False), "needs shared weights"),
        (lambda: CifarResNet(blocks=(1000, 1000, 1)), "add up to at most 2000"),
        (lambda: models.DenseNet(blocks=(10**12,)), "at most 10,000,000"),
        (lambda: CifarResNet(blocks=(1,) * 13), "up to 12 stages"),
        (lambda: models.MLP(hidden=range(1, 10**9)), "at most 2000"),
        (lambda: VGG(activation=nn.PReLU()), "not an instance"),
        (lambda: VGG(activation=lambda x, slope: x), r"called as f\(maps\)"),
        (lambda: VGG(normalization=nn.LayerNorm()), "not an instance"),
        (lambda: VGG(normalization=lambda: nn.LayerNorm()), "give its class"),
        (lambda: VGG(normalization=lambda train: nn.BatchNorm(not train)), "give its class"),
        (lambda: VGG(normalization=partial(nn.BatchNorm, True)), "Leave use_running_average out"),
        (lambda: VGG(normalization=partial(nn.GroupNorm, groups=2)), "Did you mean 'num_groups'"),
        (lambda: VGG(normalization=nn.WeightNorm), "needs layer_instance"),
    ],
)
def test_a_wrong_field_is_refused_at_construction(construct, message):
    with pytest.raises(UsageError, match=message):
        construct()


def test_every_field_of_every_catalog_class_is_checked_and_the_class_is_exported():
    for network in {describe(name).network for name in list_models()}:
        assert list(network.checked_fields) == list(field_defaults(network))
        assert getattr(models, network.__name__) is network


def test_the_fields_that_a_subclass_adds_are_its_own():
    assert Mine(pooling="Anything").pooling == "Anything"


def test_spellings_of_one_network_are_equal():
    spelled = CifarResNet(blocks=[3, 3, 3], activation=jax.nn.relu, dtype="float32", width=1)
    assert spelled == create_model("resnet20") and hash(spelled) == hash(create_model("resnet20"))


@pytest.mark.parametrize("name", ["lenet5_modern", "alexnet", "vgg11", "googlenet", "resnet8", "densenet10"])
def test_a_callable_takes_the_place_of_every_batch_norm_and_activation(name):
    def variables(**options):
        network = create_model(name, 3, 32, 0.125, **options)
        return jax.eval_shape(network.init, KEY, np.zeros((1, 32, 32, 1), np.float32))

    ours = variables(normalization="batch")
    assert variables(normalization=nn.BatchNorm) == ours
    assert variables(normalization="group", activation=nn.elu) == {"params": ours["params"]}

    network = create_model(name, 3, 32, 0.125, activation=nn.PReLU)
    program = jax.make_jaxpr(network.init_with_output)(KEY, np.zeros((1, 32, 32, 1), np.float32))
    assert "name=relu" not in str(program)
    assert "name=relu" in str(
        jax.make_jaxpr(network.clone(activation="relu").init_with_output)(KEY, np.zeros((1, 32, 32, 1)))
    )
