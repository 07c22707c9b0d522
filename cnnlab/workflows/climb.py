"""`cnnlab.climb`: a ladder of changes, each judged against the rung below it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cnnlab.console import log, verbose_call
from cnnlab.data import Dataset
from cnnlab.devices import on_writer
from cnnlab.errors import DivergedError, ModelError, UsageError
from cnnlab.files import Location
from cnnlab.plans.entries import Entry, Model
from cnnlab.plans.rows import plan_rows
from cnnlab.plans.settings import MODEL, from_keywords, merged
from cnnlab.records.formats import read_record, write_record
from cnnlab.report.ladder import Ladder
from cnnlab.workflows.arguments import check_saving, load
from cnnlab.workflows.compare import MOST_SEEDS, compare
from cnnlab.workflows.table import load_comparison
from cnnlab.workflows.train import train

TUNING_SEED = MOST_SEEDS  # No table reports this seed, so none is favoured by the choice of a rate.
RATE_FACTOR = 3
MOST_RATES = 10


@dataclasses.dataclass(frozen=True)
class Rung:
    """One idea on a ladder. It keeps all that the rungs below it changed.

    Attributes:
        name: the idea, in a few words.
        year, paper: where it comes from.
        change: the model or recipe options that it sets.
        model: starts afresh with this network and its own recipe. The first rung needs one.
        rate: where the search for its learning rate starts; by default where that of the rung below did.

    Example:
        >>> Rung("Label smoothing", 2016, "Szegedy et al.", {"label_smoothing": 0.1}).year
        2016
    """

    name: str
    year: int
    paper: str
    change: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    model: Model | None = None
    rate: float | None = None


@verbose_call
def climb(
    rungs: Sequence[Rung],
    data: Location | Dataset = "mnist_5k",
    *,
    seeds: int = 3,
    model_options: Mapping[str, Any] | None = None,
    data_dir: Location | None = None,
    data_options: Mapping[str, Any] | None = None,
    workdir: Location | None = None,
    runs_dir: Location | None = None,
    checkpoint_every: int | None = None,
    tensorboard: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Ladder:
    """Tunes each rung's learning rate on validation data, trains it, and measures what it gained.

    The rate moves by factors of three until both neighbours have a higher validation error. The same call
    again continues from the runs that it has saved.

    Args:
        rungs: from the bottom up.
        seeds: how many runs of each rung are compared.
        data, data_dir, data_options: as for `compare`.
        workdir, runs_dir, checkpoint_every, tensorboard, verbose: likewise.
        model_options, **settings: model options, and recipe options or `dtype`, for all rungs.

    Example:
        >>> linear = Rung("Softmax", 1958, "Cox", model="softmax")
        >>> smooth = Rung("Label smoothing", 2016, "Szegedy et al.", {"label_smoothing": 0.1})
        >>> climb([linear, smooth], seeds=1, steps=1, verbose=False)
        <Ladder of 2 rungs on mnist_5k>
    """
    check_saving(checkpoint_every, tensorboard, has_folder=(workdir, runs_dir) != (None, None))
    if not isinstance(seeds, int) or not 1 <= seeds <= MOST_SEEDS:
        raise UsageError(f"seeds is a count from 1 to {MOST_SEEDS}, not {seeds!r}.")
    asked = Entry("all", options=model_options or {}, recipe_options=settings)
    entries = entries_of(rungs, asked.settings)
    dataset = load(data, data_dir, data_options)
    first_rates = _first_rates(rungs, entries, asked, dataset)
    root = workdir or runs_dir
    rates_dir = None if root is None else Path(root, "rates").expanduser()

    tuned, records = [], []
    for rung, entry, first_rate in zip(rungs, entries, first_rates, strict=True):
        attempt = functools.partial(_validate, entry, dataset, rates_dir, verbose)
        tried = search_rate(attempt, first_rate)
        rate = min(tried, key=tried.__getitem__)
        tuned.append(_at_rate(entry, rate))
        errors = [[each, error if math.isfinite(error) else None] for each, (error, _) in tried.items()]
        records.append({"name": rung.name, "year": rung.year, "paper": rung.paper, "rate": rate})
        records[-1]["validation_errors"] = errors

    saving: dict[str, Any] = {"checkpoint_every": checkpoint_every, "tensorboard": tensorboard}
    table = compare(
        tuned, dataset, seeds=seeds, workdir=workdir, runs_dir=runs_dir, verbose=verbose, **saving
    )
    ladder = Ladder(table, tuple(records))
    if folder := table.workdir:
        on_writer(lambda: write_record(folder / "ladder.json", {"rungs": records}))
        on_writer(lambda: ladder.save(folder))
    return ladder


def load_ladder(folder: Location) -> Ladder:
    """Reads what `climb` wrote.

    Args:
        folder: its `workdir`.

    Example:
        >>> rungs = [Rung("Softmax", 1958, "Cox", model="softmax")]
        >>> _ = climb(rungs, seeds=1, steps=2, workdir="runs/one_rung", verbose=False)
        >>> load_ladder("runs/one_rung").rungs[0]["year"]
        1958
    """
    table, rungs = load_comparison(folder), read_record(Path(folder, "ladder.json").expanduser())["rungs"]
    if [rung["name"] for rung in rungs] != [row.label for row in table.rows]:
        raise UsageError(f"The table in {folder} is not that of its ladder. Run the ladder again.")
    return Ladder(table, tuple(rungs))


def entries_of(rungs: Sequence[Rung], shared: Mapping[str, Any]) -> list[Entry]:
    """A rung's own change must act. What it inherits is a default, which a later idea may leave idle."""
    if not rungs or rungs[0].model is None:
        raise UsageError("The first rung of a ladder needs a model.")
    if len({rung.name for rung in rungs}) < len(rungs):
        raise UsageError("Each rung needs a name of its own.")
    entries: list[Entry] = []
    for rung in rungs:
        change = from_keywords(rung.change)
        if "learning_rate" in {**change, **shared}:
            raise UsageError("A ladder tunes each learning_rate. A rung's `rate` says where to start.")
        if rung.model is not None:
            entries.append(Entry(rung.model, rung.name, defaults=merged(change, shared)))
            continue
        if both := change.keys() & shared.keys():
            option = min(both).removeprefix(MODEL)
            raise UsageError(f"{option} cannot be set for all rungs, since {rung.name!r} changes it.")
        below = entries[-1]
        inherited = Entry(below.model, defaults=merged(below.defaults, below.settings))
        entries.append(dataclasses.replace(inherited.vary(**change), label=rung.name))
    return entries


