"""Writing files so that an interruption or a full disk never leaves half of one."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from cnnlab.errors import UsageError

Location = str | os.PathLike[str]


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


def write_output(location: Location, text: str) -> None:
    """Writes to a path that the user gave. Only such a path may be a link, a pipe or a device."""
    path = Path(location).expanduser()
    if path.exists() and not path.is_file():
        with writing(path):
            path.write_text(text, "utf-8")
    else:
        write_text(path.resolve(), text)


def make_subfolder(path: Path) -> Path:
    """Makes a folder whose name cnnlab chose. A link of that name is replaced."""
    with writing(path):
        if path.is_symlink():
            path.unlink()
        path.mkdir(parents=True, exist_ok=True)
    return path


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
