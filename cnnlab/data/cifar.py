"""CIFAR-10 and CIFAR-100 from the binary or the Python version, packed or unpacked."""

import codecs
import dataclasses
import io
import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from cnnlab.data.arrays import as_names, check_labels
from cnnlab.data.dataset import Dataset
from cnnlab.data.download import damaged, download
from cnnlab.data.remotes import REMOTES
from cnnlab.data.splits import ArraySplit
from cnnlab.errors import UsageError

PIXELS = 3 * 32 * 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where one labelling is kept. The binary version adds ".bin" to the names of the batches."""

    archive: str
    batches: tuple[str, ...]  # The last is the test split.
    classes: int
    names_file: str
    label_bytes: int  # A binary record is this many labels, then the red, green and blue planes.
    label_byte: int
    meta_file: str
    key: str  # The pickles have f"{key}s" and f"{key}_names".


_TEN = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_HUNDRED = ("train", "test")
LAYOUTS = {
    "cifar10": Layout("cifar-10", _TEN, 10, "batches.meta.txt", 1, 0, "batches.meta", "label"),
    "cifar100": Layout("cifar-100", _HUNDRED, 100, "fine_label_names.txt", 2, 1, "meta", "fine_label"),
    "cifar100_coarse": Layout(
        "cifar-100", _HUNDRED, 20, "coarse_label_names.txt", 2, 0, "meta", "coarse_label"
    ),
}


def load_cifar(name: str, folder: Path) -> Dataset:
    """Reads one of `LAYOUTS` from a folder, after downloading it if it is not there."""
    layout = LAYOUTS[name]
    files = _read_files(layout, folder)
    if not files:
        download(REMOTES[folder.name], folder)
        files = _read_files(layout, folder)
    (names_path, names_content), *batches = files.items()
    class_names = _parse_names(layout, names_path, names_content)
    parsed = [_parse_batch(layout, path, content) for path, content in batches]
    if layout.batches == _TEN:  # A file cut between two records shows only beside its five equals.
        sizes = [len(labels) for _, labels in parsed]
        if min(sizes[:-1]) < max(sizes):
            raise damaged(
                batches[np.argmin(sizes[:-1])][0], f"it has {min(sizes[:-1]):,} of {max(sizes):,} images"
            )
    train, test = _join(parsed[:-1]), _join(parsed[-1:])
    return Dataset(name, class_names, train, test, image_shape=(32, 32, 3), mirrorable=True, official=True)


def _read_files(layout: Layout, folder: Path) -> dict[Path, bytes]:
    """The class names and then the batches, from the first complete copy. Unpacked ones read faster."""
    binary = (layout.names_file, *(f"{batch}.bin" for batch in layout.batches))
    versions = (binary, (layout.meta_file, *layout.batches))
    for version in versions:
        for first in sorted(folder.rglob(version[0])):
            paths = [first.with_name(file) for file in version]
            if all(path.is_file() for path in paths):
                return {path: path.read_bytes() for path in paths}
    for version, kind in zip(versions, ("binary", "python"), strict=True):
        for ending in "tar", "tar.gz", "tgz":
            if (archive := folder / f"{layout.archive}-{kind}.{ending}").is_file():
                return _read_archive(archive, version)
    return {}


def _read_archive(archive: Path, wanted: tuple[str, ...]) -> dict[Path, bytes]:
    contents = {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                file = PurePosixPath(member.name).name
                if file in wanted and member.isfile() and (stream := tar.extractfile(member)):
                    contents[file] = stream.read()
            while tar.fileobj and tar.fileobj.read(2**20):  # gzip checks its sum only at the very end.
                pass
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise damaged(archive, str(error).splitlines()[0]) from None
    if missing := [file for file in wanted if file not in contents]:
        raise damaged(archive, f"it lacks {missing[0]}")
    return {archive / file: contents[file] for file in wanted}


def _parse_names(layout: Layout, path: Path, content: bytes) -> tuple[str, ...]:
    if path.suffix == ".txt":
        try:
            names = tuple(line.strip() for line in content.decode("utf-8-sig").splitlines() if line.strip())
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    else:
        names = as_names(_unpickle(path, content, f"{layout.key}_names")[0])
    if len(names) != layout.classes or not all(name.isprintable() for name in names):
        raise damaged(path, f"it should list {layout.classes} class names, one a line, and has {len(names)}")
    return names


def _parse_batch(layout: Layout, path: Path, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    if path.suffix == ".bin":
        record = layout.label_bytes + PIXELS
        if not content or len(content) % record:
            raise damaged(path, f"{len(content):,} bytes are no whole number of {record:,}-byte records")
        records = np.frombuffer(content, np.uint8).reshape(-1, record)
        planes, labels = records[:, layout.label_bytes :], records[:, layout.label_byte]
    else:
        planes, labels = map(np.asarray, _unpickle(path, content, "data", f"{layout.key}s"))
        if planes.dtype != np.uint8 or planes.shape != (labels.size, PIXELS):
            raise damaged(path, f"it holds {planes.dtype} {planes.shape} for {labels.size:,} labels")
    return planes, check_labels(labels, layout.classes, str(path))


def _join(batches: list[tuple[np.ndarray, np.ndarray]]) -> ArraySplit:
    labels = np.concatenate([labels for _, labels in batches])
    images = np.empty((len(labels), 32 * 32, 3), np.uint8)
    for channel in range(3):  # Several times faster than one transposing copy.
        columns = slice(1024 * channel, 1024 * (channel + 1))
        np.concatenate([planes[:, columns] for planes, _ in batches], out=images[..., channel])
    return ArraySplit(images.reshape(-1, 32, 32, 3), labels)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers and NumPy arrays, and nothing else, so a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy.core.numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],
            "_codecs.encode": codecs.encode,  # How Python 3 writes bytes in protocol 2.
        }
        asked = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if asked not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no CIFAR file does")
        return allowed[asked]


def _unpickle(path: Path, content: bytes, *keys: str) -> list[Any]:
    try:
        stored = _ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()
        fields = dict(zip(as_names(list(stored)), stored.values(), strict=True))
        return [fields[key] for key in keys]
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise damaged(path, error) from None
