"""NiN, ZFNet and the later residual networks against their papers, written out in NumPy."""

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from cnnlab.models import ResNeXtBlock, create_model
from cnnlab.report.summary import summarize

IMAGES = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)


def random_variables(model, inputs):
    random = np.random.default_rng(1)

    def draw(path, leaf):
        if path[-1].key in ("scale", "var"):
            return random.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        deviation = (2 / np.prod(leaf.shape[:-1])) ** 0.5 if leaf.ndim > 1 else 0.2
        return random.normal(0, deviation, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, jax.eval_shape(model.init, jax.random.key(0), inputs))


def relu(x):
    return np.maximum(x, 0)


def conv(x, kernel, stride=1):
    side = len(kernel)
    padded = np.pad(x, [(0, 0), *[(side // 2, side // 2)] * 2, (0, 0)])
    windows = sliding_window_view(padded, (side, side), (1, 2))[:, ::stride, ::stride]
    return np.einsum("nhwcij,ijcf->nhwf", windows, kernel)


def norm(x, params, statistics):
    return (x - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5) * params["scale"] + params["bias"]


def test_nin_averages_one_rectified_map_for_each_class():
    model = create_model("nin", 7, width=1 / 16)
    variables = random_variables(model, IMAGES)
    x = IMAGES
    for name in ["conv1", "cccp1", "cccp2", "conv2", "cccp3", "cccp4", "conv3", "cccp5", "head"]:
        x = relu(conv(x, variables["params"][name]["kernel"]) + variables["params"][name]["bias"])
        if name in ("cccp2", "cccp4"):
            padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
            x = sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max((4, 5))
    assert x.shape == (2, 2, 2, 7) and 0 < np.mean(x == 0) < 1
    assert_allclose(jax.jit(model.apply)(variables, IMAGES), x.mean((1, 2)), atol=1e-4)


def test_zfnet_has_the_maps_of_the_papers_figure():
    shapes = {row.name: row.output_shape for row in summarize(create_model("zfnet"), (224, 224, 3))}
    assert [shapes[name] for name in ("conv1", "pool1", "conv2", "pool2", "conv4", "pool5")] == [
        (110, 110, 96),
        (55, 55, 96),
        (26, 26, 256),
        (13, 13, 256),
        (13, 13, 384),
        (6, 6, 256),
    ]
    assert list(shapes)[:3] == ["conv1", "pool1", "lrn1"]


@pytest.mark.parametrize(
    ("name", "layers"), [("preact_resnet20", 2), ("preact_resnet164", 3), ("wrn16_4", 2)]
)
def test_a_preactivation_network_has_nothing_between_its_sums(name, layers):
    model = create_model(name, 7, width=0.25, blocks=(2, 1))
    variables = random_variables(model, IMAGES)
    params, statistics = variables["params"], variables["batch_stats"]

    x = conv(IMAGES, params["conv1"]["kernel"])
    for block, stride in ("conv2_1", 1), ("conv2_2", 1), ("conv3_1", 2):
        own, own_statistics = params[block], statistics[block]
        activated = relu(norm(x, own["norm1"], own_statistics["norm1"]))
        y = conv(activated, own["conv1"]["kernel"], stride)
        for i in range(2, layers + 1):
            y = conv(relu(norm(y, own[f"norm{i}"], own_statistics[f"norm{i}"])), own[f"conv{i}"]["kernel"])
        if name != "preact_resnet20" and x.shape != y.shape:
            x = conv(activated, own["projection"]["kernel"], stride)
        elif stride == 2:
            x = np.pad(x[:, ::2, ::2], [(0, 0)] * 3 + [(0, x.shape[-1])])
        elif block == "conv2_1":  # The first activation comes before the paths split.
            x = activated
        x = x + y
    features = relu(norm(x, params["norm"], statistics["norm"])).mean((1, 2))
    logits = features @ params["head"]["kernel"] + params["head"]["bias"]
    assert_allclose(jax.jit(model.apply)(variables, IMAGES), logits, atol=1e-4)


def test_a_resnext_block_is_a_sum_of_separate_paths():
    """The paper's Figure 3(a), which it shows to equal the grouped convolution of 3(c)."""
    block = ResNeXtBlock(2, cardinality=3, path_width=64, normalization="none")
    x = np.random.default_rng(2).normal(size=(2, 4, 4, 8)).astype(np.float32)
    variables = random_variables(block, x)
    first, middle, last = (variables["params"][f"conv{i}"] for i in (1, 2, 3))
    total = x + last["bias"]
    for path in slice(0, 2), slice(2, 4), slice(4, 6):
        y = relu(conv(x, first["kernel"][..., path]) + first["bias"][path])
        y = relu(conv(y, middle["kernel"][..., path]) + middle["bias"][path])
        total += conv(y, last["kernel"][:, :, path])
    assert_allclose(jax.jit(block.apply)(variables, x), relu(total), atol=1e-4)
