"""Runs a plan for any number of seeds, which share its decoded data and its compiled steps."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cnnlab import ops
from cnnlab.console import counted, note
from cnnlab.data import prepare
from cnnlab.data.unseen import scored_split
from cnnlab.devices import on_writer
from cnnlab.inference import Answers, Forward, Scores, predict_logits
from cnnlab.plans import fingerprints
from cnnlab.plans.plan import Plan
from cnnlab.records import RunFolder, Store
from cnnlab.records.formats import FORMAT_VERSION
from cnnlab.records.provenance import command, environment
from cnnlab.training.feeds import Feed, ResidentFeed, create_feed
from cnnlab.training.loop import Loop, SeedRun, Variables
from cnnlab.training.step import FROM_DATA, fitted_to_data
from cnnlab.training.trainer import Trainer, devices_for, seeds_are_batched
from cnnlab.training.transfer import feature_extractor

FEATURES_AT_ONCE = 1024
PIXELS_TO_FIT = 5000 * 32 * 32  # What a model sees of the training split, to fill its collection "from_data".

# The answers on the test split, from so many views of each image.
type Examine = Callable[[Variables, int], Answers]


def fit(
    plan: Plan,
    stores: Mapping[int, Store],
    checkpoint_every: int | None = None,
    verbose: bool = True,
    ready_loop: Callable[[], tuple[Loop, Examine]] | None = None,
) -> Iterator[dict[str, Any]]:
    """Trains or continues the run of each seed, and gives its result. A finished run is only read.

    Each store must be empty, or hold a run of this very plan. `ready_loop` stands for `create_loop`.
    """
    results = on_writer(lambda: {seed: store.result() for seed, store in stores.items()})
    if finished := [result for result in results.values() if result]:
        note(f"{plan.label}: reusing {counted(len(finished), 'finished run')} of the same settings and code.")
        yield from finished
    waiting = [seed for seed, result in results.items() if not result]
    if not waiting:
        return
    loop, examine = ready_loop() if ready_loop else create_loop(plan, verbose)
    loop = dataclasses.replace(loop, checkpoint_every=checkpoint_every)
    if jax.process_count() == 1 and not seeds_are_batched():
        is_new = any(isinstance(store, RunFolder) and not store.exists() for store in stores.values())
        probes = plan.probes if is_new else {}
        for probe in probes.values():  # They compile on other cores while Python writes the step.
            probe.start_compiling()
        with loop.trainer.compiling():
            fingerprints.record(probes)  # The probes keep their numbers for config.json.
    groups = math.ceil(len(waiting) / loop.trainer.seeds_at_once(plan.facts["multiply_adds"]))
    for group in np.array_split(waiting, groups):
        claimed = {seed: stores[seed] for seed in group.tolist()}
        with contextlib.ExitStack() as held:
            on_writer(functools.partial(_claim, plan, claimed, held))
            ended = [_finish(plan, run, examine) for run in loop.run(claimed, plan.label, verbose)]
        yield from ended


def create_loop(plan: Plan, verbose: bool) -> tuple[Loop, Examine]:
    """The plan's loop, and the function that gives a trained network's answers on the test split."""
    return _head_loop(plan, verbose) if plan.recipe.frozen_body else _whole_loop(plan)


def _whole_loop(plan: Plan) -> tuple[Loop, Examine]:
    dataset, recipe, preprocessing = plan.dataset, plan.recipe, plan.preprocessing
    feed = create_feed(
        prepare(dataset.train, preprocessing, recipe.crop), preprocessing, recipe, devices_for(recipe)
    )
    inputs = {"augment": plan.augment, "normalize": preprocessing.normalize, "mix": plan.mix}
    trainer = _trainer(plan, feed, loops=_may_loop(plan), **inputs)
    forward = Forward(plan.classifier({}).apply, preprocessing)
    loop = Loop(trainer)
    if plan.transfer:
        loop = dataclasses.replace(loop, begin=plan.transfer.graft)
    elif FROM_DATA in plan.shapes:
        sample = feed.sample(max(2, PIXELS_TO_FIT // (preprocessing.height * preprocessing.width)))
        fitted = fitted_to_data(plan.model, preprocessing.normalize(sample))
        loop = dataclasses.replace(loop, begin=lambda variables: variables | fitted)
    if dataset.validation is not None:
        held = prepare(dataset.validation, preprocessing)
        loop = dataclasses.replace(loop, validate=lambda variables: forward.answers(variables, held).scores())
    test = prepare(scored_split(dataset), preprocessing)
    return loop, lambda variables, crops: forward.answers(variables, test, crops)


def _head_loop(plan: Plan, verbose: bool) -> tuple[Loop, Examine]:
    transfer = plan.transfer
    assert transfer
    if verbose:
        note(f"{plan.label}: the head alone is trained. --recipe=finetune trains every layer.")
    dataset, classifier = plan.dataset, plan.classifier(transfer.with_head())
    extract = feature_extractor(classifier, verbose)

    def answers(head: Mapping[str, Any], features: np.ndarray, labels: np.ndarray) -> Answers:
        parts = np.array_split(features, math.ceil(len(features) / FEATURES_AT_ONCE))
        logits = (part @ head["kernel"] + head.get("bias", 0) for part in parts)
        return Answers.of(map(classifier.adjust, logits), labels)

    feed = ResidentFeed(extract(dataset.train), dataset.train.labels, plan.recipe, devices_for(plan.recipe))
    loop = Loop(_trainer(plan, feed), begin=transfer.start_head, complete=transfer.with_head)
    if dataset.validation is not None:
        held, labels = extract(dataset.validation), dataset.validation.labels
        loop = dataclasses.replace(
            loop, validate=lambda variables: answers(variables["params"]["head"], held, labels).scores()
        )
    test = scored_split(dataset)
    features = extract(test)
    return loop, lambda variables, crops: answers(transfer.head_of(variables), features, test.labels)


def _trainer(plan: Plan, feed: Feed, **inputs: Any) -> Trainer:
    needs_curvature = plan.settings["recipe"]["optimizer"] == "levenberg_marquardt"
    # The user's code gets a plain number as its rate, and none that is traced.
    optimizer_at = (lambda rate: plan.optimizer) if "optimizer" in plan.own else plan.optimizer_at
    parts = plan.first_state, optimizer_at, plan.loss
    return Trainer(
        plan.trained, plan.recipe, plan.steps, feed, *parts, needs_curvature=needs_curvature, **inputs
    )


def _may_loop(plan: Plan) -> bool:
    """Whether a compiled call may hold many steps. Only the user's code can bypass the CPU kernels."""
    if ops.uses_kernels() and "model" not in plan.own:
        return True
    images = jax.ShapeDtypeStruct((2, *plan.preprocessing.shape), jnp.float32)
    return not ops.is_slow_in_loops(functools.partial(predict_logits, plan.model), plan.shapes, images)


