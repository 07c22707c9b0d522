"""Finds the image that a table's cell names."""

import functools
import re
import unicodedata

from cnnlab.data.listing import SUFFIXES, Folder
from cnnlab.data.readers.split_names import parts_of_folders


class ImageIndex:
    """The images of a scan by the end of their path, with or without the file's ending.

    Only what the scan found can be named, so a table cannot reach outside its folder.
    """

    def __init__(self, top: Folder) -> None:
        self.top = top
        self._by_depth: dict[int, dict[str, list[str]]] = {}

    def matches(self, cell: str) -> list[str]:
        """The images that a cell may mean. Folders that are not in the scan may come first in it."""
        path = _normal(cell).replace("\\", "/")
        steps = [step for step in _without_ending(path).split("/") if step not in ("", ".")]
        while len(steps) > 1 and steps[0] not in self._folder_names:
            del steps[0]
        if not steps or len(steps) > self._depth:
            return []
        images = self._with_depth(len(steps)).get("/".join(steps), [])
        if not images and (number := re.fullmatch(r"(\d+)\.0+", path)):  # A spreadsheet's way with an id.
            return self.matches(number[1])
        if len(images) > 1:
            name = cell.replace("\\", "/").rpartition("/")[2]
            return [image for image in images if image.rpartition("/")[2] == name] or images
        return images

    def part_of(self, image: str) -> str | None:
        """The split in whose folder an image lies."""
        return self._parts[image[: image.rfind("/") + 1]]

    @functools.cached_property
    def _parts(self) -> dict[str, str | None]:
        parts: dict[str, str | None] = {self.top.place: None}
        for folder in self.top.walk():
            inner = folder.image_folders()
            named = parts_of_folders([child.name for child in inner])
            if len(named) < len(inner) and len(set(named.values())) < 2:  # A class such as "train".
                named = {}
            for child in folder.folders:
                parts[child.place] = parts[folder.place] or named.get(child.name)
        return parts

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {_normal(folder.name) for folder in self.top.walk() if folder is not self.top}

    @functools.cached_property
    def _depth(self) -> int:
        return 1 + max(folder.place.count("/") for folder in self.top.walk())

    def _with_depth(self, depth: int) -> dict[str, list[str]]:
        if depth not in self._by_depth:
            images = self._by_depth[depth] = {}
            for folder in self.top.walk():
                for image in folder.images:
                    key = "/".join(_without_ending(_normal(image)).split("/")[-depth:])
                    images.setdefault(key, []).append(image)
        return self._by_depth[depth]


def _normal(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _without_ending(path: str) -> str:
    return path.rpartition(".")[0] if path.endswith(SUFFIXES) else path
