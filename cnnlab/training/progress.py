"""What a run says while it works: a bar on a terminal, plain lines in a pipe. All of it goes to stderr."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from cnnlab.console import note
from cnnlab.devices import is_writer

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_VALIDATION_LINES = 3


class Progress:
    """Loss, speed and time left of one run, or of several seeds that run together."""

    def __init__(self, title: str, steps: int, done: int, verbose: bool) -> None:
        self._title, self._steps, self._verbose = title, steps, verbose and is_writer()
        self._bar = tqdm(
            desc=title,
            total=steps,
            initial=done,
            disable=None if self._verbose else True,
            leave=False,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}{postfix}",
            postfix="compiling",
        )
        self._status, self._last_line, self._quiet_seconds = "", done, 0.0
        if done:
            note(f"{title}: continuing from step {done} of {steps}")

    def update(self, step: int, loss: float, seconds_per_step: float | None, batch_size: int) -> None:
        self._status = f"loss {loss:.4f}"
        if seconds_per_step:
            left = tqdm.format_interval(seconds_per_step * (self._steps - step))
            self._status += f", {batch_size / seconds_per_step:,.0f} images/s, {left} left"
        self._bar.set_postfix_str(self._status, refresh=False)
        self._bar.update(step - self._bar.n)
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
        self._bar.close()

    def _line(self, step: int, more: str) -> None:
        self._last_line = step
        if self._verbose and not sys.stderr.isatty():
            note(f"{self._title}: step {step}/{self._steps}, {self._status}{more}")
