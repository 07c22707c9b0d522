"""ONNX Runtime computes from an exported file what cnnlab computes."""

import collections
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax
from numpy.testing import assert_allclose

import cnnlab
from cnnlab.inference.onnx import graph
from tests import tiny
from tests.inference.untrained import classifier_of, first_of_each_class, narrow, noise

QUICK = ("softmax", "mlp", "net3", "lenet5", "resnet8", "densenet7")


def assert_agrees(classifier, folder):
    path = cnnlab.export(classifier, folder / "model.onnx")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    pixels = noise(classifier, 7)
    wanted = classifier.logits(pixels)
    assert np.ptp(wanted, axis=0).max() > 5e-4, "The images must matter by more than the tolerance."
    for count in 1, 7:
        [logits] = session.run(["logits"], {"images": pixels[:count]})
        assert_allclose(logits, wanted[:count], rtol=0, atol=1e-4, strict=True)
    return onnx.load(path)


@pytest.mark.parametrize(
    "name",
    [
        *QUICK,
        *(pytest.param(name, marks=pytest.mark.slow) for name in first_of_each_class() if name not in QUICK),
    ],
)
def test_every_family(name, tmp_path):
    assert_agrees(narrow(name), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("net5", 16, {}),
        ("alexnet", 224, {}),
        ("alexnet_torchvision", 96, {}),
        ("googlenet_torchvision", 96, {}),
        ("resnet50", 96, {"blocks": (1, 1, 1, 1)}),
        ("densenet121", 96, {"blocks": (2, 2), "remat": True}),
        ("vgg11", 32, {"pooling": "none", "activation": "gelu", "normalization": "group"}),
        ("lenet5_modern", 28, {"pooling": "mean", "activation": "softplus", "normalization": "layer"}),
    ],
)
def test_the_papers_forms_and_the_options(name, size, options, tmp_path):
    assert_agrees(narrow(name, size, **options), tmp_path)


def test_maps_are_transposed_once_and_weights_are_folded(tmp_path):
    exported = onnx.load(cnnlab.export(narrow("plain8"), tmp_path / "model.onnx"))
    kinds = collections.Counter(node.op_type for node in exported.graph.node)
    assert (kinds["Conv"], kinds["Relu"], kinds["Transpose"], kinds["Sqrt"]) == (7, 7, 1, 0)
    last = [node.name for node in exported.graph.node if node.op_type == "Conv"][-1]
    assert last.startswith("conv4_1/conv2/Conv")


