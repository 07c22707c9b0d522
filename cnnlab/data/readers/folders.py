"""Labels from folder names: `root/CLASS/*` or `root/SPLIT/CLASS/*`, inside any wrapper folders."""

from collections.abc import Sequence
from typing import NamedTuple

from cnnlab.data.classes import is_among
from cnnlab.data.listing import Folder
from cnnlab.data.options import spelled
from cnnlab.data.readers.split_names import UNLABELLED, parts_of_folders
from cnnlab.errors import UsageError

# A folder of such a name holds all images, and those beside it masks or the like.
CONTAINERS = ("images", "imgs", "jpegimages")


class Example(NamedTuple):
    """An image's entry in a scan, its class, and its split if anything says so."""

    image: str
    label: str
    part: str | None


class NoClassesError(UsageError):
    """The folders give no labels at all, so a table may."""


def unwrap(folder: Folder, known: Sequence[str], keep_splits: bool = False) -> Folder:
    """Steps into folders that only hold another folder of folders."""
    while len(inner := folder.image_folders()) == 1:
        (only,) = inner
        is_split = keep_splits and parts_of_folders([only.name])
        if is_split or not only.image_folders() or is_among(only.name, known):
            break
        _check_links(folder)
        folder = only
    return folder


def read_folders(top: Folder, layout: str | None, known: Sequence[str]) -> list[Example]:
    """The images that lie in class folders. `layout` may say that the folders are "classes" or "splits"."""
    root = unwrap(top, known, keep_splits=True)
    _check_links(root)
    folders = root.image_folders()
    names = parts_of_folders([folder.name for folder in folders])
    splits = {folder: names[folder.name] for folder in folders if folder.name in names}
    if layout == "splits" or (layout is None and _are_splits(root, splits)):
        return _read_splits(root, splits, known)
    containers = [folder for folder in folders if folder.name.lower() in CONTAINERS]
    if layout is None and containers and len(folders) > 1 and not is_among(containers[0].name, known):
        other = next(folder for folder in folders if folder is not containers[0])
        raise NoClassesError(
            f"{containers[0].path} looks like the folder of all images, but {other.path} has images too. "
            f"Give the first alone, with class folders or a CSV or TSV table of file and label. If both are "
            f"classes, give {spelled('layout', 'classes')}."
        )
    if layout is None and len(folders) > 1 and any(map(_holds_splits, folders)):
        return [example for folder in folders for example in _read_splits_of_class(folder)]
    if layout is None and (shared := _shared_subfolders(folders)):
        raise UsageError(
            f"{folders[0].path} and {folders[1].path} hold the same folders, such as {shared[0]!r}. If "
            f"those are the classes, name the outer ones train and test, or give one of them. If "
            f"{folders[0].name!r} is a class, give {spelled('layout', 'classes')}."
        )
    return _read_classes(root, None)


def _holds_splits(folder: Folder) -> bool:
    return len(set(parts_of_folders([inner.name for inner in folder.image_folders()]).values())) > 1


def _read_splits_of_class(folder: Folder) -> list[Example]:
    inner = folder.image_folders()
    parts = parts_of_folders([each.name for each in inner])
    if folder.images or len(parts) < len(inner):
        raise UsageError(
            f"The class folders hold splits, but {folder.path} has images that are in none. Move them into "
            f"one, or give {spelled('layout', 'classes')} to pool all splits."
        )
    return [Example(image, folder.name, parts[each.name]) for each in inner for image in each.all_images()]


def _are_splits(root: Folder, splits: dict[Folder, str]) -> bool:
    """Whether folders with the names of splits are splits. "train" is also a vehicle."""
    others = [folder for folder in root.image_folders() if folder not in splits]
    nested = [folder for folder in splits if folder.image_folders()]
    if not nested:
        if len(splits) < 2 or "train" not in splits.values():
            return False
        first = next(folder for folder, part in splits.items() if part == "train")
        if others:
            raise NoClassesError(
                f"{first.path} looks like a split without class folders, but {others[0].path} like a class. "
                f"If all are classes, give {spelled('layout', 'classes')}."
            )
        raise _no_classes(first)
    if others and len(splits) == 1:
        if nested[0].images:
            return False
        raise UsageError(
            f"{nested[0].path} looks like a split, but {others[0].path} like a class. Give "
            f"{spelled('layout', 'splits')} to use the splits alone, or {spelled('layout', 'classes')}."
        )
    return True


def _read_splits(root: Folder, splits: dict[Folder, str], known: Sequence[str]) -> list[Example]:
    examples: list[Example] = []
    taken: dict[str, Folder] = {}
    for folder, part in sorted(splits.items(), key=lambda item: item[1] != "train"):
        inner = unwrap(folder, known)
        classes = [child.name for child in inner.image_folders()]
        # One folder such as test/unknown or val/images is there to please a loader, and is no class.
        is_placeholder = len(classes) == 1 and known and part != "train" and not is_among(classes[0], known)
        if part == UNLABELLED or not classes or is_placeholder:
            continue
        if (first := taken.setdefault(part, folder)) is not folder:
            raise UsageError(f"{first.path} and {folder.path} name the same split. Keep one of them.")
        examples += _read_classes(inner, part)
        if part == "train":
            known = [*known, *classes]
    if not examples:
        raise _no_classes(next(iter(splits), root))
    return examples


def _read_classes(folder: Folder, part: str | None) -> list[Example]:
    _check_links(folder)
    examples = []
    for inner in folder.image_folders():
        name = inner.name
        examples += [Example(image, name, part) for image in inner.all_images()]
    if not examples:
        raise _no_classes(folder)
    return examples


def _shared_subfolders(folders: list[Folder]) -> list[str]:
    """The names of the subfolders, if several folders all have just the same two or more."""
    listings = {tuple(inner.name for inner in folder.image_folders()) for folder in folders}
    if len(folders) < 2 or len(listings) > 1 or any(folder.images for folder in folders):
        return []
    (names,) = listings
    return list(names) if len(names) > 1 else []


def _check_links(folder: Folder) -> None:
    if folder.dangling:
        link = folder.root / folder.dangling[0]
        raise UsageError(
            f"{link} is a link to {link.readlink()}, which is not there, so a class or split would be "
            "missing. Mend or remove it."
        )


def _no_classes(folder: Folder) -> NoClassesError:
    return NoClassesError(
        f"{folder.path} has no class folders with images, and no CSV or TSV table labels any. Lay them out "
        f"as {folder.path}/CLASS/image.jpg, or add a table with the columns file and label."
    )