def search_rate(
    attempt: Callable[[float], tuple[float, float]], first: float
) -> dict[float, tuple[float, float]]:
    """The rates that were tried, rising, each with what `attempt` gave. Less is better.

    >>> list(search_rate(lambda rate: (abs(rate - 1), 0), first=0.1))
    [0.033, 0.1, 0.3, 0.9, 2.7]
    """

    def rate(power: int) -> float:
        return float(f"{first * RATE_FACTOR**power:.2g}")

    tried = {power: attempt(rate(power)) for power in (0, -1, 1)}
    while len(tried) < MOST_RATES:
        best = min(sorted(tried), key=tried.__getitem__)
        if min(tried) < best < max(tried):
            break
        beyond = best - 1 if best == min(tried) else best + 1
        tried[beyond] = attempt(rate(beyond))
    return {rate(power): tried[power] for power in sorted(tried)}


def _first_rates(rungs: Sequence[Rung], entries: list[Entry], asked: Entry, dataset: Dataset) -> list[float]:
    """Plans every rung, so that a mistake in the last one is refused before the first is trained."""
    rows, _, held_out = plan_rows(entries, asked, dataset)
    if held_out.validation is None:
        raise UsageError("A ladder tunes its rates on validation data. Set validation_size above 0.")
    rates: list[float] = []
    for rung in rungs:
        if isinstance(plans := rows[rung.name], ModelError):
            raise plans
        usual = rates[-1] if rung.model is None else plans[0].recipe.learning_rate
        rates.append(rung.rate or usual)
    return rates


def _at_rate(entry: Entry, rate: float) -> Entry:
    return dataclasses.replace(entry, recipe_options={**entry.recipe_options, "learning_rate": rate})


def _validate(
    entry: Entry, dataset: Dataset, runs_dir: Path | None, verbose: bool, rate: float
) -> tuple[float, float]:
    """The validation error and loss at this rate. Nothing from the test split takes part."""
    try:
        result = train(
            _at_rate(entry, rate), dataset, seed=TUNING_SEED, runs_dir=runs_dir, verbose=False
        ).result
        scores = result["validation_error"], result["validation_loss"]
        outcome = f"validation error {scores[0]:.2f}%"
    except DivergedError:
        scores, outcome = (math.inf, math.inf), "diverged"
    if verbose:
        log(f"{entry.label}, at the rate {rate:g}: {outcome}")
    return scores
