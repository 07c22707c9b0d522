"""Image files, labelled by their folders, by tables, or by both."""

import dataclasses
import fnmatch
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from cnnlab.data.cache import stamp
from cnnlab.data.found import Found, Part, by_class, some
from cnnlab.data.listing import Folder, walking_order
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers.folders import Example, NoClassesError, read_folders
from cnnlab.data.readers.image_index import ImageIndex
from cnnlab.data.readers.label_tables import LabelTable, read_label_table
from cnnlab.data.readers.split_names import PARTS, part_in, settle_evaluation, words
from cnnlab.data.readers.tables import TABLE_ENDINGS
from cnnlab.errors import UsageError

HASHED_BYTES = 2**30
MAX_TABLES = 20  # A folder with more has a note for each image, such as its boxes.


@dataclasses.dataclass(frozen=True, eq=False)
class Files:
    """Image files below a `root`, as a `Store`."""

    root: str
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def open(self, index: int) -> str:
        return f"{self.root}/{self.names[index]}"

    def describe(self, index: int) -> str:
        return self.open(index)

    def name(self, index: int) -> str:
        return self.names[index]

    def stamp(self) -> tuple[str, int]:
        return stamp(map(self.open, range(len(self))))

    def digest(self, indices: np.ndarray) -> bytes:
        """Covers every file's size, and every file's content up to 1 GiB; beyond that, every n-th file's."""
        try:
            sizes = np.array([os.stat(self.open(index)).st_size for index in indices], "<i8")  # noqa: PTH116
            digest = hashlib.sha256(sizes.tobytes())
            for index in indices[:: 1 + sizes.sum() // HASHED_BYTES]:
                with open(self.open(index), "rb", buffering=0) as file:  # noqa: PTH123
                    digest.update(file.readall())
        except OSError as error:
            raise UsageError(f"Cannot open {error.filename}: {error.strerror}.") from None
        return digest.digest()


def read_image_folder(top: Folder, options: Options, known: Sequence[str]) -> Found:
    """The images of a folder. Where both class folders and tables label them, the two must agree."""
    layout = options.choice("layout", ("classes", "splits", "table"))
    by_folders: list[Example] = []
    refusal = None
    if layout != "table":
        try:
            by_folders = read_folders(top, layout, known)
        except UsageError as error:
            refusal = error
    tables = [] if layout in ("classes", "splits") else _read_tables(top, options, by_folders)
    if refusal and not (tables and (isinstance(refusal, NoClassesError) or _cover_most(tables, top))):
        raise refusal
    if layout == "table" and not tables:
        raise UsageError(f"No CSV or TSV table in {top.path} gives labels to its images.")
    examples = _combine(by_folders, tables, top, is_chosen="label_column" in options.given)
    if not known and len(classes := {example.label for example in examples}) == 1 and not tables:
        unread = some([file for folder in top.walk() for file in folder.files])
        elsewhere = f" or in {unread}" if unread else ""
        raise UsageError(
            f"{top.path} has only the class {classes.pop()!r}: its images are in one folder, and no CSV or "
            f"TSV table labels them. Labels in file names{elsewhere} are not read. "
            "Sort the images into class folders, or add a table with the columns file and label."
        )
    found = gather(top, examples, tables)
    if len(found.parts) == 1:
        texts = [file for folder in top.walk() for file in folder.files if file.lower().endswith(".txt")]
        read = {table.entry for table in tables}
        lists = [
            file for file in texts if file not in read and {"test", "split"} & set(words(Path(file).name))
        ]
        found.leave_out("file(s) that list a split, in a form that is not read", lists)
    return found


def gather(top: Folder, examples: list[Example], tables: Sequence[LabelTable]) -> Found:
    """The examples by split, each in the order of class and name. All other images count as left out."""
    found = Found(reading=[table.reading for table in tables])
    grouped: dict[str, list[Example]] = {}
    for example in sorted(examples, key=lambda example: walking_order(example.image)):
        grouped.setdefault(example.part or "train", []).append(example)
    used: set[str] = set()
    for part, members in settle_evaluation(grouped).items():
        names, order, labels = by_class([example.label for example in members])
        if part in PARTS and names != ("-1",):
            files = [members[position].image for position in order]
            found.parts[part] = Part(names, Files(str(top.root.absolute()), files), labels)
            used.update(files)
    if not found.parts:
        raise UsageError(f"{top.path} has no labelled images in a train, validation or test split.")
    found.leave_out("without a label or a split", [image for image in top.all_images() if image not in used])
    found.leave_out("named in a table but not there", [name for table in tables for name in table.missing])
    return found


def _read_tables(top: Folder, options: Options, by_folders: list[Example]) -> list[LabelTable]:
    """The tables that label images. Those inside class folders are notes on the images."""
    classes = {example.image: example.label for example in by_folders}
    labels = set(classes.values()) if len(set(classes.values())) > 1 else set()
    entries = []
    for folder in top.walk():
        here = [file for file in folder.files if file.lower().endswith(TABLE_ENDINGS)]
        in_class = not labels.isdisjoint(PurePosixPath(folder.place).parts)
        if len(here) <= MAX_TABLES and not in_class:
            entries += [file for file in here if "submission" not in PurePosixPath(file).name.lower()]
    if entries and (pattern := options.get("files")):
        entries = matching(entries, str(pattern), top)
    index = ImageIndex(top)
    tables: list[LabelTable] = []
    # A table for training makes others that name no split, such as a list of the classes, irrelevant.
    for entry in sorted(entries, key=lambda entry: part_in(PurePosixPath(entry).name) is None):
        if part_in(PurePosixPath(entry).name) is None and any(table.part == "train" for table in tables):
            break
        try:
            table = read_label_table(top.root / entry, entry, index, options, classes)
        except UsageError as error:
            if labels:
                raise UsageError(
                    f"{error} If the folders are the classes: {spelled('layout', 'classes')}."
                ) from None
            raise
        if table:
            tables.append(table)
    return tables


def matching(entries: list[str], pattern: str, top: Folder) -> list[str]:
    """The entries that the option `files` chooses."""
    chosen = [entry for entry in entries if fnmatch.fnmatch(f"/{entry}", f"*/{pattern}")]
    if not chosen:
        raise UsageError(f"{spelled('files', pattern)} matches none of {some(entries, 6)} in {top.path}.")
    return chosen


def _cover_most(tables: list[LabelTable], top: Folder) -> bool:
    return 2 * sum(len(table.examples) for table in tables) > len(top.all_images())


def _combine(
    by_folders: list[Example], tables: list[LabelTable], top: Folder, is_chosen: bool
) -> list[Example]:
    """With `is_chosen`, the user has named a column, and it wins over folders that differ."""
    if not tables:
        return by_folders
    by_tables = _join(tables)
    folder_examples = {example.image: example for example in by_folders}
    if len({example.label for example in by_folders}) < 2:
        return by_tables
    pairs = {(e.label, folder_examples[e.image].label) for e in by_tables if e.image in folder_examples}
    folder_names = dict(pairs)
    listed = {example.image for example in by_tables}
    if len(pairs) == len(folder_names) == len(set(folder_names.values())):  # They group the images alike.
        renamed = [
            example._replace(label=folder_names.get(example.label, example.label)) for example in by_tables
        ]
        if any(example.part for example in by_tables):  # An image that the tables omit is of no split.
            by_folders = [example for example in by_folders if example.part is not None]
        return renamed + [example for example in by_folders if example.image not in listed]
    folder_classes = sorted({folder for _, folder in pairs})
    if is_chosen or (len(folder_classes) == 1 and len(folder_examples) < 2 * len(listed)):
        return by_tables  # The folders are where the images are, and no classes.
    raise UsageError(
        f"In {top.path} the labels could be the folders ({some(sorted({e.label for e in by_folders}))}) or "
        f"{tables[0].reading} ({some(sorted(folder_names))}), and they differ. "
        f"Give {spelled('layout', 'classes')} or {spelled('layout', 'table')}."
    )


def _join(tables: list[LabelTable]) -> list[Example]:
    """The tables' examples, each once."""
    owners: dict[str, tuple[LabelTable, str]] = {}
    for table in tables:
        for image, label, _ in table.examples:
            owner, first = owners.setdefault(image, (table, label))
            if first != label:
                raise UsageError(
                    f"{image} is {first!r} by {owner.reading}, but {label!r} by {table.reading}. "
                    f"Choose a table with {spelled('files', table.entry)}."
                )
    examples = dict.fromkeys(example for table in tables for example in table.examples)
    placed = {example.image for example in examples if example.part}
    return [example for example in examples if example.part or example.image not in placed]
