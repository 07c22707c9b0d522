"""Files that hold many images each: pixel tables, IDX, MATLAB, NumPy and Parquet."""

import collections
from pathlib import Path, PurePosixPath

from cnnlab.data.found import Found, some
from cnnlab.data.listing import Folder
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers import archives, idx
from cnnlab.data.readers.image_files import matching
from cnnlab.data.readers.mat import read_mat
from cnnlab.data.readers.npz import read_npz
from cnnlab.data.readers.parquet import read_parquet
from cnnlab.data.readers.pixel_tables import is_pixel_table, read_pixel_table
from cnnlab.data.readers.split_names import PARTS, part_in, settle_evaluation
from cnnlab.errors import UsageError

FORMS = "class folders, a CSV or TSV table, a zip or tar archive, or .npz, .mat, .parquet and IDX files"


def kind_of(path: Path) -> str | None:
    """Which reader takes a file, if any does."""
    ending = path.suffix.lower()
    if ending in (".npz", ".mat", ".parquet"):
        return ending
    if ending in (".csv", ".tsv"):
        return "table" if is_pixel_table(path) else None
    return "idx" if idx.is_idx(path) else None


def read_files(kind: str, paths: list[Path], options: Options, cache: Path) -> Found:
    """One file, or the Parquet shards of one split."""
    match kind:
        case ".parquet":
            return read_parquet(paths, options, cache)
        case ".mat":
            return read_mat(paths[0])
        case "table":
            return read_pixel_table(paths[0], options)
        case "idx":
            return idx.read_idx_pair(paths[0], options)
    return read_npz(paths[0])


def read_array_folder(top: Folder, options: Options, cache: Path) -> Found:
    """The files of a folder without images. Their names, or those of their folders, give the splits."""
    entries = [file for folder in top.walk() for file in folder.files]
    if entries and (pattern := options.get("files")):
        entries = matching(entries, str(pattern), top)
    kind, chosen = _one_kind(top, entries)
    grouped: dict[str, list[str]] = collections.defaultdict(list)
    for entry in chosen:
        grouped[next(filter(None, map(part_in, reversed(PurePosixPath(entry).parts))), "")].append(entry)
    if "train" not in grouped and "" in grouped:
        grouped["train"] = grouped.pop("")
    found = Found()
    for part, members in settle_evaluation(grouped).items():
        if part not in PARTS:
            found.leave_out("files of no train, validation or test split", members)
            continue
        if len({PurePosixPath(entry).parent if kind == ".parquet" else entry for entry in members}) > 1:
            raise _several(top, members[0], members[-1])
        one = read_files(kind, [top.root / entry for entry in members], options, cache)
        if len(one.parts) > 1 and len(grouped) > 1:
            raise _several(top, members[0], next(entry for entry in chosen if entry != members[0]))
        if len(one.parts) == 1:
            one.parts = {part: one.parts.popitem()[1]}
        found.parts |= one.parts
        found.left_out += one.left_out
        found.reading += one.reading
    return found


def _one_kind(top: Folder, entries: list[str]) -> tuple[str, list[str]]:
    """The one kind of file that can be read, and the least deep files of it."""
    kinds = {entry: kind for entry in entries if (kind := kind_of(top.root / entry))}
    if not kinds:
        if packed := [entry for entry in entries if entry.lower().endswith(archives.ENDINGS)]:
            raise UsageError(
                f"{top.path} holds no images, but the archives {some(packed)}. Unpack them, or give one."
            )
        raise UsageError(
            f"{top.path} has no class folders with images{f', only {some(entries)}' if entries else ''}. "
            f"cnnlab reads {FORMS}."
        )
    first, kind = next(iter(kinds.items()))
    if other := next((entry for entry in kinds if kinds[entry] != kind), None):
        raise _several(top, first, other)
    depth = min(entry.count("/") for entry in kinds)
    chosen = [entry for entry in kinds if entry.count("/") == depth]
    if kind == "idx":  # One file stands for a pair, and for its gzipped twin.
        pairs = {(Path(entry).parent, idx.pair_name(Path(entry))): entry for entry in reversed(chosen)}
        chosen = sorted(pairs.values())
    return kind, chosen


def _several(top: Folder, first: str, second: str) -> UsageError:
    return UsageError(
        f"{top.path} holds several data sets, or one in several forms: {first} and {second}. "
        f"Give one file, or a pattern, as in {spelled('files', 'emnist-letters-*.gz')}."
    )
