"""CSV and TSV files as people save them: their rows, their columns and their labels."""

import collections
import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cnnlab.data.arrays import check_fits_in_memory
from cnnlab.data.found import some
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers.split_names import part_in
from cnnlab.errors import UsageError

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
SEPARATORS = ",\t;|"
HEAD_CHARACTERS = 2**20
LABEL_NAMES = (
    *("label", "labels", "labelname", "labelid", "class", "classes", "classname", "classid", "category"),
    *("categoryid", "target", "y", "breed", "species", "diagnosis", "digit"),
)
SPLIT_NAMES = ("split", "splits", "set", "subset", "dataset", "partition", "usage", "phase")
NO_LABEL = ("", "nan", "n/a", "#n/a", "null")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""


def read_rows(path: Path) -> Iterator[Row]:
    """The rows that are not empty. The separator is the one that the most lines have."""
    import chardet

    try:
        check_fits_in_memory(4 * path.stat().st_size, f"Reading {path}")
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot open {path}: {error.strerror}.") from None
    encoding = chardet.detect(content, max_bytes=len(content) + 1)["encoding"]
    text = content.decode(encoding or "utf-8", "replace")
    del content
    head = text[:HEAD_CHARACTERS].splitlines()[:100]
    separator = max(
        SEPARATORS, key=lambda s: (sum(s in line for line in head), head[0].count(s) if head else 0)
    )
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n|\Z)", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise UsageError(f"Line {reader.line_num} of {path} is no row of a table: {error}.") from None


def simple(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def asked_column(option: str, header: Sequence[str], path: Path, options: Options) -> int | None:
    """The column that an option gives, by its name or by its number from 1."""
    if (value := options.get(option)) is None:
        return None
    names = [simple(name) for name in header]
    if isinstance(value, int) and 1 <= value <= len(header):
        return value - 1
    if simple(str(value)) not in names:
        raise UsageError(f"{spelled(option, value)}: {path} has only the columns {some(header, 12)}.")
    return names.index(simple(str(value)))


def split_column(header: Sequence[str], rows: Sequence[Row], path: Path, options: Options) -> int | None:
    """The column that the option gives, else one that holds the names of splits."""
    if str(options.given.get("split_column", "")).lower() == "none":
        options.get("split_column")
        return None
    if (asked := asked_column("split_column", header, path, options)) is not None:
        return asked
    for column, name in enumerate(header):
        values = {row.at(column) for row in rows} - {""}
        if simple(name) in LABEL_NAMES or not values or len(values) > 8:
            continue
        parts = [part_in(value) for value in values]
        if simple(name) == "split" or (simple(name) in SPLIT_NAMES and any(parts)):
            return column
        if all(parts) and "train" in parts and len(set(parts)) > 1:
            return column
    return None


def split_of(cell: str, line: int, path: Path) -> str:
    if (part := part_in(cell)) is None:
        raise UsageError(
            f"Line {line} of {path} has the split {cell!r}. Write train, validation or test, or ignore the "
            f"column with {spelled('split_column', 'none')}."
        )
    return part


def clean_labels(cells: Sequence[str], lines: Sequence[int], path: Path) -> list[str | None]:
    """Class names, and None where a cell has none. Numbers are one class however they are written."""
    counts = collections.Counter(cells)
    names = {cell: " ".join(cell.replace("\0", "").split()) for cell in counts}
    names = {cell: name for cell, name in names.items() if name.casefold() not in NO_LABEL}
    numbers = [cell for cell, name in names.items() if is_number(name)]
    texts = names.keys() - numbers
    strays = [cell for cell in numbers if not texts and not float(names[cell]).is_integer()]
    if len(numbers) > len(texts):
        strays += [cell for cell in texts if counts[cell] == 1 and len(cell) > 1]
    if strays:
        first = min(map(cells.index, strays[:100]))
        raise UsageError(
            f"Line {lines[first]} of {path} has the label {cells[first]!r} in a column of numbers. "
            "Classes are whole numbers or names."
        )
    if not texts:
        are_digits = all(re.fullmatch(r"-?[0-9]+", name) for name in names.values())
        whole = {cell: str(int(name if are_digits else float(name))) for cell, name in names.items()}
        if not are_digits or len(set(whole.values())) < len(set(names.values())):  # Else "007" stays.
            names = whole
    return [names.get(cell) for cell in cells]
