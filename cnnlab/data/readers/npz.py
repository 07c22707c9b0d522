"""Keras-style `.npz` files: `x_train`, `y_train`, `x_test`, `y_test`, and optionally `class_names`."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from cnnlab.data.arrays import check_fits_in_memory
from cnnlab.data.found import Found, array_parts, some
from cnnlab.data.readers.split_names import PARTS
from cnnlab.errors import UsageError

SPELLINGS = (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
UNSPLIT = (("x", "y"), ("images", "labels"))


def read_npz(path: Path) -> Found:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            check_fits_in_memory(_declared_bytes(archive.zip), f"What {path} declares")
            stored = {key.lower(): archive[key] for key in archive.files}
    except UsageError:
        raise
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is cut off, damaged or no .npz file ({error}). Save it again.") from None
    except ValueError as error:
        raise UsageError(f"Cannot read {path} ({error}). Save plain arrays of numbers or strings.") from None
    keys = [("train", x, y) for x, y in UNSPLIT]
    keys += [(part, x.format(word), y.format(word)) for word, part in PARTS.items() for x, y in SPELLINGS]
    pairs = {}
    for part, x, y in keys:
        if (x in stored) != (y in stored):
            raise UsageError(f"{path} has only one of the arrays {x} and {y}. Save both or neither.")
        if x in stored:
            pairs[part] = (stored[x], stored[y])
    if not pairs:
        raise UsageError(
            f"{path} holds the arrays {some(list(stored), 8)}. Name them x_train, y_train, x_test and y_test."
        )
    return Found(array_parts(pairs, stored.get("class_names"), path.name))


def _declared_bytes(archive: zipfile.ZipFile | None) -> int:
    """What NumPy would allocate, by the headers alone."""
    assert archive is not None
    total = 0
    for member in archive.infolist():
        size = member.file_size
        if member.filename.endswith(".npy"):
            with archive.open(member) as file:
                is_first_version = np.lib.format.read_magic(file) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0
                    if is_first_version
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read(file)
            size = math.prod(shape) * dtype.itemsize
        total += size
    return total
