import numpy as np
import pytest
from scipy import stats

from benchmarks import intervals
from cnnlab.analysis.statistics import bounded_difference, paired_difference

USUAL = intervals.WORLDS["Usual"]


def margin(difference):
    return (difference.high - difference.low) / 2


def test_the_interval_follows_from_the_analysis_of_variance():
    random = np.random.default_rng(0)
    ours = random.random((4, 300)) < np.add.outer([0, 0.1, 0.2, 0.05], random.random(300) / 2)
    theirs = random.random((4, 300)) < 0.2
    gaps = 100.0 * ours - 100.0 * theirs
    rest = gaps - gaps.mean(0) - gaps.mean(1, keepdims=True) + gaps.mean()
    by_seed = stats.ttest_1samp(gaps.mean(1), 0).confidence_interval(1 - 0.05 / 3)
    of_images = (4 * gaps.mean(0).var(ddof=1) - np.sum(rest**2) / (3 * 299)) / gaps.size
    wanted = np.hypot(margin(by_seed), stats.t.ppf(1 - 0.025 / 3, 299) * of_images**0.5)
    found = paired_difference(ours, theirs, comparisons=3)
    assert (found.mean, margin(found), found.pairs) == pytest.approx((gaps.mean(), wanted, 4))


@pytest.mark.parametrize("seeds", [1, 5])
def test_seeds_that_are_all_alike_leave_the_paired_interval_over_images(seeds):
    ours, theirs = np.random.default_rng(0).random((2, 400)) < 0.2
    found = paired_difference(np.tile(ours, (seeds, 1)), np.tile(theirs, (seeds, 1)))
    wanted = stats.ttest_rel(100.0 * ours, 100.0 * theirs).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(wanted))


@pytest.mark.parametrize("images", [1, 2, 18, 10_000])
def test_a_few_images_decide_no_more_than_a_sign_test_would(images):
    for count in range(min(images, 8) + 1):
        theirs = np.tile(np.arange(images) < count, (3, 1))
        is_real = count > 0 and stats.binomtest(count, count).pvalue < 0.05
        errors = [0, 0, 0], [100 * count / images] * 3
        found = paired_difference(np.zeros_like(theirs), theirs)
        assert found.verdict == ("better" if is_real else "within noise")
        assert (found.low < 0 < found.high) != is_real
        assert (bounded_difference(*errors, images).verdict == "better") == is_real


def test_no_verdict_without_predictions_is_overturned_by_them():
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(300):
        seeds, images = random.integers(2, 6), random.choice([20, 200, 2000])
        ours, theirs = np.arange(images) < images * random.normal(
            random.random((2, 1, 1)), 0.01, (2, seeds, 1)
        )
        theirs = np.roll(theirs, random.integers(images), axis=1)  # Any overlap of their mistakes.
        bounded = bounded_difference(100 * ours.mean(1), 100 * theirs.mean(1), images)
        assert bounded.verdict in (None, paired_difference(ours, theirs).verdict)
        verdicts.add(bounded.verdict)
    assert verdicts == {None, "better", "worse", "within noise"}


@pytest.mark.parametrize("seeds", intervals.SEEDS)
@pytest.mark.parametrize("images", intervals.IMAGES)
def test_intervals_cover_the_truth(seeds, images):
    assert intervals.coverage(seeds, images, 400, USUAL) >= 93


@pytest.mark.parametrize(("seeds", "images"), [(3, 50), (3, 500), (10, 500)])
def test_twenty_equal_rows_are_seldom_told_apart(seeds, images):
    assert intervals.false_verdicts(seeds, images, 150, USUAL) <= 7


def test_a_gap_of_one_point_is_found():
    assert intervals.power(1, 2, 5, 10_000, 150, USUAL) >= 80
