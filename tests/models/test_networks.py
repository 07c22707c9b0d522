"""What is particular to single networks and options."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from cnnlab.layers import TableConv, class_codes
from cnnlab.models import activations, count, create_model
from cnnlab.models.parts import halve

KEY = jax.random.key(0)
# Table I of the LeNet-5 paper: a row for each map of S2, a column for each map of C3.
C3 = np.array(
    [
        [mark == "X" for mark in row]
        for row in (
            "X...XXX..XXXX.XX",
            "XX...XXX..XXXX.X",
            "XXX...XXX..X.XXX",
            ".XXX..XXXX..X.XX",
            "..XXX..XXXX.XX.X",
            "...XXX..XXXX.XXX",
        )
    ]
)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def random_variables(model, images, scale=0.2):
    return jax.tree.map(lambda leaf: scale * noise(*leaf.shape), jax.eval_shape(model.init, KEY, images))


def test_lenet5_is_the_network_of_the_paper():
    model, images = create_model("lenet5"), noise(2, 28, 28, 1)
    params = random_variables(model, images)["params"]
    c3 = np.zeros((5, 5, 16, 6))
    c3[:, :, C3.T] = params["c3"]["kernel"]

    def squash(x, name):
        return 1.7159 * np.tanh(2 / 3 * (x + params[name]["bias"]))

    def convolve(x, kernel):
        return np.einsum("nhwcij,ijcf->nhwf", sliding_window_view(x, (5, 5), (1, 2)), kernel)

    def subsample(x, name):
        sums = x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]
        return squash(sums * params[name]["scale"], name)

    x = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=-0.1)
    x = subsample(squash(convolve(x, params["c1"]["kernel"]), "c1"), "s2")
    x = subsample(squash(convolve(x, c3.swapaxes(2, 3)), "c3"), "s4")
    x = squash(convolve(x, params["c5"]["kernel"]), "c5")
    x = squash(x.reshape(2, 120) @ params["f6"]["kernel"], "f6")
    expected = -np.square(x[:, None] - class_codes(10)).sum(-1)
    assert_allclose(jax.jit(model.apply)({"params": params}, images), expected, rtol=1e-4)


def test_cut_links_have_no_effect_and_get_no_gradient():
    layer = TableConv(16, 5, padding=0, table=tuple(tuple(np.flatnonzero(column)) for column in C3.T))
    maps = noise(1, 5, 5, 6)
    variables = random_variables(layer, maps)
    assert variables["params"]["kernel"].shape == (5, 5, 60)
    jacobian = jax.jit(jax.jacrev(lambda x: layer.apply(variables, x).ravel()))(maps)
    assert np.array_equal(np.any(np.asarray(jacobian), axis=(1, 2, 3)).T, C3)


@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [
        ("lenet5", {"full_c3": True}, 60_000 + 36 * 25),
        ("lenet5", {"pooling": "max", "output": "linear"}, 60_000 - 44 + 850),
        ("lenet5_modern", {"full_c3": False, "normalization": "batch"}, 61_706 - 900 + 22),
        ("lenet5_modern", {"weight_sharing": False}, 61_706 + 783 * 156 + 99 * 2_416),
        ("net5", {"weight_sharing": False}, 5_194),  # A weight for each link.
        ("softmax", {"bias": False}, 7_840),
    ],
)
def test_options_change_the_parameters_as_they_should(name, options, parameters):
    assert count(create_model(name, **options), (28, 28, 1)).parameters == parameters


@pytest.mark.parametrize("size", [6, 7])
def test_every_kind_of_pooling_gives_the_same_size(size):
    class Pools(nn.Module):
        @nn.compact
        def __call__(self, x):
            return {kind: halve(x, kind, kind)[0, :, :, 0] for kind in ("max", "mean", "overlapping", "none")}

    x = noise(size, size)
    pooled = jax.jit(Pools().apply)({}, x[None, :, :, None])
    blocks = x[:6, :6].reshape(3, 2, 3, 2)
    assert_allclose(pooled["max"], blocks.max((1, 3)))
    assert_allclose(pooled["mean"], blocks.mean((1, 3)), atol=1e-6)
    assert_allclose(pooled["none"], blocks[:, 1, :, 1])
    assert_allclose(
        pooled["overlapping"], [[x[i : i + 3, j : j + 3].max() for j in (0, 2, 4)] for i in (0, 2, 4)]
    )


def test_the_1998_initialisation_divides_by_each_units_own_fan_in():
    model = create_model("lenet5", init="paper", printed_init=True)
    params = jax.jit(model.init)(KEY, noise(1, 32, 32, 1))["params"]
    c3 = np.asarray(params["c3"]["kernel"])
    weights = {25: params["c1"]["kernel"], 75: c3[..., :18], 100: c3[..., 18:54], 150: c3[..., 54:]}
    weights |= {4: params["s4"]["scale"], 400: params["c5"]["kernel"], 120: params["f6"]["kernel"]}
    for fan_in, values in weights.items():
        assert 0.8 < np.abs(np.asarray(values)).max() * fan_in / 2.4 <= 1.0001


@pytest.mark.slow
def test_alexnets_initialisation_lifts_the_biases_that_the_paper_names():
    model = create_model("alexnet", 10, 32, 1 / 8, init="paper")
    params = jax.device_get(jax.jit(model.init)(KEY, noise(1, 32, 32, 3))["params"])
    assert {name for name in params if params[name]["bias"].all()} == {
        "conv2",
        "conv4",
        "conv5",
        "fc6",
        "fc7",
    }
    assert params["conv3"]["kernel"].std() == pytest.approx(0.01, rel=0.05)


@pytest.mark.slow
def test_googlenet_sows_two_auxiliary_logits_in_training_only():
    model, images = create_model("googlenet", 3, 32, 0.01), noise(2, 32, 32, 1)

    def sown():
        variables = model.init(KEY, images, train=False)
        options = {"rngs": {"dropout": KEY}, "mutable": "auxiliary"}
        return [model.apply(variables, images, train=train, **options)[1] for train in (True, False)]

    training, evaluation = jax.eval_shape(sown)
    assert [leaf.shape for leaf in jax.tree.leaves(training)] == [(2, 3), (2, 3)]
    assert not jax.tree.leaves(evaluation)


@pytest.mark.parametrize("name", ["densenet40", pytest.param("resnet20", marks=pytest.mark.slow)])
def test_rematerialisation_changes_no_activation(name):
    stored, recomputed = (create_model(name, width=0.2, blocks=[2], remat=remat) for remat in (False, True))
    images = noise(2, 4, 4, 1)
    variables = jax.tree.map(np.abs, random_variables(stored, images))
    a, b = jax.jit(lambda x: [activations(model, variables, x) for model in (stored, recomputed)])(images)
    assert list(a) == list(b)
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-5), a, b)


def test_activations_keep_the_order_of_the_calls_under_jit():
    model, images = create_model("lenet5"), noise(1, 32, 32, 1)
    named = jax.eval_shape(jax.jit(lambda x: activations(model, model.init(KEY, x), x)), images)
    assert list(named) == ["c1", "s2", "c3", "s4", "c5", "f6", "head"]
    assert named["c3"].shape == (1, 10, 10, 16)
