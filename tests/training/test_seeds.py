"""Seeds that train side by side end as they would alone."""

import jax.numpy as jnp
import optax
import pytest

from cnnlab.devices import Devices
from cnnlab.plans.fitting import create_loop, fit
from cnnlab.records import RunFolder, RunInMemory
from cnnlab.training import trainer
from tests import tiny

BUDGET = {"steps": 10, "batch_size": 8}


def plan_for(model):
    return tiny.plan(model, recipe_options=BUDGET | {"learning_rate": 0.02, "optimizer": "sgd"})


def trained(plan, seeds):
    stores = {seed: RunInMemory() for seed in seeds}
    list(fit(plan, stores, verbose=False))
    return list(stores.values())


@pytest.fixture(params=["batched", "threads"])
def groups(request, monkeypatch):
    """Sends seeds down one of the two paths, and lists the seeds of each call."""
    monkeypatch.setattr(trainer, "seeds_are_batched", lambda: request.param == "batched")
    if request.param == "threads":
        monkeypatch.setattr(trainer, "Devices", lambda single: Devices(single=True))
    seen, advance = [], trainer.Trainer.advance
    monkeypatch.setattr(trainer.Trainer, "advance", lambda *args: seen.append(args[2]) or advance(*args))
    return seen


@pytest.mark.parametrize(
    "model", [tiny.Small(), pytest.param("resnet8", marks=pytest.mark.slow)], ids=["own", "resnet8"]
)
def test_each_seed_ends_as_it_would_alone(model, groups):
    plan = plan_for(model)
    together = trained(plan, range(3))
    assert groups[0] == [0, 1, 2]
    for seed, run in enumerate(together):
        [alone] = trained(plan, [seed])
        tiny.assert_trees_equal(run.weights(), alone.weights(), 1e-4 * trainer.seeds_are_batched())
        tiny.assert_trees_equal(run.history(), alone.history(), 1e-3 * trainer.seeds_are_batched())
    assert together[0].history() != together[1].history()


def test_a_seed_that_diverges_leaves_the_others_running(groups):
    def init(params):  # Keeps the sign of one first weight, which the seed decides.
        return jnp.sign(params["Dense_0"]["kernel"][0, 0])

    def update(gradients, sign, params):
        return optax.tree.scale(-0.01 * jnp.sqrt(sign), gradients), sign

    plan = tiny.plan(
        tiny.Linear(), recipe_options=BUDGET, optimizer=optax.GradientTransformation(init, update)
    )
    loop, _ = create_loop(plan, verbose=False)
    signs = [loop.trainer.start(seed)[0].optimizer_state for seed in range(4)]
    diverged = [run.result()["status"] == "diverged" for run in trained(plan, range(4))]
    assert diverged == [sign < 0 for sign in signs]
    assert 0 < len(groups[-1]) == diverged.count(False) < 4


def test_seeds_that_were_saved_at_different_steps_go_on(groups, tmp_path, monkeypatch):
    plan, save = plan_for(tiny.Linear()), RunFolder.save

    def folders():
        return {seed: RunFolder(tmp_path / str(seed)) for seed in range(2)}

    def fail_between_seeds(folder, step, checkpoint):
        if (step, folder.path.name) == (8, "1"):
            raise KeyboardInterrupt
        save(folder, step, checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "save", fail_between_seeds)
        list(fit(plan, folders(), checkpoint_every=4, verbose=False))
    list(fit(plan, folders(), checkpoint_every=4, verbose=False))
    for seed, folder in folders().items():
        [alone] = trained(plan, [seed])
        tiny.assert_trees_equal(folder.weights(), alone.weights(), 1e-5)
        assert [line["step"] for line in folder.history()] == [line["step"] for line in alone.history()]


def test_large_networks_train_one_seed_at_a_time(groups):
    loop, _ = create_loop(plan_for(tiny.Linear()), verbose=False)
    assert loop.trainer.seeds_at_once(multiply_adds=10**11) == 1
