"""The fields of a recipe that have no effect in a run. Asking for one is refused, and its record is null."""

from collections.abc import Collection

import flax.linen as nn
import jax

from cnnlab import models
from cnnlab.training import Recipe
from cnnlab.training.recipe import BUDGETS

SCHEDULE = ("learning_rate", "schedule", "warmup", "milestones", "factors")
UPDATE_RULE = ("momentum", "weight_decay", "decay", "clip_norm", "averaging")
MIXING = ("mixup", "cutmix")
AUGMENTATION = (
    *("augment", "crop", "shift", "padding", "flip", "alternate_flips", "distortion", "color", "jitter"),
    *("cutout", *MIXING, "test_crops"),
)


def idle_fields(recipe: Recipe, own: Collection[str] = ()) -> dict[str, str]:
    """Each idle field with the reason, as far as the recipe and the user's `own` parts decide.

    >>> idle_fields(Recipe(loss="hinge"))["label_smoothing"]
    'it is an option of the loss cross_entropy'
    """
    idle = {name: f"the budget is in {recipe.budget}" for name in BUDGETS if name != recipe.budget}
    if recipe.schedule not in ("one_cycle", "cosine"):
        idle["warmup"] = "it is an option of the schedules one_cycle and cosine"
    if recipe.schedule != "steps":
        idle |= dict.fromkeys(("milestones", "factors"), "it is an option of the schedule steps")
    if recipe.optimizer == "levenberg_marquardt":
        idle["momentum"] = "Levenberg-Marquardt has none"
    if recipe.optimizer == "airbench":
        idle["decay"] = "the optimiser airbench decays all but the filters"
    if not recipe.weight_decay:
        idle["decay"] = "weight_decay is 0"
    if not recipe.shift:
        idle["padding"] = "shift is 0"
    if not recipe.flip:
        idle["alternate_flips"] = "flip is false"
    if recipe.batch_size <= recipe.accumulate * jax.device_count():
        idle |= dict.fromkeys(MIXING, "each device has one image at a time, and none to mix it with")
    if recipe.loss != "cross_entropy" or "loss" in own:
        idle["label_smoothing"] = "it is an option of the loss cross_entropy"
    if recipe.frozen_body:
        reason = "a frozen body sees each image once, unchanged. To augment, use --recipe=finetune"
        idle |= dict.fromkeys(AUGMENTATION, reason)
    if "optimizer" in own:
        idle |= dict.fromkeys(UPDATE_RULE, "your optimiser has its own. Set it there")
    if "schedule" in own:
        reason = "your optimiser has its own rate. Pass a function of the rate, such as optimizer=optax.lion"
        idle |= dict.fromkeys(SCHEDULE, reason)
    return idle


def idle_for_network(
    network: nn.Module, has_auxiliary_heads: bool, recipe: Recipe, is_pretrained: bool
) -> dict[str, str]:
    """The fields that are idle for want of something in the network."""
    idle = {}
    if not has_auxiliary_heads or recipe.frozen_body:
        idle["auxiliary_weight"] = "no auxiliary head is trained"
    if not models.identify(network) or recipe.frozen_body:
        idle["init"] = "it is an option of the catalog's networks, where they start from a seed"
    if is_pretrained:
        idle["scaling"] = "pretrained weights keep their own"
    return idle
