"""From the records of single runs to the rows of a comparison, and the differences between them."""

import collections
import dataclasses
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnlab import models
from cnnlab.analysis.statistics import Difference, Estimate, bounded_difference, estimate, paired_difference

Record = Mapping[str, Any]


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
    results: tuple[Record, ...] = dataclasses.field(repr=False)
    histories: tuple[Sequence[Record], ...] = dataclasses.field(default=(), repr=False)
    failure: str | None = None
    mistakes: tuple[np.ndarray | None, ...] = dataclasses.field(default=(), repr=False, compare=False)
    tuned: Mapping[str, Record] = dataclasses.field(default_factory=dict)

    def fact(self, key: str) -> Any:
        """Something that all seeds share, such as "year" or "parameters"; None if no run has it."""
        return next((result[key] for result in self.results if result.get(key) is not None), None)

    @property
    def recipe(self) -> Record:
        return self.results[0]["settings"]["recipe"] if self.results else {}

    @property
    def published(self) -> tuple[float, str, str] | None:
        """The published error in percent, whose it is, and how it was measured."""
        if (error := self.fact("published_error")) is None:
            return None
        if source := self.fact("published_source"):
            return error, source, self.fact("published_protocol")
        info = models.describe(self.fact("model"))  # Format 1 recorded the figure alone.
        return error, info.source, info.protocol

    def having(self, status: str) -> list[Record]:
        return [result for result in self.results if result["status"] == status]

    @property
    def counted(self) -> list[Record]:
        """The runs behind the means: all that have a score, those at chance too."""
        return [result for result in self.results if result["status"] != "diverged"]

    def by_seed(self, key: str) -> dict[int, float]:
        return {result["seed"]: result[key] for result in self.counted if result.get(key) is not None}

    def estimate(self, key: str = "top1_error") -> Estimate | None:
        """None unless every counted run has this figure, so that all of a row's means are over its seeds."""
        values = list(self.by_seed(key).values())
        return estimate(values) if len(values) == len(self.counted) else None


def rank(row: Row) -> tuple[bool, float]:
    """A setting that diverged ranks below those that never did. Nothing from the test split takes part."""
    error = row.estimate("validation_error")
    return bool(row.having("diverged")), error.mean if error else float("inf")


def differences(rows: Sequence[Row], baseline: Row, is_winner: bool = False) -> dict[str, Difference]:
    """By label, for the rows that share a scored seed with the baseline. The intervals hold all together.

    A baseline that `is_winner` of a sweep may have been chosen for that, so any pair counts as a choice.
    """
    seeds = baseline.by_seed("top1_error").keys()
    others = [row for row in rows if row.label != baseline.label and seeds & row.by_seed("top1_error").keys()]
    baselines = (len(others) + 1) / 2 if is_winner else 1
    return {
        row.label: _difference(
            row, baseline, len(others), baselines * max(_candidates(row), _candidates(baseline))
        )
        for row in others
    }


def successive_differences(rows: Sequence[Row]) -> dict[str, Difference]:
    """By label, each row against the one before it. The intervals hold all together."""
    pairs = [(row, before) for before, row in itertools.pairwise(rows) if _shared_seeds(row, before)]
    return {row.label: _difference(row, before, len(pairs), 1) for row, before in pairs}


def sweep_lines(rows: Sequence[Row], option: str) -> dict[str, list[tuple[float, Estimate]]]:
    """For each model of a sweep, the option's rising values with their test errors.

    A model is what remains of a label without the option. For "train_size" a value is the number of images.
    """
    lines = collections.defaultdict(list)
    for row in rows:
        value = row.fact("train_examples") if option == "train_size" else row.recipe.get(option)
        if value is not None and (error := row.estimate()):
            model = " ".join(word for word in row.label.split() if not word.startswith(f"{option}="))
            lines[model].append((value, error))
    return {model: sorted(points, key=operator.itemgetter(0)) for model, points in lines.items()}


def paired_mistakes(row: Row, baseline: Row) -> tuple[np.ndarray, np.ndarray] | None:
    """The two rows' [seeds, images] for the seeds that they share; None if a run did not keep its own."""
    ours, theirs = _mistakes_by_seed(row), _mistakes_by_seed(baseline)
    seeds = _shared_seeds(row, baseline)
    if not seeds or not all(seed in ours and seed in theirs for seed in seeds):
        return None
    return np.stack([ours[seed] for seed in seeds]), np.stack([theirs[seed] for seed in seeds])


def _difference(row: Row, baseline: Row, comparisons: int, choices: float) -> Difference:
    if mistakes := paired_mistakes(row, baseline):
        difference = paired_difference(*mistakes, comparisons, choices)
    else:
        seeds = _shared_seeds(row, baseline)
        ours, theirs = row.by_seed("top1_error"), baseline.by_seed("top1_error")
        errors = [ours[seed] for seed in seeds], [theirs[seed] for seed in seeds]
        difference = bounded_difference(*errors, row.fact("test_examples"), comparisons, choices)

    # The seeds that survived flatter their row, so they can only show that it loses.
    allowed = {"better", "worse", "within noise"}
    if row.having("diverged"):
        allowed &= {"worse"}
    if baseline.having("diverged"):
        allowed &= {"better"}
    return difference if difference.verdict in allowed else difference._replace(verdict=None, needs=None)


def _shared_seeds(row: Row, baseline: Row) -> list[int]:
    return sorted(row.by_seed("top1_error").keys() & baseline.by_seed("top1_error").keys())


def _mistakes_by_seed(row: Row) -> dict[int, np.ndarray]:
    pairs = zip(row.results, row.mistakes, strict=False)
    return {result["seed"]: mistakes for result, mistakes in pairs if mistakes is not None}


def _candidates(row: Row) -> int:
    """How many settings were tried on the row's own seeds. A search takes a seed that is not reported."""
    return math.prod(len(choice["values"]) for choice in row.tuned.values() if "seed" not in choice)
