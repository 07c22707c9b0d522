"""Means over seeds, and intervals over seeds and test images. docs/verdicts.md gives the method."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy

RISK = 0.05  # That any interval of a table misses its true difference.


class Estimate(NamedTuple):
    """A mean over seeds. `std` is the sample standard deviation, which one seed does not have."""

    mean: float
    std: float | None


class Difference(NamedTuple):
    """One row's error minus another's, in points, and its interval.

    Attributes:
        pairs: the seeds that both rows have. With one, the interval leaves the seeds out.
        verdict: None if it would depend on something that is not known.
        needs: for a difference within noise, what would narrow the interval most.
        is_bound: whether the test images are taken at their worst case, for want of predictions.
    """

    mean: float
    low: float
    high: float
    pairs: int
    verdict: Literal["better", "worse", "within noise"] | None
    needs: Literal["seeds", "test images"] | None = None
    is_bound: bool = False

    @property
    def is_within_noise(self) -> bool | None:
        """None if there is no verdict."""
        return None if self.verdict is None else self.verdict == "within noise"


def estimate(values: Sequence[float]) -> Estimate | None:
    if not values:
        return None
    return Estimate(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def paired_difference(
    mistakes: np.ndarray, baseline: np.ndarray, comparisons: int = 1, choices: float = 1
) -> Difference:
    """The difference of two error rates, from [seeds, images] tables of whether each answer was wrong.

    Seeds and images are crossed random effects. With the mean squares s of seeds, i of images and e of
    the rest, the mean's variance is (s + max(i - e, 0)) / (seeds * images). Each of the two terms gets its
    own t quantile, and the interval is never narrower than the images alone make it.

    Args:
        comparisons: how many differences share the risk of 5% (Bonferroni).
        choices: among how many candidates a row was chosen by these seeds' validation errors. That favours
            lucky seeds, so the seeds' term has this much less of the risk.

    >>> wrong = np.arange(1000) < [[100], [104], [98]]
    >>> paired_difference(wrong, np.arange(1000) < [[150], [149], [153]]).verdict
    'better'
    """
    gaps = np.subtract(mistakes, baseline, dtype=np.int8)
    seeds, images = gaps.shape
    by_seed, by_image = gaps.mean(axis=1), gaps.mean(axis=0)
    mean, risk = float(by_seed.mean()), RISK / comparisons
    seed_squares = images * np.square(by_seed - mean).sum()
    image_squares = seeds * np.square(by_image - mean).sum()
    other_squares = np.count_nonzero(gaps) - gaps.size * mean**2 - seed_squares - image_squares

    of_images = image_squares / max(images - 1, 1)
    images_alone = max(
        _margin(of_images / gaps.size, images, risk),
        _margin_of_few(int(gaps.any(axis=0).sum()), images, risk),
    )
    if seeds == 1:
        difference = _in_points(mean, images_alone, seeds)
        if abs(mean) <= images_alone:  # The unknown noise between seeds could only widen the interval.
            return difference._replace(verdict="within noise", needs="test images")
        return difference

    of_seeds, of_rest = seed_squares / (seeds - 1), other_squares / ((seeds - 1) * max(images - 1, 1))
    both = math.hypot(
        _margin(of_seeds / gaps.size, seeds, risk / choices),
        _margin(max(of_images - of_rest, 0) / gaps.size, images, risk),
    )
    margin = max(both, images_alone)
    difference = _in_points(mean, margin, seeds)._replace(verdict=_verdict(mean, margin))
    if difference.is_within_noise:
        return difference._replace(needs="seeds" if margin**2 > 2 * images_alone**2 else "test images")
    return difference


def bounded_difference(
    errors: Sequence[float], baseline: Sequence[float], images: int, comparisons: int = 1, choices: float = 1
) -> Difference:
    """The same from each seed's error in percent, where it is not known which images were wrong.

    The images' term is the largest that these errors allow: that of two rows that share as few mistakes
    as they can. A verdict is given only if the smallest, which is zero, would lead to it too.

    >>> bounded_difference([3.0, 3.1, 2.9], [4.0, 4.2, 4.0], images=1000).verdict is None
    True
    """
    gaps = np.subtract(errors, baseline) / 100
    seeds, mean, risk = len(gaps), float(gaps.mean()), RISK / comparisons
    wrong = (statistics.fmean(errors) + statistics.fmean(baseline)) / 100
    most_variance = max(min(wrong, 2 - wrong) - mean**2, 0)
    seeds_alone = _margin(gaps.var(ddof=1) / seeds, seeds, risk / choices) if seeds > 1 else 0
    margin = max(
        math.hypot(seeds_alone, _margin(most_variance / max(images - 1, 1), images, risk)),
        _margin_of_few(math.ceil(round(abs(mean) * images, 6)), images, risk),
    )
    difference = _in_points(mean, margin, seeds)._replace(is_bound=True)
    if seeds > 1 and _verdict(mean, margin) == _verdict(mean, seeds_alone):
        return difference._replace(verdict=_verdict(mean, margin))
    return difference


def _margin(variance: float, count: int, risk: float) -> float:
    """Half of a t-interval, for a mean whose variance was estimated from `count` values."""
    return float(-scipy.special.stdtrit(max(count - 1, 1), risk / 2) * math.sqrt(variance))


def _margin_of_few(differing: int, images: int, risk: float) -> float:
    """Zero, unless the rows differ on so few images that not even all on one side would pass a sign test.

    A variance from so few means nothing. The margin is then the largest share of such images that is
    plausible (Clopper and Pearson), which no difference can exceed.
    """
    if differing >= math.log2(2 / risk):
        return 0
    if differing == images:
        return 2
    return float(scipy.special.betaincinv(differing + 1, images - differing, 1 - risk / 2))


def _verdict(mean: float, margin: float) -> Literal["better", "worse", "within noise"]:
    if abs(mean) <= margin:
        return "within noise"
    return "better" if mean < 0 else "worse"


def _in_points(mean: float, margin: float, seeds: int) -> Difference:
    return Difference(100 * mean, 100 * max(mean - margin, -1), 100 * min(mean + margin, 1), seeds, None)
