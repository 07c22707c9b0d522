"""What a run keeps on disk."""

import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab import files
from cnnlab.console import note
from cnnlab.errors import UsageError
from cnnlab.records import checkpoints
from cnnlab.records.checkpoints import DamagedCheckpointError
from cnnlab.records.formats import read_record, write_record

CONFIG, RESULT, METRICS = "config.json", "result.json", "metrics.jsonl"
PREDICTIONS, SEEN = "predictions.npz", "seen.npz"


class RunFolder:
    """One run's files. None of them depends on the folder's own path, so it can be moved."""

    def __init__(self, path: files.Location, tensorboard: bool = False) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self._tensorboard = tensorboard
        self._events: Any = None
        self._was_run = self.exists()

    def exists(self) -> bool:
        return (self.path / CONFIG).exists()

    def config(self) -> dict[str, Any]:
        if not self.exists():
            inside = sorted(self.path.glob(f"*/*/{CONFIG}")) or sorted(self.path.glob(f"*/{CONFIG}"))
            hint = f"Did you mean {inside[0].parent}?" if inside else "Give the --workdir of a training run."
            raise UsageError(f"{self.path} is not a run folder: it has no {CONFIG}. {hint}")
        return read_record(self.path / CONFIG)

    def result(self) -> dict[str, Any] | None:
        """None until the run has ended."""
        return read_record(self.path / RESULT) if (self.path / RESULT).exists() else None

    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl. A last line that was cut off is left out."""
        path = self.path / METRICS
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return json.loads(b"[%b]" % b",".join(line for line in lines if line.strip()))
        except ValueError as error:
            raise UsageError(f"{path} is damaged: {error}. Restore it, or delete it.") from error

    def mistakes(self) -> np.ndarray | None:
        """For each test image, whether the run got it wrong. None if it kept no predictions."""
        arrays = self._read_arrays(PREDICTIONS, "predicted", "labels")
        return arrays[0] != arrays[1] if arrays else None

    def seen(self) -> np.ndarray | None:
        """The hashes of the images that the run trained or validated on. None if it kept none."""
        arrays = self._read_arrays(SEEN, "hashes")
        return arrays[0] if arrays else None

    def weights(self) -> dict[str, Any]:
        """The variables of a finished run's last step, or else of the newest checkpoint."""
        result, steps = self.result(), checkpoints.steps(self.checkpoints)
        is_finished = result is not None and result["status"] != "diverged"
        if result and is_finished and result["steps"] not in steps:
            raise UsageError(
                f"{self.path} lacks the checkpoint of its last step, {result['steps']}. "
                "Delete its result.json, and run the command that began it again."
            )
        if not steps:
            raise UsageError(f"{self.path} has no checkpoint. Run the command that began it again.")
        step = result["steps"] if result and is_finished else steps[-1]
        try:
            variables = checkpoints.restore(self.checkpoints, step)["variables"]
        except DamagedCheckpointError as error:
            raise UsageError(
                f"{error} Restore it, or delete result.json and train again from the one before."
            ) from error
        if not is_finished:
            note(f"{self.path} has not finished. These are its weights at step {step}.")
        return variables

    @contextlib.contextmanager
    def claim(self, config: Callable[[], dict[str, Any]], seen: np.ndarray) -> Iterator[None]:
        """Holds the folder for this process, and writes the config if the run is new.

        A run that fails before it has saved anything leaves no trace, so the mended command is not refused.
        """
        files.refuse_links(self.path, "checkpoints", "events")
        with files.exclusive(self.path):
            if not self.exists():
                write_record(self.path / CONFIG, config())
            elif not self._was_run:
                raise UsageError(
                    f"Another process has just begun a run in {self.path}. Run the command again."
                )
            try:
                self._write_arrays(SEEN, hashes=seen)
                yield
            finally:
                if self._events:
                    self._events.close()
                if not ((self.path / RESULT).exists() or any(self.checkpoints.glob("*"))):
                    with contextlib.suppress(FileNotFoundError):
                        self.checkpoints.rmdir()
                    for name in METRICS, SEEN, CONFIG:
                        (self.path / name).unlink(missing_ok=True)

    def resume(self) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
        """The newest checkpoint that is whole, and the log up to it. Later lines will be logged again."""
        step, checkpoint = 0, None
        for saved in reversed(checkpoints.steps(self.checkpoints)):
            try:
                step, checkpoint = saved, checkpoints.restore(self.checkpoints, saved)
                break
            except DamagedCheckpointError as error:
                checkpoints.set_aside(self.checkpoints, saved)
                note(f"{error} It is set aside, and the run goes on from before it.")
        kept = [line for line in self.history() if line["step"] <= step]
        files.write_text(self.path / METRICS, "".join(json.dumps(line) + "\n" for line in kept))
        if self._tensorboard:
            from tensorboardX import SummaryWriter

            self._events = SummaryWriter(str(self.path / "events"), purge_step=step + 1)
        return checkpoint, kept

    def log(self, line: dict[str, Any]) -> None:
        with files.writing(self.path / METRICS), (self.path / METRICS).open("a") as file:
            file.write(json.dumps(line) + "\n")
        if self._events:
            for name in line.keys() - {"step"}:
                self._events.add_scalar(name, line[name], line["step"])

    def save(self, step: int, checkpoint: dict[str, Any]) -> None:
        checkpoints.save(self.checkpoints, step, checkpoint)

    def finish(self, result: Mapping[str, Any], predictions: Mapping[str, np.ndarray] | None = None) -> None:
        """`predictions` holds the `predicted` class and the `labels` of the test images."""
        if predictions:
            self._write_arrays(PREDICTIONS, **predictions)
        write_record(self.path / RESULT, dict(result))

    def _write_arrays(self, name: str, **arrays: Any) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)
        files.write_bytes(self.path / name, content.getvalue())

    def _read_arrays(self, name: str, *keys: str) -> list[np.ndarray] | None:
        path = self.path / name
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                return [arrays[key] for key in keys]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(f"{path} is damaged: {error}. Restore it, or delete it.") from error
