"""`cnnlab.train`: one model, one seed."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import optax

from cnnlab.data import Dataset, load_dataset
from cnnlab.devices import default_dtype, describe_devices, on_writer
from cnnlab.errors import DivergedError
from cnnlab.files import Location
from cnnlab.training import Recipe
from cnnlab.training.journal import Saving
from cnnlab.training.losses import Loss
from cnnlab.training.progress import note
from cnnlab.training.step import Augment
from cnnlab.workflows import fingerprints
from cnnlab.workflows.entries import Entry
from cnnlab.workflows.job import Job, settings_of
from cnnlab.workflows.runs import Run, load_run
from cnnlab.workflows.setup import set_up


def train(
    model: str | nn.Module,
    data: Location | Dataset = "mnist_5k",
    *,
    seed: int = 0,
    recipe: str | Recipe | None = None,
    model_options: Mapping[str, Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | str | None = None,
    augment: Augment | None = None,
    dtype: str | None = None,
    data_dir: Location | None = None,
    workdir: Location | None = None,
    runs_dir: Location | None = None,
    checkpoint_every: int | None = None,
    tensorboard: bool = False,
    verbose: bool = True,
    **recipe_options: Any,
) -> Run:
    """Trains a model on all devices and scores it on the test split.

    Args:
        model, recipe, model_options, optimizer, loss, augment: see `Entry`.
        data: a `Dataset`, or what `load_dataset` takes.
        dtype: "float32" or "bfloat16"; by default the first on a CPU and the second elsewhere.
        workdir: the run folder. The same call again continues the run, or reads it if it has finished.
        runs_dir: in place of `workdir`, where to make a folder that is named from the settings. With
            neither, nothing is written.
        checkpoint_every: steps between checkpoints, on top of one every two minutes.
        **recipe_options: any field of `Recipe`, such as epochs, batch_size or learning_rate.

    Raises:
        DivergedError: if the loss stops being finite.
    """
    dtype, saving = dtype or default_dtype(), Saving(checkpoint_every, tensorboard=tensorboard)
    if verbose:
        note(describe_devices(dtype))
    entry = create_entry(model, recipe, model_options, optimizer, loss, augment, recipe_options)
    setup = set_up(entry, load_dataset(data, data_dir), dtype)
    if verbose:
        note(setup.dataset.describe())
    name = folder_name(entry.name, setup.dataset.name, fingerprints.of_settings(settings_of(setup, seed)))
    folder = choose_folder(workdir, runs_dir, name)
    if verbose and folder:
        note(f"Run folder: {folder}")
    job = Job(setup, saving, verbose)
    outcome = job.run(seed, folder)
    if outcome.result["status"] == "diverged":
        raise DivergedError(outcome.result["message"])
    variables = outcome.variables or on_writer(lambda: dict(load_run(str(folder), setup.model).variables))
    return Run(job.classifier(variables), outcome.result, outcome.history, folder)


def create_entry(
    model: str | nn.Module,
    recipe: str | Recipe | None,
    model_options: Mapping[str, Any] | None,
    optimizer: Any,
    loss: Any,
    augment: Augment | None,
    recipe_options: Mapping[str, Any],
) -> Entry:
    """An optimiser or loss that is given by name is an option of the recipe. None stands for "not given"."""
    options = {key: value for key, value in recipe_options.items() if value is not None}
    own = {"optimizer": optimizer, "loss": loss}
    options |= {key: own.pop(key) for key in list(own) if isinstance(own[key], str)}
    return Entry(model, "", model_options or {}, recipe, options, augment=augment, **own)


def choose_folder(workdir: Location | None, runs_dir: Location | None, name: str) -> Path | None:
    if workdir is not None:
        return Path(workdir).expanduser()
    return None if runs_dir is None else Path(runs_dir).expanduser() / name


def folder_name(*parts: str) -> str:
    """A name that every file system takes."""
    return "-".join(re.sub(r"[^\w.=]+", "_", part).strip("_.")[:60] for part in parts)
