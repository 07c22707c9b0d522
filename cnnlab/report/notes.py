"""The words beside a row of a comparison."""

import collections
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnlab.analysis import conditions
from cnnlab.analysis.comparison import Row, paired_mistakes
from cnnlab.analysis.statistics import Difference

if TYPE_CHECKING:
    from cnnlab.report.table import Table

LONGEST_VALUE = 24
FEWEST_STEPS = 100
FULL_COVERAGE = "the seeds and the test images"


def row_notes(table: Table, row: Row, known: Collection[str] = (), usual: str = FULL_COVERAGE) -> list[str]:
    """All notes, but for the recipe options that are `known` to the reader and a `usual` coverage."""
    notes = _run_notes(row)
    if one_view := row.estimate("one_view_error"):
        notes.append(f"{one_view.mean:.2f}% with one test view")
    if (difference := table.difference(row)) and table.reference:
        if coverage(difference) != usual:
            notes.append(f"the interval covers {coverage(difference)}")
        notes += _noise_notes(row, table.reference, difference)
    if row.results and table.reference:
        notes += _training_notes(row, table.reference, known)
    return notes


def usual_coverage(table: Table) -> str:
    """What most of the intervals cover, which the caption says once."""
    counts = collections.Counter(map(coverage, table.differences.values()))
    return counts.most_common(1)[0][0] if counts else FULL_COVERAGE


def _run_notes(row: Row) -> list[str]:
    """What went wrong in the row's runs or in its tuning."""
    notes = [row.failure] if row.failure else []
    if diverged := row.having("diverged"):
        notes.append(
            f"{len(diverged)} of {len(row.results)} diverged" + (", left out" if row.counted else "")
        )
    if at_chance := row.having("chance"):
        notes.append(f"{len(at_chance)} of {len(row.results)} at chance")
    for key, choice in row.tuned.items():
        if conditions.is_at_edge(choice):
            tried = ", ".join(map(_value, sorted(choice["values"])))
            notes.append(f"{assignment(key, choice['value'])} is at the edge of its list ({tried})")
    return notes


def _noise_notes(row: Row, baseline: Row, difference: Difference) -> list[str]:
    """What could turn a difference within noise into a finding."""
    if difference.needs is None:
        return []
    if difference.mean == 0 and (mistakes := paired_mistakes(row, baseline)) and np.array_equal(*mistakes):
        return [f"the very same mistakes as {baseline.label}"]
    if difference.needs == "seeds" and (is_short(row) or is_short(baseline)):
        return ["longer runs would help"]
    return [f"more {difference.needs} would help"]


def is_short(row: Row) -> bool:
    """Whether its runs end so early that their errors say little."""
    return 0 < (row.fact("steps") or 0) < FEWEST_STEPS


def coverage(difference: Difference) -> str:
    """What its interval covers."""
    images = "the test images"
    if difference.is_bound:
        images += " at their worst case, as older runs kept no predictions"
    if difference.pairs == 1:
        return f"{images}, and leaves out the noise between seeds"
    return f"the seeds and {images}"


def _training_notes(row: Row, reference: Row, known: Collection[str]) -> list[str]:
    notes = []
    if changed := [key for key in conditions.changed_recipe(row, reference) if key not in known]:
        notes.append(f"recipe differs ({', '.join(_field(row, key, reference) for key in changed)})")
    if not conditions.has_equal_budget(row, reference) and not {"epochs", "steps", "compute"} & set(known):
        notes.append(f"budget differs ({_budget(row)})")
    for name, describe in _CONDITIONS.items():
        if describe(row) != describe(reference) and not (name == "training size" and "train_size" in known):
            notes.append(f"{name} differs ({describe(row)})")
    return notes


def reference_values(reference: Row, rows: tuple[Row, ...]) -> list[str]:
    """The reference's own side of all that the notes say of these rows' training."""
    rows = tuple(row for row in rows if row.results)
    keys = dict.fromkeys(key for row in rows for key in conditions.changed_recipe(row, reference))
    values = [assignment(key, conditions.recipe_value(reference, key)) for key in keys]
    if not all(conditions.has_equal_budget(row, reference) for row in rows):
        values.append(_budget(reference))
    values += [describe(reference) for describe in _CONDITIONS.values() if len(set(map(describe, rows))) > 1]
    return values


def assignment(key: str, value: Any) -> str:
    """An option as a flag would give it, or its name alone if the value is long.

    >>> assignment("flip", True), assignment("milestones", [0.5, 0.75]), assignment("factors", [0.1] * 30)
    ('flip=true', 'milestones=(0.5, 0.75)', 'factors')
    """
    text = _value(value)
    return f"{key}={text}" if len(text) <= LONGEST_VALUE else key


def _value(value: Any) -> str:
    match value:
        case None | bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case list() | tuple():
            return f"({', '.join(map(_value, value))})"
        case _:
            return str(value)


def _field(row: Row, key: str, reference: Row) -> str:
    value = conditions.recipe_value(row, key)
    if value == conditions.recipe_value(reference, key):
        return f"another {key} of its own"
    return assignment(key, value)


def _budget(row: Row) -> str:
    if compute := row.recipe.get("compute"):
        return f"{compute:.3g} multiply-adds"
    if steps := row.recipe.get("steps"):
        return f"{steps:,} steps of {row.recipe['batch_size']}"
    epochs = row.recipe.get("epochs") or row.fact("epochs")
    return "1 epoch" if epochs == 1 else f"{epochs:g} epochs"


def _start(row: Row) -> str:
    fingerprint = conditions.setting(row, "pretrained_fingerprint") or row.fact("pretrained_fingerprint")
    return f"pretrained weights {fingerprint[:8]}" if fingerprint else "untrained weights"


_CONDITIONS: dict[str, Callable[[Row], str]] = {
    "precision": lambda row: str(conditions.setting(row, "dtype")),
    "training size": lambda row: f"{row.fact('train_examples') or 0:,} images",
    "start": _start,
    "prior": lambda row: "prior divided out" if row.fact("prior_corrected") else "prior kept",
}
