"""What a comparison keeps on disk: the list of its rows, and a folder of runs for each."""

import itertools
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from cnnlab import files
from cnnlab.errors import UsageError
from cnnlab.records.formats import read_record, write_record

MANIFEST = "comparison.json"


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        raise UsageError(f"{folder} has no {MANIFEST}. Give the --workdir of a comparison.")
    return read_record(folder / MANIFEST)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_record(folder / MANIFEST, manifest)


def check_comparison_folder(folder: Path, data_fingerprint: str) -> None:
    """Refuses a folder that holds anything but a comparison on this data."""
    if not (folder / MANIFEST).exists():
        files.refuse_others(folder, "comparison")
    elif read_manifest(folder)["data_fingerprint"] != data_fingerprint:
        raise UsageError(
            f"{folder} holds a comparison on other data: the images, labels, class names or the "
            "validation_size have changed. Use another --workdir."
        )


def keep_earlier_table(folder: Path, manifest: dict[str, Any], outputs: Collection[str]) -> Path | None:
    """Moves the folder's table to a subfolder, which it gives, unless the new one has its rows and seeds."""
    if not (folder / MANIFEST).exists() or not any((folder / name).exists() for name in outputs):
        return None
    old = read_manifest(folder)
    if _rows(old) == _rows(manifest) and old["seeds"] <= manifest["seeds"]:
        return None
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    earlier = next(path for path in names if not path.exists(follow_symlinks=False))
    rows = [row | {"folder": row["folder"] and f"../{row['folder']}"} for row in old["rows"]]
    write_manifest(earlier, old | {"rows": rows})
    with files.writing(earlier):
        for name in outputs:
            if (folder / name).exists(follow_symlinks=False):
                (folder / name).rename(earlier / name)
    return earlier


def keep_choices(folder: Path, manifest: dict[str, Any]) -> None:
    """Until a tuned row has chosen anew, it stands for what it chose from the same candidates before."""
    earlier = read_manifest(folder)["rows"] if (folder / MANIFEST).exists() else []
    for row in manifest["rows"]:
        for old in earlier:
            if row["folder"] is None and (old["label"], old.get("candidates")) == (
                row["label"],
                row["candidates"],
            ):
                row |= {"folder": old["folder"], "tuned": old["tuned"]}


def copy_run(source: Path, target: Path) -> None:
    """Copies a run whole or not at all. Raises `UsageError` if a process is working in it."""
    draft = target.with_name(f".{target.name}.draft")
    with files.exclusive(source), files.writing(target):
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(source, draft, symlinks=True)
        shutil.rmtree(target, ignore_errors=True)
        draft.rename(target)


def _rows(manifest: dict[str, Any]) -> list[tuple[str, list[str]]]:
    return [(row["label"], row.get("candidates") or [row["folder"]]) for row in manifest["rows"]]
