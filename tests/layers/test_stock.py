"""A user's model of stock Flax layers computes the same on cnnlab's kernels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from cnnlab import ops
from cnnlab.layers.stock import adapt_stock_layers
from tests.ops.checking import assert_close, needs_kernels, normal


class Stock(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.Conv(8, (3, 3))(x))
        y = nn.BatchNorm(not train, momentum=0.5)(nn.Conv(8, (3, 3), use_bias=False)(x))
        x = nn.max_pool(nn.relu(x + y), (3, 3), (2, 2), "SAME")
        x = nn.Dropout(0.5, deterministic=not train)(nn.avg_pool(x, (2, 2)))
        x = nn.BatchNorm(not train, momentum=0.5, use_scale=False)(x)
        self.sow("auxiliary", "logits", x.mean())
        return x * jax.random.uniform(self.make_rng("dropout"))


@pytest.mark.parametrize("train", [True, False])
def test_values_gradients_statistics_and_random_draws_are_flax_s(train):
    model, (x,) = Stock(), normal((4, 8, 8, 3))
    variables = jax.jit(model.init, static_argnums=2)(jax.random.key(0), x, False)

    def loss(params):
        options = {"rngs": {"dropout": jax.random.key(1)}, "mutable": ["batch_stats", "auxiliary"]}
        y, updated = model.apply(variables | {"params": params}, x, train, **options)
        return jnp.sin(y).sum(), (
            y,
            updated["batch_stats"],
            len(updated["auxiliary"]["logits"]) * jnp.ones(1),
        )

    def adapted(params):
        with adapt_stock_layers(jnp.int32(0)):
            return loss(params)

    ours, stock = (jax.jit(jax.grad(f, has_aux=True)).lower(variables["params"]) for f in (adapted, loss))
    assert_close(ours.compile()(variables["params"]), stock.compile()(variables["params"]), 1e-4)
    for operation in "stablehlo.convolution", "stablehlo.select_and_scatter":
        assert (operation in ours.as_text()) != ops.uses_kernels()


@needs_kernels
def test_a_dilated_convolution_stays_with_lax_and_so_is_slow_in_loops():
    (x,) = normal((1, 8, 8, 2))
    for dilation in 1, 2:
        layer = nn.Conv(2, (3, 3), kernel_dilation=dilation)
        variables = jax.eval_shape(layer.init, jax.random.key(0), x)
        with adapt_stock_layers():
            assert ops.is_slow_in_loops(layer.apply, variables, x) == (dilation == 2)
