"""Naming and writing files, so that an interruption or a full disk never leaves half of one."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from cnnlab.errors import UsageError

Location = str | os.PathLike[str]

# What a run or a comparison would overwrite.
RESERVED_NAMES = (
    *("config.json", "metrics.jsonl", "result.json", "checkpoints", "predictions.npz", "seen.npz"),
    *("comparison.json", "table.csv", "table.md", "table.tex", "report.html"),
)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write into a message."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. What was there is kept."
        ) from error


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces a file in one move. A link at that place is replaced too, and its target is left alone."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_output(location: Location, content: str | bytes) -> None:
    """Writes to a path that the user gave. Only such a path may be a link, a pipe or a device."""
    path = Path(location).expanduser()
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    if path.exists() and not path.is_file():
        with writing(path):
            path.write_bytes(content)
    else:
        write_bytes(path.resolve(), content)


def make_subfolder(path: Path) -> Path:
    """Makes a folder whose name cnnlab chose. A link of that name is replaced."""
    with writing(path):
        if path.is_symlink():
            path.unlink()
        path.mkdir(parents=True, exist_ok=True)
    return path


def refuse_links(folder: Path, *names: str) -> None:
    """Refuses to work in a folder where a link would lead cnnlab's writing elsewhere."""
    for name in names:
        if (folder / name).is_symlink():
            raise UsageError(f"{folder / name} is a link. Put what it leads to in its place, or remove it.")


def refuse_others(folder: Path, kind: str, own: Collection[str] = ()) -> None:
    """Refuses a folder that does not hold the `kind` of thing wanted, but has files of cnnlab's names."""
    for name in RESERVED_NAMES:
        if name not in own and (folder / name).exists():
            raise UsageError(f"{folder} holds {name} but no {kind}. Use another --workdir.")


def safe_name(*parts: str) -> str:
    """A name that every file system takes."""
    return "-".join(re.sub(r"[^\w.=]+", "_", part).strip("_.")[:60] for part in parts)


def as_stored(value: Any) -> Any:
    """A setting as JSON holds it. Of a function or another object only a name is left.

    >>> as_stored({"sizes": (1, 2), "activation": abs, "limit": float("inf")})
    {'sizes': [1, 2], 'activation': 'abs', 'limit': 'Infinity'}
    """

    def name(other: Any) -> Any:
        if isinstance(other, np.generic):
            return other.item()
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        return getattr(other, "__name__", type(other).__name__)

    return json.loads(json.dumps(value, default=name, skipkeys=True), parse_constant=str)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Restore it, or use another folder.") from error
    if not isinstance(value, dict):
        raise UsageError(f"{path} was not written by cnnlab. Use another folder.")
    return value


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds a folder for this process alone. The system releases it however the process ends."""
    lock = filelock.FileLock(folder / ".lock")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(
                f"Another process is working in {folder}. Wait for it, or use another --workdir."
            ) from None
    try:
        yield
    finally:
        lock.release()
