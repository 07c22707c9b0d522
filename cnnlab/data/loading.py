"""From a name or a path to a data set."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

from cnnlab.console import long_call
from cnnlab.data import cifar, mnist
from cnnlab.data.dataset import Dataset
from cnnlab.data.found import Found
from cnnlab.data.options import Options
from cnnlab.data.readers import read_path, tfds
from cnnlab.errors import UsageError, check_choice
from cnnlab.files import Location

DATASET_NAMES = ("mnist_5k", "mnist", "fashion_mnist", *cifar.LAYOUTS)


@long_call()
def load_dataset(source: Location | Dataset, data_dir: Location | None = None, **options: Any) -> Dataset:
    """Loads labelled images by their name or from a path. Named sets are downloaded if they are missing.

    Args:
        source: "mnist_5k" (part of cnnlab), "mnist", "fashion_mnist", "cifar10", "cifar100",
            "cifar100_coarse" or "tfds:NAME"; or the path of a folder, an archive, a label table or a file
            of arrays. A folder that has one of those names is written "./mnist".
        data_dir: where named sets and the cache are kept; by default $CNNLAB_DATA_DIR, else the user's
            cache folder.
        **options: how to read the source, such as `flip=True` or `label_column="breed"`. docs/data.md
            lists them.

    Returns:
        The data set. If the source has no test split, a fifth of each class becomes one.

    Raises:
        UsageError: if the source is missing, damaged or ambiguous, or an option has no effect on it.

    Example:
        >>> load_dataset("mnist_5k")
        <Dataset: Images of mnist_5k, in 10 classes: 4,000 training, 1,000 test>
    """
    asked = Options(options)
    if isinstance(source, Dataset):
        asked.refuse_unused("a Dataset that is already loaded")
        return source
    if is_named(source):
        dataset = _load_named(str(source), data_dir, asked)
    else:
        found = find(source, data_dir, asked)
        dataset = Dataset.from_found(_name(source), found, asked, cache_folder(data_dir), is_tfds(source))
    known = dataset.mirrorable or (is_tfds(source) and tfds.is_mirrorable(str(source)))
    mirrorable = asked.switch("flip", known)
    asked.refuse_unused(source)
    return dataclasses.replace(dataset, mirrorable=mirrorable, source=os.fspath(source), options=options)


def load_format_1(
    source: Location | Dataset, data_dir: Location | None, fingerprint: str, validation_size: int | float
) -> Dataset | None:
    """The very splits of a run of format 1, to continue it; or None if the source does not give them.

    Those runs left copies where they fell, and made choices that now take an option.
    """
    if isinstance(source, Dataset) or is_named(source):
        data = load_dataset(source, data_dir).hold_out(validation_size, by_content=False)
        return data if data.fingerprint() == fingerprint else None
    for layout in None, "classes", "splits":
        options = Options({"layout": layout, "case": "keep", "transpose": False})
        try:
            found, cache = find(source, data_dir, options), cache_folder(data_dir)
            data = Dataset.from_found(_name(source), found, options, cache, is_tfds(source), by_content=False)
        except UsageError:
            continue
        data = data.hold_out(validation_size, by_content=False)
        if data.fingerprint() == fingerprint:
            return dataclasses.replace(data, source=os.fspath(source))
    return None


def find(source: Location, data_dir: Location | None, options: Options, known: Sequence[str] = ()) -> Found:
    """The labelled images of a path or of "tfds:NAME". A folder named as a `known` class is that class."""
    cache = cache_folder(data_dir)
    if is_tfds(source):
        return tfds.read_tfds(str(source), _data_folder(data_dir), data_dir is None, options, cache)
    return read_path(_existing_path(source), options, cache, known)


def is_named(source: object) -> bool:
    return isinstance(source, str) and source in DATASET_NAMES


def is_tfds(source: object) -> bool:
    return isinstance(source, str) and source.startswith(tfds.PREFIX)


def cache_folder(data_dir: Location | None) -> Path:
    """Hidden, so that it is never taken for a class."""
    return _data_folder(data_dir) / ".cache"


def _load_named(name: str, data_dir: Location | None, options: Options) -> Dataset:
    labels = ("coarse",) if name == "cifar100_coarse" else ("fine", "coarse")
    if name.startswith("cifar100") and options.choice("labels", labels) == "coarse":
        name = "cifar100_coarse"
    options.get("flip")
    options.refuse_unused(name)  # Before any download.
    if name == "mnist_5k":
        return mnist.load_mnist_5k()
    load = cifar.load_cifar if name in cifar.LAYOUTS else mnist.load_mnist
    return load(name, _data_folder(data_dir) / name.removesuffix("_coarse"))


def _name(source: Location) -> str:
    if is_tfds(source):
        return str(source)
    name = Path(source).expanduser().resolve().name
    return f"./{name}" if name in DATASET_NAMES else name


def _data_folder(data_dir: Location | None) -> Path:
    folder = data_dir or os.environ.get("CNNLAB_DATA_DIR") or platformdirs.user_cache_dir("cnnlab")
    return Path(folder).expanduser()


def _existing_path(source: Location) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"A data set is a name or a path, not a {type(source).__name__}. See Dataset.from_arrays."
        )
    path = Path(source).expanduser()
    if source and path.exists():
        return path
    if isinstance(source, str) and path.name == source and not path.suffix:
        check_choice("data set", source, [*DATASET_NAMES, "tfds:NAME", "a folder", "a file"])
    raise UsageError(f"There is no file or folder {str(source)!r}.")
