"""A block with every operation, under JAX's transformations, against the same block on plain `lax`."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cnnlab import ops
from tests.ops.checking import assert_close, needs_kernels, normal

pytestmark = needs_kernels

X, TANGENT, *KERNELS, SCALE, BIAS = normal(*[(4, 8, 8, 8)] * 2, *[(3, 3, 8, 8)] * 2, (8,), (8,))
WEIGHTS = [*KERNELS, 1 + SCALE / 8, BIAS / 8]


def dense_layers(weights, x):
    """Each convolution follows a normalisation and a ReLU, and the maps have two readers."""
    first, second, scale, bias = weights
    new = ops.conv(jax.nn.relu(ops.batch_norm(x, scale, bias, 1e-5)[0]), first[:1, :1] / 3)
    new = ops.conv(jax.nn.relu(ops.per_channel(new, bias, scale)), second / 8, 1, 1)
    return ops.concatenate([x, ops.per_channel(new, bias, scale)])


def block(weights, x):
    first, second, scale, bias = weights
    x = ops.conv(dense_layers(weights, x), jnp.tile(second[:1, :1], (2, 1)) / 4)
    y = jax.nn.relu(ops.batch_norm(ops.conv(x, first, 1, 1), scale, bias, 1e-5)[0])
    y = jax.nn.relu(ops.batch_norm(ops.conv(y, second, 1, 1), scale, bias, 1e-5)[0] + x)
    y = ops.max_pool(ops.local_response_norm(y, alpha=0.1), 3, 2, 1)
    y = jax.nn.relu(ops.per_channel(ops.per_channel(ops.conv(y, first / 8, 1, 1), bias), bias, scale) + y)
    y = jax.nn.relu(ops.per_channel(ops.mean_pool(y, 2, 2), bias, scale))
    y = ops.activate(jax.nn.gelu, ops.batch_norm(y, scale, bias, 1e-5)[0])
    y = ops.activate(jax.nn.silu, ops.activate(jnp.tanh, ops.per_channel(y, bias, scale)))
    y = jax.nn.relu(ops.per_channel(y, bias, scale) + y)
    return jnp.sin(ops.concatenate([ops.batch_norm(y, scale, bias, 1e-5)[0], y[..., :3]])).sum()


def on_shards(mapper, function):
    return mapper(function, axis_name=ops.BATCH_AXIS, in_axes=(None, 0))


def tangent_of(function):
    return lambda w, x: jax.jvp(function, (w, x), (w, TANGENT))


def sharded_gradient(mapper, f):
    return lambda w, x: on_shards(mapper, jax.grad(f, (0, 1)))(w, x[:, None])


TRANSFORMATIONS = {
    "grad": lambda f: jax.value_and_grad(f, (0, 1)),
    "jvp": tangent_of,
    "fused backward pass": lambda f: ops.fused(jax.grad(f, (0, 1))),
    "grad of a fused backward pass": lambda f: jax.grad(
        lambda w, x: sum((each**2).sum() for each in ops.fused(jax.grad(f))(w, x)), (0, 1)
    ),
    "forward over reverse": lambda f: tangent_of(jax.grad(f)),
    "reverse over reverse": lambda f: jax.grad(lambda w, x: (jax.grad(f, 1)(w, x) ** 2).sum()),
    "remat": lambda f: jax.grad(ops.fused(jax.checkpoint(f))),
    "vmap of weights": lambda f: (
        lambda w, x: jax.vmap(jax.grad(f), (0, None))([jnp.stack([each, each / 2]) for each in w], x)
    ),
    "vmap of shards": functools.partial(sharded_gradient, jax.vmap),
    "grad of vmap": lambda f: jax.grad(lambda w, x: on_shards(jax.vmap, f)(w, x[:, None]).sum()),
    "pmap": functools.partial(sharded_gradient, jax.pmap),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformation_gives_what_it_gives_on_lax(name):
    transform = TRANSFORMATIONS[name]
    with ops.only_native():
        wanted = jax.jit(transform(block))(WEIGHTS, X)
    assert_close(jax.jit(transform(ops.fused(block)))(WEIGHTS, X), wanted, 2e-4)


def test_without_fusion_the_gradient_is_the_same():
    assert_close(*(jax.jit(jax.grad(f, (0, 1)))(WEIGHTS, X) for f in (block, ops.fused(block))), 2e-4)


def test_every_relu_joins_a_kernel_but_one_with_its_own_gradient_does_not():
    assert "name=relu" not in str(jax.make_jaxpr(ops.fused(block))(WEIGHTS, X))

    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda tangent, *_: tangent)
    gradient = jax.grad(ops.fused(lambda x: relu(ops.per_channel(x, WEIGHTS[3])).sum()))(X)
    np.testing.assert_array_equal(gradient, 1)


def test_a_dense_layer_neither_stores_its_rectified_maps_nor_adds_gradients_apart():
    def backward(weights, x, dy):
        return jax.vjp(ops.fused(dense_layers), weights, x)[1](dy)

    def passes(function):
        """The operations that give maps of the input's shape."""
        text = jax.jit(function).lower(WEIGHTS, X, np.tile(X, 2)).compile().as_text()
        entry = text[text.index("ENTRY") :]
        return re.findall(r"= \(?f32\[4,8,8,8\][^=]*? (custom-call|fusion)\(", entry)

    assert len(passes(ops.fused(backward))) == len(passes(backward)) - 1
    with mock.patch("cnnlab.ops.kernels.convolution.takes_ramp", return_value=False):
        jax.clear_caches()
        stored = passes(backward)
    jax.clear_caches()
    assert len(passes(backward)) < len(stored)


