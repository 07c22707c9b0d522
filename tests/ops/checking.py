"""What the tests of the operations share."""

import jax
import numpy as np
import pytest

from cnnlab import ops

TOLERANCE = 2e-5

needs_kernels = pytest.mark.skipif(not ops.uses_kernels(), reason="cnnlab's kernels do not run here.")


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def assert_close(got, wanted, tolerance=TOLERANCE):
    """Each array is within the tolerance of its norm."""
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert a.shape == b.shape
        assert np.linalg.norm(np.subtract(a, b)) <= tolerance * np.linalg.norm(b)


def assert_same_with_gradients(ours, reference, *arguments):
    [cotangent] = normal(jax.eval_shape(reference, *arguments).shape)

    def with_gradients(function, *arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, *pull_back(cotangent)

    assert_close(*jax.jit(lambda *a: [with_gradients(f, *a) for f in (ours, reference)])(*arguments))
