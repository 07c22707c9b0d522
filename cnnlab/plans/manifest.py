"""What comparison.json says of a table's plans."""

import numbers
from collections.abc import Mapping
from typing import Any

from cnnlab import files
from cnnlab.data import Dataset
from cnnlab.errors import ModelError, UsageError
from cnnlab.plans import placing
from cnnlab.plans.drafts import free_label
from cnnlab.plans.plan import Plan
from cnnlab.plans.rows import Rows, Values, ranks_rows
from cnnlab.training.recipe import RECIPE_OPTIONS


def create_manifest(
    rows: Rows,
    baseline: str,
    dataset: Dataset,
    seeds: int,
    sweep: Values,
    is_tuned: bool,
    choices: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What comparison.json holds before any training. A tuned row gets its folder when it has chosen.

    `choices` holds, by label, what a search has settled already.
    """
    is_ranked = ranks_rows(sweep)
    if (is_ranked or is_tuned) and dataset.validation is None:
        raise UsageError(
            "Sweeps and tuning go by validation error. Hold out a slice, as with --validation_size=0.1."
        )
    every_plan = [plan for plans in rows.values() if not isinstance(plans, ModelError) for plan in plans]
    networks = {
        repr([plan.name, plan.options, plan.settings["code"].get("model"), plan.recipe.name])
        for plan in every_plan
    }
    is_one_model = len(every_plan) == len(rows) > 1 and len(networks) == 1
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
                "tuned": (choices or {}).get(label, {}),
            }
            for label, candidates in labels.items()
        ],
    }


def plans_by_folder(manifest: dict[str, Any], rows: Rows) -> dict[str, Plan]:
    plans: dict[str, Plan] = {}
    for listed in manifest["rows"]:
        if not isinstance(candidates := rows[listed["label"]], ModelError):
            plans |= zip(listed["candidates"], candidates, strict=True)
    return plans


def tuned_choice(candidates: list[Plan], best: int) -> dict[str, Any]:
    """For each tuned option, the value of the best candidate and all that were tried."""
    choice = {}
    for key, chosen in candidates[best].tuned.items():
        # The candidates share the objects of the user's list. Two functions there may have one name.
        tried = {id(plan.tuned[key]): plan.tuned[key] for plan in candidates if key in plan.tuned}
        names: dict[int, Any] = {}
        for identity, value in tried.items():
            name = files.as_stored(value)
            names[identity] = free_label(name, list(names.values())) if isinstance(name, str) else name
        choice[key] = {"value": names[id(chosen)], "values": list(names.values())}
    return choice
