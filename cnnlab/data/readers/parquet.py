"""Parquet files with encoded images, as the Hugging Face hub ships them.

Parquet cannot be read a row at a time, so each file's images are first copied to the cache.
"""

import collections
import dataclasses
import functools
import hashlib
import io
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab.data.cache import Allowance, derived_folder, stamp
from cnnlab.data.found import Found, LeftOut, Part, by_class, some
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers import tables
from cnnlab.errors import UsageError

BATCH_ROWS = 16
RECORD = np.dtype([("file", "i4"), ("row", "i8"), ("start", "i8"), ("size", "i8"), ("checksum", "<u4")])


@dataclasses.dataclass(frozen=True, eq=False)
class Blobs:
    """The `records` of images that were copied from `sources` to `copies`, as a `Store`."""

    sources: list[Path]
    copies: list[Path]
    records: np.ndarray

    def __len__(self) -> int:
        return len(self.records)

    def open(self, index: int) -> io.BytesIO:
        number, _, start, size, _ = self.records[index].item()
        with self.copies[number].open("rb") as file:
            file.seek(start)
            return io.BytesIO(file.read(size))

    def describe(self, index: int) -> str:
        return self.name(index)

    def name(self, index: int) -> str:
        number, row, *_ = self.records[index].item()
        return f"row {row} of {self.sources[number].name}"

    def digest(self, indices: np.ndarray) -> bytes:
        return hashlib.sha256(self.records["checksum"][indices].tobytes()).digest()

    def stamp(self) -> tuple[str, int]:
        key, size = stamp(self.copies)
        return hashlib.sha256(key.encode() + self.records.tobytes()).hexdigest()[:32], size


def read_parquet(paths: list[Path], options: Options, cache: Path) -> Found:
    """The labelled rows of one split's shards."""
    import pyarrow.parquet

    labels: list[str | None] = []
    copies, shards, reading = [], [], ""
    for number, path in enumerate(paths):
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                image_column = _image_column(file.schema_arrow, path)
                column, shard_labels = _labels(file, path, options)
                folder = derived_folder(
                    cache, path, functools.partial(_copy_images, file, image_column, path)
                )
        except (OSError, pyarrow.ArrowException) as error:
            raise UsageError(
                f"{path} is cut off, damaged or no Parquet file ({str(error).strip()})."
            ) from None
        records = np.load(folder / "records.npy")
        records["file"] = number
        shards.append(records)
        copies.append(folder / "images")
        labels += shard_labels
        reading = reading or f"the column {column!r} of {path.name}"
    labelled = [row for row, label in enumerate(labels) if label is not None]
    found = Found()
    if len(labelled) < len(labels):
        found.left_out.append(
            LeftOut(f"rows of {paths[0].name}, without a label", len(labels) - len(labelled))
        )
    if labelled:
        names, order, numbers = by_class([str(labels[row]) for row in labelled])
        found.parts["train"] = Part(
            names, Blobs(paths, copies, np.concatenate(shards)[labelled][order]), numbers
        )
        found.reading.append(reading)
    return found


def _image_column(schema: Any, path: Path) -> str:
    """A column of bytes, or of the hub's pairs of bytes and a path."""
    columns = [
        field.name for field in schema if "binary" in str(field.type) and "list" not in str(field.type)
    ]
    usual = [name for name in columns if name.lower() in ("image", "img")]
    if len(usual or columns) != 1:
        raise UsageError(f"{path} needs one column of encoded images, and has {some(schema.names, 8)}.")
    return (usual or columns)[0]


def _labels(file: Any, path: Path, options: Options) -> tuple[str | None, list[str | None]]:
    """The label column, and each row's class by name."""
    header = file.schema_arrow.names
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        names = {column: feature["names"] for column, feature in features.items() if "names" in feature}
    except TypeError, KeyError, ValueError, AttributeError:
        names = {}
    asked = tables.asked_column("label_column", header, path, options)
    candidates = list(names) or [name for name in header if tables.simple(name) in tables.LABEL_NAMES]
    candidates = candidates or [field.name for field in file.schema_arrow if "binary" not in str(field.type)]
    if asked is not None:
        candidates = [header[asked]]
    if len(candidates) > 1:
        raise UsageError(
            f"The class could be in the column {some(candidates, 8)} of {path}. "
            f"Choose one, as in {spelled('label_column', candidates[0])}."
        )
    if not candidates:
        return None, [None] * file.metadata.num_rows
    (column,) = candidates
    values = file.read([column])[column].to_pylist()
    if any(isinstance(value, list | dict | bytes) for value in values):
        raise UsageError(f"The column {column!r} of {path} does not hold one class for each image.")
    if column not in names:
        cells = ["" if value is None else str(value) for value in values]
        labels = tables.clean_labels(cells, range(len(cells)), path)
        return column, [None] * len(labels) if set(labels) == {"-1"} else labels
    counts = collections.Counter(names[column])
    classes = {n: name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names[column])}
    if strays := set(values) - classes.keys() - {None, -1}:
        raise UsageError(f"Label {strays.pop()} of {path} is out of range: it lists {len(classes)} classes.")
    return column, [classes.get(value) for value in values]


def _copy_images(file: Any, column: str, path: Path, folder: Path) -> None:
    allowance = Allowance(path, folder)
    allowance.spend(RECORD.itemsize * file.metadata.num_rows)
    records = np.zeros(file.metadata.num_rows, RECORD)
    batches = file.iter_batches(BATCH_ROWS, columns=[column], use_threads=False)
    with (folder / "images").open("wb") as copy:
        for row, value in enumerate(value for batch in batches for value in batch[column].to_pylist()):
            content = (value.get("bytes") if isinstance(value, dict) else value) or b""
            allowance.spend(len(content))
            records[row] = 0, row, copy.tell(), len(content), zlib.crc32(content)
            copy.write(content)
    np.save(folder / "records.npy", records)
