"""`cnnlab.compare`: models times seeds, and their table."""

import contextlib
import dataclasses
import gc
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from cnnlab.analysis.comparison import Row, rank
from cnnlab.console import log, note, say, verbose_call
from cnnlab.data import Dataset
from cnnlab.devices import on_writer
from cnnlab.errors import ModelError, UsageError
from cnnlab.files import Location
from cnnlab.plans.entries import Entry, Model, Optimizer
from cnnlab.plans.fitting import fit
from cnnlab.plans.lineup import lineup
from cnnlab.plans.manifest import create_manifest, plans_by_folder, tuned_choice
from cnnlab.plans.matching import find_run_folder
from cnnlab.plans.placing import folder_for_rates, open_comparison_folder
from cnnlab.plans.plan import Plan
from cnnlab.plans.rates import TUNING_SEED, trial_share, with_best_rates
from cnnlab.plans.rows import Values, plan_rows
from cnnlab.records import RunFolder, RunInMemory, Store
from cnnlab.records.comparison_folder import write_manifest
from cnnlab.records.in_memory import kept_if_interrupted
from cnnlab.report.ladder import LADDER_OUTPUTS
from cnnlab.report.table import OUTPUTS, Table
from cnnlab.report.tables import format_result
from cnnlab.training import Recipe
from cnnlab.training.losses import Loss
from cnnlab.training.progress import Work, overall_progress
from cnnlab.training.step import Augment
from cnnlab.workflows.arguments import announce, check_saving, load
from cnnlab.workflows.table import read_row

MOST_SEEDS = 1000


@verbose_call
def compare(
    models: Sequence[Model | Entry] | Model | Entry | None = None,
    data: Location | Dataset = "mnist_5k",
    *,
    seeds: int = 3,
    baseline: str | None = None,
    sweep: Values | None = None,
    tune: Values | None = None,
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
) -> Table:
    """Trains several models over several seeds, and says which differ by more than noise.

    All share the splits and the order of the examples. Finished runs in the folder are read and not trained
    again. A model that fails is marked in its row, and the others go on.

    A setting applies to each row that has it. A model or recipe option named "LABEL.key" applies to that
    row alone.

    Args:
        models: names, linen modules or `Entry` objects; by default eight families from softmax to DenseNet,
            narrowed so that they train in minutes.
        data: a `Dataset`, or what `load_dataset` takes.
        seeds: how many times each row is trained, with the seeds 0, 1 and so on.
        baseline: the label of the row that the others are judged against; by default the first.
        sweep: values of recipe or model options, such as {"learning_rate": [0.1, 0.3]}. Each model gets a
            row for each combination, and the rows are ranked by validation error.
        tune: such values too, of which each row takes those with its lowest validation error.
            {"learning_rate": "auto"} moves each rate by factors of 3, until both neighbours are worse.
            "quick" does so in trials of a fifth of the steps, but of at least 250.
        recipe: as for `train`.
        model_options: as for `train`.
        optimizer: as for `train`.
        loss: as for `train`.
        augment: as for `train`.
        dtype: as for `train`.
        data_dir: as for `load_dataset`.
        data_options: the options of `load_dataset`.
        workdir: the folder for the runs, the table and its page.
        runs_dir: in place of `workdir`, where to make a folder that is named from the settings. With
            neither, nothing is written, and only an interrupted comparison is kept, in memory.
        checkpoint_every: steps between checkpoints, on top of one every two minutes.
        tensorboard: whether to write TensorBoard events into the run folders.
        verbose: whether to show the progress and each run's result.
        **recipe_options: any field of `Recipe`, such as epochs, batch_size or learning_rate.

    Returns:
        The table, with each row's difference from the baseline and its verdict.

    Raises:
        UsageError: if a setting is wrong, or has no effect on any row.

    Example:
        >>> compare("softmax", sweep={"learning_rate": [0.01, 0.1]}, steps=5, seeds=1, verbose=False)
        <Table of 2 rows on mnist_5k>
    """
    check_saving(checkpoint_every, tensorboard, has_folder=(workdir, runs_dir) != (None, None))
    if not isinstance(seeds, int) or not 1 <= seeds <= MOST_SEEDS:
        raise UsageError(f"seeds is a count from 1 to {MOST_SEEDS}, not {seeds!r}.")
    entries = _entries(models, recipe)
    asked = Entry(
        "all", "", model_options or {}, recipe, recipe_options | {"dtype": dtype}, optimizer, loss, augment
    )
    share = trial_share(tune, sweep)
    rows, baseline, dataset = plan_rows(
        entries, asked, load(data, data_dir, data_options), sweep, None if share else tune, baseline
    )
    manifest = create_manifest(rows, baseline, dataset, seeds, sweep or {}, is_tuned=bool(tune))
    if verbose:
        announce(dataset, list(plans_by_folder(manifest, rows).values()))

    with contextlib.ExitStack() as held, kept_if_interrupted() as in_memory:
        if share:
            rates_dir = on_writer(
                lambda: folder_for_rates(workdir, runs_dir, plans_by_folder(manifest, rows), dataset)
            )

            def trial_store(trial: Plan) -> Store:
                if rates_dir is None:
                    return in_memory(f"compare/{trial.digest()}/{TUNING_SEED}")
                return RunFolder(on_writer(lambda: find_run_folder(trial, TUNING_SEED, rates_dir)))

            rows, choices = with_best_rates(rows, share, trial_store, checkpoint_every, verbose)
            manifest = create_manifest(
                rows, baseline, dataset, seeds, sweep or {}, is_tuned=True, choices=choices
            )
        plans = plans_by_folder(manifest, rows)
        folder = on_writer(
            lambda: open_comparison_folder(
                workdir, runs_dir, plans, manifest, dataset, OUTPUTS + LADDER_OUTPUTS, held
            )
        )
        if verbose and folder:
            log(f"Comparison folder: {folder}")
        works = {name: _work(plan, seeds) for name, plan in plans.items()}
        overall = held.enter_context(overall_progress(works))

        def train_seeds(name: str) -> Row:
            plan = plans.pop(name)
            stores: dict[int, Store] = {
                seed: RunFolder(folder / name / f"seed{seed}", tensorboard)
                if folder
                else in_memory(f"compare/{plan.digest()}/{seed}")
                for seed in range(seeds)
            }
            with overall.row(name):
                return _train_row(plan, stores, checkpoint_every, verbose)

        finished = []
        for listed in manifest["rows"]:
            candidates = rows.pop(listed["label"])
            if isinstance(candidates, ModelError):
                note(str(candidates))
                finished.append(Row(listed["label"], (), failure=listed["failure"]))
                continue
            tried = [train_seeds(name) for name in listed["candidates"]]
            best = min(range(len(tried)), key=lambda number: _validation_rank(tried[number]))
            listed |= {
                "folder": listed["candidates"][best],
                "failure": tried[best].failure,
                "tuned": listed["tuned"] if share else tuned_choice(candidates, best),
            }
            finished.append(dataclasses.replace(tried[best], label=listed["label"], tuned=listed["tuned"]))
        table = Table(
            dataset.name, tuple(finished), manifest["baseline"], manifest["ranked"], folder, manifest["sweep"]
        )
        if folder:
            on_writer(lambda: write_manifest(folder, manifest))
            on_writer(lambda: table.save(folder))
    return table


