"""A user's code is imported, and is built again as it was trained."""

import sys
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import pytest

import cnnlab
from cnnlab.plans.user_code import import_model
from tests import tiny


class Net(nn.Module):
    act: Callable = jnp.tanh

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(self.act(x.mean((1, 2))))


@pytest.mark.parametrize("helper", ["blocks", "blocks.sizes"])
def test_each_file_gets_its_own_neighbours(tmp_path, helper):
    for units in 4, 5:
        path = tmp_path / str(units) / f"{helper.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(f"UNITS = {units}")
        net = tmp_path / str(units) / "net.py"
        net.write_text(f"import flax.linen as nn, {helper}\nnet = nn.Dense({helper}.UNITS)")
        assert import_model(f"{net}:net").features == units
    assert helper not in sys.modules


def test_a_run_with_a_function_as_an_option_opens_again(tmp_path):
    options = {"model_options": {"act": nn.relu}, "steps": 2, "batch_size": 8, "verbose": False}
    first, again = (cnnlab.train(Net(), tiny.dataset(), workdir=tmp_path, **options) for _ in range(2))
    tiny.assert_trees_equal(again.classifier.variables, first.classifier.variables)
    assert cnnlab.load_run(tmp_path, Net(act=nn.relu)).model.act is nn.relu


def test_a_file_that_needs_nnx_is_told_about_linen(tmp_path):
    (tmp_path / "net.py").write_text(
        "from flax import nnx\nclass Net(nnx.Module):\n    def __call__(self, x):\n        return x"
    )
    with pytest.raises(cnnlab.UsageError, match=r"cnnlab takes flax\.linen modules"):
        cnnlab.train(f"{tmp_path}/net.py:Net", tiny.dataset())
