"""The one training loop: advances the trainer, and between its calls logs, validates and saves."""

import bisect
import contextlib
import dataclasses
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from cnnlab.devices import largest, unreplicate
from cnnlab.errors import DivergedError
from cnnlab.inference import Scores
from cnnlab.training.journal import Journal
from cnnlab.training.progress import Progress, note
from cnnlab.training.seeds import Together
from cnnlab.training.trainer import Carry, Trainer

SECONDS_PER_ROUND = 1.5  # How long the loop may go without looking up.
SECONDS_PER_CHECKPOINT = 120
MOST_VALIDATIONS = 100
FEWEST_LOG_POINTS = 40


@dataclasses.dataclass
class Clock:
    """How far a run is, and how long its steps took. The first after each start compiles, untimed."""

    step: int = 0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    first_step_seconds: float = 0.0

    def add(self, steps: int, seconds: float, compiled: bool) -> None:
        self.step += steps
        if compiled:
            self.first_step_seconds = seconds / steps
        else:
            self.timed_steps += steps
            self.timed_seconds += seconds

    @property
    def seconds_per_step(self) -> float:
        return self.timed_seconds / self.timed_steps if self.timed_steps else self.first_step_seconds


Ending = tuple[dict[str, Any], Clock] | DivergedError  # The final variables and the times, or why not.


@dataclasses.dataclass(eq=False)
class _Run:
    seed: int
    journal: Journal
    carry: Carry
    ending: Ending | None = None


