"""`cnnlab.compare`: models times seeds, and their table."""

import contextlib
import dataclasses
import gc
import math
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from cnnlab import files
from cnnlab.analysis.comparison import Row, rank
from cnnlab.console import note, say
from cnnlab.data import Dataset
from cnnlab.devices import on_writer
from cnnlab.errors import ModelError, UsageError
from cnnlab.files import Location
from cnnlab.plans import placing
from cnnlab.plans.entries import Entry, Model, Optimizer
from cnnlab.plans.fitting import fit
from cnnlab.plans.lineup import lineup
from cnnlab.plans.plan import Plan
from cnnlab.plans.rows import Rows, Values, plan_rows
from cnnlab.records import RunFolder, RunInMemory, Store
from cnnlab.records.comparison_folder import keep_earlier_table, write_manifest
from cnnlab.records.in_memory import kept_if_interrupted
from cnnlab.report.table import OUTPUTS, Table
from cnnlab.report.tables import format_result
from cnnlab.training import Recipe
from cnnlab.training.losses import Loss
from cnnlab.training.recipe import RECIPE_OPTIONS
from cnnlab.training.step import Augment
from cnnlab.workflows.arguments import announce, check_saving, load
from cnnlab.workflows.table import read_row

MOST_SEEDS = 1000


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
    """Trains each model with the seeds 0, 1, ... on the same splits and in the same order of examples.

    Finished runs are read and not trained again. A model that fails is marked in its row.

    Args:
        models: names, linen modules or entries; by default the historic line-up, narrowed.
        baseline: the label of the row that the others are judged against; by default the first.
        sweep: values of recipe or model options, such as {"learning_rate": [0.1, 0.3]}. Each model gets a
            row for each combination, and the rows are ranked by validation error.
        tune: such values too, of which each row takes those with its lowest validation error.

    The other arguments are those of `train`, and apply to each row that has such a setting. A model or
    recipe option that is named "LABEL.key" applies to that row alone.
    """
    check_saving(checkpoint_every, tensorboard, has_folder=(workdir, runs_dir) != (None, None))
    if not isinstance(seeds, int) or not 1 <= seeds <= MOST_SEEDS:
        raise UsageError(f"seeds is a count from 1 to {MOST_SEEDS}, not {seeds!r}.")
    entries = _entries(models, recipe)
    asked = Entry(
        "all", "", model_options or {}, recipe, recipe_options | {"dtype": dtype}, optimizer, loss, augment
    )
    rows, baseline, dataset = plan_rows(
        entries, asked, load(data, data_dir, data_options), sweep, tune, baseline
    )
    manifest = _manifest(rows, entries, baseline, dataset, seeds, sweep or {}, is_tuned=bool(tune))
    plans = {
        name: plan
        for listed in manifest["rows"]
        if not isinstance(candidates := rows[listed["label"]], ModelError)
        for name, plan in zip(listed["candidates"], candidates, strict=True)
    }
    if verbose:
        announce(dataset, list(plans.values()))

    with contextlib.ExitStack() as held, kept_if_interrupted() as in_memory:
        folder = on_writer(lambda: _open_folder(workdir, runs_dir, plans, manifest, dataset, held))
        if verbose and folder:
            note(f"Comparison folder: {folder}")

        def train_seeds(name: str) -> Row:
            plan = plans.pop(name)
            stores: dict[int, Store] = {
                seed: RunFolder(folder / name / f"seed{seed}", tensorboard)
                if folder
                else in_memory(f"{plan.digest()}/{seed}")
                for seed in range(seeds)
            }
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
                "tuned": _choice(candidates, best),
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


def _manifest(
    rows: Rows,
    entries: list[Entry],
    baseline: str,
    dataset: Dataset,
    seeds: int,
    sweep: Values,
    is_tuned: bool,
) -> dict[str, Any]:
    """What comparison.json holds before any training. A tuned row gets its folder when it has chosen."""
    is_ranked = bool(sweep.keys() - {"train_size"})
    if (is_ranked or is_tuned) and dataset.validation is None:
        raise UsageError(
            "Sweeps and tuning go by validation error. Hold out a slice, as with --validation_size=0.1."
        )
    first, *others = [(entry.model, entry.options, entry.recipe) for entry in entries]
    is_one_model = bool(others) and all(other == first for other in others)
    [swept] = sweep if len(sweep) == 1 else [None]
    is_numeric = swept in RECIPE_OPTIONS and all(isinstance(value, numbers.Real) for value in sweep[swept])

    labels = {
        label: [] if isinstance(plans, ModelError) else [plan.label for plan in plans]
        for label, plans in rows.items()
    }
    names = placing.subfolder_names([each for candidates in labels.values() for each in candidates])
    return {
        "dataset": dataset.name,
        "data_fingerprint": dataset.fingerprint(),
        "seeds": seeds,
        "baseline": baseline if len(rows) > 1 else None,
        "ranked": is_ranked or (is_one_model and not sweep and dataset.validation is not None),
        "sweep": swept if is_numeric else None,
        "rows": [
            {
                "label": label,
                "candidates": [names[each] for each in candidates],
                "folder": names[candidates[0]] if len(candidates) == 1 else None,
                "failure": None if candidates else str(rows[label]),
                "tuned": {},
            }
            for label, candidates in labels.items()
        ],
    }


def _open_folder(
    workdir: Location | None,
    runs_dir: Location | None,
    plans: Mapping[str, Plan],
    manifest: dict[str, Any],
    dataset: Dataset,
    held: contextlib.ExitStack,
) -> Path | None:
    seeds = manifest["seeds"]
    if workdir is not None:
        folder = Path(workdir).expanduser()
        placing.check_comparison(folder, plans, seeds, dataset)
    elif runs_dir is not None:
        folder = placing.find_comparison_folder(Path(runs_dir).expanduser(), plans, seeds, dataset)
    else:
        return None
    held.enter_context(files.exclusive(folder))
    if earlier := keep_earlier_table(folder, manifest, OUTPUTS):
        note(f"The folder's last table has moved to {earlier}.")
    write_manifest(folder, manifest)
    if workdir is None:
        placing.adopt_runs(folder, plans, seeds, dataset)
    return folder


def _train_row(plan: Plan, stores: Mapping[int, Store], checkpoint_every: int | None, verbose: bool) -> Row:
    failure = None
    try:
        for result in fit(plan, stores, checkpoint_every, verbose):
            if verbose:
                say(format_result(plan.label, result))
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


def _choice(candidates: list[Plan], best: int) -> dict[str, Any]:
    choice = {}
    for key, value in files.as_stored(dict(candidates[best].tuned)).items():
        tried = [files.as_stored(plan.tuned[key]) for plan in candidates if key in plan.tuned]
        choice[key] = {
            "value": value,
            "values": [each for i, each in enumerate(tried) if each not in tried[:i]],
        }
    return choice
