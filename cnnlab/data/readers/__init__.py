"""Readers of the forms in which data sets ship. Each finds labelled images, and decides nothing else."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from cnnlab.data.found import Found
from cnnlab.data.listing import SUFFIXES, scan
from cnnlab.data.options import Options, spelled
from cnnlab.data.readers import archives
from cnnlab.data.readers.array_files import FORMS, kind_of, read_array_folder, read_files
from cnnlab.data.readers.image_files import gather, read_image_folder
from cnnlab.data.readers.image_index import ImageIndex
from cnnlab.data.readers.label_tables import read_label_table
from cnnlab.data.readers.tables import TABLE_ENDINGS
from cnnlab.errors import UsageError

MAX_ILLUSTRATIONS = 10


def read_path(path: Path, options: Options, cache: Path, known: Sequence[str] = ()) -> Found:
    """The labelled images of a folder or file. A folder named as a `known` class is that class."""
    try:
        found = (
            _read_folder(path, options, cache, known)
            if path.is_dir()
            else _read_file(path, options, cache, known)
        )
    except MemoryError:
        raise UsageError(
            f"{path} does not fit in memory. Save the images as files in class folders, which are streamed."
        ) from None
    if not found.parts:
        raise UsageError(f"{path} has no labels. To classify unlabelled images, use predict.")
    return found


def _read_folder(path: Path, options: Options, cache: Path, known: Sequence[str]) -> Found:
    top = scan(path)
    # A picture or two beside the data illustrates it, as on Kaggle and the hub.
    image_folders = [folder for folder in top.walk() if folder.images]
    count = sum(len(folder.images) for folder in image_folders)
    is_illustrated = len(image_folders) == 1 and count <= MAX_ILLUSTRATIONS
    if not count or (is_illustrated and any(kind_of(path / file) for f in top.walk() for file in f.files)):
        return read_array_folder(top, options, cache)
    return read_image_folder(top, options, known)


def _read_file(path: Path, options: Options, cache: Path, known: Sequence[str]) -> Found:
    name = path.name.lower()
    if name.endswith(archives.ENDINGS):
        folder = archives.unpack(path, cache)
        try:
            return _read_folder(folder, options, cache, known)
        except UsageError as error:
            raise UsageError(str(error).replace(str(folder), str(path))) from None
    if kind := kind_of(path):
        return read_files(kind, [path], options, cache)
    if name.endswith(TABLE_ENDINGS):
        return _read_table(path, options)
    if zipfile.is_zipfile(path) and not name.endswith((".xlsx", ".ods", ".pt", ".pth")):
        return read_files(".npz", [path], options, cache)
    what = "one image, not a data set" if name.endswith(SUFFIXES) else "in a format that is not read"
    raise UsageError(f"{path} is {what}. cnnlab reads {FORMS}.")


def _read_table(path: Path, options: Options) -> Found:
    folder = Path(str(options.get("images", path.parent))).expanduser()
    top = scan(folder)
    table = read_label_table(path, path.name, ImageIndex(top), options, {})
    if table is None:
        raise UsageError(
            f"{path} needs a column that names images in {folder} and a column of labels, or a label and "
            f"a column for each pixel. If the images are elsewhere, give {spelled('images', 'FOLDER')}."
        )
    found = gather(top, table.examples, [table])
    if len(found.parts) == 1:
        found.parts = {"train": found.parts.popitem()[1]}
    return found
