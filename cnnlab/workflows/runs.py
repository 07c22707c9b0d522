"""Trained runs: opening them again, and scoring them."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from cnnlab import inference
from cnnlab.data import DATASET_NAMES, Dataset, Preprocessing, load_dataset, load_test_split
from cnnlab.errors import UsageError, check_choice
from cnnlab.files import Location
from cnnlab.inference import Classifier, Scores
from cnnlab.models import create_model
from cnnlab.training.checkpoints import DamagedCheckpointError
from cnnlab.training.progress import note
from cnnlab.training.run_folder import RunFolder
from cnnlab.training.step import variable_shapes
from cnnlab.workflows.setup import DTYPES
from cnnlab.workflows.user_code import as_stored, user_module


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished run. `result` is what result.json holds, and `history` the lines of metrics.jsonl."""

    classifier: Classifier = dataclasses.field(repr=False)
    result: dict[str, Any]
    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    workdir: Path | None


def load_run(workdir: Location, model: str | nn.Module | None = None, dtype: str | None = None) -> Classifier:
    """The classifier in a run folder, with the weights of its newest checkpoint.

    Nothing that the folder names is imported or run. So for a run of your own module, pass `model` again.
    `dtype` is the precision to compute in; by default that of the training.
    """
    folder = RunFolder(workdir)
    config, steps = folder.config(), folder.checkpoints.steps()
    settings, preprocessing = config["settings"], Preprocessing(**config["preprocessing"])
    dtype = dtype or settings["dtype"]
    check_choice("dtype", dtype, DTYPES)
    if model is not None:
        offered = {"num_classes": len(config["class_names"]), "image_size": max(preprocessing.size)}
        options = settings["options"] if config["architecture"] is None else {}
        if isinstance(model, nn.Module):  # Its own values are whole, where the stored ones may be names.
            options = {key: x for key, x in options.items() if x != as_stored(getattr(model, key, None))}
        module = user_module(model, options, dtype=getattr(jnp, dtype), **offered)
    elif config["architecture"]:
        module = create_model(**config["architecture"], dtype=dtype)
    else:
        raise UsageError(
            f"{folder.path} is a run of your own model {settings['model']!r}, and holds no code. "
            "Pass the model again: --model=file.py:Name, or load_run(path, model)."
        )
    if not steps:
        first = "Delete its result.json, and run" if folder.result() else "Run"
        raise UsageError(f"{folder.path} has no checkpoint. {first} the command that began it again.")
    try:
        variables = folder.checkpoints.restore(steps[-1])["variables"]
    except DamagedCheckpointError as error:
        raise UsageError(
            f"{error} Restore it, or delete result.json and train again from the one before."
        ) from error
    if (folder.result() or {}).get("status") not in ("ok", "chance"):
        note(f"{folder.path} has not finished. These are its weights at step {steps[-1]}.")
    if model is not None:
        _check_fit(module, variables, preprocessing, folder.path)
    return Classifier(
        module, variables, preprocessing, tuple(config["class_names"]), (), settings["data_fingerprint"]
    )


def own_dataset(workdir: Location) -> str | None:
    """The data set of a run: a named one, or a folder or file of its name here, with its very test split."""
    config = RunFolder(workdir).config()
    name, test_hash = config["dataset"], config["settings"]["data_fingerprint"].rpartition("-")[2]
    if name in DATASET_NAMES or name.startswith("tfds:"):
        return name
    with contextlib.suppress(UsageError):
        if load_dataset(Path(Path(name).name)).test.fingerprint.startswith(test_hash):
            return name
    return None


def _check_fit(model: nn.Module, variables: Any, preprocessing: Preprocessing, path: Path) -> None:
    wanted, stored = (
        {name: leaf.shape for name, leaf in flatten_dict(tree, sep="/").items()}
        for tree in (variable_shapes(model, preprocessing.shape), variables)
    )
    for name in {**wanted, **stored}:
        if wanted.get(name) != stored.get(name):
            raise UsageError(
                f"This is not the model that {path} trained: {name} is {wanted.get(name, 'absent')} "
                f"in the model and {stored.get(name, 'absent')} in the checkpoint."
            )


def evaluate(
    classifiers: Classifier | Sequence[Classifier],
    dataset: Location | Dataset,
    data_dir: Location | None = None,
    *,
    crops: int = 1,
    batch_size: int | None = None,
) -> Scores:
    """Scores a classifier or an ensemble on a data set's test split. Classes are matched by name."""
    members = [classifiers] if isinstance(classifiers, Classifier) else list(classifiers)
    if not members:
        raise UsageError("There is no classifier to evaluate.")
    first = members[0]
    split = load_test_split(
        dataset, data_dir, first.class_names, first.class_ids, trained_on=first.trained_on
    )
    return inference.evaluate(members, split, crops, batch_size)
