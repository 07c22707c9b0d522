"""Checks code against a run of format 1, which kept no numbers for that purpose.

Its hashes of the user's code depend on the versions of JAX and cnnlab. So the code has to reproduce the
losses that the run recorded: that of its stored weights, and that of its first steps.
"""

from typing import Any

import flax.linen as nn
import jax
from flax.errors import FlaxError

from cnnlab.data import Dataset, Preprocessing
from cnnlab.inference import Classifier, evaluate
from cnnlab.models.softmax import WithoutSoftmax
from cnnlab.plans.fitting import create_loop
from cnnlab.plans.plan import Plan
from cnnlab.records import RunFolder, checkpoints
from cnnlab.records.checkpoints import DamagedCheckpointError

TOLERANCE = {"float32": 2e-4, "bfloat16": 5e-2}
# Rounding grows from step to step in training, up to about this share of the mean loss.
MOST_DRIFT = 2e-2


def differences(plan: Plan, seed: int, folder: RunFolder) -> list[str]:
    """What keeps the code from being that of a run with the same settings."""
    has_same_loss = gives_recorded_loss(plan.model, plan.dataset, folder)
    if has_same_loss is False:
        return [f"{'your' if 'model' in plan.own else 'the'} model has changed"]
    if not plan.own:
        return []
    has_same_start = _starts_alike(plan, seed, folder)
    parts = " or ".join(sorted(plan.own))
    if has_same_start is False:
        return [f"your {parts} has changed"]
    if has_same_start or (has_same_loss and plan.own == {"model"}):
        return []
    return [
        f"cnnlab 0.1 made it, and recorded no loss that can be reproduced on these devices to show that "
        f"your {parts} is unchanged. It still opens for evaluation and prediction"
    ]


def gives_recorded_loss(model: nn.Module, dataset: Dataset, folder: RunFolder) -> bool | None:
    """Whether the stored weights have their recorded loss in this model. None if there is none to compare."""
    config, result, steps = folder.config(), folder.result() or {}, checkpoints.steps(folder.checkpoints)
    validated = {
        line["step"]: line["validation_loss"] for line in folder.history() if "validation_loss" in line
    }
    if dataset.validation is not None and (checked := validated.keys() & steps):
        step, split, crops = max(checked), dataset.validation, 1
        recorded = validated[step]
    elif result.get("loss") is not None and result["steps"] in steps:
        step, split, crops = result["steps"], dataset.test, config["settings"]["recipe"]["test_crops"]
        recorded = result["loss"]
    else:
        return None
    if jax.process_count() > 1:  # Only one host reads the folder, and scoring takes all.
        return None
    if isinstance(model, WithoutSoftmax):
        model = model.network()
    try:
        variables = checkpoints.restore(folder.checkpoints, step)["variables"]
        classifier = Classifier(
            model, variables, Preprocessing(**config["preprocessing"]), dataset.class_names
        )
        loss = evaluate(classifier, split, crops).loss
    except DamagedCheckpointError:
        return None
    except FlaxError:
        return False
    return abs(loss - recorded) <= _tolerance(config) * max(abs(recorded), 0.01)


def _starts_alike(plan: Plan, seed: int, folder: RunFolder) -> bool | None:
    """Takes the steps of the first logged line again. None on other devices, which draw other numbers."""
    config, history = folder.config(), folder.history()
    hardware = config.get("hardware", {})
    if not history or jax.process_count() > 1 or hardware.get("devices") != jax.device_count():
        return None
    loop, _ = create_loop(plan, verbose=False)
    trainer, steps, recorded = loop.trainer, history[0]["step"], history[0]["train_loss"]
    carry = trainer.devices.replicate(trainer.start(seed, loop.begin))
    if trainer.needs_curvature:
        carry = trainer.with_new_curvature(carry)
    [carry] = trainer.advance([carry], [seed], 0, steps)
    trainer.feed.close()
    tolerance = max(_tolerance(config), min(MOST_DRIFT, 2e-5 * steps))
    return abs(trainer.mean_metrics(carry, steps)["loss"] - recorded) <= tolerance * abs(recorded)


def _tolerance(config: dict[str, Any]) -> float:
    """An accelerator rounds the inputs of float32 products too."""
    is_exact = config.get("hardware", {}).get("backend") == jax.default_backend() == "cpu"
    return TOLERANCE[config["settings"]["dtype"] if is_exact else "bfloat16"]