def _entries(models: Any, recipe: str | Recipe | None) -> list[Entry]:
    if models is None:
        return lineup(recipe)
    if isinstance(models, str | Entry | Path) or callable(models):
        models = [models]
    return [model if isinstance(model, Entry) else Entry(model) for model in models]


def _work(plan: Plan, seeds: int) -> Work:
    depth, multiply_adds = plan.facts["depth"], plan.facts["multiply_adds"]
    images = seeds * plan.steps * plan.recipe.batch_size
    if plan.recipe.frozen_body:  # The body sees each image once, and only forwards.
        multiply_adds = multiply_adds * (len(plan.dataset.train) + len(plan.dataset.test)) // (3 * images)
    return Work.guess(depth, multiply_adds, images)


def _train_row(plan: Plan, stores: Mapping[int, Store], checkpoint_every: int | None, verbose: bool) -> Row:
    failure = None
    try:
        for result in fit(plan, stores, checkpoint_every, verbose):
            if verbose:
                log(format_result(plan.label, result), say)
            if isinstance(store := stores[result["seed"]], RunInMemory):
                store.drop_weights()
    except UsageError, OSError:
        raise  # A broken file or a full disk would stop every other row too.
    except Exception as error:
        if jax.process_count() > 1:
            raise  # The hosts would no longer be at the same row.
        failure = str(ModelError.of(plan.label, error))
        note(failure)
    # JAX's caches would keep the row's compiled programs, and through them its data on the devices.
    jax.clear_caches()
    gc.collect()
    return on_writer(lambda: read_row(plan.label, list(stores.values()), failure))


def _validation_rank(row: Row) -> tuple[Any, ...]:
    """By validation error, and then validation loss. Nothing from the test split takes part."""
    losses = [result.get("validation_loss") for result in row.results]
    return bool(row.failure), rank(row), math.inf if None in losses else sum(filter(None, losses))
