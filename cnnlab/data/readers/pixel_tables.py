"""A table with an image in each row: a label, and a column for each pixel, as in Kaggle's digit CSV."""

import itertools
import math
import re
from pathlib import Path

import numpy as np

from cnnlab.data.found import Found, LeftOut, sorted_part
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers import tables
from cnnlab.data.readers.idx import upright
from cnnlab.data.readers.split_names import PARTS, part_in, settle_evaluation
from cnnlab.data.readers.tables import Row, simple
from cnnlab.errors import UsageError

HEAD_ROWS = 30
LEAST_PIXELS = 16
PIXEL_NAME = re.compile(r"(pixel|pix|px|p)?\d+(x\d+)?")


def is_pixel_table(path: Path) -> bool:
    rows = list(itertools.islice(tables.read_rows(path), HEAD_ROWS))
    return _first_row(rows) is not None


def read_pixel_table(path: Path, options: Options) -> Found:
    """The labelled rows, by split if there is a column for that. A table without labels has no parts."""
    stream = tables.read_rows(path)
    head = list(itertools.islice(stream, HEAD_ROWS))
    start = _first_row(head) or 0
    header, has_header = _header(head[start])
    head = head[start + has_header :]
    pixel_columns = [column for column, name in enumerate(header) if PIXEL_NAME.fullmatch(simple(name))]
    label_column = _label_column(header, pixel_columns, path, options)
    if label_column is None:
        return Found(
            left_out=[LeftOut(f"rows of {path.name}, without labels", len(head) + sum(1 for _ in stream))]
        )
    split_column = tables.split_column(header, head, path, options)
    if split_column is None and "split_column" not in options.given:  # The head may be all of one split.
        others = (column for column in range(len(header)) if column != label_column)
        split_column = next((c for c in others if head and all(part_in(row.at(c)) for row in head)), None)
    pixel_columns = [column for column in pixel_columns if column != label_column]
    pixel_columns.sort(key=lambda column: [int(number) for number in re.findall(r"\d+", header[column])])
    shape = _shape(len(pixel_columns), path, options)

    images, cells, lines, parts = [], [], [], []
    for row in itertools.chain(head, stream):
        images.append(_pixels(row, pixel_columns, header, path))
        cells.append(row.at(label_column))
        lines.append(row.line)
        parts.append(
            "train" if split_column is None else tables.split_of(row.at(split_column), row.line, path)
        )
    labels = tables.clean_labels(cells, lines, path)
    found = Found(reading=[f"the column {header[label_column]!r} of {path.name}"])
    grouped: dict[str, list[int]] = {}
    for number, label in enumerate(labels):
        grouped.setdefault(parts[number] if label else "", []).append(number)
    for part, numbers in settle_evaluation(grouped).items():
        if part not in PARTS:
            found.leave_out(f"rows of {path.name}, without a label", [f"line {lines[n]}" for n in numbers])
            continue
        pixels = np.stack([images[number] for number in numbers]).reshape(-1, *shape)
        found.parts[part] = upright(
            sorted_part(pixels, [str(labels[n]) for n in numbers], path.name), path, options
        )
    return found


def _first_row(rows: list[Row]) -> int | None:
    """The header, or the first image where there is none."""
    for number, row in enumerate(rows):
        cells = [cell.strip() for cell in row.cells if cell.strip()]
        is_header = (
            sum(bool(PIXEL_NAME.fullmatch(simple(c))) and not tables.is_number(c) for c in cells)
            >= LEAST_PIXELS
        )
        texts = [cell for cell in cells if not tables.is_number(cell)]
        if is_header or (len(cells) > 4 * LEAST_PIXELS and len(texts) <= 1):
            return number
    return None


def _header(row: Row) -> tuple[list[str], bool]:
    """The names of the columns, and whether they are the row's. Without names, the label comes first."""
    cells = [cell.strip() for cell in row.cells]
    while not cells[-1]:
        cells.pop()
    numbers = [float(cell) for cell in cells if tables.is_number(cell)]
    are_counted = len(numbers) > 1 and bool((np.diff(numbers) == 1).all())
    if len(numbers) < LEAST_PIXELS or (are_counted and len(numbers) < len(cells)):
        return cells, True
    return [str(column + 1) for column in range(len(cells))], are_counted


def _label_column(header: list[str], pixel_columns: list[int], path: Path, options: Options) -> int | None:
    others = sorted(set(range(len(header))) - set(pixel_columns))
    if not others and math.isqrt(len(header)) ** 2 == len(header):
        return None
    if (asked := tables.asked_column("label_column", header, path, options)) is not None:
        return asked
    if not others:
        return 0
    named = [column for column in others if simple(header[column]) in tables.LABEL_NAMES]
    unknown = [c for c in others if simple(header[c]) not in ("", "id", "unnamed0", *tables.SPLIT_NAMES)]
    candidates = named or unknown
    if len(candidates) > 1:
        first, second = (header[column] for column in candidates[:2])
        raise UsageError(
            f"The class could be in the column {first!r} or {second!r} of {path}. "
            f"Choose one, as in {spelled('label_column', first)}."
        )
    return candidates[0] if candidates else None


def _shape(count: int, path: Path, options: Options) -> tuple[int, ...]:
    if asked := options.numbers("shape", (2, 3), "HEIGHT,WIDTH"):
        if math.prod(asked) != count or not all(isinstance(side, int) and side > 0 for side in asked):
            raise UsageError(f"{spelled('shape', asked)} does not fit the {count:,} pixel columns of {path}.")
        return asked
    if (side := math.isqrt(count)) ** 2 == count:
        return side, side
    if 3 * (side := math.isqrt(count // 3)) ** 2 == count:
        raise UsageError(
            f"The {count:,} pixel columns of {path} could be in the order RGB, RGB, ... or one colour after "
            f"another. Give {spelled('shape', f'{side},{side},3')} or {spelled('shape', f'3,{side},{side}')}."
        )
    raise UsageError(
        f"The {count:,} pixel columns of {path} make no square. Give {spelled('shape', 'HEIGHT,WIDTH')}."
    )


def _pixels(row: Row, columns: list[int], header: list[str], path: Path) -> np.ndarray:
    """A row's pixels: as uint8 where that holds them, which takes a quarter of the memory."""
    try:
        values = np.array([row.cells[column] for column in columns], np.float32)
        if np.isfinite(values).all():
            narrow = values.clip(0, 255).astype(np.uint8)
            return narrow if (narrow == values).all() else values
    except ValueError, IndexError:
        pass
    column = next(
        c for c in columns if not tables.is_number(row.at(c)) or not np.isfinite(np.float32(row.at(c)))
    )
    raise UsageError(
        f"Line {row.line} of {path} has {row.at(column)!r} in the column {header[column]!r}, where a pixel's "
        "value belongs."
    )