class Cell(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.tanh(nn.Dense(4)(x)), x


class Mixed(nn.Module):
    """A little of everything that Flax has."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.remat(nn.Conv)(4, (3, 3), padding="CIRCULAR", kernel_dilation=2)(x)
        x = nn.PReLU()(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.avg_pool(nn.ConvTranspose(4, (3, 3), (2, 2))(x), (3, 3), (4, 4), "SAME")
        x *= nn.sigmoid(nn.Dense(4)(x.mean((1, 2))))[:, None, None]
        x = nn.gelu(nn.GroupNorm(2)(x), approximate=False).reshape(x.shape[0], -1, 4)
        token = jnp.tile(self.param("token", nn.initializers.zeros, (1, 1, 4)), (x.shape[0], 1, 1))
        x = nn.SelfAttention(2)(nn.LayerNorm()(jnp.concatenate([token, x], 1)))[:, 0]
        cells = nn.scan(
            Cell, variable_axes={"params": 0}, split_rngs={"params": True}, length=2, reverse=True
        )
        x, earlier = cells()(x, None)
        return nn.Dense(3)(nn.Dropout(0.5, deterministic=not train)(x + earlier[0]))


class Around(nn.Module):
    """A function of the maps, between two layers."""

    function: Callable

    @nn.compact
    def __call__(self, x):
        x = self.function(nn.Conv(4, (1, 1))(x))
        return nn.Dense(3)(x.reshape(x.shape[0], -1))


@pytest.mark.parametrize("model", [tiny.Small(), Mixed()], ids=["Small", "Mixed"])
def test_a_users_module(model, tmp_path):
    assert_agrees(classifier_of(model, temperature=2.0, prior=(0.5, 0.3, 0.2)), tmp_path)


def activations(x):
    names = "elu selu celu silu mish hard_swish hard_tanh relu6 leaky_relu soft_sign log_sigmoid glu softmax"
    parts = [getattr(jax.nn, name)(x) for name in names.split()]
    parts += [jnp.sin(x) * jnp.cos(x), jnp.abs(x) ** 1.5, x**3, jnp.exp2(x), jnp.round(x), lax.round(x)]
    parts += [
        jnp.floor(x) + jnp.ceil(x),
        lax.clamp(-0.5, x, 0.5),
        jnp.where((x > 0) & ~(x >= 1) | (x < -1), x, 0),
    ]
    return jnp.concatenate([*parts, jnp.arctan(x), jnp.isfinite(x) * lax.stop_gradient(x)], -1)


def indexing(x):
    parts = [x[:, 1:, :-2], x[:, ::2, 1::3], x[:, ::-1], x[..., np.array([3, 0])], x[:, [1, 2], [5, 0], 1:]]
    parts += [jnp.roll(x, 3, 2), jnp.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], "reflect"), x.swapaxes(1, 3)]
    parts += [
        jnp.stack(jnp.unstack(x, axis=3)[::-1], 1),
        lax.dynamic_slice_in_dim(x, 7, 3, 1),
        x.repeat(2, 1),
    ]
    parts += [jax.image.resize(x, (x.shape[0], 5, 11, 4), method) for method in ("nearest", "bilinear")]
    return jnp.concatenate([part.reshape(x.shape[0], -1) for part in parts], 1)


def reductions(x):
    parts = [x.max(1), x.min((1, 3)), x.std(2), x.prod(3), x.argmax(3), x.argmin(1), x.cumsum(2) / 4]
    parts += [(x > 0).all(3), (x > 1).any(1), jnp.einsum("nhwc,nhwd->ndc", x, x) / 64]
    parts += [lax.reduce_window(x, np.inf, lax.min, (1, 2, 3, 1), (1, 2, 1, 1), "SAME")]
    parts += [
        lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 3), (1, 1, 1, 1), [(0, 0), (2, 0), (0, 0), (1, 1)])
    ]
    return jnp.concatenate([part.reshape(x.shape[0], -1) for part in parts], 1)


def control(x):
    jnp.sort(x)  # It has no translation, but nothing uses it.
    x *= 256 / (x.size / x.shape[0])
    x = lax.fori_loop(0, 2, lambda i, x: jnp.tanh(x + i), x)
    x = lax.platform_dependent(x, cpu=jnp.negative, default=jnp.negative)
    return x + 0.1 * jax.random.normal(jax.random.key(0), x.shape[1:])


def needs_the_batch_size(x):
    pooled = nn.max_pool(nn.Conv(2, (3, 3))(x), (8, 8)).squeeze()
    return jnp.reshape(pooled, (len(x), 2))


@pytest.mark.parametrize(
    "function",
    [activations, pytest.param(indexing, marks=pytest.mark.slow), reductions, control, needs_the_batch_size],
)
def test_operations(function, tmp_path):
    assert_agrees(classifier_of(Around(function)), tmp_path)


def test_a_branch_that_depends_on_the_images(tmp_path):
    classifier = classifier_of(Around(lambda x: lax.cond(x.max() > 0, jnp.sin, jnp.cos, x)))
    assert_agrees(classifier, tmp_path)


def test_bfloat16_is_exported_as_float32(tmp_path):
    half, full = (
        cnnlab.export(narrow("mlp", dtype=name), tmp_path / f"{name}.onnx")
        for name in ("bfloat16", "float32")
    )
    assert half.read_bytes() == full.read_bytes()


class Odd(nn.Module):
    function: Callable

    def __call__(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jnp.sort(x), "the operation `sort`"),
        (lambda x: jax.pure_callback(np.sin, x, x), "the operation `pure_callback`"),
        (
            lambda x: jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
            "an index that depends on the image",
        ),
        (lambda x: jnp.abs(x * 1j), "complex numbers"),
    ],
)
def test_a_layer_without_a_translation_is_named_and_no_file_is_touched(function, cause, tmp_path):
    classifier = classifier_of(Around(lambda x: Odd(function, name="strange")(x)))
    (tmp_path / "old.onnx").write_text("before")
    for name in "old.onnx", "folder/new.onnx":
        with pytest.raises(cnnlab.UsageError, match=rf"layer 'strange' \(test_onnx.py, line \d+\).*{cause}"):
            cnnlab.export(classifier, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.onnx", "before")]


def test_weights_past_the_limit_of_a_file_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "LARGEST_WEIGHTS", 10_000)
    with pytest.raises(cnnlab.UsageError, match="an ONNX file holds"):
        cnnlab.export(narrow("softmax"), tmp_path / "model.onnx")
