"""Layer tables against the papers, and receptive fields against the support of the derivative."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cnnlab.layers import Conv
from cnnlab.models import activations, count, create_model, describe
from cnnlab.report.summary import summarize

KEY = jax.random.key(0)


def test_lenet5_has_the_table_of_its_paper():
    rows = summarize(create_model("lenet5"), (32, 32, 1))
    assert [
        (r.name, r.output_shape, r.units, r.parameters, r.connections, r.receptive_field[0]) for r in rows
    ] == [
        ("c1", (28, 28, 6), 4_704, 156, 122_304, 5),
        ("s2", (14, 14, 6), 1_176, 12, 5_880, 6),
        ("c3", (10, 10, 16), 1_600, 1_516, 151_600, 14),
        ("s4", (5, 5, 16), 400, 32, 2_000, 16),
        ("c5", (1, 1, 120), 120, 48_120, 48_120, 32),
        ("f6", (84,), 84, 10_164, 10_164, 32),
        ("head", (10,), 10, 0, 840, 32),
    ]


@pytest.mark.parametrize(
    ("name", "connections"),
    {
        "lenet5": 340_908,
        "lenet1": 98_442,
        "net1": 2_570,
        "net2": 3_214,
        "net3": 1_226,
        "net4": 2_266,
        "net5": 5_194,
    }.items(),
)
def test_connections_are_the_published_ones(name, connections):
    assert (
        sum(row.connections for row in summarize(create_model(name), describe(name).image_shape))
        == connections
    )


def test_vgg16_has_the_well_known_receptive_fields():
    rows = summarize(create_model("vgg16"), (224, 224, 3))
    assert [row.receptive_field for row in rows if row.kind == "MaxPool"] == [
        (n, n) for n in (6, 16, 44, 100, 212)
    ]


def test_googlenets_rows_leave_out_the_auxiliary_heads():
    rows = summarize(create_model("googlenet"), (224, 224, 3))
    assert sum(row.parameters for row in rows) == 6_998_552
    fields = {row.name: row.receptive_field[0] for row in rows}
    # 3b's 1x1 branch reads all of 3a, whose 5x5 branch reaches farthest.
    assert [fields[f"inception_{name}"] for name in ("3a/conv1", "3a/conv5", "3b/conv1")] == [27, 59, 59]


class Branches(nn.Module):
    """Stock layers, with much of what moves pixels about."""

    @nn.compact
    def __call__(self, x):
        tall = nn.Conv(2, (5, 1), strides=2)(x)
        wide = nn.Conv(2, (1, 3), kernel_dilation=3)(x)[:, ::2, 1::2]
        x = nn.Conv(2, (1, 1))(jnp.concatenate([tall, jnp.tanh(wide)], -1))
        x = x + nn.Conv(2, (2, 2))(jnp.roll(x, 1, 2))
        x = nn.LayerNorm()(nn.ConvTranspose(3, (3, 3), strides=(2, 2))(x))
        x = nn.Dense(2)(nn.avg_pool(x, (3, 2), (2, 2), "SAME"))
        n, height, width, _ = x.shape
        x = x.reshape(n, height // 2, 2, width // 2, 2, 2).transpose(0, 1, 3, 2, 4, 5)
        x = nn.Dense(2)(x.reshape(n, -1, 8))
        return nn.Dense(3)(x.mean(1))


def derivative_support(model, shape):
    """For each layer, the most rows and columns over which the derivative of one unit is not zero."""
    images = np.zeros((sum(shape[:2]), *shape), np.float32)
    tangents = images.copy()
    for i in range(shape[0]):
        tangents[i, i] = 1
    for j in range(shape[1]):
        tangents[shape[0] + j, :, j] = 1
    random = np.random.default_rng(0)

    def draw(path, leaf):  # Positive, so that no two paths cancel.
        values = random.uniform(0.5, 1.5, leaf.shape) / np.prod(leaf.shape[:-1])
        return (values * (0.01 if path[-1].key in ("bias", "mean") else 1)).astype(np.float32)

    variables = jax.tree.map_with_path(draw, jax.eval_shape(model.init, KEY, images))
    slopes = jax.jit(lambda x, t: jax.jvp(lambda x: activations(model, variables, x), (x,), (t,))[1])(
        images, tangents
    )

    def span(slope):
        touched = np.abs(slope.reshape(len(slope), -1)) > 1e-5 * np.abs(slope).max()
        return int((len(slope) - touched[::-1].argmax(0) - touched.argmax(0))[touched.any(0)].max())

    return {name: tuple(map(span, np.split(np.asarray(slope), [shape[0]]))) for name, slope in slopes.items()}


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (Branches(), (24, 28, 1)),
        (create_model("lenet1"), (28, 28, 1)),
        (create_model("resnet8", width=0.1, blocks=[1, 1], activation="tanh", shortcut="B"), (16, 12, 1)),
    ],
    ids=["stock layers", "lenet1", "resnet"],
)
def test_receptive_fields_are_the_support_of_the_derivative(model, shape):
    fields = {row.name: row.receptive_field for row in summarize(model, shape)}
    support = derivative_support(model, shape)
    assert fields == {name: support[name] for name in fields}


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax.numpy"])
def test_masked_and_fixed_weights_are_not_trainable(library):
    class Masked(nn.Module):
        @nn.compact
        def __call__(self, x):
            mask = library.triu(library.ones((3, 3)))[:, :, None, None] * library.ones((1, 2))
            x = nn.Conv(2, (3, 3), padding="VALID", mask=mask)(x)
            return x.reshape(len(x), -1) @ self.variable("constants", "codes", jnp.ones, (8, 5)).value

    assert [dataclasses.astuple(row) for row in summarize(Masked(), (4, 4, 1))] == [
        ("Conv_0", "Conv", (2, 2, 2), 8, 14, 56, 48, (3, 3)),
        ("Masked", "Masked", (5,), 5, 0, 40, 40, (4, 4)),
    ]


def test_a_layer_used_twice_does_its_work_twice_on_one_set_of_weights():
    class Twice(nn.Module):
        def setup(self):
            self.auxin = nn.Conv(1, (3, 3))

        def __call__(self, x, training):
            return self.auxin(self.auxin(x)).mean((1, 2))

    rows = summarize(Twice(), (8, 8, 1))
    assert [(row.parameters, row.receptive_field) for row in rows] == [(10, (3, 3)), (0, (5, 5))]
    assert dataclasses.astuple(count(Twice(), (8, 8, 1))) == (10, 0, 2 * 64 * 9, 2)


def test_scanned_layers_count_once_for_each_pass():
    class Layer(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return nn.Conv(1, (3, 3))(x), None

    class Scanned(nn.Module):
        @nn.compact
        def __call__(self, x):
            x, _ = nn.scan(Layer, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)()(
                x, None
            )
            return x.mean((1, 2))

    assert dataclasses.astuple(count(Scanned(), (8, 8, 1))) == (30, 0, 3 * 64 * 9, 3)
    assert [(row.parameters, row.receptive_field) for row in summarize(Scanned(), (8, 8, 1))] == [
        (30, (7, 7))
    ]


def test_a_stock_unshared_layer_counts_only_its_weighted_links():
    (row,) = summarize(nn.ConvLocal(2, (3, 3), padding="VALID"), (4, 4, 1))
    assert (row.parameters, row.connections, row.multiply_adds, row.receptive_field) == (80, 80, 72, (3, 3))


def test_the_model_is_left_as_it_was():
    layer = Conv(2, 3)
    for model in layer, nn.Sequential([layer]):
        summarize(model, (4, 4, 1))
    assert layer == Conv(2, 3)