@dataclasses.dataclass(frozen=True)
class Loop:
    """Trains from a seed, or from the journal's last checkpoint, to the end of the recipe.

    Attributes:
        validate: scores the trainer's variables on held-out data.
        begin: changes the first variables, for instance to pretrained ones.
        complete: adds to the trainer's variables what was frozen, for checkpoints and the result.
    """

    trainer: Trainer
    validate: Callable[[dict[str, Any]], Scores] | None = None
    begin: Callable[[dict[str, Any]], dict[str, Any]] = dict
    complete: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def run(self, journals: Mapping[int, Journal], label: str, verbose: bool) -> dict[int, Ending]:
        """The ending of each seed. Those that stand at the same step go on together, and share the time."""
        trainer = self.trainer
        endings: dict[int, Ending] = {}
        groups: dict[int, tuple[Clock, list[_Run]]] = {}
        for seed, journal in journals.items():
            checkpoint = journal.resume() or {"clock": {}}
            clock = Clock(**{key: value.item() for key, value in checkpoint["clock"].items()})
            if clock.step == trainer.steps:
                endings[seed] = checkpoint["variables"], clock
                continue
            carry = trainer.unpack(checkpoint["carry"]) if clock.step else trainer.start(seed, self.begin)
            run = _Run(seed, journal, trainer.devices.replicate(carry))
            groups.setdefault(clock.step, (clock, []))[1].append(run)
            del checkpoint, carry  # The devices have their own copy.
        for clock, runs in groups.values():
            title = f"{label}, seed{'s' * (len(runs) > 1)} {', '.join(str(run.seed) for run in runs)}"
            with (
                contextlib.closing(Progress(title, trainer.steps, clock.step, verbose)) as progress,
                contextlib.closing(trainer.feed),
                _deferred_signals() as received,
            ):
                stop = self._rounds(runs, clock, progress, received)
            if stop:
                saved = " and saved. The same command continues." if runs[0].journal.folder else "."
                note(f"{title}: stopped at step {clock.step}{saved}")
                raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
            endings |= {run.seed: run.ending for run in runs if run.ending}
        return endings

    @functools.cached_property
    def _together(self) -> Together:
        return Together(self.trainer)

    def _rounds(self, runs: list[_Run], clock: Clock, progress: Progress, received: list[int]) -> int:
        """Goes on until every run has its ending, or a signal comes. Gives that signal, or 0."""
        trainer, saving, batch_size = self.trainer, runs[0].journal.saving, self.trainer.recipe.batch_size
        epoch = trainer.feed.examples / batch_size
        logs, validations = log_points(trainer.steps, epoch)
        pass_steps = math.ceil(epoch) if trainer.needs_curvature else None
        stop, pace, compiled_for, saved_at = 0, 1, 0, time.monotonic()
        while not stop and (runs := [run for run in runs if run.ending is None]):
            if pass_steps and clock.step % pass_steps == 0:
                for run in runs:
                    run.carry = trainer.with_new_curvature(run.carry)
            place = bisect.bisect_right(logs, clock.step)
            logged, next_log = logs[place - 1], logs[place]
            periods = [period - clock.step % period for period in (pass_steps, saving.every_steps) if period]
            count = min(pace, next_log - clock.step, *periods)

            started = time.perf_counter()
            carries, seeds = [run.carry for run in runs], [run.seed for run in runs]
            carries = self._together.advance(carries, seeds, clock.step, count)
            metrics = [trainer.mean_metrics(carry, clock.step + count - logged) for carry in carries]
            clock.add(count, (time.perf_counter() - started) / len(runs), compiled=compiled_for != len(runs))
            compiled_for, seconds_per_step = len(runs), clock.seconds_per_step * len(runs)
            loss = sum(means["loss"] for means in metrics) / len(runs)
            progress.update(clock.step, loss, clock.timed_steps and seconds_per_step, batch_size * len(runs))

            for run, carry, means in zip(runs, carries, metrics, strict=True):
                run.carry = carry
                with _ending_if_diverged(run):
                    _check_finite(means, "loss", clock)
                    if clock.step == next_log:
                        record = {"step": clock.step, "epoch": round(clock.step / epoch, 4)}
                        record |= {f"train_{name}": value for name, value in means.items()}
                        self._log(run, record, clock, validates=clock.step in validations)
            records = [
                run.journal.history[-1] for run in runs if clock.step in validations and not run.ending
            ]
            if self.validate and records:
                progress.validated(records)

            is_due = time.monotonic() - saved_at >= SECONDS_PER_CHECKPOINT
            wanted = SECONDS_PER_ROUND / seconds_per_step if clock.timed_steps else 1
            stop, timer, pace = map(int, largest([max(received, default=0), is_due, max(1, wanted)]))
            is_due = timer > 0 or (saving.every_steps is not None and clock.step % saving.every_steps == 0)
            if clock.step == trainer.steps or (runs[0].journal.folder and (stop or is_due)):
                for run in (run for run in runs if run.ending is None):
                    with _ending_if_diverged(run):
                        self._save(run, clock)
                saved_at = time.monotonic()
        return stop

    def _log(self, run: _Run, record: dict[str, Any], clock: Clock, validates: bool) -> None:
        if self.validate and validates:
            scores = self.validate(self.trainer.variables(unreplicate(run.carry.state)))
            _check_finite(scores.loss, "validation loss", clock)
            record |= {"validation_error": scores.top1_error, "validation_loss": scores.loss}
        run.journal.log(record)
        run.carry = self.trainer.with_sums_cleared(run.carry)

    def _save(self, run: _Run, clock: Clock) -> None:
        carry = unreplicate(run.carry)
        variables = self.complete(self.trainer.variables(carry.state))
        _check_finite(variables, "weights", clock)
        checkpoint = {"variables": variables, "clock": dataclasses.asdict(clock)}
        if clock.step < self.trainer.steps:
            checkpoint["carry"] = self.trainer.pack(carry)
        else:
            run.ending = variables, clock
        run.journal.save(clock.step, checkpoint)


def log_points(steps: int, epoch: float) -> tuple[list[int], set[int]]:
    """The steps after which to log, led by 0, and those among them after which to validate too.

    Validation comes after each epoch and at the end, but at most 100 times.
    """
    period = max(1.0, epoch * math.ceil(steps / epoch / MOST_VALIDATIONS))
    parts = max(1, min(math.ceil(FEWEST_LOG_POINTS * period / steps), int(period // 8)))
    points = [math.ceil(i * period / parts - 1e-6) for i in range(math.ceil(steps / period * parts))]
    return sorted({*points, steps}), {*points[parts::parts], steps}


def _check_finite(tree: Any, what: str, clock: Clock) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise DivergedError(
            f"Training diverged: the {what} stopped being finite by step {clock.step}. "
            "Lower the learning rate. Checkpoints from before are kept."
        )


@contextlib.contextmanager
def _ending_if_diverged(run: _Run) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        run.ending = error


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM so that the loop can save first. A second Ctrl-C stops at once."""
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
        yield received
