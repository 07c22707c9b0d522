import contextlib

import flax.linen as nn
import jax
import numpy as np
import pytest

import cnnlab
from cnnlab import devices, ops
from cnnlab.plans.fitting import create_loop, fit
from cnnlab.records import RunInMemory
from cnnlab.training import feeds
from cnnlab.training.pacing import log_points
from tests import tiny
from tests.ops.checking import needs_kernels


def plan_for(model, **recipe):
    return tiny.plan(model, recipe_options={"epochs": 2, "batch_size": 16} | recipe)


def lowered(model, **recipe):
    recipe = {"optimizer": "nesterov"} | recipe  # Muon has loops of its own.
    trainer = create_loop(plan_for(model, **recipe), verbose=False)[0].trainer
    carry = trainer.devices.replicate(trainer.start(0))
    return trainer.call.lower(carry, next(trainer._calls(0, 0, 1)), trainer._rate).as_text()


def weights(plan):
    store = RunInMemory()
    list(fit(plan, {0: store}, verbose=False))
    return store.weights()


def loops(text):
    """The loops that carry weights. Those of the random number generator carry integers alone."""
    return [line for line in text.splitlines() if "stablehlo.while" in line and "f32>" in line]


def test_training_and_evaluation_each_compile_once_for_all_seeds(caplog):
    plan = plan_for(tiny.Small())  # 54 training images: neither the batch nor the devices divide them.
    for options in devices.COMPILER_OPTIONS.values():  # Trying out an option compiles, once in a process.
        devices.known_options(options)
    jax.config.update("jax_log_compiles", True)  # For all threads.
    try:
        list(fit(plan, {seed: RunInMemory() for seed in range(2)}, verbose=False))
    finally:
        jax.config.update("jax_log_compiles", False)
    compiled = [
        record.getMessage() for record in caplog.records if "Finished XLA compilation" in record.getMessage()
    ]
    assert len(compiled) == 4, (
        compiled
    )  # The first weights, the optimiser's first state, training and evaluation.


@needs_kernels
@pytest.mark.parametrize("model", ["resnet8", tiny.Small()], ids=["own", "stock"])
def test_the_loop_on_a_cpu_holds_no_convolution(model):
    text = lowered(model)
    assert loops(text)
    assert "stablehlo.convolution" not in text


class Dilated(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Conv(3, (3, 3), kernel_dilation=2)(x).mean((1, 2))


@pytest.mark.parametrize(
    ("model", "context"),
    [(Dilated(), contextlib.nullcontext), ("resnet8", ops.only_native)],
    ids=["without a kernel", "with kernels off"],
)
def test_a_convolution_of_lax_stays_out_of_loops(model, context):
    with context():
        text = lowered(model, accumulate=2)
    assert "stablehlo.convolution" in text
    assert not loops(text)


def test_a_stream_gives_the_run_that_resident_data_gives(monkeypatch):
    resident = weights(plan_for(tiny.Linear()))
    monkeypatch.setattr(feeds, "MOST_RESIDENT_BYTES", 0)
    plan = plan_for(tiny.Linear())
    assert isinstance(create_loop(plan, verbose=False)[0].trainer.feed, feeds.StreamFeed)
    tiny.assert_trees_equal(weights(plan), resident, 1e-6)


def test_a_batch_that_the_devices_do_not_divide_is_refused():
    with pytest.raises(cnnlab.UsageError, match="batch size 10 cannot be divided among 4 devices"):
        plan_for("softmax", batch_size=10)


@pytest.mark.parametrize(
    ("steps", "epoch"), [(1, 0.25), (57, 28.125), (64_000, 390.625), (5000, 0.5), (3, 1000)]
)
def test_logs_end_with_the_run_and_stay_few(steps, epoch):
    logs, validations = log_points(steps, epoch)
    assert (logs[0], logs[-1], max(validations)) == (0, steps, steps)
    assert validations <= set(logs[1:])
    assert len(logs) <= 102
    assert (np.diff(logs) > 0).all()


def test_the_recipe_of_1998_trains_on_one_device():
    run = cnnlab.train("softmax", tiny.dataset(), recipe="paper", epochs=3, learning_rate=5e-3, verbose=False)
    assert (run.result["steps"], run.result["top1_error"], run.result["validation_error"]) == (180, 0, None)
