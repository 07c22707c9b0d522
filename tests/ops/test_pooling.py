import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax

from cnnlab import ops


@settings(max_examples=10)
@given(
    size=st.tuples(st.integers(3, 9), st.integers(3, 9)),
    window=st.integers(2, 3),
    stride=st.integers(1, 3),
    padding=st.integers(0, 1),
)
@example((7, 8), 1, 2, 0)  # ResNet's shortcut A.
@example((5, 4), 3, 1, 1)  # An inception module.
@example((9, 9), 5, 3, 0)  # GoogLeNet's auxiliary heads.
def test_values_and_gradients_match_lax_even_with_ties(target, size, window, stride, padding):
    x = np.random.default_rng(0).integers(-3, 3, (2, *size, 3)).astype(np.float32)
    geometry = (
        (1, window, window, 1),
        (1, stride, stride, 1),
        [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)],
    )

    def ours(x):
        return ops.max_pool(x, window, stride, padding), ops.mean_pool(x, window, stride, padding)

    def reference(x):
        total, count = (
            lax.reduce_window(a, 0.0, lax.add, *geometry) for a in (x, np.ones(x.shape, np.float32))
        )
        return lax.reduce_window(x, -np.inf, lax.max, *geometry), total / count

    def with_gradient(function, x):
        value, pull_back = jax.vjp(function, x)
        return *value, *pull_back(
            tuple(np.cos(np.arange(v.size, dtype=np.float32)).reshape(v.shape) for v in value)
        )

    for got, wanted in zip(
        *jax.jit(lambda x: [with_gradient(f, x) for f in (ours, reference)])(x), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "window", "stride", "padding", "outputs"), [(112, 3, 2, 0, 56), (7, 2, 2, 0, 4), (5, 2, 2, 1, 3)]
)
def test_ceil_keeps_a_partial_window_unless_it_starts_in_the_padding(size, window, stride, padding, outputs):
    x = np.arange(size * size, dtype=np.float32).reshape(1, size, size, 1)
    pooled = np.asarray(ops.max_pool(x, window, stride, padding, ceil=True))
    assert pooled.shape == (1, outputs, outputs, 1)
    assert pooled[0, -1, -1, 0] == x.max()
