"""`cnnlab.climb`: a ladder of changes, each judged against the rung below it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cnnlab.data import Dataset
from cnnlab.devices import on_writer
from cnnlab.errors import ModelError, UsageError, check_choice
from cnnlab.files import Location
from cnnlab.plans.entries import Entry, Model
from cnnlab.plans.rates import TRIAL_SHARES
from cnnlab.plans.rows import plan_rows
from cnnlab.plans.settings import MODEL, from_keywords, merged, of_model
from cnnlab.records.formats import read_record, write_record
from cnnlab.report.ladder import Ladder
from cnnlab.training import Recipe
from cnnlab.workflows.arguments import load
from cnnlab.workflows.compare import compare
from cnnlab.workflows.table import load_comparison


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


def climb(
    rungs: Sequence[Rung],
    data: Location | Dataset = "mnist_5k",
    *,
    tune_rates: str = "auto",
    **arguments: Any,
) -> Ladder:
    """Tunes each rung's learning rate on validation data, trains it, and measures what it gained.

    A folder gets the ladder's table and its staircase, beside all that `compare` writes.

    Args:
        rungs: from the bottom up.
        data: a `Dataset`, or what `load_dataset` takes.
        tune_rates: the search for each rate: "auto" in whole runs, or "quick" in shorter trials.
        **arguments: those of `compare`, such as seeds, epochs or workdir. Settings apply to all rungs.

    Example:
        >>> linear = Rung("Softmax", 1958, "Cox", model="softmax")
        >>> climb([linear], seeds=1, steps=1, verbose=False)
        <Ladder of 1 rung on mnist_5k>
    """
    check_choice("tune_rates", tune_rates, TRIAL_SHARES)
    given = {key: value for key, value in arguments.items() if value is not None}
    if fixed := given.keys() & {"learning_rate", "tune", "sweep", "baseline"}:
        raise UsageError(
            f"A ladder takes no {min(fixed)}: it tunes each rung's rate, and has one row for each."
        )
    if "recipe" in given:
        raise UsageError("A ladder takes no recipe for all rungs. Give it in the change of the first.")
    data = load(data, given.pop("data_dir", None), given.pop("data_options", None))
    entries = entries_of(rungs, data, given.keys() | of_model(given.get("model_options", {})).keys())
    table = compare(entries, data, tune={"learning_rate": tune_rates}, **given)
    records = [{"name": rung.name, "year": rung.year, "paper": rung.paper} for rung in rungs]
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
    if {rung["name"] for rung in rungs} != {row.label for row in table.rows}:
        raise UsageError(f"The table in {folder} is not that of its ladder. Run the ladder again.")
    return Ladder(table, tuple(rungs))


def entries_of(rungs: Sequence[Rung], dataset: Dataset, shared: Collection[str] = ()) -> list[Entry]:
    """A rung's own change must act. What it inherits is a default, which a later idea may leave idle.

    `shared` names the settings that are asked of all rungs.
    """
    if not rungs or rungs[0].model is None:
        raise UsageError("The first rung of a ladder needs a model.")
    if len({rung.name for rung in rungs}) < len(rungs):
        raise UsageError("Each rung needs a name of its own.")
    if one_row := [key for key in shared if "." in key]:
        raise UsageError(
            f"{min(one_row).removeprefix(MODEL)} would make two rungs differ. Change the rung itself."
        )
    entries: list[Entry] = []
    for rung in rungs:
        change, rate = from_keywords(rung.change), {"learning_rate": rung.rate} if rung.rate else {}
        if rung.model is not None:
            # With a recipe of its own, a user's module borrows none from another rung.
            recipe = _recipe_alone(rung, rung.model, dataset)
            entries.append(Entry(rung.model, rung.name, defaults=change | rate | {"recipe": recipe}))
            continue
        if "recipe" in change:
            raise UsageError(f"{rung.name!r} changes a whole recipe. Name its options, or give a model.")
        if both := change.keys() & shared:
            option = min(both).removeprefix(MODEL)
            raise UsageError(f"{option} cannot be set for all rungs, since {rung.name!r} changes it.")
        below = entries[-1]
        inherited = Entry(below.model, defaults=merged(below.defaults, below.settings, rate))
        in_force = vars(inherited.defaults["recipe"]) | dict(inherited.defaults)
        if all(key in in_force and in_force[key] == value for key, value in change.items()):
            raise UsageError(f"The rung {rung.name!r} changes nothing.")
        entries.append(dataclasses.replace(inherited.vary(**change), label=rung.name))
    return entries


def _recipe_alone(rung: Rung, model: Model, dataset: Dataset) -> Recipe:
    """The recipe that a rung's model has in a table of its own. Planning it also checks the rung's change."""
    entry = dataclasses.replace(Entry(model).vary(**rung.change), label=rung.name)
    rows, label, _ = plan_rows([entry], Entry("all"), dataset)
    if isinstance(plans := rows[label], ModelError):
        raise plans
    return plans[0].recipe
