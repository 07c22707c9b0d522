"""A user's own folders: `root/CLASS/*`, or `root/{train,val,test}/CLASS/*`."""

import dataclasses
import functools
import hashlib
import logging
import os
import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image

from cnnlab.data.classes import natural_order
from cnnlab.data.hashes import pixel_hash
from cnnlab.data.images import decode, is_image, visible_entries, walk_images
from cnnlab.data.splits import LazySplit, Split
from cnnlab.errors import UsageError

PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HASHED_BYTES = 2**30

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Files:
    """Image files, as the source of a `LazySplit`."""

    paths: list[str]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return np.array([pixel_hash(np.asarray(self.picture(i))) for i in range(len(self.paths))], np.uint64)

    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        return decode(self.paths[index], self.paths[index], min_side)

    def describe(self, index: int) -> str:
        return self.paths[index]

    def digest(self, indices: np.ndarray) -> bytes:
        """Covers every file's size, and every file's content up to 1 GiB; beyond that, every n-th file's."""
        try:
            sizes = np.array([os.stat(self.paths[index]).st_size for index in indices], "<i8")  # noqa: PTH116
            digest = hashlib.sha256(sizes.tobytes())
            for index in indices[:: 1 + sizes.sum() // HASHED_BYTES]:
                digest.update(Path(self.paths[index]).read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot open {error.filename}: {error.strerror}.") from None
        return digest.digest()


def split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split that is there. A plain folder of classes is all "train"."""
    folders = [Path(entry.path) for entry in visible_entries(root) if entry.is_dir()]
    named = [folder for folder in folders if folder.name.lower() in PARTS]
    labelled = [folder for folder in named if _has_classes(folder)]
    others = [folder for folder in folders if folder not in named and any(walk_images(folder))]
    if not labelled:  # "train" is also a vehicle, so the name alone does not make a split.
        if len(named) > 1 and not others:
            raise _no_classes(named[0])
        return {"train": root}
    if others and len(named) == 1:
        if any(map(is_image, visible_entries(named[0]))):
            return {"train": root}
        raise UsageError(
            f"{named[0]} looks like a split, but {others[0]} like a class. Name the splits train, val and "
            f"test; or, if {named[0].name!r} is a class, put one of its images directly in it."
        )
    parts: dict[str, Path] = {}
    for folder in labelled:
        if (first := parts.setdefault(PARTS[folder.name.lower()], folder)) != folder:
            raise UsageError(f"{first} and {folder} name the same split. Keep one of them.")
    for folder in [*others, *(folder for folder in named if folder not in labelled)]:
        logger.warning("Leaving out %s, which is not a train, val or test folder of class folders.", folder)
    return parts


def read_classes(folder: Path) -> tuple[tuple[str, ...], Split]:
    """The names of the class folders that hold images, and those images."""
    entries = visible_entries(folder)
    classes = [
        (unicodedata.normalize("NFC", entry.name), files)  # macOS stores accents apart from their letters.
        for entry in entries
        if entry.is_dir() and (files := list(walk_images(Path(entry.path).absolute())))
    ]
    if not classes:
        raise _no_classes(folder)
    if loose := [entry.path for entry in entries if is_image(entry)]:
        logger.warning("Leaving out %d image(s) in no class folder, such as %s.", len(loose), loose[0])
    classes.sort(key=lambda item: natural_order(item[0]))
    labels = np.repeat(np.arange(len(classes), dtype=np.int32), [len(files) for _, files in classes])
    source = Files([file for _, files in classes for file in files])
    return tuple(name for name, _ in classes), LazySplit.over(source, labels)


def _has_classes(folder: Path) -> bool:
    return any(entry.is_dir() and any(walk_images(entry.path)) for entry in visible_entries(folder))


def _no_classes(folder: Path) -> UsageError:
    return UsageError(f"{folder} has no class folders with images. Lay them out as {folder}/CLASS/image.jpg.")
