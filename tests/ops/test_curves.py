import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, ndtr

from cnnlab import ops
from cnnlab.ops.curves import SMOOTH, exact_gelu, scaled_tanh
from tests.ops.checking import assert_same_with_gradients, needs_kernels, normal

DEFINITIONS = {
    jnp.tanh: np.tanh,
    scaled_tanh: lambda x: 1.7159 * np.tanh(2 * x / 3),
    jax.nn.sigmoid: expit,
    jax.nn.silu: lambda x: x * expit(x),
    jax.nn.gelu: lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    exact_gelu: lambda x: x * ndtr(x),
}
SIZES = np.concatenate([np.geomspace(1e-6, 1e6, 300), np.linspace(0, 12, 700)]).astype(np.float32)


@pytest.mark.parametrize("function", [curve.plain for curve in SMOOTH], ids=lambda each: each.__name__)
def test_values_and_slopes_match_numpy(function, target):
    x = np.stack([SIZES, -SIZES]).reshape(2, 10, 20, 5)
    y, pull_back = jax.vjp(functools.partial(ops.activate, function), x)
    exact, define = x.astype(float), DEFINITIONS[function]
    step = 1e-6 * np.maximum(1, abs(exact))
    slope = (define(exact + step) - define(exact - step)) / (2 * step)
    assert np.all(abs(y - define(exact)) <= 1e-6 * np.maximum(abs(define(exact)), np.minimum(1, abs(x))))
    np.testing.assert_allclose(pull_back(np.ones_like(x))[0], slope, rtol=0, atol=4e-6)


@needs_kernels
@pytest.mark.parametrize("channels", [6, 32])
def test_a_curve_joins_the_batch_norm_before_it(channels, target):
    def layer(x, scale, bias):
        return ops.activate(exact_gelu, ops.batch_norm(x, scale, bias, 1e-5)[0])

    def by_definition(x, scale, bias):
        return exact_gelu((x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5) * scale + bias)

    arguments = normal((8, 5, 5, channels), (channels,), (channels,))
    assert "Activation" in str(jax.make_jaxpr(layer)(*arguments))
    assert "Activation" not in str(jax.make_jaxpr(ops.fused(layer))(*arguments))
    assert_same_with_gradients(ops.fused(layer), by_definition, *arguments)
