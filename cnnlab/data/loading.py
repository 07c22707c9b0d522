"""From a name or a path to a data set."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import platformdirs

from cnnlab.data import cifar, mnist, tfds
from cnnlab.data.classes import match_classes
from cnnlab.data.dataset import Dataset
from cnnlab.data.folders import read_classes, split_folders
from cnnlab.data.npz import read_npz
from cnnlab.data.options import Options
from cnnlab.data.splits import Split
from cnnlab.errors import UsageError, check_choice
from cnnlab.files import Location

DATASET_NAMES = ("mnist_5k", "mnist", "fashion_mnist", *cifar.LAYOUTS)

# Each split, with the class names that its labels index.
Parts = dict[str, tuple[tuple[str, ...], Split]]


def load_dataset(source: Location | Dataset, data_dir: Location | None = None, **options: Any) -> Dataset:
    """Loads one of `DATASET_NAMES`, "tfds:NAME", a folder or an .npz file.

    Args:
        source: a known name wins over a folder of that name, which is then written "./mnist".
        data_dir: holds `<name>/<official files>`; by default $CNNLAB_DATA_DIR, else the user's cache folder.
        options: see docs/data.md. One that has no effect on this source is refused.
    """
    asked = Options(options)
    if isinstance(source, Dataset):
        asked.refuse_unused("a Dataset that is already loaded")
        return source
    if isinstance(source, str) and source in DATASET_NAMES:
        dataset = _load_named(source, data_dir, asked)
    else:
        dataset = _assemble(source, read_parts(source, data_dir), asked)
    asked.refuse_unused(source)
    return dataclasses.replace(dataset, source=os.fspath(source), options=options)


def _load_named(name: str, data_dir: Location | None, options: Options) -> Dataset:
    if name.startswith("cifar100"):
        labels = options.get("labels")
        check_choice("labels", labels or "fine", ("fine", "coarse"))
        if labels is not None:
            name = "cifar100_coarse" if labels == "coarse" else "cifar100"
    options.refuse_unused(name)
    if name == "mnist_5k":
        return mnist.load_mnist_5k()
    load = cifar.load_cifar if name in cifar.LAYOUTS else mnist.load_mnist
    return load(name, _data_folder(data_dir) / name.removesuffix("_coarse"))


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
        check_choice("data set", source, [*DATASET_NAMES, "tfds:NAME", "a folder", "an .npz file"])
    raise UsageError(f"There is no file or folder {str(source)!r}.")


def is_tfds(source: Location) -> bool:
    return isinstance(source, str) and source.startswith(tfds.PREFIX)


def read_parts(source: Location, data_dir: Location | None) -> Parts:
    if is_tfds(source):
        name = str(source).removeprefix(tfds.PREFIX)
        names, splits = tfds.read_tfds(name, _data_folder(data_dir), search_default=data_dir is None)
    elif (path := _existing_path(source)).is_dir():
        return {part: read_classes(folder) for part, folder in split_folders(path).items()}
    else:
        names, splits = read_npz(path)
    return {part: (names, split) for part, split in splits.items()}


def _assemble(source: Location, parts: Parts, options: Options) -> Dataset:
    name = str(source) if is_tfds(source) else Path(source).expanduser().resolve().name
    if name in DATASET_NAMES:
        name = f"./{name}"
    if "train" not in parts:
        raise UsageError(
            f"{name} has no train split, only {' and '.join(parts)}. It can only be evaluated on."
        )
    class_names = parts["train"][0]
    splits = {
        part: match_classes(split, names, class_names, (), f"the train split of {name}")
        for part, (names, split) in parts.items()
    }
    seed = options.seed() if len(parts) == 1 else 0
    dataset = Dataset.from_splits(name, class_names, **splits, seed=seed, official=is_tfds(source))
    if is_tfds(source):
        return dataclasses.replace(
            dataset, mirrorable=name.removeprefix(tfds.PREFIX).startswith(tfds.MIRRORABLE)
        )
    return dataset
