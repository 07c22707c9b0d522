import jax
import jax.test_util
import numpy as np
import pytest

from cnnlab import ops

X = (
    np.random.default_rng(0).standard_normal((8, 3, 3, 7), np.float32)
    + np.arange(8, dtype=np.float32)[:, None, None, None]
)


def test_moments_cover_all_devices_where_the_axis_is_bound():
    for moments in (
        jax.jit(ops.batch_moments)(X),
        jax.pmap(ops.batch_moments, "batch")(X.reshape(4, 2, 3, 3, 7)),
    ):
        mean, variance = (np.asarray(moment).reshape(-1, 7)[-1] for moment in moments)
        np.testing.assert_allclose(mean, X.mean((0, 1, 2)), rtol=1e-5)
        np.testing.assert_allclose(variance, X.var((0, 1, 2)), rtol=1e-5)


def test_normalize_matches_the_formula():
    mean, variance, scale, bias = np.random.default_rng(1).random((4, 7), np.float32)
    got = jax.jit(lambda x: ops.normalize(x, mean, variance, scale, bias, 1e-3))(X)
    np.testing.assert_allclose(got, (X - mean) / np.sqrt(variance + 1e-3) * scale + bias, atol=1e-5)


def test_local_response_norm_sums_over_neighbouring_channels():
    sums = np.stack([(X[..., max(0, i - 2) : i + 3] ** 2).sum(-1) for i in range(7)], -1)
    np.testing.assert_allclose(ops.local_response_norm(X, alpha=0.1), X / (2 + 0.1 * sums) ** 0.75, rtol=1e-5)


@pytest.mark.parametrize("size", [4, 5])
def test_local_response_norm_has_the_derivatives_of_finite_differences(size):
    function = jax.jit(lambda x: ops.local_response_norm(x, size, alpha=0.1))
    with jax.enable_x64():
        jax.test_util.check_grads(function, (X[:2].astype(np.float64),), order=2)
