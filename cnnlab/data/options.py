"""The options of `load_dataset`, each of which must have an effect."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from cnnlab.errors import UsageError, check_choice

# Each option, and what it applies to.
OPTIONS = {
    "labels": "cifar100",
    "seed": "data without a test split, from which one is carved",
    "flip": "any data set as it is loaded",
    "layout": "a folder or archive of image files",
    "files": "a folder or archive of tables or array files",
    "images": "the path of a label table",
    "label_column": "a table",
    "file_column": "a label table",
    "split_column": "a table",
    "shape": "a table of pixels",
    "transpose": "IDX files, tables of pixels and tfds: sets",
    "value_range": "images that are not stored in 8 bits",
    "case": "class names that differ only in letter case",
}


def spelled(name: str, value: object) -> str:
    """An option as the user types it."""
    return f"--data_option {name}={value}"


class Options:
    """The given options, and which of them a reader has asked for."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        for name in given:
            check_choice("data option", name, OPTIONS)
        self.given = dict(given)
        self._used: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        self._used.add(name)
        return self.given.get(name, default)

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        if (value := self.get(name)) is not None:
            check_choice(f"--data_option {name}", str(value), choices)
        return value

    def switch(self, name: str, default: bool) -> bool:
        value = str(self.get(name, default)).lower()
        check_choice(f"--data_option {name}", value, ("true", "false"))
        return value == "true"

    def numbers(self, name: str, counts: Collection[int], example: str) -> tuple[Any, ...] | None:
        if (values := self.get(name)) is None:
            return None
        if not (
            isinstance(values, tuple | list)
            and len(values) in counts
            and all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values)
        ):
            raise UsageError(f"{spelled(name, values)} must be of the form {name}={example}.")
        return tuple(values)

    def seed(self) -> int:
        seed = self.get("seed", 0)
        if not hasattr(seed, "__index__") or not 0 <= seed < 2**32:
            raise UsageError(f"{spelled('seed', seed)} must be a whole number from 0 to {2**32 - 1}.")
        return int(seed)

    def refuse_unused(self, source: object) -> None:
        for name, value in self.given.items():
            if name not in self._used:
                raise UsageError(
                    f"{spelled(name, value)} has no effect on {source}. It is for {OPTIONS[name]}."
                )
