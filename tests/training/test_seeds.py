"""Seeds that train side by side end as they would alone."""

import functools

import jax.numpy as jnp
import optax
import pytest

import cnnlab
from cnnlab.devices import Devices
from cnnlab.training import seeds, trainer
from cnnlab.training.journal import Journal, Saving
from cnnlab.workflows.job import Job
from cnnlab.workflows.setup import set_up
from tests import tiny

RECIPE = {"steps": 10, "batch_size": 8, "learning_rate": 0.02, "optimizer": "sgd"}


def job_for(model, saving=None, **parts):
    entry = cnnlab.Entry(model, recipe_options=RECIPE, **parts)
    return Job(set_up(entry, tiny.dataset(), "float32"), saving or Saving(), verbose=False)


@pytest.fixture(params=["batched", "threads"])
def groups(request, monkeypatch):
    """Sends seeds down one of the two paths, and lists the seeds of each call."""
    monkeypatch.setattr(seeds, "are_batched", lambda: request.param == "batched")
    if request.param == "threads":
        monkeypatch.setattr(trainer, "Devices", lambda single: Devices(single=True))
    seen, advance = [], seeds.Together.advance
    monkeypatch.setattr(seeds.Together, "advance", lambda *args: seen.append(args[2]) or advance(*args))
    return seen


@pytest.mark.parametrize("model", [tiny.Small(), pytest.param("resnet8", marks=pytest.mark.slow)], ids=str)
def test_each_seed_ends_as_it_would_alone(model, groups):
    job = job_for(model)
    together = list(job.run_all(dict.fromkeys(range(3))))
    assert groups[0] == [0, 1, 2]
    for seed, outcome in enumerate(together):
        alone = job.run(seed, None)
        tiny.assert_trees_equal(outcome.variables, alone.variables, 1e-4 * seeds.are_batched())
        tiny.assert_trees_equal(outcome.history, alone.history, 1e-3 * seeds.are_batched())
    assert together[0].history != together[1].history


def test_a_seed_that_diverges_leaves_the_others_running(groups):
    def init(params):  # Keeps the sign of one first weight, which the seed decides.
        return jnp.sign(params["Dense_0"]["kernel"][0, 0])

    def update(gradients, sign, params):
        return optax.tree.scale(-0.01 * jnp.sqrt(sign), gradients), sign

    job = job_for(tiny.Linear(), optimizer=optax.GradientTransformation(init, update))
    signs = [job.loop.trainer.start(seed).state.optimizer_state for seed in range(4)]
    diverged = [outcome.result["status"] == "diverged" for outcome in job.run_all(dict.fromkeys(range(4)))]
    assert diverged == [sign < 0 for sign in signs]
    assert 0 < len(groups[-1]) == diverged.count(False) < 4


def test_seeds_that_were_saved_at_different_steps_go_on(groups, tmp_path, monkeypatch):
    job, save = job_for(tiny.Linear(), Saving(every_steps=4)), Journal.save
    folders = {seed: tmp_path / str(seed) for seed in range(2)}

    def fail_between_seeds(journal, step, checkpoint):
        if (step, journal.folder.path.name) == (8, "1"):
            raise KeyboardInterrupt
        save(journal, step, checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "save", fail_between_seeds)
        list(job.run_all(folders))
    for outcome, alone in zip(
        job.run_all(folders), map(functools.partial(job.run, workdir=None), folders), strict=True
    ):
        tiny.assert_trees_equal(outcome.variables, alone.variables, 1e-5)
        assert [record["step"] for record in outcome.history] == [record["step"] for record in alone.history]


def test_large_networks_train_one_seed_at_a_time(groups):
    assert seeds.seeds_at_once(job_for(tiny.Linear()).loop.trainer, multiply_adds=10**11) == 1
