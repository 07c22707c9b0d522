"""What every family promises, checked on a tiny member of each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cnnlab.models import create_model, describe, googlenet, list_models

KEY = jax.random.key(0)
TINY = {
    "softmax": {},
    "mlp": {"hidden": [8], "dropout": 0.5},
    "net4": {},
    "lenet5": {},
    "lenet5_modern": {},
    "alexnet": {"width": 1 / 16},
    "zfnet": {"width": 1 / 16},
    "nin": {"width": 1 / 16},
    "vgg11": {"width": 1 / 16},
    "googlenet": {"width": 1 / 16},
    "resnet20": {"width": 1 / 4, "blocks": [1, 1]},
    "preact_resnet20": {"width": 1 / 4, "blocks": [1, 1]},
    "wrn16_4": {"width": 1 / 4, "blocks": [1], "dropout": 0.3},
    "resnext50": {"width": 1 / 16, "blocks": [1], "cardinality": 4, "path_width": 32},
    "densenet_bc100": {"width": 1 / 4, "blocks": [1, 1], "remat": True},
    "se_resnet50": {"width": 1 / 16, "blocks": [1], "reduction": 2},
    "airbench94": {"width": 1 / 16},
}


def noise_like(tree, seed):
    random = np.random.default_rng(seed)

    def draw(leaf):
        scale = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.1
        return (scale * random.normal(0.5 * (leaf.ndim == 1), 1.4, leaf.shape)).astype(np.float32)

    return jax.tree.map(draw, tree)


def test_every_family_has_a_tiny_member():
    assert {describe(name).family for name in TINY} == {describe(name).family for name in list_models()}


@pytest.mark.parametrize("name", TINY)
def test_a_model_works_under_jit_grad_jvp_and_vmap(name, monkeypatch):
    monkeypatch.setattr(googlenet, "MODULES", {"4a": googlenet.MODULES["4a"]})  # One of nine compiles faster.
    model = create_model(name, 3, 28, **TINY[name])
    images = np.random.default_rng(0).normal(size=(2, 28, 28, 1)).astype(np.float32)
    variables = jax.eval_shape(model.init, KEY, images)
    assert set(variables) <= {"params", "batch_stats", "from_data"}
    params, direction = (noise_like(variables["params"], seed) for seed in (1, 2))
    statistics = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), variables.get("batch_stats", {}))
    constants = {"batch_stats": statistics, "from_data": noise_like(variables.get("from_data", {}), 3)}

    def evaluate(images):
        return model.apply({"params": params, **constants}, images, train=False)

    def loss(params):
        variables = {"params": params, **constants}
        logits, state = model.apply(variables, images, train=True, rngs={"dropout": KEY}, mutable=True)
        return sum(jnp.square(y).mean() for y in (logits, *jax.tree.leaves(state.get("auxiliary"))))

    def everything(params, images):
        slope = jax.jvp(loss, (params,), (direction,))[1]
        return evaluate(images), jax.vmap(evaluate)(images[:, None])[:, 0], jax.grad(loss)(params), slope

    together, alone, gradient, slope = jax.device_get(jax.jit(everything)(params, images))
    assert together.shape == (2, 3) and not np.allclose(together[0], together[1], rtol=1e-5)
    assert_allclose(alone, together, rtol=1e-4, atol=1e-4)
    assert all(np.any(leaf) for leaf in jax.tree.leaves(gradient))
    assert_allclose(slope, sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction))), rtol=2e-3)
