"""IDX files, in which MNIST and its relatives come: one of images and one of labels, gzipped or not."""

import dataclasses
import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from cnnlab.data import arrays
from cnnlab.data.download import damaged
from cnnlab.data.found import Found, Part, sorted_part
from cnnlab.data.options import Options
from cnnlab.errors import UsageError

TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
NAME = re.compile(r"[-._](idx\d?|ubyte)([-._]|$)", re.IGNORECASE)


def read_idx(path: Path) -> np.ndarray:
    """An IDX file is two zero bytes, the type, the rank, the big-endian sizes, and the values."""
    try:
        with path.open("rb") as raw:
            # Browsers may unzip a file and keep its name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            start = file.read(4)
            if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in TYPES or not 1 <= start[3] <= 4:
                raise damaged(path, "it has no IDX header")
            dtype = np.dtype(TYPES[start[2]])
            shape = np.frombuffer(file.read(4 * start[3]), ">u4", start[3]).tolist()
            size = math.prod(shape) * dtype.itemsize
            arrays.check_fits_in_memory(size, f"The array that {path} declares")
            content = file.read(size + 1)
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise damaged(path, error) from None
    if len(content) != size:
        raise damaged(path, f"it declares the shape {tuple(shape)}, which its length does not match")
    return np.frombuffer(content, dtype).reshape(shape)


def is_idx(path: Path) -> bool:
    return bool(NAME.search(path.name))


def is_idx_of_labels(path: Path) -> bool:
    return is_idx(path) and ("label" in path.name.lower() or "idx1" in path.name.lower())


def pair_name(path: Path) -> str:
    """What the names of a file of images and of its labels have in common."""
    return re.sub(r"images?|labels?|idx\d?|ubyte|\.gz$|[-._]", "", path.name.lower())


def read_idx_pair(path: Path, options: Options) -> Found:
    """The examples of either file of a pair."""
    partners = [
        other
        for other in sorted(path.parent.iterdir())
        if is_idx(other) and pair_name(other) == pair_name(path) and other.is_file()
        if is_idx_of_labels(other) != is_idx_of_labels(path)
    ]
    if not partners:
        raise UsageError(
            f"{path} is half of a pair of IDX files. Put the other beside it, named as in "
            "train-images-idx3-ubyte and train-labels-idx1-ubyte."
        )
    image_path, label_path = (partners[0], path) if is_idx_of_labels(path) else (path, partners[0])
    images, labels = read_idx(image_path), read_idx(label_path)
    if labels.ndim == 2 and "qmnist" in label_path.name:  # The further columns tell of the writer.
        labels = labels[:, 0]
    labels = arrays.as_labels(labels, len(images), f"The labels in {label_path}")
    return Found({"train": upright(sorted_part(images, arrays.as_names(labels), path.name), path, options)})


def upright(part: Part, path: Path, options: Options) -> Part:
    """EMNIST's files have rows and columns swapped."""
    if options.switch("transpose", path.name.lower().startswith("emnist")):
        return dataclasses.replace(part, images=np.ascontiguousarray(np.asarray(part.images).swapaxes(1, 2)))
    return part
