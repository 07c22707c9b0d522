"""From a network back to its entry of the catalog, and what that entry says."""

import flax.linen as nn
import pytest

from cnnlab.errors import UsageError
from cnnlab.models import (
    BasicBlock,
    Bottleneck,
    CifarResNet,
    changed_options,
    create_model,
    describe,
    identify,
    list_models,
)
from cnnlab.report.networks import catalog_grid


class MyBottleneck(Bottleneck):
    pass


class MyBlock(BasicBlock):
    pass


UNLISTED = ["resnet8", "resnet1202", "plain14", "plain50", "densenet264", "densenet10", "densenet_bc22"]
UNLISTED += ["preact_resnet8", "preact_resnet1001", "wrn10_1", "wrn28_2"]


@pytest.mark.parametrize("name", [*list_models(), *UNLISTED])
def test_a_named_network_is_itself(name):
    model = create_model(name, num_classes=3, dtype="bfloat16")
    assert (identify(model).name, changed_options(model)) == (name, {})


@pytest.mark.parametrize(
    ("name", "options", "nearest", "changed"),
    [
        ("resnet20", {"width": 0.5}, "resnet20", {"width": 0.5}),
        ("resnet20", {"blocks": [1, 1, 1]}, "resnet8", {}),
        ("resnet20", {"shortcut": "none"}, "plain20", {}),
        ("resnet8", {"shortcut": "B"}, "resnet8", {"shortcut": "B"}),
        ("resnet20", {"blocks": [8, 8, 8]}, "resnet44", {"blocks": (8, 8, 8)}),  # resnet50 is another.
        ("resnet20", {"blocks": [500]}, "resnet1202", {"blocks": (500,)}),
        ("resnet18", {"image_size": 32, "init": "paper"}, "resnet18", {"form": "small", "init": "paper"}),
        ("vgg11", {"normalization": "batch"}, "vgg11_bn", {}),
        ("vgg16_c", {"normalization": "batch"}, "vgg16_c", {"normalization": "batch"}),
        ("mlp", {"hidden": 300, "width": 2}, "mlp300", {}),
        ("resnet20", {"activation": nn.relu, "block": BasicBlock}, "resnet20", {}),
        (
            "resnet20",
            {"activation": nn.swish, "normalization": nn.GroupNorm},
            "resnet20",
            {"activation": "silu", "normalization": "group"},
        ),
        ("resnet20", {"activation": nn.elu}, "resnet20", {"activation": nn.elu}),
        ("resnet34", {"block": Bottleneck}, "resnet50", {}),
        ("resnet50", {"block": BasicBlock}, "resnet34", {}),
        ("resnet50", {"block": MyBottleneck}, "resnet50", {"block": MyBottleneck}),
        ("resnet18", {"block": MyBottleneck}, "resnet18", {"block": MyBottleneck}),
        ("resnet101", {"block": MyBlock}, "resnet101", {"block": MyBlock}),
        ("wrn28_10", {"widening": 2}, "wrn28_2", {}),
        ("wrn28_10", {"dropout": 0.3}, "wrn28_10", {"dropout": 0.3}),
        ("preact_resnet110", {"bottleneck": True, "shortcut": "B"}, "preact_resnet164", {}),
        ("se_resnet50", {"block": MyBlock}, "se_resnet50", {"block": MyBlock}),
        ("softmax", {"init": "paper"}, "softmax", {"init": "paper"}),
    ],
)
def test_a_changed_network_is_rebuilt_from_its_nearest_entry(name, options, nearest, changed):
    model = create_model(name, 7, **options)
    assert (identify(model).name, changed_options(model)) == (nearest, changed)
    assert create_model(nearest, 7, **changed) == model


def test_a_subclass_is_identified_without_its_own_fields():
    class Mine(CifarResNet):
        gate: str = "soft"

    assert (identify(Mine()).name, changed_options(Mine(gate="hard"))) == ("resnet20", {})


def test_other_modules_have_no_entry():
    assert identify(nn.Dense(3)) is None
    with pytest.raises(UsageError, match="Dense is no network of the catalog"):
        changed_options(nn.Dense(3))


def test_networks_without_shared_weights_are_not_convolutional():
    others = {name for name in list_models() if not describe(name).convolutional}
    assert others == {"softmax", "mlp", "mlp300", "net1", "net2", "net3"}


def test_every_published_figure_is_listed_with_its_source_and_protocol():
    infos = [describe(name) for name in list_models()]
    assert all(bool(info.published) == bool(info.source) == bool(info.protocol) for info in infos)
    assert sum(info.source == "torchvision" for info in infos) == 8
    rows = {row[0]: row[-3:] for row in catalog_grid(infos, {}, None).rows}
    assert rows["resnet18"] == ["imagenet2012 30.242", "torchvision", "one crop"]
    assert rows["plain18"] == ["imagenet2012 27.94", "He et al. (2015)", "10 crops"]
