"""What a folder holds, without the litter of operating systems and without cnnlab's own output."""

import dataclasses
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from PIL import Image

from cnnlab.data.images import open_image
from cnnlab.errors import UsageError

# JPEG XL cannot be read. It is listed so that it is refused by name, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
)
SYSTEM_NAMES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
# A run or a comparison is known by one of these files, and has these folders.
RUN_FILES = ("comparison.json", "metrics.jsonl")
RUN_FOLDERS = ("figures", "checkpoints")
MAX_DEPTH = 64


@dataclasses.dataclass(eq=False)
class Folder:
    """A folder's content in order of name. All entries are relative to the `root` of the scan.

    Attributes:
        place: this folder's own entry, ending in "/"; empty for the root.
        files: those that are no images.
        dangling: links that lead nowhere, and have no file's ending.
    """

    root: Path
    place: str = ""
    images: list[str] = dataclasses.field(default_factory=list)
    files: list[str] = dataclasses.field(default_factory=list)
    dangling: list[str] = dataclasses.field(default_factory=list)
    folders: list[Self] = dataclasses.field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.root / self.place

    @property
    def name(self) -> str:
        return unicodedata.normalize("NFC", self.path.name)  # macOS stores accents apart from their letters.

    def walk(self) -> Iterator[Self]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_images(self) -> list[str]:
        """The images at any depth, ordered as a walk by name meets them."""
        return sorted((image for folder in self.walk() for image in folder.images), key=walking_order)

    def image_folders(self) -> list[Self]:
        """The subfolders that have an image at some depth."""
        return [folder for folder in self.folders if any(inner.images for inner in folder.walk())]


def walking_order(entry: str) -> str:
    """A sort key that compares paths folder by folder."""
    return entry.replace("/", "\0")


def scan(root: Path) -> Folder:
    """Lists a folder at every depth. Links are followed, unless they lead back to a folder above."""
    top = Folder(root)
    _fill(top, ())
    return top


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The given files, and the images at any depth in the given folders.

    Args:
        paths: files and folders.

    Example:
        >>> import cnnlab, PIL.Image
        >>> PIL.Image.new("L", (8, 8)).save("black.png")
        >>> [path.name for path in cnnlab.data.find_images(["."])]
        ['black.png']
    """
    found = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(path).expanduser()
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}.")
        images = [path / image for image in scan(path).all_images()] if path.is_dir() else [path]
        if not images:
            raise UsageError(f"The folder {path} holds no images.")
        found += images
    return found


def _fill(folder: Folder, above: tuple[Path, ...]) -> None:
    real = folder.path.resolve()
    if real in above:
        return
    if len(above) > MAX_DEPTH:
        raise UsageError(f"{folder.root} has folders more than {MAX_DEPTH} deep, which is the limit.")
    entries = _visible_entries(folder.path)
    is_run = any(entry.name in RUN_FILES for entry in entries)
    if is_run and above:
        return
    for entry in entries:
        place = folder.place + entry.name
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            if not (is_run and entry.name in RUN_FOLDERS):
                folder.folders.append(Folder(folder.root, f"{place}/"))
                _fill(folder.folders[-1], (*above, real))
        elif entry.name.lower().endswith(SUFFIXES):
            folder.images.append(place)
        elif Path(entry).is_file():
            (folder.images if _has_image_content(entry.path) else folder.files).append(place)
        elif entry.is_symlink() and not Path(entry).suffix[1:].isalpha():
            folder.dangling.append(place)


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if not e.name.startswith(".") and e.name not in SYSTEM_NAMES]
    except OSError as error:
        raise UsageError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)


def _has_image_content(path: str) -> bool:
    try:
        open_image(path).close()
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError:
        return False
    return True
