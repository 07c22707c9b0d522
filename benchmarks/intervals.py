"""Simulates comparisons whose truth is known, and counts how often cnnlab's tables are right.

python benchmarks/intervals.py [TRIALS]
"""

import sys
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cnnlab.analysis.comparison import Row
from cnnlab.analysis.statistics import Difference
from cnnlab.report.grid import Grid
from cnnlab.report.table import Table

ERROR = 8.0
SEEDS, IMAGES = (3, 5, 10), (50, 500, 5000)


class World(NamedTuple):
    """How hard an image is for one run is a standard normal number, and the hardest images are its mistakes.

    Attributes:
        shared: the share of that number's variance that all rows have in common.
        own: the share that a row's seeds have in common. The rest is new in each run.
        spread: the standard deviation, in points, of a seed's true error around its row's.
    """

    shared: float = 0.6
    own: float = 0.15
    spread: float = 0.2


WORLDS = {
    "Usual": World(),
    "Unsteady seeds": World(spread=2.0),
    "Near twins": World(0.95, 0.02),
    "Seeds all alike": World(0.6, 0.4, 0.0),
}


def row_of(label: str, mistakes: np.ndarray, keep: bool = True) -> Row:
    results = [
        {"seed": seed, "status": "ok", "top1_error": 100 * wrong.mean(), "test_examples": len(wrong)}
        for seed, wrong in enumerate(mistakes)
    ]
    return Row(label, tuple(results), mistakes=tuple(mistakes) if keep else ())


def simulate(
    random: np.random.Generator, errors: list[float], seeds: int, images: int, world: World, keep: bool = True
) -> list[Difference]:
    """A table of rows with these true errors, on new seeds and new images, against its first row."""
    shape = len(errors), seeds, images
    hardness = (
        world.shared**0.5 * random.standard_normal(images, np.float32)
        + world.own**0.5 * random.standard_normal((len(errors), 1, images), np.float32)
        + max(1 - world.shared - world.own, 0) ** 0.5 * random.standard_normal(shape, np.float32)
    )
    of_seeds = np.array(errors)[:, None, None] + random.normal(0, world.spread, (len(errors), seeds, 1))
    mistakes = hardness > -ndtri(of_seeds.clip(0, 100) / 100)
    rows = tuple(row_of(str(number), wrong, keep) for number, wrong in enumerate(mistakes))
    return list(Table("simulated", rows, baseline="0").differences.values())


def coverage(seeds: int, images: int, trials: int, world: World, keep: bool = True) -> float:
    """The percentage of intervals that hold a true gap of one point."""
    random = np.random.default_rng([1, seeds, images])
    found = [simulate(random, [ERROR, ERROR + 1], seeds, images, world, keep)[0] for _ in range(trials)]
    return 100 * float(np.mean([each.low <= 1 <= each.high for each in found]))


def false_verdicts(seeds: int, images: int, trials: int, world: World) -> float:
    """The percentage of tables of 20 equal rows that call any row better or worse."""
    random = np.random.default_rng([2, seeds, images])
    tables = [simulate(random, [ERROR] * 20, seeds, images, world) for _ in range(trials)]
    return 100 * float(np.mean([not all(each.is_within_noise for each in table) for table in tables]))


def power(gap: float, rows: int, seeds: int, images: int, trials: int, world: World) -> float:
    """The percentage of tables that find their second row better, as it is by `gap` points."""
    random = np.random.default_rng([3, seeds, images])
    errors = [ERROR + gap / 2, *[ERROR - gap / 2] * (rows - 1)]
    found = [simulate(random, errors, seeds, images, world)[0] for _ in range(trials)]
    return 100 * float(np.mean([each.verdict == "better" for each in found]))


def main(trials: int) -> None:
    cells = [(seeds, images) for seeds in SEEDS for images in IMAGES]
    for measure, count in (coverage, trials), (false_verdicts, trials // 4):
        rows = [
            [str(seeds), f"{images:,}", *(f"{measure(seeds, images, count, w):.1f}" for w in WORLDS.values())]
            for seeds, images in cells
        ]
        print(Grid(["Seeds", "Images", *WORLDS], rows, f"{measure.__doc__} {count:,} trials.").markdown())

    rows = [
        [*(f"{n:,}" for n in case), *(f"{power(*case, trials // 4, w):.1f}" for w in WORLDS.values())]
        for case in [(1, 2, 5, 10_000), (1, 2, 3, 10_000), (7, 8, 3, 1000), (7, 8, 2, 1000)]
    ]
    header = ["Gap", "Rows", "Seeds", "Images", *WORLDS]
    print(Grid(header, rows, f"{power.__doc__} {trials // 4:,} trials.").markdown())

    least = min(
        coverage(*cell, trials // 4, world, keep=False) for cell in cells for world in WORLDS.values()
    )
    print(f"Without predictions, the least coverage in any cell and world is {least:.1f}%.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
