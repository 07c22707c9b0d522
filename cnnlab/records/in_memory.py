"""The records of a run that was given no folder."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np


class RunInMemory:
    """Keeps what a `RunFolder` keeps, through the same methods, for as long as the process lives."""

    def __init__(self) -> None:
        self._lines: list[dict[str, Any]] = []
        self._checkpoint: dict[str, Any] | None = None
        self._step = 0
        self._result: dict[str, Any] | None = None
        self._mistakes: np.ndarray | None = None

    @contextlib.contextmanager
    def claim(self, config: Callable[[], Mapping[str, Any]], seen: np.ndarray) -> Iterator[None]:
        yield

    def result(self) -> dict[str, Any] | None:
        return self._result

    def history(self) -> list[dict[str, Any]]:
        return list(self._lines)

    def mistakes(self) -> np.ndarray | None:
        return self._mistakes

    def weights(self) -> dict[str, Any]:
        assert self._checkpoint is not None
        return self._checkpoint["variables"]

    def resume(self) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
        self._lines = [line for line in self._lines if line["step"] <= self._step]
        return self._checkpoint, self.history()

    def log(self, line: dict[str, Any]) -> None:
        self._lines.append(line)

    def save(self, step: int, checkpoint: dict[str, Any]) -> None:
        self._step, self._checkpoint = step, checkpoint

    def finish(self, result: Mapping[str, Any], predictions: Mapping[str, np.ndarray] | None = None) -> None:
        self._result = dict(result)
        if predictions:
            self._mistakes = predictions["predicted"] != predictions["labels"]

    def drop_weights(self) -> None:
        self._step, self._checkpoint = 0, None


# The runs of calls that have not returned, by a hash of all that makes them what they are.
_UNDELIVERED: dict[str, RunInMemory] = {}


@contextlib.contextmanager
def kept_if_interrupted() -> Iterator[Callable[[str], RunInMemory]]:
    """Gives a function from a run's hash to its store. The stores outlive a block that is cut short."""
    used = []

    def store(identity: str) -> RunInMemory:
        used.append(identity)
        return _UNDELIVERED.setdefault(identity, RunInMemory())

    yield store
    for identity in used:
        _UNDELIVERED.pop(identity, None)
