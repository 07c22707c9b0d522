"""A table that names image files and gives each a class, and perhaps a split."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from cnnlab.data.found import check_losses, some
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers import tables
from cnnlab.data.readers.folders import Example
from cnnlab.data.readers.image_index import ImageIndex
from cnnlab.data.readers.split_names import part_in
from cnnlab.data.readers.tables import LABEL_NAMES, Row, simple
from cnnlab.errors import UsageError

SAMPLE_ROWS = 1000
FILE_WORDS = ("path", "file", "image", "img", "id", "name")  # The likeliest first.


@dataclasses.dataclass(frozen=True)
class LabelTable:
    """`part` is the split that the file's name stands for, and `reading` says which column was read."""

    entry: str
    part: str | None
    reading: str
    examples: list[Example]
    missing: list[str]


def read_label_table(
    path: Path, entry: str, index: ImageIndex, options: Options, folders: Mapping[str, str]
) -> LabelTable | None:
    """The table's examples, or None if it names no images or has no labels.

    Args:
        entry: the table's place in the scan, or else its name.
        folders: each image's class by its folder. A column that agrees with it holds the labels.
    """
    # A row of one cell is a title or a remark, or names an image without a label.
    stream = (row for row in tables.read_rows(path) if sum(bool(cell.strip()) for cell in row.cells) > 1)
    try:
        head = list(itertools.islice(stream, SAMPLE_ROWS))
    except UsageError:
        if path.suffix.lower() == ".txt":  # A text, not a table.
            return None
        raise
    hits = _hits(head, index)
    if not hits:
        return None
    header, start, has_header = _header(head, hits)
    rows = [*head[start:], *stream]
    # Beside class folders of numbered files, a short list of classes or of epochs seems to name some.
    are_numbers = all(tables.is_number(head[numbers[0]].at(column)) for column, numbers in hits.items())
    if (
        are_numbers
        and part_in(entry) is None
        and len(set(folders.values())) > 1
        and 2 * len(rows) < len(folders)
    ):
        return None
    file_column = _file_column(header, rows[:SAMPLE_ROWS], hits, index, path, options)
    split_column = tables.split_column(header, rows, path, options)
    table_part = part_in(path.name)
    place = entry[: entry.rfind("/") + 1]
    split_of = functools.cache(part_in)
    images, parts = [], []
    for row in rows:
        part = table_part
        if split_column is not None:
            part = split_of(row.at(split_column)) or tables.split_of(row.at(split_column), row.line, path)
        image = _image(row, file_column, index, place, part, path)
        images.append(image)
        parts.append(part or (image and index.part_of(image)))

    others = [c for c in range(len(header)) if c not in (file_column, split_column)]
    labelling = _labels(
        header, has_header, rows, others, [folders.get(i or "") for i in images], path, options
    )
    if labelling is None:
        return None
    cells, columns = labelling
    absent = [row for row, image in zip(rows, images, strict=True) if image is None]
    names = [f"{row.at(file_column)!r} in line {row.line}" for row in absent]
    cause = f"rows of {path} name no image in {index.top.path}"
    check_losses(len(absent), len(rows), cause, lambda: f"{some(names)}.")
    labels = tables.clean_labels(cells, [row.line for row in rows], path)
    examples = [
        Example(i, label, part) for i, label, part in zip(images, labels, parts, strict=True) if i and label
    ]
    examples = list(dict.fromkeys(examples))
    _check_one_label_each(examples, path)
    if not examples:
        return None
    missing = [row.at(file_column) for row in absent]
    return LabelTable(entry, table_part, f"{columns} of {entry}", examples, missing)


def _hits(rows: list[Row], index: ImageIndex) -> dict[int, list[int]]:
    """The columns that name the most images, each with the rows in which it does."""
    hits: dict[int, dict[str, int]] = {}
    for number, row in enumerate(rows):
        for column in range(len(row.cells)):
            if index.matches(row.at(column)):
                hits.setdefault(column, {}).setdefault(row.at(column), number)
    most = max(map(len, hits.values()), default=0)
    if most < 0.1 * len(rows):  # A number that happens to be a file's name.
        return {}
    return {column: list(cells.values()) for column, cells in hits.items() if len(cells) >= 0.9 * most}


def _header(rows: list[Row], hits: dict[int, list[int]]) -> tuple[list[str], int, bool]:
    """The columns' names, the first row of data, and whether the names are the table's own.

    Titles may stand above the header, and rows whose image is missing below it.
    """
    first = min(numbers[0] for numbers in hits.values())
    width = max(len(row.cells) for row in rows[first:])
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows[: first + 1]]
    above = [number for number in range(first) if filled[number] >= max(2, filled[first] - 1)]
    named = [number for number in above if any(simple(cell) in LABEL_NAMES for cell in rows[number].cells)]
    values = {(column, row.at(column)) for row in rows[first:] for column in range(width)}
    unlike_data = [
        n for n in above if not any(cell and (c, cell) in values for c, cell in enumerate(rows[n].cells))
    ]
    if headers := named or unlike_data:
        return [rows[headers[-1]].at(column) for column in range(width)], headers[-1] + 1, True
    return [str(column + 1) for column in range(width)], min(above, default=first), False


