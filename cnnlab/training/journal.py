"""Keeps a run's log and checkpoints. With several hosts one writes, and tells the others what it read."""

import contextlib
import dataclasses
import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

from cnnlab.devices import is_writer, on_writer
from cnnlab.errors import UsageError
from cnnlab.training.checkpoints import DamagedCheckpointError
from cnnlab.training.progress import note
from cnnlab.training.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Saving:
    """When to save a checkpoint, besides by the clock, on a signal and at the end, and what else to write."""

    every_steps: int | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if self.every_steps is not None and self.every_steps < 1:
            raise UsageError(f"checkpoint_every must be at least 1 step, not {self.every_steps}.")
        if self.tensorboard and not importlib.util.find_spec("tensorboardX"):
            raise UsageError(
                'TensorBoard events need an extra. In the checkout: pip install ".[tensorboard]"'
            )


class Journal:
    """The record of one run. Without a folder it is kept in memory, and has no checkpoints."""

    def __init__(self, folder: RunFolder | None, saving: Saving) -> None:
        self.folder, self.saving = folder, saving
        self.history: list[dict[str, Any]] = []
        self._open = contextlib.ExitStack()
        self._events: Any = None

    @contextlib.contextmanager
    def open(self, config: Mapping[str, Any]) -> Iterator[dict[str, Any] | None]:
        """Claims the folder, and gives the run's result if it has one already."""
        folder = self.folder
        if folder is None:
            yield None
            return

        def claim() -> Any:
            self._open.enter_context(folder.claim(config))
            return folder.result(), folder.history()

        with self._open:
            result, self.history = on_writer(claim)
            yield result

    def resume(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, with the log wound back to it."""
        folder = self.folder
        if folder is None:
            return None

        def restore() -> Any:
            for step in reversed(folder.checkpoints.steps()):
                try:
                    return step, folder.checkpoints.restore(step), folder.rewind(step)
                except DamagedCheckpointError as error:
                    folder.checkpoints.set_aside(step)
                    note(f"{error} It is set aside, and the run goes on from before it.")
            return 0, None, folder.rewind(0)

        step, checkpoint, self.history = on_writer(restore)
        if self.saving.tensorboard and is_writer():
            from tensorboardX import SummaryWriter

            self._events = self._open.enter_context(
                SummaryWriter(str(folder.path / "events"), purge_step=step + 1)
            )
        return checkpoint

    def log(self, record: dict[str, Any]) -> None:
        self.history.append(record)
        if folder := self.folder:
            on_writer(lambda: folder.log(record))
        if self._events:
            for name in record.keys() - {"step"}:
                self._events.add_scalar(name, record[name], record["step"])

    def save(self, step: int, checkpoint: dict[str, Any]) -> None:
        if folder := self.folder:
            on_writer(lambda: folder.checkpoints.save(step, checkpoint))

    def finish(self, result: Mapping[str, Any]) -> None:
        if folder := self.folder:
            on_writer(lambda: folder.finish(result))
