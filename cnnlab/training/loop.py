"""The one training loop: advances the trainer, and between its calls logs, validates and saves."""

import bisect
import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cnnlab.console import note
from cnnlab.devices import largest, on_writer
from cnnlab.inference import Scores
from cnnlab.records import Store
from cnnlab.training.pacing import Clock, log_points
from cnnlab.training.progress import Progress
from cnnlab.training.signals import deferred_signals, obey
from cnnlab.training.trainer import Trainer

SECONDS_PER_CHECKPOINT = 120

type Variables = dict[str, Any]


@dataclasses.dataclass(eq=False)
class SeedRun:
    """One seed on its way. It ends with its `variables`, or with the reason of its `divergence`."""

    seed: int
    store: Store
    clock: Clock
    history: list[dict[str, Any]]
    carry: Any = None
    variables: Variables | None = None
    divergence: str | None = None

    @property
    def is_running(self) -> bool:
        return self.variables is None and self.divergence is None

    def stays_finite(self, values: Any, what: str) -> bool:
        """Whether all the values are finite. If not, the run has diverged."""
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
            self.divergence = (
                f"Training diverged: the {what} stopped being finite by step {self.clock.step}. "
                "Lower the learning rate. Checkpoints from before are kept."
            )
        return self.divergence is None


@dataclasses.dataclass(frozen=True)
class Loop:
    """Trains from a seed, or from its store's last checkpoint, to the end of the recipe.

    Attributes:
        validate: scores the trainer's variables on held-out data.
        begin: changes the first variables, for instance to pretrained ones.
        complete: adds to the trainer's variables what was frozen, for checkpoints and the result.
    """

    trainer: Trainer
    validate: Callable[[Variables], Scores] | None = None
    begin: Callable[[Variables], Variables] = dict
    complete: Callable[[Variables], Variables] = dict
    checkpoint_every: int | None = None

    def run(self, stores: Mapping[int, Store], label: str, verbose: bool) -> list[SeedRun]:
        """Takes each seed to its end. Those at the same step go on together, and share the time."""
        runs = [self._resume(seed, store) for seed, store in stores.items()]
        groups: dict[int, list[SeedRun]] = {}
        for run in runs:
            if run.is_running:
                groups.setdefault(run.clock.step, []).append(run)
        for step, group in groups.items():
            seeds = ", ".join(str(run.seed) for run in group)
            title = f"{label}, seed {seeds}" if len(group) == 1 else f"{label}, seeds {seeds}"
            with (
                contextlib.closing(Progress(title, self.trainer.steps, step, verbose)) as progress,
                contextlib.closing(self.trainer.feed),
                deferred_signals() as received,
            ):
                stop = self._train(group, progress, received)
            if stop:
                reached = max(run.clock.step for run in group)
                note(f"{title}: stopped at step {reached} and saved. The same command continues.")
                obey(stop)
        return runs

    def _resume(self, seed: int, store: Store) -> SeedRun:
        trainer = self.trainer
        checkpoint, history = on_writer(store.resume)
        if checkpoint is None:
            return SeedRun(
                seed, store, Clock(), history, trainer.devices.replicate(trainer.start(seed, self.begin))
            )
        clock = Clock(**{key: np.asarray(value).item() for key, value in checkpoint["clock"].items()})
        if clock.step == trainer.steps:
            return SeedRun(seed, store, clock, history, variables=checkpoint["variables"])
        return SeedRun(
            seed, store, clock, history, trainer.devices.replicate(trainer.unpack(checkpoint["carry"]))
        )

    def _train(self, runs: list[SeedRun], progress: Progress, received: list[int]) -> int:
        """Goes on until every run has ended, or a signal comes. Gives that signal, or 0."""
        stop, pace, compiled_for, saved_at = 0, 1, 0, time.monotonic()
        sitting = Clock()  # It sets the pace, since a run's own clock may have been on another machine.
        while not stop and (runs := [run for run in runs if run.is_running]):
            steps, seconds = self._advance(runs, pace)
            for clock in sitting, *(run.clock for run in runs):
                clock.add(steps, seconds, compiled=compiled_for != len(runs))
            compiled_for, clock = len(runs), runs[0].clock
            self._log(runs, progress, sitting)

            # All hosts must stop, save and pause at the same steps.
            is_overdue = time.monotonic() - saved_at >= SECONDS_PER_CHECKPOINT
            wishes = [max(received, default=0), is_overdue, sitting.steps_per_round(len(runs))]
            stop, timer, pace = map(int, largest(wishes))
            is_asked_for = self.checkpoint_every and clock.step % self.checkpoint_every == 0
            if stop or timer or is_asked_for or clock.step == self.trainer.steps:
                for run in runs:
                    if run.is_running:
                        self._save(run)
                saved_at = time.monotonic()
        return stop

    @functools.cached_property
    def _epoch(self) -> float:
        return self.trainer.feed.examples / self.trainer.recipe.batch_size

    @functools.cached_property
    def _points(self) -> tuple[list[int], set[int]]:
        return log_points(self.trainer.steps, self._epoch)

    def _advance(self, runs: list[SeedRun], pace: int) -> tuple[int, float]:
        """Takes up to `pace` steps, but none past the next log, checkpoint or estimate of the curvature.

        Gives their number, and the seconds that they took for each run.
        """
        trainer, step, (logs, _) = self.trainer, runs[0].clock.step, self._points
        pass_steps = math.ceil(self._epoch) if trainer.needs_curvature else None
        if pass_steps and step % pass_steps == 0:
            for run in runs:
                run.carry = trainer.with_new_curvature(run.carry)
        periods = [period - step % period for period in (pass_steps, self.checkpoint_every) if period]
        count = min(pace, logs[bisect.bisect_right(logs, step)] - step, *periods)

        started = time.perf_counter()
        carries = trainer.advance([run.carry for run in runs], [run.seed for run in runs], step, count)
        jax.block_until_ready(carries)
        seconds = (time.perf_counter() - started) / len(runs)
        for run, carry in zip(runs, carries, strict=True):
            run.carry = carry
        return count, seconds

    def _log(self, runs: list[SeedRun], progress: Progress, sitting: Clock) -> None:
        trainer, clock, (logs, validations) = self.trainer, runs[0].clock, self._points
        place = bisect.bisect_left(logs, clock.step)
        metrics = [trainer.mean_metrics(run.carry, clock.step - logs[place - 1]) for run in runs]
        loss = sum(means["loss"] for means in metrics) / len(runs)
        seconds = sitting.seconds_per_step * len(runs) if sitting.timed_steps else None
        progress.update(clock.step, loss, seconds, trainer.recipe.batch_size * len(runs))

        validated = []
        for run, means in zip(runs, metrics, strict=True):
            if not run.stays_finite(means, "loss") or clock.step != logs[place]:
                continue
            line = {"step": clock.step, "epoch": round(clock.step / self._epoch, 4)}
            line |= {f"train_{name}": value for name, value in means.items()}
            if self.validate and clock.step in validations:
                scores = self.validate(trainer.variables(run.carry))
                if not run.stays_finite(scores.loss, "validation loss"):
                    continue
                line |= {"validation_error": scores.top1_error, "validation_loss": scores.loss}
                validated.append(line)
            run.history.append(line)
            on_writer(functools.partial(run.store.log, line))
            run.carry = trainer.with_sums_cleared(run.carry)
        if validated:
            progress.validated(validated)

    def _save(self, run: SeedRun) -> None:
        variables = self.complete(self.trainer.variables(run.carry))
        if not run.stays_finite(variables, "weights"):
            return
        checkpoint = {"variables": variables, "clock": dataclasses.asdict(run.clock)}
        if run.clock.step < self.trainer.steps:
            checkpoint["carry"] = self.trainer.pack(run.carry)
        else:
            run.variables, run.carry = variables, None
        on_writer(functools.partial(run.store.save, run.clock.step, checkpoint))
