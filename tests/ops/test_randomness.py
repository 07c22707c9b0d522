import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cnnlab import ops
from tests.ops.checking import needs_kernels

pytestmark = needs_kernels


def draws(key):
    keys = jax.random.split(jax.random.fold_in(key, np.uint32(2**32 - 3)), (3, 7))
    return (
        jax.random.key_data(keys),
        jax.random.bits(keys[1, 2], (3, 4099)),
        jax.random.bernoulli(keys[2, 6], 0.3, (5, 3)),
        jax.random.uniform(key),
    )


def assert_same_bits(function, *arguments):
    jax.tree.map(
        np.testing.assert_array_equal, jax.jit(ops.fused(function))(*arguments), function(*arguments)
    )


def test_the_kernel_gives_the_bits_of_jax(target):
    assert_same_bits(draws, jax.random.key(5))
    assert "while" not in jax.jit(ops.fused(draws)).lower(jax.random.key(5)).as_text()


def test_it_works_for_several_keys_at_once():
    keys = jax.random.split(jax.random.key(0), 2)
    jax.tree.map(
        np.testing.assert_array_equal, jax.jit(jax.vmap(ops.fused(draws)))(keys), jax.vmap(draws)(keys)
    )


@pytest.mark.parametrize(
    ("generator", "is_partitionable", "dtype"),
    [("rbg", True, jnp.uint32), ("threefry2x32", False, jnp.uint32), ("threefry2x32", True, jnp.uint8)],
)
def test_other_draws_are_left_to_jax(generator, is_partitionable, dtype):
    def bits(key):
        with jax.threefry_partitionable(is_partitionable):
            return jax.random.bits(key, (9,), dtype)

    assert_same_bits(bits, jax.random.key(5, impl=generator))
