"""What a run keeps on disk. The format is described in docs/run_folder.md."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cnnlab import files
from cnnlab.errors import UsageError
from cnnlab.training.checkpoints import Checkpoints

FORMAT_VERSION = 1
OWN_NAMES = ("metrics.jsonl", "result.json", "checkpoints", "comparison.json")


def read_versioned(path: Path) -> dict[str, Any]:
    """A JSON file of cnnlab's, in a format that this release knows."""
    record = files.read_json(path)
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UsageError(f"{path} was not written by cnnlab. Use another folder.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this cnnlab reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return record


class RunFolder:
    """One run's files. None of them depends on the folder's own path, so it can be moved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._config, self._result, self._metrics = (
            self.path / name for name in ("config.json", "result.json", "metrics.jsonl")
        )

    def config(self) -> dict[str, Any]:
        if not self._config.exists():
            inside = sorted(self.path.glob("*/*/config.json")) or sorted(self.path.glob("*/config.json"))
            hint = f"Did you mean {inside[0].parent}?" if inside else "Give the --workdir of a training run."
            raise UsageError(f"{self.path} is not a run folder: it has no config.json. {hint}")
        return read_versioned(self._config)

    def result(self) -> dict[str, Any] | None:
        """None until the run has ended."""
        return read_versioned(self._result) if self._result.exists() else None

    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl. A last line that was cut off is left out."""
        lines = self._metrics.read_bytes().split(b"\n")[:-1] if self._metrics.exists() else []
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise UsageError(f"{self._metrics} is damaged: {error}. Restore it, or delete it.") from error

    def check(self, config: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but a run with these settings and this preprocessing."""
        if self._config.exists():
            old, new = self.config(), json.loads(json.dumps(config))
            changes = differences(old["settings"], new["settings"])
            if changes := changes or differences(old["preprocessing"], new["preprocessing"]):
                raise UsageError(
                    f"{self.path} holds a different run: {'; '.join(changes)}. "
                    "Use another --workdir, or the settings that made it."
                )
        elif taken := [name for name in OWN_NAMES if (self.path / name).exists()]:
            raise UsageError(f"{self.path} holds {taken[0]} but no run's config.json. Use another --workdir.")

    @contextlib.contextmanager
    def claim(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Holds the folder for a new run, or for the continuation of the same one.

        A run that fails before it has saved anything leaves no trace, so the mended command is not refused.
        """
        with files.exclusive(self.path):
            self.check(config)
            if not self._config.exists():
                files.write_json(self._config, {"format_version": FORMAT_VERSION, **config})
            try:
                yield
            finally:
                if not (self._result.exists() or any(self.checkpoints.path.glob("*"))):
                    self._metrics.unlink(missing_ok=True)
                    with contextlib.suppress(FileNotFoundError):
                        self.checkpoints.path.rmdir()
                    self._config.unlink()

    def rewind(self, step: int) -> list[dict[str, Any]]:
        """Drops what was logged after a step, since it will be logged again, and returns the rest."""
        kept = [record for record in self.history() if record["step"] <= step]
        files.write_text(self._metrics, "".join(json.dumps(record) + "\n" for record in kept))
        return kept

    def log(self, record: Mapping[str, Any]) -> None:
        with files.writing(self._metrics), self._metrics.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def finish(self, result: Mapping[str, Any]) -> None:
        files.write_json(self._result, {"format_version": FORMAT_VERSION, **result})


_FINGERPRINTS = {
    "data_fingerprint": "the data has changed (its images, labels or class names)",
    "pretrained_fingerprint": "the pretrained weights have changed",
    "code": "your {} has changed, or the version of JAX or cnnlab that traces it",
}


def differences(old: Mapping[str, Any], new: Mapping[str, Any], within: str = "") -> list[str]:
    """What differs between two nested settings, in words.

    >>> differences({"seed": 0, "recipe": {"epochs": 5}}, {"seed": 0, "recipe": {"epochs": 6}})
    ['epochs was 5 and is now 6']
    """
    found = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found += differences(before, after, key)
        elif before != after:
            words = _FINGERPRINTS.get(within) or _FINGERPRINTS.get(key)
            found.append(words.format(key) if words else f"{key} was {before!r} and is now {after!r}")
    return found
