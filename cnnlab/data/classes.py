"""Matches classes by name, never by position."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from cnnlab.data.options import Options, spelled
from cnnlab.data.splits import Split
from cnnlab.errors import UsageError


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts "2" before "10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name


def merge_twins(names: Sequence[str], what: str, options: Options) -> tuple[tuple[str, ...], np.ndarray]:
    """One class for names that look alike, and each name's position among those classes.

    Names that differ in letter case need the option `case`, unless they are letters such as "A" and "a".
    """
    spellings: dict[str, str] = {}
    positions: dict[str, int] = {}
    merged = []
    for name in names:
        name = unicodedata.normalize("NFC", name)
        twin = spellings.setdefault(name.casefold(), name)
        if twin != name:
            case = options.choice("case", ("merge", "keep"))
            if case is None and len(name) > 1:
                raise UsageError(
                    f"{what} has the classes {twin!r} and {name!r}. If they are one, give "
                    f"{spelled('case', 'merge')}; if they are two, {spelled('case', 'keep')}."
                )
            if case == "merge":
                name = twin
        merged.append(positions.setdefault(name, len(positions)))
    return tuple(positions), np.array(merged, np.int32)


def is_among(name: str, names: Sequence[str]) -> bool:
    """Whether `match_classes` would find the name."""
    return any(_simplify(name) in map(_simplify, [known, *known.split(",")]) for known in names)


def match_classes(
    split: Split, names: Sequence[str], known_names: Sequence[str], known_ids: Sequence[str], what: str
) -> Split:
    """Relabels a split, whose labels index `names`, with positions in `known_names`.

    An exact name or id wins. Next come names that differ in case, separators ("Ankle_boot") or
    leading zeros, and last one of several synonyms ("tench" for "tench, Tinca tinca").
    `what` is the known classes' owner.
    """
    if tuple(names) == tuple(known_names):
        return split
    exact, loose, synonyms = (collections.defaultdict[str, set[int]](set) for _ in range(3))
    for position, known in [*enumerate(known_names), *enumerate(known_ids)]:
        exact[known].add(position)
        loose[_simplify(known)].add(position)
        for synonym in known.split(","):
            synonyms[_simplify(synonym)].add(position)
    positions = np.zeros(len(names), np.int32)
    for label in np.unique(split.labels):
        name = names[label]
        matches = exact[name] or loose[_simplify(name)] or synonyms[_simplify(name)]
        if len(matches) > 1:
            choices = " or ".join(repr((known_ids or known_names)[match]) for match in sorted(matches))
            raise UsageError(f"The class {name!r} fits several classes of {what}. Name it {choices}.")
        if not matches:
            examples = ", ".join(map(repr, known_names[:3]))
            raise UsageError(
                f"The class {name!r} is not among those of {what} ({examples}, ...), and classes are matched "
                f"by name. Rename or remove it.{suggestion(name, [*known_names, *known_ids])}"
            )
        (positions[label],) = matches
    return split.relabel(positions[split.labels])


def suggestion(name: str, choices: Sequence[str]) -> str:
    """A sentence with the nearest of choices that are too many to list, if one is near."""
    return "".join(f" Did you mean {nearest!r}?" for nearest in difflib.get_close_matches(name, choices, n=1))


def _simplify(name: str) -> str:
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return " ".join(re.split(r"[\s_/-]+", unicodedata.normalize("NFKC", name).casefold().strip()))
