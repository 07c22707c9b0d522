"""The search for a learning rate, in trials of a run's length or shorter."""

import dataclasses
import json
import math

import optax
import pytest

import cnnlab
from cnnlab import UsageError
from cnnlab.plans.rates import MOST_RATES, best_of, search_rate
from tests import tiny


@pytest.mark.parametrize("best", [0.0004, 0.01, 0.27])
def test_the_search_ends_with_a_worse_rate_on_both_sides(best):
    tried = search_rate(lambda rate: (abs(math.log(rate / best)),) * 2, first=0.01, images=400)
    chosen = min(tried, key=tried.get)
    assert min(tried) < chosen < max(tried) and chosen == pytest.approx(best, rel=0.1)


def test_a_few_validation_images_neither_end_the_search_nor_choose_the_rate():
    errors = {0.1: 31.5, 0.3: 17.75, 0.9: 18.25, 2.7: 14.0, 8.1: 13.5, 24: 13.25}
    losses = {0.1: 2.04, 0.3: 1.59, 0.9: 0.88, 2.7: 0.49, 8.1: 0.47, 24: 1.0}
    tried = search_rate(lambda rate: (errors[rate], losses[rate]), first=0.9, images=400)
    assert best_of(tried, images=400) == 8.1


def test_a_clearly_lower_error_beats_a_lower_loss():
    assert best_of({0.1: (10.0, 0.9), 0.3: (12.0, 0.4)}, images=400) == 0.1


def test_the_search_goes_down_from_rates_that_diverge_and_gives_up_in_the_end():
    tried = search_rate(lambda rate: (math.inf if rate > 0.02 else 0.1 / rate,) * 2, first=1, images=400)
    assert min(tried) == 0.0041
    assert len(search_rate(lambda rate: (math.inf, math.inf), first=1, images=400)) == MOST_RATES


@pytest.mark.slow
def test_the_rate_of_a_users_optimiser_is_searched_and_a_finished_one_keeps_its_own():
    rows = [
        cnnlab.Entry("softmax", label, optimizer=own)
        for label, own in {"a": optax.sgd, "b": optax.sgd(0.1)}.items()
    ]
    rows[0] = dataclasses.replace(rows[0], defaults={"learning_rate": 1e-4})
    table = cnnlab.compare(
        rows, tiny.dataset(), tune={"learning_rate": ["auto"]}, seeds=1, steps=3, batch_size=12
    )
    assert table["a"].tuned["learning_rate"]["value"] > 0.01 and not table["b"].tuned


def test_a_rate_that_is_asked_of_one_row_is_not_searched():
    with pytest.raises(UsageError, match="none can be tuned"):
        cnnlab.compare(
            "softmax", tiny.dataset(), tune={"learning_rate": "auto"}, **{"softmax.learning_rate": 0.1}
        )


def test_a_quick_search_trains_short_whole_schedules_and_then_the_full_run(tmp_path):
    data, quick = tiny.dataset(), {"learning_rate": "quick"}
    table = cnnlab.compare("softmax", data, tune=quick, seeds=1, steps=1500, batch_size=12, workdir=tmp_path)
    choice = table["softmax"].tuned["learning_rate"]
    trials = [json.loads(path.read_text()) for path in tmp_path.glob("rates/*/result.json")]
    losses = {each["settings"]["recipe"]["learning_rate"]: each["validation_loss"] for each in trials}
    alone = cnnlab.train(
        "softmax", data, seed=choice["seed"], learning_rate=choice["value"], steps=300, batch_size=12
    )
    assert losses[choice["value"]] == alone.result["validation_loss"]
    assert (table["softmax"].fact("steps"), table["softmax"].recipe["learning_rate"]) == (
        1500,
        choice["value"],
    )
    assert "as short as 20% of a run" in " ".join(str(cnnlab.load_comparison(tmp_path)).split())


def test_a_quick_search_does_not_shorten_a_short_run():
    tune = {"learning_rate": "quick"}
    table = cnnlab.compare("softmax", tiny.dataset(), tune=tune, seeds=1, steps=3, batch_size=12)
    assert table["softmax"].tuned["learning_rate"]["trial_share"] == 1


@pytest.mark.parametrize("budget", [{"epochs": 7}, {"steps": 33}, {"compute": 1e6}])
def test_a_shortened_plan_is_another_run_whatever_its_budget(budget):
    plan = tiny.plan("softmax", recipe_options={"batch_size": 12, **budget})
    short = plan.shortened(5)
    assert short.steps == 5 < plan.steps
    assert len({plan.digest(), short.digest(), plan.shortened(6).digest()}) == 3
