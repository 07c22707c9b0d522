"""Changed code is never taken for an old run, and another version of a library never for changed code."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import cnnlab
from cnnlab import UsageError
from cnnlab.plans import fingerprints
from tests import tiny

DATA = tiny.dataset()


def binarize(slope):
    @jax.custom_vjp
    def sign(x):
        return jnp.sign(x)

    sign.defvjp(lambda x: (jnp.sign(x), x), lambda x, g: (slope(x) * g,))
    return sign


def network(**changes):
    """Always the same class by name and fields, as after an edit of its file."""
    edit = {
        "act": nn.gelu,
        "epsilon": 1e-5,
        "momentum": 0.9,
        "rate": 0.1,
        "gain": 1.0,
        "scale": 1.0,
    } | changes

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.Conv(
                8, (3, 3), kernel_init=nn.initializers.variance_scaling(edit["scale"], "fan_in", "normal")
            )(x)
            x = nn.BatchNorm(not train, momentum=edit["momentum"], epsilon=edit["epsilon"])(x)
            x = nn.Dropout(edit["rate"], deterministic=not train)(edit["act"](x))
            return nn.Dense(3)(x.reshape(len(x), -1)) * (1.0 if train else edit["gain"])

    return Net()


def weighted(*weights):
    @jax.jit
    def loss(logits, labels):
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels) * jnp.array(weights)[labels]

    return loss


def late(factor):
    return optax.adam(optax.piecewise_constant_schedule(0.1, {900: factor}))


def probes(model=None, **parts):
    return tiny.plan(model or network(), DATA, recipe_options={"steps": 1000}, **parts).probes


def stored(found, upgraded):
    """A record as JSON gives it back. After an upgrade, nothing is traced as it was."""
    record = json.loads(json.dumps(fingerprints.record(found)))
    if upgraded:
        record["libraries"] = "older"
        for probe in record["probes"].values():
            probe["trace"] = "other"
    return record


EDITS = {
    "exact gelu": ("model", {}, {"model": network(act=lambda x: nn.gelu(x, approximate=False))}),
    "epsilon": ("model", {}, {"model": network(epsilon=1e-3)}),
    "momentum": ("model", {}, {"model": network(momentum=0.91)}),
    "dropout": ("model", {}, {"model": network(rate=0.11)}),
    "evaluation alone": ("model", {}, {"model": network(gain=1.01)}),
    "initialiser": ("model", {}, {"model": network(scale=1.1)}),
    "relu6": ("model", {"model": network(act=nn.relu)}, {"model": network(act=nn.relu6)}),
    "backward rule": (
        "model",
        {"model": network(act=binarize(jnp.ones_like))},
        {"model": network(act=binarize(lambda x: jnp.abs(x) < 1))},
    ),
    "array in jit": ("loss", {"loss": weighted(1.0, 1.0, 1.0)}, {"loss": weighted(1.0, 1.0, 1.1)}),
    "late schedule": ("optimizer", {"optimizer": late(0.1)}, {"optimizer": late(0.2)}),
    "Adam's epsilon": ("optimizer", {"optimizer": optax.adam(0.1)}, {"optimizer": optax.adam(0.1, eps=1e-7)}),
    "noise": ("augment", {"augment": lambda key, x: x + 1}, {"augment": lambda key, x: x + 2}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_small_edit_is_noticed_even_across_an_upgrade(edit):
    part, before, after = EDITS[edit]
    before, after = (
        {name: probe for name, probe in probes(**each).items() if fingerprints.PARTS[name] == part}
        for each in (before, after)
    )
    for upgraded in False, True:
        assert fingerprints.changed_parts(stored(before, upgraded), after) == [part]


def test_an_edit_that_no_number_shows_is_noticed_under_the_same_libraries():
    capped = network(act=lambda x: jnp.minimum(nn.gelu(x), 1e9))
    assert fingerprints.changed_parts(stored(probes(), upgraded=False), probes(capped)) == ["model"]


def test_other_rounding_after_an_upgrade_is_no_change():
    def gelu(x):
        return x * nn.sigmoid(2 * np.sqrt(2 / np.pi).item() * (x + 0.044715 * x * x * x))

    assert fingerprints.changed_parts(stored(probes(), upgraded=True), probes(network(act=gelu))) == []


def test_the_same_code_written_again_is_no_change():
    assert fingerprints.changed_parts(stored(probes(), upgraded=False), probes()) == []


def train(model, **where):
    return cnnlab.train(model, DATA, steps=4, batch_size=8, verbose=False, **where)


def test_changed_code_gets_a_new_run_and_reuse_is_announced(tmp_path, capsys):
    first, second = (
        train(network(act=binarize(slope)), runs_dir=tmp_path) for slope in (jnp.ones_like, jnp.cos)
    )
    assert "reusing" not in capsys.readouterr().err
    assert second.workdir != first.workdir
    assert train(network(act=binarize(jnp.cos)), runs_dir=tmp_path).workdir == second.workdir
    assert "reusing 1 finished run" in capsys.readouterr().err


def test_an_edited_catalog_model_gets_a_new_run_and_does_not_open_the_old(tmp_path, monkeypatch):
    first = train("mlp", runs_dir=tmp_path)
    monkeypatch.setattr("cnnlab.models.dense.activate", lambda name, x: jnp.tanh(x))
    assert train("mlp", runs_dir=tmp_path).workdir != first.workdir
    with pytest.raises(UsageError, match="the model has changed"):
        train("mlp", workdir=first.workdir)
    with pytest.raises(UsageError, match="code has changed"):
        cnnlab.load_run(first.workdir)


def test_a_model_that_was_edited_is_not_evaluated_unless_it_computes_the_same(tmp_path):
    run = train(network(act=nn.relu), workdir=tmp_path)
    with pytest.raises(UsageError, match="code has changed"):
        cnnlab.load_run(tmp_path, network(act=nn.sigmoid))
    rewritten = cnnlab.load_run(tmp_path, network(act=lambda x: jnp.where(x > 0, x, 0)))
    assert cnnlab.evaluate(rewritten, DATA).loss == pytest.approx(run.result["loss"])


def test_an_edit_inside_a_callback_is_noticed():
    def scaled(factor):
        return lambda key, x: jax.pure_callback(
            lambda x: factor * x, jax.ShapeDtypeStruct(x.shape, x.dtype), x
        )

    first, same, other = (tiny.plan("softmax", augment=scaled(factor)).digest() for factor in (1, 1, 2))
    assert first == same != other
