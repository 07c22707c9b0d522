"""From a name or a path to a data set."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from cnnlab.data import cifar, mnist, tfds
from cnnlab.data.classes import match_classes
from cnnlab.data.dataset import Dataset, carve
from cnnlab.data.folders import PARTS, read_classes, split_folders
from cnnlab.data.npz import read_npz
from cnnlab.data.splits import Split
from cnnlab.errors import UsageError, check_choice
from cnnlab.files import Location

DATASET_NAMES = ("mnist_5k", "mnist", "fashion_mnist", *cifar.LAYOUTS)

# Each split, with the class names that its labels index.
Parts = dict[str, tuple[tuple[str, ...], Split]]


def load_dataset(
    source: Location | Dataset, data_dir: Location | None = None, *, labels: str = "fine", seed: int = 0
) -> Dataset:
    """Loads one of `DATASET_NAMES`, "tfds:NAME", a folder or an .npz file.

    Args:
        source: a known name wins over a folder of that name, which is then written "./mnist".
        data_dir: holds `<name>/<official files>`; by default $CNNLAB_DATA_DIR, else the user's cache folder.
        labels: "coarse" selects the 20 superclasses of CIFAR-100.
        seed: picks the test split of a source that has none. It is not the training seed: runs can be
            compared only if they are scored on the same images.
    """
    if isinstance(source, Dataset):
        return source
    check_choice("labels", labels, ("fine", "coarse"))
    if labels == "coarse":
        if source not in ("cifar100", "cifar100_coarse"):
            raise UsageError(f"Only cifar100 has coarse labels, not {source}.")
        source = "cifar100_coarse"
    if source == "mnist_5k":
        return mnist.load_mnist_5k()
    if isinstance(source, str) and source in DATASET_NAMES:
        load = cifar.load_cifar if source in cifar.LAYOUTS else mnist.load_mnist
        return load(source, _data_folder(data_dir) / source.removesuffix("_coarse"))
    parts = _read_parts(source, data_dir)
    if not _is_tfds(source):
        name = Path(source).expanduser().resolve().name
        return _assemble("./" * (name in DATASET_NAMES) + name, parts, seed)
    # Colour alone does not settle it: TFDS also has house numbers and road signs.
    mirrorable = str(source).removeprefix(tfds.PREFIX).startswith(tfds.MIRRORABLE)
    return dataclasses.replace(_assemble(str(source), parts, seed), mirrorable=mirrorable)


def load_test_split(
    source: Location | Dataset,
    data_dir: Location | None,
    class_names: Sequence[str],
    class_ids: Sequence[str] = (),
    *,
    trained_on: str | None = None,
) -> Split:
    """The images on which to score a model, labelled with the positions of the model's own classes.

    That is the test split, else the validation split. A source with neither is scored whole, unless
    the model was trained on it: pass the training data's `fingerprint()` as `trained_on`, and such a
    source gives only the images that were carved out for testing, or is refused if it has changed.
    A folder named "train" is taken as a wish for the training error.
    """
    if isinstance(source, Dataset) or source in DATASET_NAMES:
        dataset = load_dataset(source, data_dir)
        names, split = dataset.class_names, dataset.test
    else:
        parts = _read_parts(source, data_dir)
        names, split = parts.get("test") or parts.get("validation") or parts["train"]
        if trained_on and list(parts) == ["train"] and PARTS.get(Path(source).name.lower()) != "train":
            split = _unseen(split, trained_on, source)
    return match_classes(split, names, class_names, class_ids, "the model")


def _unseen(whole: Split, trained_on: str, source: Location) -> Split:
    """All of a source that is new to the model, or the test split of the one that it was trained on."""
    _, *training_marks, test_hash = trained_on.split("-")
    if set(training_marks).isdisjoint(whole.marks()):
        return whole
    _, test = carve(whole)
    if not test.fingerprint.startswith(test_hash):
        raise UsageError(
            f"{source} holds images that the model was trained on, but no longer the same test split. "
            "Evaluate on the data as it was in training, or on a folder of new images."
        )
    return test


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


def _is_tfds(source: Location) -> bool:
    return isinstance(source, str) and source.startswith(tfds.PREFIX)


def _read_parts(source: Location, data_dir: Location | None) -> Parts:
    if _is_tfds(source):
        name = str(source).removeprefix(tfds.PREFIX)
        names, splits = tfds.read_tfds(name, _data_folder(data_dir), search_default=data_dir is None)
    elif (path := _existing_path(source)).is_dir():
        return {part: read_classes(folder) for part, folder in split_folders(path).items()}
    else:
        names, splits = read_npz(path)
    return {part: (names, split) for part, split in splits.items()}


def _assemble(name: str, parts: Parts, seed: int) -> Dataset:
    if "train" not in parts:
        raise UsageError(
            f"{name} has no train split, only {' and '.join(parts)}. It can only be evaluated on."
        )
    class_names = parts["train"][0]
    splits = {
        part: match_classes(split, names, class_names, (), f"the train split of {name}")
        for part, (names, split) in parts.items()
    }
    return Dataset.from_splits(name, class_names, **splits, seed=seed)
