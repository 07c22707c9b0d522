"""Runs one setup for any number of seeds, which share its decoded data and its compiled steps."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab.data import prepare
from cnnlab.devices import on_writer
from cnnlab.errors import DivergedError, UsageError
from cnnlab.inference import Classifier, Forward, Scores, score
from cnnlab.training.augmentation import create_augmentation
from cnnlab.training.feeds import ResidentFeed, create_feed
from cnnlab.training.journal import Journal, Saving
from cnnlab.training.loop import Clock, Ending, Loop
from cnnlab.training.progress import note
from cnnlab.training.provenance import command, environment
from cnnlab.training.run_folder import RunFolder
from cnnlab.training.seeds import seeds_at_once
from cnnlab.training.trainer import Trainer, devices_for
from cnnlab.workflows.setup import Setup
from cnnlab.workflows.transfer import Head, feature_extractor, graft

SEEDS = range(2**32)


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """`variables` is None for a run that diverged or had ended before."""

    result: dict[str, Any]
    history: list[dict[str, Any]]
    variables: dict[str, Any] | None


class Job:
    def __init__(self, setup: Setup, saving: Saving, verbose: bool) -> None:
        self.setup, self._saving, self._verbose = setup, saving, verbose

    def classifier(self, variables: dict[str, Any]) -> Classifier:
        setup = self.setup
        names, trained_on = setup.dataset.class_names, setup.settings["data_fingerprint"]
        return Classifier(setup.model, variables, setup.preprocessing, names, trained_on=trained_on)

    def run(self, seed: int, workdir: Path | None) -> Outcome:
        [outcome] = self.run_all({seed: workdir})
        return outcome

    def run_all(self, workdirs: Mapping[int, Path | None]) -> Iterator[Outcome]:
        """Trains, continues or just reads the run of each seed, several at once where that is faster."""
        seeds, most = list(workdirs), 1
        if len(seeds) > 1 and not on_writer(lambda: all(map(_has_ended, workdirs.values()))):
            most = seeds_at_once(self.loop.trainer, self.setup.facts["multiply_adds"])
        for group in np.array_split(seeds, math.ceil(len(seeds) / most)):
            yield from self._run_together({seed: workdirs[seed] for seed in group.tolist()})

    def _run_together(self, workdirs: Mapping[int, Path | None]) -> list[Outcome]:
        outcomes, journals = {}, {}
        with contextlib.ExitStack() as held:
            for seed, workdir in workdirs.items():
                journal = Journal(RunFolder(workdir) if workdir else None, self._saving)
                if finished := held.enter_context(journal.open(config_of(self.setup, seed))):
                    outcomes[seed] = Outcome(finished, journal.history, None)
                else:
                    journals[seed] = journal
            if journals:
                for seed, ending in self.loop.run(journals, self.setup.entry.label, self._verbose).items():
                    outcomes[seed] = self._finish(seed, journals[seed], ending)
        return [outcomes[seed] for seed in workdirs]

    def _finish(self, seed: int, journal: Journal, ending: Ending) -> Outcome:
        """The test split is scored once, here."""
        result, variables = self._describe(seed), None
        try:
            if isinstance(ending, DivergedError):
                raise ending
            variables, clock = ending
            result |= self._measure(variables, clock, journal.history[-1] if journal.history else {})
        except DivergedError as error:
            result |= {"status": "diverged", "message": str(error)}
        journal.finish(result)
        return Outcome(result, journal.history, variables)

    def _describe(self, seed: int) -> dict[str, Any]:
        setup, examples = self.setup, len(self.setup.dataset.train)
        steps = setup.recipe.total_steps(examples)
        measured = ("train_seconds", "images_per_second", "train_error", "validation_error")
        return {
            "model": setup.entry.name,
            "dataset": setup.dataset.name,
            "seed": seed,
            "steps": steps,
            "epochs": round(steps * setup.recipe.batch_size / examples, 2),
            "train_examples": examples,
            "classes": setup.dataset.num_classes,
            **setup.facts,
            **dict.fromkeys((*measured, *(field.name for field in dataclasses.fields(Scores)))),
            "status": "ok",
            "settings": settings_of(setup, seed),
            "command": command(),
            **environment(),
        }

    def _measure(self, variables: dict[str, Any], clock: Clock, last: dict[str, Any]) -> dict[str, Any]:
        labels = self.setup.dataset.test.labels
        scores = score(self._test_logits(variables), labels)
        if not math.isfinite(scores.loss):
            raise DivergedError("Training diverged: the test loss is not finite. Lower the learning rate.")
        return {
            "train_seconds": clock.seconds_per_step * clock.step,
            "images_per_second": self.setup.recipe.batch_size / clock.seconds_per_step,
            "train_error": last.get("train_error"),
            "validation_error": last.get("validation_error"),
            **dataclasses.asdict(scores),
            "status": "chance" if is_at_chance(scores.top1_error, labels) else "ok",
        }

    @functools.cached_property
    def loop(self) -> Loop:
        return self._head_loop() if self.setup.recipe.frozen_body else self._whole_loop()

    def _whole_loop(self) -> Loop:
        setup, entry, preprocessing = self.setup, self.setup.entry, self.setup.preprocessing
        train = prepare(setup.dataset.train, preprocessing, setup.recipe.crop)
        feed = create_feed(train, preprocessing, setup.recipe, devices_for(setup.recipe))
        augment = entry.augment or create_augmentation(setup.recipe, train, preprocessing)
        trainer = Trainer(
            setup.model, setup.recipe, feed, preprocessing.normalize, augment, entry.optimizer, entry.loss
        )
        forward = Forward(self.classifier({}).apply, preprocessing)
        # Decoded now, so that a broken file is named before the training and not after it.
        test, crops = prepare(setup.dataset.test, preprocessing), setup.recipe.test_crops
        self._test_logits: Callable[..., np.ndarray] = functools.partial(
            forward.logits, split=test, crops=crops
        )
        loop = Loop(
            trainer, begin=functools.partial(graft, setup.pretrained.variables) if setup.pretrained else dict
        )
        if setup.dataset.validation is None:
            return loop
        held = prepare(setup.dataset.validation, preprocessing)
        return dataclasses.replace(
            loop, validate=lambda variables: score(forward.logits(variables, held), held.labels)
        )

    def _head_loop(self) -> Loop:
        setup, entry, dataset, recipe = self.setup, self.setup.entry, self.setup.dataset, self.setup.recipe
        assert setup.pretrained
        if (
            entry.augment
            or recipe.shift
            or recipe.flip
            or recipe.distortion
            or recipe.color
            or recipe.test_crops > 1
        ):
            raise UsageError(
                "A frozen body sees each image once, unchanged. To augment, use --recipe=finetune."
            )
        if self._verbose:
            note(f"{entry.label}: the head alone is trained. --recipe=finetune trains every layer.")
        body = dataclasses.replace(setup.pretrained, preprocessing=setup.preprocessing)
        extract = feature_extractor(body, self._verbose)
        feed = ResidentFeed(extract(dataset.train), dataset.train.labels, recipe, devices_for(recipe))
        trainer = Trainer(Head(dataset.num_classes), recipe, feed, optimizer=entry.optimizer, loss=entry.loss)

        def logits(variables: dict[str, Any], features: np.ndarray) -> np.ndarray:
            return features @ variables["params"]["head"]["kernel"] + variables["params"]["head"]["bias"]

        self._test_logits = functools.partial(logits, features=extract(dataset.test))
        loop = Loop(trainer, complete=functools.partial(graft, body.variables))
        if dataset.validation is None:
            return loop
        held, labels = extract(dataset.validation), dataset.validation.labels
        return dataclasses.replace(loop, validate=lambda variables: score(logits(variables, held), labels))


def _has_ended(workdir: Path | None) -> bool:
    return workdir is not None and RunFolder(workdir).result() is not None


def config_of(setup: Setup, seed: int) -> dict[str, Any]:
    return {
        "settings": settings_of(setup, seed),
        "dataset": setup.dataset.name,
        "architecture": None if setup.entry.kind == "user" else setup.architecture,
        "preprocessing": dataclasses.asdict(setup.preprocessing),
        "class_names": setup.dataset.class_names,
        **environment(),
    }


def settings_of(setup: Setup, seed: int) -> dict[str, Any]:
    if not isinstance(seed, int) or seed not in SEEDS:
        raise UsageError(f"The seed must be a whole number from 0 to {SEEDS[-1]}, not {seed!r}.")
    return {**setup.settings, "seed": seed}


def is_at_chance(error: float, labels: np.ndarray) -> bool:
    """Whether always naming the commonest class would do about as well: within two standard errors."""
    guess = int(np.bincount(labels).max()) / len(labels)
    margin = min(2 * math.sqrt(guess * (1 - guess) / len(labels)), (1 - guess) / 4)
    return 1 - error / 100 <= guess + margin
