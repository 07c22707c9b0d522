"""From the records of single runs to the rows of a comparison."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnlab.analysis.statistics import Difference, Estimate, estimate, paired_difference

Record = Mapping[str, Any]

# A recipe's name and budget are compared apart from the rest of it.
_NOT_METHOD = ("name", "epochs", "steps")


@dataclasses.dataclass(frozen=True)
class Row:
    """One model over its seeds.

    Attributes:
        results: the result.json of each run.
        histories: the lines of each run's metrics.jsonl, in the same order.
        failure: why the remaining runs are missing.
        mistakes: for each result, whether it got each test image wrong; None if that was not kept.
        tuned: for each tuned option, the chosen "value" and the "values" that were tried.
    """

    label: str
    results: tuple[Record, ...]
    histories: tuple[Sequence[Record], ...] = dataclasses.field(default=(), repr=False)
    failure: str | None = None
    mistakes: tuple[np.ndarray | None, ...] = dataclasses.field(default=(), repr=False, compare=False)
    tuned: Mapping[str, Record] = dataclasses.field(default_factory=dict)

    def fact(self, key: str) -> Any:
        """Something that all seeds share, such as "year" or "parameters"; None if there is no run."""
        return self.results[0].get(key) if self.results else None

    @property
    def recipe(self) -> Record:
        return self.results[0]["settings"]["recipe"] if self.results else {}

    def having(self, status: str) -> list[Record]:
        return [result for result in self.results if result["status"] == status]

    @property
    def counted(self) -> list[Record]:
        """The runs behind the means: those that learned, or if there are none, those at chance."""
        return self.having("ok") or self.having("chance")

    def by_seed(self, key: str) -> dict[int, float]:
        return {result["seed"]: result[key] for result in self.counted if result[key] is not None}

    def estimate(self, key: str = "top1_error") -> Estimate | None:
        return estimate(list(self.by_seed(key).values()))


def difference(row: Row, baseline: Row) -> Difference | None:
    return paired_difference(row.by_seed("top1_error"), baseline.by_seed("top1_error"))


def notes(row: Row, baseline: Row | None) -> list[str]:
    notes = [row.failure] if row.failure else []
    for status, words in ("diverged", "diverged"), ("chance", "at chance"):
        if runs := row.having(status):
            left_out = ", left out" if row.counted and runs[0] not in row.counted else ""
            notes.append(f"{len(runs)} of {len(row.results)} {words}{left_out}")
    if baseline is not None and row.results and baseline.results:
        if changed := _changed_method(row, baseline):
            notes.append("recipe differs" + (f" ({', '.join(changed)})" if len(changed) <= 3 else ""))
        if abs(row.fact("epochs") / max(baseline.fact("epochs"), 0.01) - 1) > 0.02:
            notes.append("budget differs")
    return notes


def rank(row: Row) -> tuple[bool, float]:
    """A setting that diverged ranks below those that never did. Nothing from the test split takes part."""
    error = estimate([run["validation_error"] for run in row.results if run["validation_error"] is not None])
    return bool(row.having("diverged")), error.mean if error else float("inf")


def _changed_method(row: Row, baseline: Row) -> list[str]:
    def method(row: Row) -> dict[str, Any]:
        code = {part: digest for part, digest in row.fact("settings")["code"].items() if part != "model"}
        return {key: value for key, value in row.recipe.items() if key not in _NOT_METHOD} | code

    ours, theirs = method(row), method(baseline)
    return [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
