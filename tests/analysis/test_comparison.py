import dataclasses

import numpy as np
import pytest
from scipy import stats

from cnnlab import Recipe
from cnnlab.analysis.comparison import Row
from cnnlab.analysis.statistics import paired_difference
from cnnlab.report.table import Table
from cnnlab.report.tables import comparison_grid


def row(label, *errors, epochs=5, **recipe):
    """None stands for a run that diverged, and 90 for one at chance."""
    settings = {"recipe": dataclasses.asdict(Recipe(**recipe)), "code": {}}
    shared = {"epochs": epochs, "settings": settings, "train_seconds": 1.0, "test_examples": 100}
    statuses = {None: "diverged", 90: "chance"}
    runs = (
        {"seed": seed, "top1_error": e, "status": statuses.get(e, "ok"), **shared}
        for seed, e in enumerate(errors)
    )
    return Row(label, tuple(runs))


def cells(*rows):
    grid = comparison_grid(Table("data", rows, baseline=rows[0].label))
    return dict(zip(grid.header, grid.rows[-1], strict=True))


def test_the_interval_is_scipys_paired_one():
    ours, theirs = np.random.default_rng(0).normal(5, 1, (2, 4))
    difference = paired_difference(dict(enumerate(ours)), dict(enumerate(theirs)))
    assert (difference.low, difference.high) == pytest.approx(
        tuple(stats.ttest_rel(ours, theirs).confidence_interval())
    )


def test_differences_are_judged():
    baseline = row("a", 5, 6, 7)
    assert cells(baseline, row("b", 5.5, 5.4, 7.1))["Against baseline"].endswith("within noise")
    assert cells(baseline, row("b", 3, 4.1, 4.9))["Against baseline"] == "-2.00 (-2.25 to -1.75), better"
    assert "no interval" in cells(baseline, row("b", 4, 5, 6))["Against baseline"]


def test_one_seed_is_shown_as_one_seed():
    table = cells(row("a", 5), row("b", 4))
    assert (table["Test error %"], table["Against baseline"]) == (
        "4.00 (1 seed)",
        "-1.00 (1 seed, no interval)",
    )


def test_failed_runs_are_marked_and_left_out():
    table = cells(row("a", 5, 6, 7, 8), row("b", 4, None, 90, 6))
    assert (table["Seeds"], table["Test error %"]) == ("2", "5.00 ± 1.41")
    assert table["Against baseline"].startswith("-1.50")
    assert table["Notes"] == "1 of 4 diverged, left out; 1 of 4 at chance, left out"
    assert cells(row("a", 5), row("b", 90))["Notes"] == "1 of 1 at chance"


def test_another_recipe_or_budget_is_noted():
    assert (
        cells(row("a", 5), row("b", 4, epochs=9, flip=True))["Notes"]
        == "recipe differs (flip); budget differs"
    )