def _claim(plan: Plan, stores: Mapping[int, Store], held: contextlib.ExitStack) -> None:
    seen = plan.seen()
    for seed, store in stores.items():
        held.enter_context(store.claim(functools.partial(plan.config, seed), seen))


def _finish(plan: Plan, run: SeedRun, examine: Examine) -> dict[str, Any]:
    """Writes the result. The test split is scored once, here."""
    result, predictions = _describe(plan, run.seed), None
    crops = plan.settings["recipe"]["test_crops"] or 1
    answers = examine(run.variables, crops) if run.variables else None
    if run.variables and answers and run.stays_finite(answers.losses, "test loss"):
        last, scores, seconds = (
            run.history[-1] if run.history else {},
            answers.scores(),
            run.clock.seconds_per_step,
        )
        result |= {
            "train_seconds": seconds * plan.steps,
            "images_per_second": plan.recipe.batch_size / seconds,
            "train_error": last.get("train_error"),
            "validation_error": last.get("validation_error"),
            "validation_loss": last.get("validation_loss"),
            **dataclasses.asdict(scores),
            "left_out": len(plan.dataset.test) - len(answers.labels),
            "class_recall": list(scores.class_recall),
            "status": "chance" if is_at_chance(answers, is_balanced=plan.prior is not None) else "ok",
        }
        if crops > 1:
            result["one_view_error"] = examine(run.variables, 1).scores().top1_error
        predictions = {"predicted": answers.predicted, "labels": answers.labels}
    else:
        result |= {"status": "diverged", "message": run.divergence}
    on_writer(functools.partial(run.store.finish, result, predictions))
    return result


def _describe(plan: Plan, seed: int) -> dict[str, Any]:
    examples = len(plan.dataset.train)
    measured = ("train_seconds", "images_per_second", "train_error", "validation_error", "validation_loss")
    return {
        "format_version": FORMAT_VERSION,
        "model": plan.name,
        "dataset": plan.dataset.name,
        "seed": seed,
        "steps": plan.steps,
        "epochs": round(plan.steps * plan.recipe.batch_size / examples, 2),
        "train_examples": examples,
        "classes": plan.dataset.num_classes,
        **plan.facts,
        **dict.fromkeys((*measured, *(field.name for field in dataclasses.fields(Scores)))),
        "prior_corrected": plan.prior is not None,
        "settings": plan.settings | {"seed": seed},
        "command": command(),
        **environment(),
    }


def is_at_chance(answers: Answers, is_balanced: bool) -> bool:
    """Whether a constant answer would do about as well: within two standard errors.

    That answer is the commonest class. A run that is corrected for the prior aims at the mean recall of the
    classes, and is judged by it.
    """
    sizes = np.bincount(answers.labels)
    sizes, scores = sizes[sizes > 0], answers.scores()
    if is_balanced:
        guess, accuracy = 1 / len(sizes), 1 - scores.balanced_error / 100
        images = float(
            len(sizes) ** 2 / (1 / sizes).sum()
        )  # As many evenly spread images would tell as much.
    else:
        images = float(sizes.sum())
        guess, accuracy = int(sizes.max()) / images, 1 - scores.top1_error / 100
    return accuracy <= guess + min(2 * math.sqrt(guess * (1 - guess) / images), (1 - guess) / 4)
