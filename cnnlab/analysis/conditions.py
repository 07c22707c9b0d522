"""How the training of two rows differs, besides their networks."""

import math
import numbers
from typing import Any

from cnnlab.analysis.comparison import Record, Row

# Compared as the budget and the training size, or of no effect.
_NOT_METHOD = ("name", "epochs", "steps", "compute", "train_size")
_OWN_PARTS = ("optimizer", "loss", "augment")
BUDGET_TOLERANCE = 0.02


def changed_recipe(row: Row, reference: Row) -> list[str]:
    """The recipe's fields and the user's own functions in which two rows differ."""
    ours, theirs = _method(row), _method(reference)
    changed = []
    for key in {**ours, **theirs}:
        if key not in ours or key not in theirs:  # An older record lacks the option, so it was off.
            differs = bool(ours.get(key) or theirs.get(key))
        elif key != "image_size" and None in (ours[key], theirs[key]):
            differs = False  # It has no effect in one row, because of another field or of the network.
        else:
            differs = ours[key] != theirs[key]
        if differs:
            changed.append(key)
    return changed


def recipe_value(row: Row, key: str) -> Any:
    """That of a field that `changed_recipe` names. A function of the user's is "own"."""
    return "own" if key in _own_code(row) else row.recipe.get(key)


def has_equal_budget(row: Row, reference: Row) -> bool:
    """Equal in multiply-adds where both were given those, else in passes or in images seen."""
    if row.recipe.get("compute") and reference.recipe.get("compute"):
        return bool(row.recipe["compute"] == reference.recipe["compute"])
    measures = (row.fact("epochs"), reference.fact("epochs")), (_images_seen(row), _images_seen(reference))
    return any(
        ours and theirs and math.isclose(ours, theirs, rel_tol=BUDGET_TOLERANCE) for ours, theirs in measures
    )


def setting(row: Row, key: str) -> Any:
    return row.results[0]["settings"].get(key)


def is_at_edge(choice: Record) -> bool:
    """Whether a tuned number is the least or the greatest that was tried."""
    values = choice["values"]
    if not all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
        return False
    return len(set(values)) > 1 and choice["value"] in (min(values), max(values))


def _method(row: Row) -> dict[str, Any]:
    fields = {key: value for key, value in row.recipe.items() if key not in _NOT_METHOD}
    # A record in memory has tuples where one that was read has lists.
    fields |= {key: list(value) for key, value in fields.items() if isinstance(value, tuple)}
    return fields | _own_code(row)


def _own_code(row: Row) -> dict[str, Any]:
    return {part: digest for part, digest in setting(row, "code").items() if part in _OWN_PARTS}


def _images_seen(row: Row) -> int:
    return int((row.fact("steps") or 0) * (row.recipe.get("batch_size") or 0))
