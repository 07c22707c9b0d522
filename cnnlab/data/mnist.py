"""MNIST and Fashion-MNIST from their IDX files, and the 5,000 digits that come with cnnlab."""

from importlib import resources
from pathlib import Path

import numpy as np

from cnnlab.data.arrays import check_labels
from cnnlab.data.dataset import Dataset
from cnnlab.data.download import damaged, download
from cnnlab.data.readers.idx import read_idx
from cnnlab.data.remotes import REMOTES
from cnnlab.data.splits import ArraySplit
from cnnlab.errors import UsageError

DIGITS = tuple("0123456789")
GARMENTS = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
FILES = (
    *("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    *("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
)
SHAPE = (28, 28, 1)


def load_mnist_5k() -> Dataset:
    """4,000 + 1,000 digits; embedded/README.md has their origin and licence."""
    with (resources.files("cnnlab.data") / "embedded/mnist_5k.npz").open("rb") as file, np.load(file) as data:
        train, test = (
            ArraySplit(data[f"x_{part}"][..., None], data[f"y_{part}"].astype(np.int32))
            for part in ("train", "test")
        )
    return Dataset("mnist_5k", DIGITS, train, test, image_shape=SHAPE, light_on_dark=True, official=True)


def load_mnist(name: str, folder: Path) -> Dataset:
    """Reads "mnist" or "fashion_mnist" from a folder, after downloading the files that it lacks."""
    if missing := [file for file in REMOTES[name] if not _find(folder, file.name.removesuffix(".gz"))]:
        download(missing, folder)
    paths = [path for file in FILES if (path := _find(folder, file))]
    train, test = _read_split(*paths[:2]), _read_split(*paths[2:])
    is_fashion = name == "fashion_mnist"
    class_names = GARMENTS if is_fashion else DIGITS
    return Dataset(
        name, class_names, train, test, None, SHAPE, mirrorable=is_fashion, light_on_dark=True, official=True
    )


def _find(folder: Path, file: str) -> Path | None:
    """Allows for the dot that some unpackers put in the name, and for subfolders such as torchvision's."""
    pattern = file.replace("-idx", "[-.]idx")
    candidates = [*folder.rglob(pattern), *folder.rglob(f"{pattern}.gz")]
    return min((path for path in candidates if path.is_file()), key=lambda p: len(p.parts), default=None)


def _read_split(image_path: Path, label_path: Path) -> ArraySplit:
    images, labels = _read_idx(image_path, SHAPE[:2]), _read_idx(label_path, ())
    if len(images) != len(labels):
        raise UsageError(
            f"{image_path} holds {len(images):,} images, but {label_path} {len(labels):,} labels. "
            "Delete both to have them downloaded again."
        )
    return ArraySplit(images[..., None], check_labels(labels, 10, str(label_path)))


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    values = read_idx(path)
    if values.shape[1:] != item_shape or values.dtype != np.uint8:
        raise damaged(path, f"it holds {values.dtype} of the shape {values.shape}")
    return values