@pytest.mark.parametrize("shape", [(3, 3, 32, 32), (1, 1, 96, 96)])
def test_a_shortcut_may_add_the_very_maps_that_are_convolved(shape):
    x, kernel = normal((8, 16, 16, shape[-1]), shape)

    def residual(x):
        y = jnp.sin(x)  # XLA may write over it.
        return jnp.sin(y + ops.conv(y, kernel / 16, 1, "SAME"))

    for function in residual, jax.grad(lambda x: residual(x).sum()):
        assert_close(jax.jit(ops.fused(function))(x), jax.jit(function)(x))


def test_a_joined_gradient_takes_a_tangent_of_one_term_and_keeps_its_kernel_under_vmap():
    gradient = jax.grad(lambda x: ops.conv(x, WEIGHTS[0], 1, 1).sum() + (x**2).sum())
    assert_close(jax.jvp(ops.fused(gradient), [X], [TANGENT])[1], 2 * TANGENT)
    assert "stablehlo.convolution" not in jax.jit(jax.vmap(ops.fused(gradient))).lower(X[None]).as_text()


def test_a_value_with_two_readers_keeps_its_negative_part():
    def both(x):
        y = ops.conv(x, WEIGHTS[0], 1, 1)
        return y, jax.nn.relu(y)

    y, rectified = jax.jit(ops.fused(both))(X)
    assert y.min() < 0
    np.testing.assert_array_equal(rectified, np.maximum(y, 0))


@pytest.mark.parametrize("is_explicit", [False, True])
def test_a_sharded_batch_gives_the_same_value(is_explicit):
    kind = jax.sharding.AxisType.Explicit if is_explicit else jax.sharding.AxisType.Auto
    with jax.set_mesh(jax.make_mesh((4,), ("data",), axis_types=(kind,))):
        got = jax.jit(block)(WEIGHTS, jax.device_put(X, jax.P("data")))
    np.testing.assert_allclose(got, jax.jit(block)(WEIGHTS, X), rtol=1e-4)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_an_export_holds_no_kernel(platform):
    gradient = jax.jit(jax.grad(ops.fused(block)))
    assert "custom_call @cnnlab" in gradient.lower(WEIGHTS, X).as_text()
    exported = jax.export.export(gradient, platforms=[platform])(WEIGHTS, X)
    assert "custom_call" not in exported.mlir_module()
    if platform == "cpu":
        assert_close(exported.call(WEIGHTS, X), gradient(WEIGHTS, X), 2e-4)


def test_an_export_may_leave_the_batch_open():
    def forward(x):
        return ops.max_pool(ops.per_channel(ops.conv(x, WEIGHTS[0], 1, 1), WEIGHTS[3]), 2, 2)

    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 8, 8, 8"), np.float32)
    assert_close(jax.export.export(jax.jit(forward))(images).call(X), forward(X))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.relu(ops.conv(x, WEIGHTS[0], 1, 1)),
        lambda x: jax.nn.relu(ops.conv(x, WEIGHTS[0], 2, 1)),
        lambda x: jax.nn.relu(ops.batch_norm(x, *WEIGHTS[2:], 1e-5)[0]),
        lambda x: ops.max_pool(x, 3, 2),
        lambda x: ops.mean_pool(x, 2, 2),
        ops.local_response_norm,
        lambda x: ops.activate(jnp.tanh, x),
        lambda x: ops.activate(jax.nn.sigmoid, x),
    ],
    ids=["winograd", "direct", "batch norm", "max-pool", "mean pool", "response", "tanh", "sigmoid"],
)
def test_a_nan_reaches_every_output_that_depends_on_it(function, target):
    x = X.copy()
    x[1, 3, 4, 5] = np.nan
    with ops.only_native():
        wanted = np.isnan(jax.jit(function)(x))
    assert wanted.any()
    assert np.isnan(jax.jit(ops.fused(function))(x))[wanted].all()
