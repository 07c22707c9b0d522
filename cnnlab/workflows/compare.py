"""`cnnlab.compare`: models times seeds, and their table."""

import contextlib
import dataclasses
import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import optax

from cnnlab import files
from cnnlab.analysis.comparison import Row
from cnnlab.data import Dataset, load_dataset
from cnnlab.devices import default_dtype, describe_devices, is_writer, on_writer
from cnnlab.errors import ModelError, UsageError
from cnnlab.files import Location
from cnnlab.report.tables import format_result
from cnnlab.training import Recipe
from cnnlab.training.journal import Saving
from cnnlab.training.losses import Loss
from cnnlab.training.progress import note
from cnnlab.training.run_folder import FORMAT_VERSION, RunFolder
from cnnlab.training.step import Augment
from cnnlab.workflows import fingerprints
from cnnlab.workflows.entries import Entry
from cnnlab.workflows.job import Job, config_of
from cnnlab.workflows.lineup import lineup
from cnnlab.workflows.rows import is_sweep, settle_rows
from cnnlab.workflows.setup import Setup, set_up
from cnnlab.workflows.table import MANIFEST, Table, check_folder
from cnnlab.workflows.train import choose_folder, create_entry, folder_name

MOST_SEEDS = 1000


def compare(
    models: Sequence[str | nn.Module | Entry] | None = None,
    data: Location | Dataset = "mnist_5k",
    *,
    seeds: int = 2,
    baseline: str | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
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
) -> Table:
    """Trains each model with the seeds 0, 1, ... on the same splits and in the same order of examples.

    Finished runs in the folder are read and not trained again. A model that fails is marked in its row.

    Args:
        models: names, linen modules or entries; by default the historic line-up, narrowed.
        baseline: the label of the row that the others are held against; by default the first of `models`.
        sweep: values of recipe or model options, such as {"learning_rate": [0.1, 0.3]}. Each model gets a
            row for each combination, and the rows are ranked by validation error.

    The other arguments are those of `train`, and apply to every row.
    """
    dtype, saving = dtype or default_dtype(), Saving(checkpoint_every, tensorboard=tensorboard)
    if not isinstance(seeds, int) or not 1 <= seeds <= MOST_SEEDS:
        raise UsageError(f"seeds is a count from 1 to {MOST_SEEDS}, not {seeds!r}.")
    if isinstance(models, str | nn.Module | Entry):
        models = [models]
    if verbose:
        note(describe_devices(dtype))
    dataset = load_dataset(data, data_dir)
    shared = create_entry("all rows", recipe, model_options, optimizer, loss, augment, recipe_options)
    entries, first = settle_rows(
        lineup(shared) if models is None else models, shared, sweep or {}, baseline, dataset
    )
    dataset = dataset.hold_out(entries[0].recipe_options["validation_size"])
    if verbose:
        note(dataset.describe())
    if sweep and dataset.validation is None:
        raise UsageError(
            "A sweep is ranked by validation error. Hold out a slice, as with --validation_size=0.1."
        )
    setups = {entry.label: _set_up_or_fail(entry, dataset, dtype) for entry in entries}
    has_baseline = len(entries) > 1 and (models is not None or baseline is not None)
    ranked = bool(sweep) or (is_sweep(entries) and dataset.validation is not None)

    asked = [
        dataset.fingerprint(),
        dtype,
        repr(shared.recipe),
        repr(shared.options),
        repr(shared.recipe_options),
    ]
    folder = choose_folder(
        workdir, runs_dir, folder_name("compare", dataset.name, fingerprints.of_settings(asked))
    )
    table = Table(dataset.name, (), first if has_baseline else None, ranked, folder)
    names = _folder_names(setups, by_settings=workdir is None)
    with contextlib.ExitStack() as held:
        if folder:
            on_writer(lambda: check_folder(folder, dataset.fingerprint()))
            on_writer(lambda: _claim(folder, held, setups, names, seeds))
            on_writer(lambda: _write_manifest(table, names, seeds, dataset.fingerprint()))
            if verbose:
                note(f"Comparison folder: {folder}")
        for label in list(setups):
            row = _run_row(label, setups.pop(label), seeds, folder and folder / names[label], saving, verbose)
            table = dataclasses.replace(table, rows=(*table.rows, row))
            # JAX's caches would keep the row's compiled programs, and through them its data on the devices.
            jax.clear_caches()
            gc.collect()
        if folder:
            on_writer(lambda: _write_manifest(table, names, seeds, dataset.fingerprint()))
            on_writer(lambda: table.save(folder))
    return table


def _set_up_or_fail(entry: Entry, dataset: Dataset, dtype: str) -> Setup | ModelError:
    try:
        return set_up(entry, dataset, dtype)
    except ModelError as error:
        note(str(error))
        return error


def _folder_names(setups: Mapping[str, Setup | ModelError], by_settings: bool) -> dict[str, str]:
    """In a folder of our own choosing, a changed row gets a new place. In the user's it is refused."""
    names: dict[str, str] = {}
    for label, setup in setups.items():
        name = folder_name(label)
        if by_settings and isinstance(setup, Setup):
            name = folder_name(label, fingerprints.of_settings([label, setup.settings]))
        elif name != label.replace(" ", "_") or name.lower() in map(str.lower, names.values()):
            name = folder_name(label, fingerprints.of_settings(label))
        names[label] = name
    return names


def _claim(
    folder: Path, held: contextlib.ExitStack, setups: Mapping[str, Any], names: Mapping[str, str], seeds: int
) -> None:
    """Refuses the folder now if any run in it would be refused later."""
    held.enter_context(files.exclusive(folder))
    for label, setup in setups.items():
        if isinstance(setup, Setup):
            for seed in range(seeds):
                RunFolder(folder / names[label] / f"seed{seed}").check(config_of(setup, seed))


def _write_manifest(table: Table, names: Mapping[str, str], seeds: int, fingerprint: str) -> None:
    failures = {row.label: row.failure for row in table.rows}
    rows = [{"label": label, "folder": name, "failure": failures.get(label)} for label, name in names.items()]
    about = {"dataset": table.dataset, "baseline": table.baseline, "ranked": table.ranked, "seeds": seeds}
    about["data_fingerprint"] = fingerprint
    files.write_json(
        Path(str(table.workdir), MANIFEST), {"format_version": FORMAT_VERSION, **about, "rows": rows}
    )


def _run_row(
    label: str, setup: Setup | ModelError, seeds: int, folder: Path | None, saving: Saving, verbose: bool
) -> Row:
    if isinstance(setup, ModelError):
        return Row(label, (), (), str(setup))
    job, results, histories, failure = Job(setup, saving, verbose), [], [], None
    try:
        for outcome in job.run_all({seed: folder and folder / f"seed{seed}" for seed in range(seeds)}):
            results.append(outcome.result)
            histories.append(outcome.history)
            if verbose and is_writer():
                print(format_result(label, outcome.result), flush=True)
    except UsageError:
        raise  # A broken file or a full disk would stop every other row too.
    except Exception as error:
        if jax.process_count() > 1:
            raise  # The hosts would no longer be at the same row.
        failure = str(ModelError.of(label, error))
        note(failure)
    return Row(label, tuple(results), tuple(histories), failure)
