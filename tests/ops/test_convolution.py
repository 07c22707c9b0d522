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
from tests.ops.checking import assert_same_with_gradients, normal


def native(x, kernel, strides, padding, groups=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, feature_group_count=groups
    )


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=15)
@given(
    size=pairs(1, 14),
    window=st.sampled_from([(3, 3), (5, 5)]) | pairs(1, 5),
    strides=st.just((1, 1)) | pairs(1, 3),
    padding=st.sampled_from(["SAME", "VALID"]) | st.tuples(pairs(0, 3), pairs(0, 3)),
    channels=st.tuples(st.sampled_from([1, 3, 40]), st.sampled_from([1, 5, 72])),
    groups=st.integers(1, 2),
    batch=st.sampled_from([1, 3, 16]),
)
@example((2, 2), (3, 3), (1, 1), "SAME", (40, 48), 1, 16)  # The end of a small VGG.
@example((1, 2), (5, 5), (1, 1), "SAME", (8, 8), 1, 2)  # Most taps meet only padding.
@example((12, 12), (3, 3), (1, 1), "SAME", (48, 12), 1, 16)  # A DenseNet layer.
@example((23, 23), (11, 11), (4, 4), ((2, 2), (2, 2)), (3, 5), 1, 3)  # AlexNet's first.
@example((13, 13), (5, 5), (1, 1), "SAME", (24, 40), 2, 8)  # AlexNet's second.
@example((16, 16), (7, 7), (2, 2), ((3, 3), (3, 3)), (3, 64), 1, 2)  # ResNet's stem.
@example((28, 28), (3, 3), (1, 1), "SAME", (4, 4), 1, 16)  # Four pixels count as one.
@example((14, 14), (3, 3), (1, 1), ((1, 1), (2, 0)), (24, 6), 1, 16)
@example((12, 12), (5, 5), (2, 2), "SAME", (3, 2), 1, 3)
@example((9, 8), (3, 3), (1, 1), "SAME", (16, 16), 2, 16)
@example((7, 7), (1, 1), (1, 1), "SAME", (130, 70), 1, 4)
@example((8, 8), (3, 3), (1, 1), "SAME", (1, 1), 24, 2)  # Depthwise.
@example((6, 6), (3, 3), (1, 1), ((-1, 0), (0, -1)), (2, 2), 1, 2)
def test_values_and_gradients_match_lax(target, size, window, strides, padding, channels, groups, batch):
    pads = lax.padtype_to_pads(size, window, strides, padding) if isinstance(padding, str) else padding
    assume(all(n + sum(pad) >= k for n, pad, k in zip(size, pads, window, strict=True)))
    x, kernel = normal((batch, *size, channels[0] * groups), (*window, channels[0], channels[1] * groups))
    options = {"strides": strides, "padding": padding, "groups": groups}
    assert_same_with_gradients(
        functools.partial(ops.conv, **options), functools.partial(native, **options), x, kernel
    )


def test_bfloat16_is_rounded_once():
    x, kernel = (jnp.asarray(a, jnp.bfloat16) for a in normal((16, 8, 8, 64), (3, 3, 64, 64)))
    got, wanted = (
        ops.conv(x, kernel, 1, 1),
        native(x.astype(np.float32), kernel.astype(np.float32), (1, 1), "SAME"),
    )
    assert got.dtype == jnp.bfloat16
    assert np.linalg.norm(np.asarray(got, np.float32) - wanted) < 3e-3 * np.linalg.norm(wanted)


def test_a_kernel_for_other_maps_is_refused():
    with pytest.raises(ValueError, match="feature dimension"):
        ops.conv(*normal((1, 4, 4, 3), (3, 3, 4, 4)))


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
