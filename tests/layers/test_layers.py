"""The layers against NumPy and against their stock Flax counterparts."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from cnnlab import layers
from cnnlab.errors import UsageError

KEY = jax.random.key(0)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def random_variables(layer, x):
    return jax.tree.map(lambda leaf: noise(*leaf.shape, seed=leaf.size), jax.eval_shape(layer.init, KEY, x))


def test_conv_runs_on_the_parameters_of_a_stock_conv():
    x = noise(2, 6, 7, 4)
    options = {"strides": 2, "feature_group_count": 2}
    stock, ours = nn.Conv(6, (3, 3), **options), layers.Conv(6, 3, **options)
    variables = random_variables(stock, x)
    assert jax.eval_shape(ours.init, KEY, x) == jax.eval_shape(stock.init, KEY, x)
    assert_allclose(jax.jit(ours.apply)(variables, x), jax.jit(stock.apply)(variables, x), atol=1e-4)


def test_local_conv_gives_every_unit_its_own_weights_and_bias():
    x = noise(2, 7, 5, 2)
    layer = layers.LocalConv(3, 3, strides=2, padding=0)
    variables = random_variables(layer, x)
    kernel, bias = variables["params"]["kernel"], variables["params"]["bias"]
    assert (kernel.shape, bias.shape) == ((3, 2, 3, 3, 2, 3), (3, 2, 3))
    patches = sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2]
    expected = np.einsum("nhwcij,hwijcf->nhwf", patches, kernel) + bias
    assert_allclose(jax.jit(layer.apply)(variables, x), expected, atol=1e-4)


def test_table_conv_stores_its_links_in_the_order_of_the_table():
    x = noise(1, 4, 4, 3)
    layer = layers.TableConv(2, 3, padding=0, use_bias=False, table=((2, 0), (1,)))
    variables = random_variables(layer, x)
    patches = sliding_window_view(x, (3, 3), (1, 2))[:, :, :, [2, 0, 1]]
    links = np.einsum("nhwlij,ijl->lnhw", patches, variables["params"]["kernel"])
    assert_allclose(
        jax.jit(layer.apply)(variables, x), np.stack([links[0] + links[1], links[2]], -1), atol=1e-4
    )


@pytest.mark.parametrize("table", [((0,),), ((0, 3), (1,)), ((0, 0), (1,)), ((), (1,))])
def test_a_table_that_does_not_fit_is_refused(table):
    with pytest.raises(UsageError, match="table needs 2 rows"):
        jax.eval_shape(layers.TableConv(2, 3, table=table).init, KEY, noise(1, 4, 4, 3))


def test_subsampling_is_the_block_sum_times_a_coefficient_plus_a_bias():
    x = noise(2, 4, 6, 2)
    layer = layers.Subsample(copies=2)
    variables = random_variables(layer, x)
    sums = x.reshape(2, 2, 2, 3, 2, 2).sum((2, 4))[..., [0, 0, 1, 1]]
    expected = sums * variables["params"]["scale"] + variables["params"]["bias"]
    assert_allclose(jax.jit(layer.apply)(variables, x), expected, atol=1e-5)


def test_adaptive_pooling_has_overlapping_windows_where_the_sizes_do_not_divide():
    x = noise(1, 14, 14, 1)
    windows = [slice(0, 4), slice(3, 7), slice(7, 11), slice(10, 14)]
    expected = [[x[0, rows, columns].mean() for columns in windows] for rows in windows]
    assert_allclose(jax.jit(layers.AdaptiveMeanPool(4).apply)({}, x)[0, :, :, 0], expected, atol=1e-6)


def test_local_response_norm_is_the_formula_of_the_alexnet_paper():
    x = 100 * noise(1, 2, 2, 7)
    sums = np.stack([(x[..., max(0, i - 2) : i + 3] ** 2).sum(-1) for i in range(7)], -1)
    assert_allclose(
        jax.jit(layers.LocalResponseNorm().apply)({}, x), x / (2 + 1e-4 * sums) ** 0.75, rtol=1e-5
    )


@pytest.mark.parametrize("frozen", [True, False])
def test_batch_norm_agrees_with_the_stock_layer(frozen):
    x = noise(4, 3, 3, 2) + 2
    ours, stock = layers.BatchNorm(frozen), nn.BatchNorm(frozen, momentum=0.9)
    variables = jax.tree.map(np.abs, random_variables(stock, x))
    results = jax.jit(lambda: [layer.apply(variables, x, mutable="batch_stats") for layer in (ours, stock)])()
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), *results)


def test_one_batch_moves_the_running_mean_a_tenth_of_the_way():
    """Taking PyTorch's momentum at face value would give 9, and Flax's default 0.1."""
    x, layer = np.full((4, 2, 2, 1), 10, np.float32), layers.BatchNorm(use_running_average=False)
    _, state = jax.jit(lambda: layer.apply(layer.init(KEY, x), x, mutable="batch_stats"))()
    assert_allclose(state["batch_stats"]["mean"], 1.0, rtol=1e-6)


def test_scaled_tanh_keeps_one_and_minus_one():
    assert_allclose(jax.jit(layers.scaled_tanh)(np.array([-1.0, 1.0, 50.0])), [-1, 1, 1.7159], atol=1e-4)


def test_rbf_logits_are_negated_squared_distances_to_the_codes():
    codes = layers.class_codes(10)
    logits = np.asarray(jax.jit(layers.RBF(10).apply)({}, codes))
    assert_allclose(logits, -4 * (codes[:, None] != codes).sum(-1))
    assert logits[~np.eye(10, dtype=bool)].max() <= -4 * 15  # Any two digits differ in 15 pixels or more.


def test_the_code_of_one_is_an_upright_stroke():
    assert (layers.class_codes(10)[1].reshape(12, 7)[:, 3:5] == 1).all()


def test_other_class_sets_get_distinct_codes_that_never_change():
    codes = layers.class_codes(100)
    assert set(np.unique(codes)) == {-1, 1} and len(np.unique(codes, axis=0)) == 100
    assert codes[0, :12].tolist() == [-1, -1, 1, -1, 1, -1, 1, 1, 1, 1, -1, 1]


class Normalized(nn.Module):
    normalization: layers.Normalization

    @nn.compact
    def __call__(self, x, train):
        return layers.normalize(self.normalization, x, train, "norm")


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


@pytest.mark.parametrize(
    "normalization",
    ["batch", nn.BatchNorm, partial(nn.BatchNorm, momentum=0.5), lambda x, train: nn.BatchNorm(not train)(x)],
)
def test_batch_norm_in_any_form_uses_the_batch_in_training_alone(normalization):
    x, layer = 3 * noise(4, 3, 3, 2) + 2, Normalized(normalization)
    variables = layer.init(KEY, x, False)
    assert_allclose(layer.apply(variables, x, True, mutable=True)[0], standardized(x, (0, 1, 2)), atol=1e-4)
    assert_allclose(layer.apply(variables, x, False), x, atol=1e-3)


@pytest.mark.parametrize(
    ("normalization", "maps", "groups"),
    [
        ("group", 128, 32),
        ("group", 3, 1),
        (nn.GroupNorm, 16, 8),
        (partial(nn.GroupNorm, num_groups=2), 16, 2),
        (partial(nn.GroupNorm, group_size=4), 16, 4),
    ],
)
def test_group_norm_standardises_each_group_of_each_image(normalization, maps, groups):
    x = noise(2, 3, 3, maps)
    output, _ = jax.jit(lambda: Normalized(normalization).init_with_output(KEY, x, True))()
    assert_allclose(output, standardized(x.reshape(2, 9, groups, -1), (1, 3)).reshape(x.shape), atol=1e-4)


def test_layer_norm_standardises_each_pixel_and_keeps_the_precision():
    x = noise(2, 3, 3, 8)
    output, _ = jax.jit(
        lambda: Normalized("layer").init_with_output(KEY, x.astype(jax.numpy.bfloat16), True)
    )()
    assert output.dtype == jax.numpy.bfloat16
    assert_allclose(np.float32(output), standardized(x, -1), atol=0.03)


def test_gelu_and_silu_are_their_formulas_and_a_function_sees_the_channels_last():
    x = noise(2, 3, 3, 4)
    gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    assert_allclose(layers.activate("gelu", x), gelu, atol=1e-5)
    assert_allclose(layers.activate("silu", x), x / (1 + np.exp(-x)), atol=1e-5)
    assert_allclose(layers.activate(nn.softmax, x).sum(-1), 1, atol=1e-5)
