"""`cnnlab.train`: one model, one seed."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnnlab.console import log, note, verbose_call
from cnnlab.data import Dataset
from cnnlab.devices import on_writer
from cnnlab.errors import DivergedError, ModelError, UsageError
from cnnlab.files import Location
from cnnlab.plans.entries import Entry, Model, Optimizer, from_weights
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


@verbose_call
def train(
    model: Model | Entry | None = None,
    data: Location | Dataset | None = None,
    *,
    pretrained: Location | None = None,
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

    With a folder, the same call again continues the run, or reads it if it has finished. With a `workdir`
    and no model, the run in that folder goes on with its stored settings. A folder holds no code, so to
    continue a run of your own code, pass that code again and no other setting.

    Args:
        model: a name from `list_models`; a linen module, its class or "file.py:Name"; pretrained weights;
            or an `Entry`.
        data: a `Dataset`, or what `load_dataset` takes; by default mnist_5k.
        pretrained: weights to start from: a run folder, a hub id or a .safetensors file. `model` is then
            needed only for a run of your own module, or to name the architecture of a file.
        seed: sets the first weights, the order of the examples and the augmentation; by default 0.
        recipe: a `Recipe`, or a name such as "paper"; by default that of the network's family.
        model_options: for `create_model`, such as {"width": 0.5}, or for your module's constructor.
        optimizer: a name; an optax transformation, which brings its own rate; or a function such as
            `optax.lion`, which is given the recipe's schedule of rates.
        loss: a name, or `loss(logits, labels)`, which gives a number per example.
        augment: `augment(key, images)` on float32 images from 0 to 255, after the recipe's augmentation.
        dtype: "float32" or "bfloat16"; by default float32 on CPUs and old GPUs, else bfloat16.
        data_dir: as for `load_dataset`.
        data_options: the options of `load_dataset`.
        workdir: the run folder.
        runs_dir: in place of `workdir`, where to make a folder that is named from the settings. With
            neither, nothing is written, and only an interrupted run is kept, in memory.
        checkpoint_every: steps between checkpoints, on top of one every two minutes.
        tensorboard: whether to write TensorBoard events into the run folder.
        verbose: whether to show the progress.
        **recipe_options: any field of `Recipe`, such as epochs, batch_size or learning_rate.

    Returns:
        The trained classifier, with its scores and its log.

    Raises:
        UsageError: if a setting is wrong or has no effect, or the folder holds a different run.
        DivergedError: if the loss stops being finite.

    Example:
        >>> run = train("softmax", "mnist_5k", steps=5, verbose=False)
        >>> run.result["model"], run.result["steps"], run.result["parameters"]
        ('softmax', 5, 7850)
    """
    check_saving(checkpoint_every, tensorboard, has_folder=(workdir, runs_dir) != (None, None))
    if pretrained is not None:
        model = from_weights(pretrained, model)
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
        log(f"Run folder: {folder.path}")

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
