"""From entries and flags to the plans of a table's rows.

A setting that is made for one row must act in it. One that is asked of all rows, swept or tuned goes to
the rows that have it, and must act in at least one.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from cnnlab.data import Dataset
from cnnlab.errors import ModelError, UsageError, blaming, check_choice
from cnnlab.plans.drafts import Draft, create_drafts, find_draft, free_label
from cnnlab.plans.effects import why_idle
from cnnlab.plans.entries import Entry, varied_label
from cnnlab.plans.leaks import without_seen_images
from cnnlab.plans.plan import Plan
from cnnlab.plans.resolving import resolve
from cnnlab.plans.settings import MODEL, Settings, from_keywords
from cnnlab.training import Recipe

MOST_PLANS = 1000

type Values = Mapping[str, Sequence[Any]]
# By label, the plans among which each row chooses (one, unless it is tuned), or why it has none.
type Rows = dict[str, list[Plan] | ModelError]


def ranks_rows(sweep: Values) -> bool:
    """Whether the rows of a sweep are ranked by their validation error."""
    return bool(sweep.keys() - {"train_size"})


def plan_rows(
    entries: Sequence[Entry],
    asked: Entry,
    dataset: Dataset,
    sweep: Values | None = None,
    tune: Values | None = None,
    baseline: str | None = None,
    stored: Mapping[str, Any] | None = None,
) -> tuple[Rows, str, Dataset]:
    """The rows, the label of the baseline (by default the first), and the data with its validation slice.

    See `create_drafts` for `asked`, and `resolve` for `stored`.
    """
    sweep, tune = _checked_values(sweep or {}, tune or {}, len(entries))
    first_values = {key: values[0] for key, values in {**sweep, **tune}.items()}
    drafts = create_drafts(entries, asked, first_values, baseline, dataset)
    chosen = drafts[0] if baseline is None else find_draft(baseline, drafts)  # Or it names a row of a sweep.
    reference = chosen or drafts[0]
    validation_size = _validation_size(reference, first_values, dataset)
    held_out = dataset.hold_out(validation_size)
    is_choosing = bool(tune) or ranks_rows(sweep)
    held_out = without_seen_images(held_out, [draft.source for draft in drafts], is_choosing)

    rows: Rows = {}
    reasons: dict[str, list[str | None]] = {key: [] for key in (*drafts[0].shared, *sweep, *tune)}
    for draft in drafts:
        draft.defaults["validation_size"] = validation_size
        try:
            variants = _variants(draft, {**sweep, **tune}, dataset, held_out, reasons, stored)
            own_rows = _grouped(draft.entry.label, variants, sweep, rows)
        except ModelError as error:
            own_rows = {free_label(draft.entry.label, rows): error}
            for found in reasons.values():  # What the row would have taken is unknown.
                found.append(None)
        if draft is chosen:
            baseline = next(iter(own_rows))
        rows |= own_rows

    for key, found in reasons.items():
        if None not in found:
            raise _no_effect(key, reference.entry.label if len(drafts) == 1 else "any row", str(found[0]))
    check_choice("baseline", str(baseline), rows)
    return rows, str(baseline), held_out


def _variants(
    draft: Draft,
    values: Values,
    whole: Dataset,
    held_out: Dataset,
    reasons: dict[str, list[str | None]],
    stored: Mapping[str, Any] | None,
) -> list[tuple[Plan, Settings]]:
    """An entry's distinct plans, each with the swept or tuned values that act in it.

    Adds to `reasons` why each shared or varied setting is idle, or None where it acts.
    """
    if draft.failure:
        raise draft.failure
    entry = draft.entry
    whole_test = None if held_out.test is whole.test else whole.test.fingerprint
    plan_for = functools.partial(
        resolve, entry.label, entry.name, draft.source, dataset=held_out, stored=stored, whole_test=whole_test
    )
    distinct: dict[str, tuple[Plan, Settings]] = {}
    own = (entry.settings.keys() - values.keys()) | draft.pinned.keys()
    for combination in itertools.product(*values.values()):
        varied = dict(zip(values, combination, strict=True))
        settings = draft.settings(varied)
        with blaming(entry.label):
            named = draft.named_recipe(settings, whole)
            plan = plan_for(named, settings)
            asked = [key for key in settings if key in own or key in reasons]
            idle = {key: why_idle(key, plan, draft.source, named, settings) for key in asked}
            if any(idle[key] and key.removeprefix(MODEL) in plan.options for key in idle):
                acting = {key: value for key, value in settings.items() if not idle.get(key)}
                plan = plan_for(named, acting)
            if draft.pinned:
                plan = dataclasses.replace(plan, pinned=frozenset(draft.pinned))
            digest = plan.digest()
        if plan.recipe.validation_size != draft.defaults["validation_size"]:
            raise UsageError(
                f"All rows share their splits, so {entry.label} cannot have a validation_size of its own."
            )
        for key, reason in idle.items():
            if reason and key in own:
                raise _no_effect(key, entry.label, reason)
        for key, value in (*draft.shared.items(), *varied.items()):
            is_in_force = key in settings and (settings[key] is value or settings[key] == value)
            reason = idle[key] if is_in_force else "a setting for that row takes its place"
            if len(values.get(key, ())) > 1:
                reason = reason or "all its values give the same run"
            reasons[key].append(reason)
        in_force = [key for key in varied if key in idle and key not in own and not idle[key]]
        distinct.setdefault(digest, (plan, {key: varied[key] for key in in_force if _has(plan, key)}))

    for key in values:
        if len({repr(acting.get(key)) for _, acting in distinct.values()}) > 1:
            reasons[key].append(None)
    return list(distinct.values())


def _has(plan: Plan, key: str) -> bool:
    """Whether the plan uses this setting. `why_idle` also accepts an unused one that equals its default."""
    return (
        key.removeprefix(MODEL) in plan.origin["arguments"] if key.startswith(MODEL) else key not in plan.idle
    )


def _grouped(label: str, variants: list[tuple[Plan, Settings]], sweep: Values, taken: Rows) -> Rows:
    """A row for each combination of swept values. Tuned values make the candidates within a row."""
    groups: dict[str, list[tuple[Plan, Settings]]] = {}
    for plan, acting in variants:
        groups.setdefault(repr([acting.get(key) for key in sweep]), []).append((plan, acting))
    rows: Rows = {}
    for group in groups.values():
        swept = {key: value for key, value in group[0][1].items() if key in sweep}
        row_label = free_label(varied_label(label, swept), taken | rows)
        plans: dict[str, Plan] = {}
        for plan, acting in group:
            tuned = {key.removeprefix(MODEL): value for key, value in acting.items() if key not in sweep}
            plan_label = free_label(varied_label(row_label, tuned), plans)
            plans[plan_label] = plan.relabelled(plan_label, tuned)
        rows[row_label] = list(plans.values())
    return rows


def _checked_values(sweep: Values, tune: Values, entries: int) -> tuple[Values, Values]:
    lists = [*sweep.values(), *tune.values()]
    if any(isinstance(values, str) or not hasattr(values, "__len__") or not len(values) for values in lists):
        raise UsageError(
            "To sweep or tune, give a list of values for each option, as in learning_rate=0.1,0.3."
        )
    if both := sweep.keys() & tune.keys():
        raise UsageError(f"{min(both)} is both swept and tuned. Choose one.")
    count = entries * math.prod(map(len, lists))
    if not 0 < count <= MOST_PLANS:
        raise UsageError(f"A comparison trains from 1 to {MOST_PLANS:,} settings, not {count:,}.")
    return from_keywords(sweep), from_keywords(tune)


def _validation_size(baseline: Draft, varied: Settings, dataset: Dataset) -> float:
    """All rows share the validation slice of the baseline's recipe."""
    settings = baseline.settings(varied)
    with blaming(baseline.entry.label):
        named = Recipe() if baseline.failure else baseline.named_recipe(settings, dataset)
    size = named.override(
        validation_size=settings.get("validation_size", named.validation_size)
    ).validation_size
    usual = named.validation_size, Recipe.validation_size, baseline.defaults.get("validation_size")
    if dataset.validation is not None and size not in usual:
        raise _no_effect("validation_size", dataset.name, "it has a validation split of its own")
    return size


def _no_effect(key: str, where: str, reason: str) -> UsageError:
    return UsageError(f"{key.removeprefix(MODEL)} has no effect on {where}: {reason}.")
