"""The graph that tracing finds, against the papers' figures and modules that are wired by hand."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cnnlab.analysis.stages import find_stages
from cnnlab.analysis.structure import find_nodes
from cnnlab.analysis.summary import summarize_layers
from cnnlab.models import create_model, describe, list_models
from cnnlab.models.tracing import trace
from cnnlab.report.diagram import draw_traced
from tests.analysis.graphs import Gated, Wired, random_sources


def nodes_of(model, shape=(32, 32, 3)):
    return find_nodes(trace(model, shape))


def label(node):
    return node.path or node.operation


def links(nodes):
    return [(label(node), [label(source) for source in node.inputs]) for node in nodes]


def module(function):
    class Function(nn.Module):
        @nn.compact
        def __call__(self, x):
            return function(x)

    return Function()


def test_lenet5_is_the_chain_of_its_papers_figure():
    nodes = nodes_of(create_model("lenet5"), (32, 32, 1))
    assert [(label(node), node.operation, node.window, node.shape) for node in nodes] == [
        ("image", "image", (), (32, 32, 1)),
        ("c1", "conv", (5, 5), (28, 28, 6)),
        ("s2", "mean pool", (2, 2), (14, 14, 6)),
        ("c3", "conv", (5, 5), (10, 10, 16)),
        ("s4", "mean pool", (2, 2), (5, 5, 16)),
        ("c5", "conv", (5, 5), (1, 1, 120)),
        ("f6", "dense", (), (84,)),
        ("head", "RBF", (), (10,)),
    ]
    assert [node.inputs for node in nodes[1:]] == [[node] for node in nodes[:-1]]


def test_googlenet_has_nine_modules_of_four_branches():
    nodes = nodes_of(create_model("googlenet"), (224, 224, 3))
    joins = [node for node in nodes if node.kind == "concatenate"]
    assert [join.shape[-1] for join in joins] == [256, 480, 512, 512, 512, 528, 832, 832, 1024]
    for join in joins:
        assert [end.window[0] for end in join.inputs] == [1, 3, 5, 1]
        starts = [join.inputs[0], *(end.inputs[0] for end in join.inputs[1:])]
        assert [start.name for start in starts] == ["conv1", "reduce3", "reduce5", "pool"]
        assert len({start.inputs[0] for start in starts}) == 1
    assert not any(node.path.startswith("aux") for node in nodes)


@pytest.mark.parametrize("options", [{}, {"remat": True}, {"normalization": "group", "activation": "gelu"}])
def test_resnet20_has_nine_shortcuts_of_which_two_change_size(options):
    sums = [node for node in nodes_of(create_model("resnet20", **options)) if node.kind == "add"]
    for node in sums:
        shortcut, residual = node.inputs
        assert residual.inputs[0].inputs == [shortcut]
    assert [bool(node.resized) for node in sums] == [False] * 3 + [True, False, False] * 2


def test_resnet152_folds_to_the_papers_table():
    nodes = nodes_of(create_model("resnet152"), (224, 224, 3))
    stages = find_stages(nodes)
    blocks = [stage for stage in stages if stage.nodes[-1].kind == "add"]
    assert [stage.times for stage in blocks] == [1, 2, 1, 7, 1, 35, 1, 2]
    assert [stage.nodes[-1].inputs[0].name for stage in blocks[::2]] == ["projection"] * 4
    assert sum(stage.times * len(stage.nodes) for stage in stages) == len(nodes)


@pytest.mark.parametrize("remat", [False, True], ids=["joined at once", "kept in a list"])
def test_dense_blocks_fold_however_they_are_concatenated(remat):
    nodes = nodes_of(create_model("densenet40", blocks=(19, 5), remat=remat))
    repeats = [stage for stage in find_stages(nodes) if stage.times > 1]
    assert [(stage.times, stage.nodes[-1].shape[-1], stage.last[-1].shape[-1]) for stage in repeats] == [
        (19, 16 + 12, 16 + 19 * 12),
        (5, 16 + 20 * 12, 16 + 24 * 12),
    ]


def test_a_plain_network_folds_by_whole_blocks():
    stages = find_stages(nodes_of(create_model("plain44")))[1:-2]
    assert [(stage.times, len(stage.nodes)) for stage in stages] == [(1, 1), (7, 2), *[(1, 2), (6, 2)] * 2]


def test_a_layer_that_shrinks_the_image_stays_when_padding_restores_the_size():
    nodes = nodes_of(create_model("lenet1"), (28, 28, 1))[1:4]
    assert [(label(node), node.shape[0]) for node in nodes] == [("reduce", 16), ("pad", 28), ("c1", 24)]


def test_two_poolings_of_the_same_maps_are_two_branches():
    nodes = nodes_of(module(lambda x: jnp.concatenate([x.mean((1, 2)), x.max((1, 2))], -1)))
    assert links(nodes[1:]) == [("mean", ["image"]), ("max", ["image"]), ("concatenate", ["mean", "max"])]


def test_repeats_of_several_layers_fold_and_unequal_layers_do_not():
    def separable(x):
        for _ in range(20):
            x = nn.Conv(3, (1, 1))(nn.Conv(3, (3, 3), feature_group_count=3)(x))
        return nn.Conv(3, (5, 5))(nn.Conv(4, (5, 5))(x))

    stages = find_stages(nodes_of(module(separable)))
    assert [(stage.times, [node.operation for node in stage.nodes]) for stage in stages[1:]] == [
        (20, ["depthwise", "conv"]),
        (1, ["conv"]),
        (1, ["conv"]),
    ]


def test_a_users_branches_and_gate():
    assert links(nodes_of(Gated())) == [
        ("image", []),
        ("stem", ["image"]),
        ("max pool", ["stem"]),
        ("mixed/near", ["max pool"]),
        ("mixed/narrow", ["max pool"]),
        ("mixed/far", ["mixed/narrow"]),
        ("concatenate", ["mixed/near", "mixed/far"]),
        ("mean", ["concatenate"]),
        ("mixed/gate/squeeze", ["mean"]),
        ("mixed/gate/excite", ["mixed/gate/squeeze"]),
        ("multiply", ["concatenate", "mixed/gate/excite"]),
        ("add", ["max pool", "multiply"]),
        ("mean", ["add"]),
        ("head", ["mean"]),
    ]


@pytest.mark.parametrize(
    ("function", "operation", "shape"),
    [
        (lambda x: jax.image.resize(x, (1, 16, 16, 3), "bilinear"), "resize", (16, 16, 3)),
        (lambda x: jnp.pad(x, ((0, 0), (1, 1), (2, 2), (0, 0))), "pad", (10, 12, 3)),
        (lambda x: x[:, 2:6], "slice", (4, 8, 3)),
        (lambda x: x.sum(-1, keepdims=True), "sum", (8, 8, 1)),
        (lambda x: x.max((1, 2), keepdims=True), "max", (1, 1, 3)),
        (lambda x: nn.avg_pool(x, (2, 2), (2, 2)), "mean pool", (4, 4, 3)),
        (lambda x: nn.ConvTranspose(2, (2, 2), (2, 2))(x), "up-conv", (16, 16, 2)),
        (lambda x: nn.ConvLocal(2, (3, 3), padding="VALID")(x), "local", (6, 6, 2)),
    ],
)
def test_each_change_of_size_is_one_node(function, operation, shape):
    _, node, _ = nodes_of(module(lambda x: nn.Conv(1, (1, 1))(function(x))), (8, 8, 3))
    assert (node.operation, node.shape) == (operation, shape)


@pytest.mark.parametrize("seed", range(5))
def test_any_wiring_is_found(seed):
    def layers_behind(node):
        if node.kind == "add":
            return [number for source in node.inputs for number in layers_behind(source)]
        return [int(node.name.removeprefix("layer") or 0)]

    sources = random_sources(np.random.default_rng(seed), 25)
    layers = [node for node in nodes_of(Wired(sources)) if node.kind == "dense"]
    assert tuple(tuple(layers_behind(layer.inputs[0])) for layer in layers) == sources


@pytest.mark.slow
@pytest.mark.parametrize("name", list_models())
def test_the_picture_and_the_table_have_the_same_weighted_layers(name):
    traced = trace(create_model(name), describe(name).image_shape)
    rows = [(row.name, row.output_shape[-1]) for row in summarize_layers(traced) if row.multiply_adds]
    nodes = [node for node in find_nodes(traced) if node.kind in ("convolution", "dense")]
    assert [(node.path, node.shape[-1]) for node in nodes] == rows
    assert ">head<" in draw_traced(traced, name).svg()
