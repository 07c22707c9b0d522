"""From what a reader found to splits: broken files, twin classes and the pixel range, for the whole set."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cnnlab.data.classes import merge_twins
from cnnlab.data.deep import DeepSplit
from cnnlab.data.found import Found, LeftOut, Part, check_losses, some
from cnnlab.data.options import Options, spelled
from cnnlab.data.ranges import PixelRange, out_of_range, range_of_set
from cnnlab.data.splits import ArraySplit, LazySplit, Split
from cnnlab.data.survey import BROKEN, BYTES, FLOATS, Surveyed
from cnnlab.errors import UsageError


@dataclasses.dataclass(frozen=True, eq=False)
class Settled:
    """Each split with the class names that its labels index, the set's pixel range, and the broken files."""

    splits: dict[str, tuple[tuple[str, ...], Split]]
    pixel_range: PixelRange
    broken: list[LeftOut]


def settle(
    found: Found,
    name: str,
    options: Options,
    cache: Path,
    only: Collection[str] | None = None,
    pixel_range: PixelRange = "auto",
) -> Settled:
    """Decodes the parts, or `only` some of them. Their range is inferred if `pixel_range` is "auto"."""
    parts = {key: part for key, part in found.parts.items() if only is None or key in only}
    sources = {
        key: part.images
        if isinstance(part.images, np.ndarray)
        else Surveyed.of(part.images, cache, part.transposed)
        for key, part in parts.items()
    }
    total = sum(len(part.labels) for part in found.parts.values())
    broken = _broken([source for source in sources.values() if isinstance(source, Surveyed)], total, name)
    pixel_range = _choose_range(list(sources.values()), name, options, pixel_range)
    splits = {key: _split(part, sources[key], pixel_range, name, options) for key, part in parts.items()}
    return Settled(splits, pixel_range, broken)


def _broken(sources: list[Surveyed], total: int, name: str) -> list[LeftOut]:
    broken = [(s, int(index)) for s in sources for index in np.flatnonzero(s.facts["kind"] == BROKEN)]
    names = [source.store.name(index) for source, index in broken]

    def details() -> str:
        source, index = broken[0]
        return f"{some(names, 10)}.\n{source.problem(index)}"

    check_losses(len(broken), total, f"images of {name} cannot be read", details)
    return [LeftOut.of("that cannot be read", names)] if broken else []


def _choose_range(
    sources: list[np.ndarray | Surveyed], name: str, options: Options, given: PixelRange
) -> PixelRange:
    extremes = [_extremes(source) for source in sources]
    lows, highs, are_floats = (np.concatenate(column) for column in zip(*extremes, strict=True))
    if not len(lows):
        return given
    if not (np.isfinite(lows).all() and np.isfinite(highs).all()):
        raise out_of_range(name, lows.min(), highs.max())
    if asked := options.numbers("value_range", [2], "BLACK,WHITE"):
        kind = float if are_floats.all() else int
        black, white = kind(asked[0]), kind(asked[1])
        if black >= white:
            raise UsageError(f"{spelled('value_range', asked)} must rise from black to white.")
        if given not in ("auto", (black, white)):
            raise UsageError(f"{spelled('value_range', asked)} has no effect: the model has its own range.")
        return black, white
    if given != "auto":
        return given
    inferred = range_of_set(lows, highs, are_floats)
    if inferred[0] < 0 and are_floats.all() and isinstance(sources[0], np.ndarray):  # Probably normalised.
        advice = (
            f" Or say what is black and white: {spelled('value_range', f'{inferred[0]:g},{inferred[1]:g}')}."
        )
        raise out_of_range(name, lows.min(), highs.max(), advice)
    return inferred


def _extremes(source: np.ndarray | Surveyed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each image that is not in 8 bits: the least and greatest value, and whether they are floats."""
    if isinstance(source, Surveyed):
        facts = source.facts[source.facts["kind"] > BYTES]
        return facts["low"], facts["high"], facts["kind"] == FLOATS
    deep = source[:0] if source.dtype == np.uint8 else source
    lows, highs = deep.min(axis=(1, 2, 3)).astype(float), deep.max(axis=(1, 2, 3)).astype(float)
    return lows, highs, np.full(len(deep), source.dtype.kind in "fb")


def _split(
    part: Part, source: np.ndarray | Surveyed, pixel_range: PixelRange, name: str, options: Options
) -> tuple[tuple[str, ...], Split]:
    split: Split
    if isinstance(source, Surveyed):
        whole = LazySplit.over(source.with_range(pixel_range), part.labels)
        split = whole.take(np.flatnonzero(source.facts["kind"] != BROKEN))
    elif source.dtype == np.uint8:
        split = ArraySplit(source, part.labels)
    else:
        split = DeepSplit.of(source, part.labels, pixel_range)
    if part.listed:
        return part.class_names, split
    present, labels = np.unique(split.labels, return_inverse=True)
    names, merged = merge_twins([part.class_names[label] for label in present], name, options)
    return names, split.relabel(merged[labels])
