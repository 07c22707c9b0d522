"""A user's code is told apart by what it computes, and is built again as it was trained."""

import sys
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cnnlab
from cnnlab.workflows.fingerprints import of_code
from cnnlab.workflows.user_code import user_module
from tests import tiny


class Net(nn.Module):
    act: Callable = jnp.tanh
    gain_in_evaluation: float = 1.0

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(self.act(x.mean((1, 2)))) * (1.0 if train else self.gain_in_evaluation)


def fingerprint(model, **parts):
    return of_code(cnnlab.Entry(model, **parts), model, (8, 8, 3), 3)


def test_a_change_to_evaluation_alone_is_noticed():
    assert fingerprint(Net()) == fingerprint(Net()) != fingerprint(Net(gain_in_evaluation=-1.0))


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_a_change_to_an_array_inside_jit_is_noticed(array):
    def weighted(*weights):
        weights = array(weights)
        loss = jax.jit(lambda logits, labels: (logits * weights).sum(-1))
        return fingerprint(Net(), loss=lambda *arguments: jax.jit(loss)(*arguments))

    assert weighted(1.0, 1.0, 1.0) == weighted(1.0, 1.0, 1.0) != weighted(1.0, 5.0, 9.0)


@pytest.mark.parametrize("helper", ["blocks", "blocks.sizes"])
def test_each_file_gets_its_own_neighbours(tmp_path, helper):
    for units in 4, 5:
        path = tmp_path / str(units) / f"{helper.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(f"UNITS = {units}")
        net = tmp_path / str(units) / "net.py"
        net.write_text(f"import flax.linen as nn, {helper}\nnet = nn.Dense({helper}.UNITS)")
        assert user_module(f"{net}:net", {}).features == units
    assert helper not in sys.modules


def test_a_run_with_a_function_as_an_option_opens_again(tmp_path):
    options = {"model_options": {"act": nn.relu}, "steps": 2, "batch_size": 8, "verbose": False}
    first, again = (cnnlab.train(Net(), tiny.dataset(), workdir=tmp_path, **options) for _ in range(2))
    tiny.assert_trees_equal(again.classifier.variables, first.classifier.variables)
    assert cnnlab.load_run(tmp_path, Net(act=nn.relu)).model.act is nn.relu
