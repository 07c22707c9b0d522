"""What is slow to derive from a user's files, kept until the size or time of one of them changes."""

import contextlib
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from cnnlab.errors import UsageError
from cnnlab.files import write_bytes

# A packed file may expand to this many times its size, or to the allowance if that is more.
MAX_EXPANSION = 100
EXPANSION_ALLOWANCE = 2**30


def stamp(paths: Iterable[str | Path]) -> tuple[str, int]:
    """A key that changes with any of the files, and their total size."""
    digest, total = hashlib.sha256(), 0
    for path in paths:
        digest.update(os.fsencode(path))
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            continue
        digest.update(b"\0%d,%d,%d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        total += status.st_size
    return digest.hexdigest()[:32], total


def keep(path: Path, array: np.ndarray) -> None:
    """Stores the array if it can. Shared data folders are often read-only."""
    np.save(content := io.BytesIO(), array)
    with contextlib.suppress(UsageError):
        write_bytes(path, content.getvalue())


def derived_folder(cache: Path, source: Path, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` makes from a file. It appears whole or not at all."""
    key, _ = stamp([source.resolve()])
    folder = cache.absolute() / "unpacked" / key
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent) as staging:
            draft = Path(staging, "content")
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # Else another process was quicker.
            raise UsageError(
                f"Cannot unpack {source} in {cache}: {error.strerror or error}. Choose another --data_dir."
            ) from None
    return folder


class Allowance:
    """Counts the bytes to which a packed file expands, before they are written to `folder`."""

    def __init__(self, source: Path, folder: Path) -> None:
        self._source, self._spent = source, 0
        self._limit = max(EXPANSION_ALLOWANCE, MAX_EXPANSION * source.stat().st_size)
        self._free = shutil.disk_usage(folder).free

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise UsageError(
                f"{self._source} expands past the limit: {MAX_EXPANSION} times its size, or "
                f"{EXPANSION_ALLOWANCE / 2**30:g} GiB if that is more. If you trust it, unpack it yourself."
            )
        if self._spent > self._free:
            raise UsageError(
                f"{self._source} expands to more than the {self._free / 2**30:.1f} GiB that are free. "
                "Choose a --data_dir on another disk."
            )
