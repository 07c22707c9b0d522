"""What `train` and `compare` do alike with their arguments."""

import dataclasses
import importlib.util
import os
from collections.abc import Mapping
from typing import Any

from cnnlab.console import log, note
from cnnlab.data import Dataset, load_dataset
from cnnlab.devices import describe_devices
from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.plans.plan import Plan


def check_saving(checkpoint_every: int | None, tensorboard: bool, has_folder: bool) -> None:
    if checkpoint_every is not None and checkpoint_every < 1:
        raise UsageError(f"checkpoint_every must be at least 1 step, not {checkpoint_every}.")
    if tensorboard and not has_folder:
        raise UsageError("TensorBoard events need a folder. Give a workdir.")
    if tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise UsageError('TensorBoard events need an extra. In the checkout: pip install ".[tensorboard]"')


def load(data: Location | Dataset, data_dir: Location | None, options: Mapping[str, Any] | None) -> Dataset:
    """The data set, with all that it takes to load it again among its `options`."""
    dataset = load_dataset(data, data_dir, **(options or {}))
    if data_dir is None or isinstance(data, Dataset):
        return dataset
    return dataclasses.replace(dataset, options={**dataset.options, "data_dir": os.fspath(data_dir)})


def announce(dataset: Dataset, plans: list[Plan]) -> None:
    """Says where the work runs, what was inferred about the data, and how training changes its images."""
    log(describe_devices(" and ".join(dict.fromkeys(plan.dtype for plan in plans)) or "nothing to train"))
    if dataset.official:
        log(dataset.describe())
    else:
        note(dataset.describe())
    changes = dict.fromkeys(change for plan in plans for change in _changes(plan))
    scope = ", in some rows or all" if changes and len(plans) > 1 else ""
    log(f"Augmentation{scope}: {', '.join(changes) or 'none'}")
    if any(plan.prior for plan in plans):
        note("The classes are uneven, so predictions are corrected for their shares. See the balanced error.")


def _changes(plan: Plan) -> list[str]:
    recipe = plan.settings["recipe"]
    words = {"shift": "shifts", "flip": "flips", "distortion": "distortions", "color": "colour shifts"}
    words |= {"jitter": "colour jitter", "cutout": "cutout", "mixup": "mixup", "cutmix": "CutMix"}
    changes = [word for field, word in words.items() if recipe[field]]
    if recipe["crop"] not in (None, "center"):
        changes.append("random crops")
    if "augment" in plan.own:
        changes.append("your own")
    return changes
