"""The search behind `--tune learning_rate=auto` and `=quick`, which needs no list of candidates."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax

from cnnlab.console import log
from cnnlab.errors import ModelError, UsageError, blaming
from cnnlab.plans.fitting import Examine, create_loop, fit
from cnnlab.plans.plan import Plan
from cnnlab.plans.rows import Rows, Values
from cnnlab.records import RunInMemory, Store
from cnnlab.training.loop import Loop

TUNING_SEED = 1000  # No table reports this seed, so none is favoured by the choice of a rate.
RATE_FACTOR = 3
MOST_RATES = 10
TRIAL_SHARES = {"auto": 1.0, "quick": 0.2}  # The length of a trial, as a share of the row's budget.
FEWEST_TRIAL_STEPS = 250  # The best rate of a shorter trial says too little of a longer run's.

type Outcome = tuple[float, float]  # The validation error and loss. Nothing from the test split takes part.


def trial_share(tune: Values | None, sweep: Values | None) -> float | None:
    """The share of a run that each trial takes, or None if `tune` asks for no search."""
    match (tune or {}).get("learning_rate"):
        case str(name) | [str(name)] if name in TRIAL_SHARES:
            if len(tune or {}) > 1 or "learning_rate" in (sweep or {}):
                raise UsageError(
                    f"learning_rate={name} goes with no other tuned option, and no sweep of the rate."
                )
            return TRIAL_SHARES[name]
    return None


def with_best_rates(
    rows: Rows, share: float, store_for: Callable[[Plan], Store], checkpoint_every: int | None, verbose: bool
) -> tuple[Rows, dict[str, Any]]:
    """The rows at their best rates, and by label what was tried. A row with a rate of its own keeps it.

    A trial has `share` of its row's steps. `store_for` gives the place for its run of `TUNING_SEED`.
    """
    searched = {
        label: plans[0]
        for label, plans in rows.items()
        if not isinstance(plans, ModelError) and "learning_rate" not in {*plans[0].idle, *plans[0].pinned}
    }
    if not searched:
        raise UsageError("Every row has a learning_rate of its own, so none can be tuned.")
    tuned, choices = dict(rows), {}
    for label, plan in searched.items():
        trial = plan.shortened(max(math.ceil(share * plan.steps), FEWEST_TRIAL_STEPS))
        try:
            with blaming(label):
                choice = _choose_rate(trial, store_for, checkpoint_every, verbose)
            tuned[label] = [plan.at_rate(choice["value"])]
            choices[label] = {"learning_rate": choice | {"trial_share": trial.steps / plan.steps}}
        except ModelError as error:
            if jax.process_count() > 1:
                raise  # The hosts would no longer be at the same row.
            tuned[label] = error
        jax.clear_caches()  # They would keep each row's data on the devices.
    return tuned, choices


def _choose_rate(
    plan: Plan, store_for: Callable[[Plan], Store], checkpoint_every: int | None, verbose: bool
) -> dict[str, Any]:
    """The record of a search. Its "value" is the best rate."""
    assert plan.dataset.validation is not None
    images = len(plan.dataset.validation)
    first_loop = functools.cache(functools.partial(create_loop, plan, verbose))

    def loop_at(rate: float) -> tuple[Loop, Examine]:
        loop, examine = first_loop()
        return dataclasses.replace(loop, trainer=loop.trainer.at_rate(rate)), examine

    def attempt(rate: float) -> Outcome:
        trial = plan.at_rate(rate).relabelled(f"{plan.label} learning_rate={rate:g}", {})
        store = store_for(trial)
        # The user's optimiser has its rate compiled in, and so needs a loop of its own for each.
        ready_loop = None if "optimizer" in plan.own else functools.partial(loop_at, rate)
        [result] = fit(trial, {TUNING_SEED: store}, checkpoint_every, verbose, ready_loop)
        if isinstance(store, RunInMemory):
            store.drop_weights()
        has_diverged = result["status"] == "diverged"
        if verbose:
            outcome = "diverged" if has_diverged else f"validation error {result['validation_error']:.2f}%"
            log(f"{trial.label}: {outcome}")
        return (
            (math.inf, math.inf) if has_diverged else (result["validation_error"], result["validation_loss"])
        )

    tried = search_rate(attempt, plan.recipe.learning_rate, images)
    best = best_of(tried, images)
    errors = [error if math.isfinite(error) else None for error, _ in tried.values()]
    return {"value": best, "values": list(tried), "validation_errors": errors, "seed": TUNING_SEED}


def best_of[Rate: float](tried: Mapping[Rate, Outcome], images: int) -> Rate:
    """The lowest loss, among the errors that lie within a standard error of the lowest on so many images.

    By the error alone, a few images would decide between rates whose losses are far apart.

    >>> tried = {0.1: (17.5, 1.6), 0.3: (18.0, 0.9)}
    >>> best_of(tried, images=400), best_of(tried, images=40_000)
    (0.3, 0.1)
    """
    lowest = min(error for error, _ in tried.values())
    noise = math.sqrt(lowest * (100 - lowest) / images) if math.isfinite(lowest) else 0
    losses = {rate: loss for rate, (error, loss) in sorted(tried.items()) if error <= lowest + noise}
    return min(losses, key=losses.__getitem__)


def search_rate(attempt: Callable[[float], Outcome], first: float, images: int) -> dict[float, Outcome]:
    """Moves the rate by factors of three until both neighbours are worse. Gives all that were tried, rising.

    >>> list(search_rate(lambda rate: (5, abs(rate - 1)), first=0.1, images=400))
    [0.033, 0.1, 0.3, 0.9, 2.7]
    """

    def rate(power: int) -> float:
        return float(f"{first * RATE_FACTOR**power:.2g}") if power else first

    tried = {power: attempt(rate(power)) for power in (0, -1)}
    while len(tried) < MOST_RATES:
        best = best_of(tried, images)
        if min(tried) < best < max(tried):
            break
        beyond = best - 1 if best == min(tried) else best + 1
        tried[beyond] = attempt(rate(beyond))
    return {rate(power): tried[power] for power in sorted(tried)}
