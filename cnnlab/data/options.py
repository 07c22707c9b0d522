"""The options of `load_dataset`, each of which must have an effect."""

from collections.abc import Mapping
from typing import Any

from cnnlab.errors import UsageError, check_choice

# Each option, and what it applies to.
OPTIONS = {
    "labels": "cifar100",
    "seed": "data without a test split, from which one is carved",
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

    def seed(self) -> int:
        seed = self.get("seed", 0)
        if not hasattr(seed, "__index__") or not 0 <= seed < 2**32:
            raise UsageError(f"{spelled('seed', seed)} must be a whole number from 0 to {2**32 - 1}.")
        return int(seed)

    def refuse_unused(self, source: object) -> None:
        for name, value in self.given.items():
            if name not in self._used:
                raise UsageError(
                    f"{spelled(name, value)} has no effect on {source}. Only {OPTIONS[name]} can take it."
                )
