"""How far training is: a bar in a terminal or a notebook, and plain lines in a pipe."""

import contextlib
import contextvars
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from cnnlab.console import note, progress_bar
from cnnlab.devices import is_writer
from cnnlab.panel import is_notebook

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_VALIDATION_LINES = 3
TERMINAL_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n}/{total}{postfix}"
NOTEBOOK_FORMAT = "{desc}: step {n:,} of {total:,}{postfix}"

_overall: contextvars.ContextVar[Overall | None] = contextvars.ContextVar("overall", default=None)


class Progress:
    """Loss, speed and time left of one run, or of several seeds that run together."""

    def __init__(self, title: str, steps: int, done: int, verbose: bool) -> None:
        verbose = verbose and is_writer()
        self._title, self._steps, self._step = title, steps, done
        self._writes_lines = verbose and not is_notebook() and not sys.stderr.isatty()
        self._status, self._last_line, self._quiet_seconds = "", done, 0.0
        if done:
            note(f"{title}: continuing from step {done} of {steps}")
        self._held = contextlib.ExitStack()
        layout = NOTEBOOK_FORMAT if is_notebook() else TERMINAL_FORMAT
        self._bar = self._held.enter_context(
            progress_bar(title, steps, verbose, initial=done, delay=0, bar_format=layout, postfix="compiling")
        )

    def update(self, step: int, loss: float, seconds_per_step: float | None, batch_size: int) -> None:
        self._status = f"loss {loss:.4f}"
        if seconds_per_step:
            left = tqdm.format_interval(seconds_per_step * (self._steps - step))
            self._status += f", {batch_size / seconds_per_step:,.0f} images/s, {left} left"
        self._bar.set_postfix_str(self._status, refresh=False)
        self._bar.update(step - self._step)
        if overall := _overall.get():
            overall.advance(
                (step - self._step) * batch_size, seconds_per_step and seconds_per_step / batch_size
            )
        self._step = step
        self._quiet_seconds = (step - self._last_line) * (seconds_per_step or math.inf)
        if self._quiet_seconds >= SECONDS_BETWEEN_LINES:
            self._line(step, "")

    def validated(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Takes the latest record of each seed."""
        record = records[0]
        error = "validation error " + ", ".join(f"{each['validation_error']:.2f}%" for each in records)
        self._bar.set_description_str(f"{self._title} ({error})")
        if self._quiet_seconds >= SECONDS_BETWEEN_VALIDATION_LINES or record["step"] == self._steps:
            self._line(record["step"], f", epoch {record['epoch']:.3g}, {error}")

    def close(self) -> None:
        self._held.close()

    def _line(self, step: int, more: str) -> None:
        self._last_line = step
        if self._writes_lines:
            note(f"{self._title}: step {step}/{self._steps}, {self._status}{more}")


class Work(NamedTuple):
    """A guess at the time that one row of a comparison takes. Only the ratios between rows matter."""

    start_seconds: float
    seconds_per_image: float
    images: int

    @classmethod
    def guess(cls, depth: int, multiply_adds: int, images: int) -> Work:
        """Compiling grows with the depth, and a step with the multiply-adds. Roughly so on two cores."""
        return cls(2 + 0.3 * depth, 1e-5 + 5e-11 * multiply_adds, images)

    @property
    def seconds(self) -> float:
        return self.start_seconds + self.seconds_per_image * self.images


class Overall:
    """One bar over all rows of a comparison.

    Its time left is the present row's at its measured speed, plus the later rows' guessed work at the pace
    of all work so far.
    """

    def __init__(self, bar: tqdm, works: Mapping[str, Work]) -> None:
        self._bar, self._works = bar, works
        self._rows_begun, self._later_seconds = 0, sum(work.seconds for work in works.values())
        self._work = Work(0, 0, 0)  # What is left of the present row.

    @contextlib.contextmanager
    def row(self, name: str) -> Iterator[None]:
        """Counts the training inside it towards this row."""
        self._rows_begun += 1
        self._work = self._works[name]
        self._later_seconds -= self._work.seconds
        self._bar.set_description_str(f"Training {self._rows_begun} of {len(self._works)}")
        with _overall.set(self):
            yield
        # Work that was reused or has failed took no time, and must not count as a fast pace.
        self._bar.total = max(self._bar.n, self._bar.total - self._work.seconds)

    def advance(self, images: int, seconds_per_image: float | None) -> None:
        """Takes the images just trained on, and the row's measured speed once it is known."""
        done = self._work.start_seconds + self._work.seconds_per_image * images
        self._work = self._work._replace(start_seconds=0, images=self._work.images - images)
        if seconds_per_image:
            pace = self._bar.format_dict["elapsed"] / (self._bar.n + done)
            left = seconds_per_image * self._work.images + pace * max(0, self._later_seconds)
            self._bar.set_postfix_str(f"about {tqdm.format_interval(left)} left", refresh=False)
        self._bar.update(done)


@contextlib.contextmanager
def overall_progress(works: Mapping[str, Work]) -> Iterator[Overall]:
    """The bar is for notebooks. A terminal shows each row's own bar, and a line for each result."""
    total = sum(work.seconds for work in works.values())
    layout = "{desc}: {percentage:.0f}%{postfix}"
    with progress_bar("Training", total, is_notebook(), delay=0, bar_format=layout) as bar:
        yield Overall(bar, works)
