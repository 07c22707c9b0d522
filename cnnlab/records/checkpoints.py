"""A folder of checkpoints, one per step, of which the newest two are kept.

Each is a tree of NumPy arrays, written through Orbax. It holds no device layout, so it restores anywhere.
"""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.serialization import to_state_dict

from cnnlab import files
from cnnlab.errors import UsageError

KEPT = 2
METADATA_BYTES = 2**20
CHECKSUMS = "checksums.json"
COMMIT_MARK = "commit_success.txt"


class DamagedCheckpointError(UsageError):
    """A checkpoint cannot be read, or is not what was written."""


def steps(folder: Path) -> list[int]:
    """Oldest first. A checkpoint gets its name only when it is whole."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def save(folder: Path, step: int, tree: dict[str, Any]) -> None:
    """Tuples in the tree are saved as dictionaries; `flax.serialization.from_state_dict` undoes that."""
    draft = folder / f"{step}.draft-tmp"
    _remove_unfinished(folder)
    tree = jax.tree.map(np.asarray, to_state_dict(tree))
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) + METADATA_BYTES
    try:
        # Asked first, since Orbax's threads print pages of tracebacks when they meet a full disk.
        if shutil.disk_usage(folder.parent).free < size:
            raise OSError(f"the disk has no room for {size / 2**20:.0f} MiB")
        with _checkpointer() as checkpointer:
            checkpointer.save(draft.resolve(), tree)
        (draft / COMMIT_MARK).write_text("")  # Orbax puts the folder's absolute path in it.
        saved = (file for file in draft.rglob("*") if file.is_file())
        files.write_json(
            draft / CHECKSUMS, {file.relative_to(draft).as_posix(): _sha256(file) for file in saved}
        )
        draft.rename(folder / str(step))
    except (OSError, ValueError) as error:
        _remove_unfinished(folder)
        raise UsageError(
            f"Cannot save step {step} in {folder}: {_reason(error)}. Earlier checkpoints are kept. "
            "Make room, and the same command continues."
        ) from error
    for old in steps(folder)[:-KEPT]:
        # Renamed first, so that half a checkpoint never stands under a step's name.
        (folder / str(old)).rename(folder / f"{old}.old-tmp")
    _remove_unfinished(folder)


def restore(folder: Path, step: int) -> dict[str, Any]:
    """Orbax does not notice a changed byte in an array, so every file is checked first."""
    path = folder / str(step)
    try:
        checksums = json.loads((path / CHECKSUMS).read_bytes())
        changed = [name for name, checksum in checksums.items() if _sha256(path / name) != checksum]
    except (FileNotFoundError, ValueError) as error:
        raise DamagedCheckpointError(f"The checkpoint {path} is damaged: {_reason(error)}.") from error
    if changed:
        raise DamagedCheckpointError(f"The checkpoint {path} is damaged: {changed[0]} has changed.")
    with _checkpointer() as checkpointer:
        return checkpointer.restore(path.resolve())


def set_aside(folder: Path, step: int) -> None:
    """Keeps a damaged checkpoint under a name that is not restored."""
    copies = len(list(folder.glob(f"{step}.damaged*")))
    (folder / str(step)).rename(folder / f"{step}.damaged{copies or ''}")


def _remove_unfinished(folder: Path) -> None:
    for path in folder.glob("*-tmp*"):
        if path.is_symlink():
            path.unlink()
        else:
            shutil.rmtree(path)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # One process does all the writing, so Orbax must not wait for the others.
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return (
        str(error).split(" [source locations")[0].strip().split("\n")[0][:240].rstrip(".")
        or type(error).__name__
    )
