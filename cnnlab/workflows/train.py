"""`cnnlab.train`: one model, one seed."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnnlab.console import note
from cnnlab.data import Dataset
from cnnlab.devices import on_writer
from cnnlab.errors import DivergedError, ModelError, UsageError
from cnnlab.files import Location
from cnnlab.plans.entries import Entry, Model, Optimizer
from cnnlab.plans.fitting import fit
from cnnlab.plans.matching import check_folder, find_run_folder
from cnnlab.plans.rows import plan_rows
from cnnlab.plans.stored import fitted_variables, stored_dataset, stored_entry
from cnnlab.records import RunFolder, Store
from cnnlab.records.in_memory import kept_if_interrupted
from cnnlab.training import Recipe
from cnnlab.training.losses import Loss
from cnnlab.training.step import Augment
from cnnlab.workflows.arguments import announce, check_saving, load
from cnnlab.workflows.runs import Run

SEEDS = range(2**32)


def train(
    model: Model | Entry | None = None,
    data: Location | Dataset | None = None,
    *,
    seed: int | None = None,
    recipe: str | Recipe | None = None,
    model_options: Mapping[str, Any] | None = None,
    optimizer: Optimizer | None = None,
    loss: Loss | str | None = None,
    augment: Augment | None = None,
    dtype: str | None = None,
    data_dir: Location | None = None,
    data_options: Mapping[str, Any] | None = None,
    workdir: Location | None = None,
    runs_dir: Location | None = None,
    checkpoint_every: int | None = None,
    tensorboard: bool = False,
    verbose: bool = True,
    **recipe_options: Any,
) -> Run:
    """Trains a model on all devices and scores it on the test split.

    The same call again continues the run, or reads it if it has finished. With a `workdir` and no model,
    the run in that folder goes on with its stored settings. A folder holds no code, so an unfinished run
    of your own code takes that code again, and no other setting.

    Args:
        model, recipe, model_options, optimizer, loss, augment: see `Entry`. `model` may be an `Entry`.
        data: a `Dataset`, or what `load_dataset` takes; by default mnist_5k.
        data_dir, data_options: its other arguments.
        seed: sets the first weights, the order and the augmentation; by default 0.
        dtype: "float32" or "bfloat16"; by default the first on a CPU and the second elsewhere.
        workdir: the run folder.
        runs_dir: in place of `workdir`, where to make a folder that is named from the settings. With
            neither, nothing is written, and only an interrupted run is kept, in memory.
        checkpoint_every: steps between checkpoints, on top of one every two minutes.
        **recipe_options: any field of `Recipe`, such as epochs, batch_size or learning_rate.

    Raises:
        UsageError: if a setting is wrong or has no effect, or the folder holds a different run.
        DivergedError: if the loss stops being finite.
    """
    check_saving(checkpoint_every, tensorboard, has_folder=(workdir, runs_dir) != (None, None))
    asked = Entry(
        "all", "", model_options or {}, recipe, recipe_options | {"dtype": dtype}, optimizer, loss, augment
    )
    folder = None if workdir is None else RunFolder(workdir, tensorboard)
    stored = on_writer(lambda: _run_to_continue(folder, model, asked, seed))
    if folder and stored:
        note(f"The settings are those that {folder.path} has stored.")
        entry = stored_entry(folder.path, stored, model)
        seed = stored["settings"]["seed"] if seed is None else seed
        dataset = stored_dataset(stored, data_dir, data) if not data_options else None
        if dataset is None and data is None:
            raise UsageError(
                f"The data of {folder.path}, {stored['dataset']}, has moved or changed. Give --dataset."
            )
        if dataset is not None:
            data = dataset
    elif model is None:
        raise UsageError(
            "Name a --model, such as lenet5, or the --workdir of a run. `cnnlab models` lists the models."
        )
    else:
        entry, seed = model if isinstance(model, Entry) else Entry(model), seed or 0
    if not isinstance(seed, int) or seed not in SEEDS:
        raise UsageError(f"The seed must be a whole number from 0 to {SEEDS[-1]}, not {seed!r}.")

    dataset = load("mnist_5k" if data is None else data, data_dir, data_options)
    rows, label, _ = plan_rows([entry], asked, dataset, stored=stored)
    if isinstance(plans := rows[label], ModelError):
        raise plans
    [plan] = plans
    if verbose:
        announce(plan.dataset, plans)
    if folder:
        on_writer(functools.partial(check_folder, plan, seed, folder))
    elif runs_dir is not None:
        folder = RunFolder(
            on_writer(lambda: find_run_folder(plan, seed, Path(runs_dir).expanduser())), tensorboard
        )
    if verbose and folder:
        note(f"Run folder: {folder.path}")

    with kept_if_interrupted() as in_memory:
        store: Store = folder or in_memory(f"{plan.digest()}/{seed}")
        [result] = fit(plan, {seed: store}, checkpoint_every, verbose)
    if result["status"] == "diverged":
        raise DivergedError(result["message"])
    path = folder.path if folder else None
    variables = fitted_variables(on_writer(store.weights), plan.shapes, path)
    return Run(plan.classifier(variables), result, on_writer(store.history), path)


def _run_to_continue(
    folder: RunFolder | None, model: Any, asked: Entry, seed: int | None
) -> dict[str, Any] | None:
    """The config of the folder's run, if the call leaves the settings to it."""
    if folder is None:
        return None
    if model is None:
        return folder.config()
    if not folder.exists() or folder.result() or isinstance(model, Entry) or seed is not None:
        return None
    config = folder.config()
    gives_only_code = all(
        not isinstance(value, str) and key in ("optimizer", "loss", "augment")
        for key, value in asked.settings.items()
    )
    return config if config["architecture"] is None and gives_only_code else None
