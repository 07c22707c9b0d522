import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from jax import lax

from cnnlab import ops
from cnnlab.errors import UsageError
from cnnlab.ops import planning, products
from cnnlab.ops.tiling import Axis

TOLERANCE = 2e-5


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def native(x, kernel, strides, padding, groups=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, feature_group_count=groups
    )


def assert_same_with_gradients(ours, reference, *arguments):
    [cotangent] = normal(jax.eval_shape(reference, *arguments).shape)

    def with_gradients(function, *arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, *pull_back(cotangent)

    got, wanted = jax.jit(lambda *a: [with_gradients(f, *a) for f in (ours, reference)])(*arguments)
    for a, b in zip(got, wanted, strict=True):
        assert a.shape == b.shape
        assert np.linalg.norm(np.subtract(a, b)) <= TOLERANCE * np.linalg.norm(b)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=20)
@given(
    size=pairs(1, 14),
    window=pairs(1, 5),
    strides=st.just((1, 1)) | pairs(1, 3),
    padding=st.sampled_from(["SAME", "VALID"]) | st.tuples(pairs(0, 3), pairs(0, 3)),
    channels=st.tuples(st.sampled_from([1, 3, 40]), st.sampled_from([1, 5, 48])),
    groups=st.integers(1, 2),
    batch=st.sampled_from([1, 3, 16]),
)
@example((2, 2), (3, 3), (1, 1), "SAME", (40, 48), 1, 16)  # The end of a small VGG.
@example((12, 12), (3, 3), (1, 1), "SAME", (40, 3), 1, 16)  # A DenseNet layer.
@example((23, 23), (11, 11), (4, 4), ((2, 2), (2, 2)), (3, 5), 1, 3)  # AlexNet's first.
@example((16, 16), (3, 3), (1, 1), "SAME", (40, 48), 1, 64)  # Rows of whole pages, so a spare tile.
def test_values_and_gradients_match_lax(size, window, strides, padding, channels, groups, batch):
    pads = lax.padtype_to_pads(size, window, strides, padding) if isinstance(padding, str) else padding
    assume(all(n + sum(pad) >= k for n, pad, k in zip(size, pads, window, strict=True)))
    x, kernel = normal((batch, *size, channels[0] * groups), (*window, channels[0], channels[1] * groups))
    options = {"strides": strides, "padding": padding, "groups": groups}
    assert_same_with_gradients(
        functools.partial(ops.conv, **options), functools.partial(native, **options), x, kernel
    )


@pytest.mark.parametrize("method", [products.UNROLLED, products.WINOGRAD], ids=["unrolled", "winograd"])
@pytest.mark.parametrize(("window", "tile"), [(3, 4), (3, 2), (5, 4)])
def test_each_method_is_right_whichever_the_planner_would_pick(method, window, tile):
    rows, columns = (Axis(size, window, 1, window // 2, size, tile) for size in (9, 3))
    plan = planning.Plan(0, method, rows, columns)
    assert_same_with_gradients(
        lambda x, kernel: plan.convolve(x.transpose(3, 1, 2, 0), plan.pack(kernel), 5).transpose(3, 1, 2, 0),
        functools.partial(native, strides=(1, 1), padding="SAME"),
        *normal((2, 9, 3, 4), (window, window, 4, 5)),
    )


@pytest.mark.parametrize(("channels", "features", "groups"), [(64, 64, 1), (96, 8, 1), (4, 6, 2)])
def test_a_packed_kernel_gives_the_same_maps(channels, features, groups):
    x, kernel = normal((1, 14, 13, channels * groups), (3, 3, channels, features * groups))
    packed = jax.jit(lambda kernel: ops.pack(x, kernel, 1, "SAME", groups))(kernel)
    got, wanted = (
        ops.conv(x, kernel, 1, "SAME", groups, packed=packed),
        native(x, kernel, (1, 1), "SAME", groups),
    )
    assert np.linalg.norm(got - wanted) <= TOLERANCE * np.linalg.norm(wanted)


def test_wide_layers_use_winograd_and_first_layers_do_not():
    axis = Axis(16, 3, 1, 1, 16, 1)
    assert planning.plan(axis, axis, 128, 128, 128).method is products.WINOGRAD
    assert planning.plan(axis, axis, 3, 64, 128).method is products.UNROLLED


def test_jvp_and_vmap_over_kernels():
    x, kernels, tangent = normal((2, 6, 6, 3), (2, 3, 3, 3, 4), (2, 6, 6, 3))

    def tangents(conv):
        return jax.jit(
            jax.vmap(lambda k: jax.jvp(lambda x: conv(x, k, (1, 1), "SAME"), (x,), (tangent,))[1])
        )(kernels)

    np.testing.assert_allclose(tangents(ops.conv), tangents(native), atol=1e-4)


def test_bfloat16_is_rounded_once():
    x, kernel = (jnp.asarray(a, jnp.bfloat16) for a in normal((16, 8, 8, 64), (3, 3, 64, 64)))
    got, wanted = (
        ops.conv(x, kernel, 1, 1),
        native(x.astype(np.float32), kernel.astype(np.float32), (1, 1), "SAME"),
    )
    assert got.dtype == jnp.bfloat16
    assert np.linalg.norm(np.asarray(got, np.float32) - wanted) < 3e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("platform", "is_native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_accelerators_get_the_native_convolution(platform, is_native):
    gradient = jax.jit(jax.grad(lambda x, kernel: ops.conv(x, kernel, 1, 1).sum(), (0, 1)))
    text = jax.export.export(gradient, platforms=[platform])(
        *normal((2, 8, 8, 3), (3, 3, 3, 4))
    ).mlir_module()
    assert ("stablehlo.convolution" in text) == is_native
    assert ("stablehlo.dot_general" in text) != is_native


def test_unshared_convolution_matches_numpy():
    x, kernel = normal((2, 5, 6, 3), (3, 3, 3, 3, 3, 4))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    got = jax.jit(lambda x, kernel: ops.local_conv(x, kernel, 2, 1))(x, kernel)
    for i, j in np.ndindex(3, 3):
        wanted = np.tensordot(padded[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3], kernel[i, j], 3)
        np.testing.assert_allclose(np.asarray(got)[:, i, j], wanted, atol=1e-5)


def test_a_map_smaller_than_the_window_is_refused():
    with pytest.raises(UsageError, match="5x5 window meets a 4x4 map"):
        ops.conv(*normal((1, 4, 4, 1), (5, 5, 1, 1)))