def _file_column(
    header: list[str],
    rows: list[Row],
    hits: dict[int, list[int]],
    index: ImageIndex,
    path: Path,
    options: Options,
) -> int:
    if (asked := tables.asked_column("file_column", header, path, options)) is not None:
        return asked
    # Row numbers can look like the names of numbered files.
    columns = [column for column in hits if not tables.is_number(rows[-1].at(column))] or list(hits)
    for word in FILE_WORDS:
        if named := [column for column in columns if word in simple(header[column]).removeprefix("unnamed")]:
            columns = named
            break
    readings = {tuple(tuple(index.matches(row.at(column))) for row in rows) for column in columns}
    if len(readings) > 1:
        first, second = (header[column] for column in columns[:2])
        raise UsageError(
            f"The columns {first!r} and {second!r} of {path} both name images. "
            f"Choose one, as in {spelled('file_column', first)}."
        )
    return columns[0]


def _image(row: Row, column: int, index: ImageIndex, place: str, part: str | None, path: Path) -> str | None:
    """The image that a row names. Of several, that beside the table or in the folder of its split."""
    images = index.matches(row.at(column))
    if len(images) > 1:
        images = [image for image in images if image.startswith(place)] or images
        images = [image for image in images if index.part_of(image) == (part or "train")] or images
    if len(images) > 1:
        exact = place + row.at(column)
        images = [image for image in images if exact in (image, image.rpartition(".")[0])] or images
    if len(images) > 1:
        raise UsageError(
            f"{row.at(column)!r} in line {row.line} of {path} could be {images[0]} or {images[1]}. Write the "
            f"folder and the ending, or give the table's path with {spelled('images', 'FOLDER')}."
        )
    return images[0] if images else None


def _labels(
    header: list[str],
    has_header: bool,
    rows: list[Row],
    others: list[int],
    folders: list[str | None],
    path: Path,
    options: Options,
) -> tuple[list[str], str] | None:
    """Each row's label as it is written, and the column's name for a message. None if there is none."""

    def chosen(column: int) -> tuple[list[str], str]:
        return [row.at(column) for row in rows], f"the column {header[column]!r}"

    is_for_training = part_in(path.name) in (None, "train")
    asked = simple(str(options.given.get("label_column", "")))
    if is_for_training or asked.isdigit() or asked in map(simple, header):  # A test table may lack it.
        if (column := tables.asked_column("label_column", header, path, options)) is not None:
            return chosen(column)
    elif asked:
        return None
    cells = {column: values for column in others if any(values := [row.at(column) for row in rows])}
    named = [column for column in cells if simple(header[column]) in LABEL_NAMES]
    repeated = [column for column in cells if len(set(cells[column])) <= 0.75 * len(rows)]
    varied = [column for column in repeated if len(set(cells[column])) > 1]
    texts = [column for column in varied if not all(map(tables.is_number, set(cells[column])))]
    candidates = named or [column for column in varied if _group_alike(cells[column], folders)]
    if not candidates:
        if one_hot := _one_hot(header, {column: cells[column] for column in repeated}):
            return one_hot, "the one-hot columns"
        if len(varied) == 1 and (len(cells) == 1 or not has_header):
            candidates = varied
        elif not has_header:
            candidates = texts
        elif len(cells) == 1 and not any(folders):
            candidates = list(cells)
    if candidates and all(_group_alike(cells[candidates[0]], cells[column]) for column in candidates[1:]):
        return chosen(next((column for column in candidates if column in texts), candidates[0]))
    if not (candidates := candidates or texts + [column for column in varied if column not in texts]):
        return None
    names = [header[column] for column in candidates]
    raise UsageError(
        f"{path} names the images, but their class could be in the column {some(names, 8)}. "
        f"Choose one, as in {spelled('label_column', names[0])}."
    )


def _group_alike(first: Sequence[str], second: Sequence[str | None]) -> bool:
    """Whether two columns are other names for the same classes."""
    pairs = {pair for pair in zip(first, second, strict=True) if pair[1] is not None}
    return bool(pairs) and len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})


def _one_hot(header: list[str], cells: dict[int, list[str]]) -> list[str]:
    """The labels, if there is a column of 0 and 1 for each class."""
    flags = {column: values for column, values in cells.items() if set(values) <= {"0", "1", "0.0", "1.0"}}
    labels = []
    for values in zip(*flags.values(), strict=True):
        marked = [header[column] for column, value in zip(flags, values, strict=True) if value[0] == "1"]
        if len(marked) != 1:
            return []
        labels += marked
    return labels if len(flags) > 1 else []


def _check_one_label_each(examples: list[Example], path: Path) -> None:
    labels: dict[str, str] = {}
    for image, label, _ in examples:
        if labels.setdefault(image, label) != label:
            raise UsageError(
                f"{path} gives {image} the labels {labels[image]!r} and {label!r}. An image takes one class."
            )
