"""Stratified slices of a split that are the same in every call, and keep copies of an image together."""

import math

import numpy as np

from cnnlab.data.splits import Split

TEST_FRACTION = 0.2


def stratified(labels: np.ndarray, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The positions of `count` random examples with the classes in proportion, and those of the rest.

    The k-th of a class's n shuffled examples gets the priority (k + 1/2) / n, and the lowest priorities
    are chosen (Sainte-Laguë's apportionment). So a smaller choice is part of a larger one. The last
    example of each class is chosen only when no other is left.
    """
    shuffled = np.random.RandomState(seed).permutation(len(labels))  # NumPy keeps this stream frozen.
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    classes = labels[by_class]
    ranks = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[classes]
    priorities = (ranks + 0.5) / sizes[classes] + (ranks == sizes[classes] - 1)
    ranked = by_class[np.argsort(priorities, kind="stable")]
    return np.sort(ranked[:count]), np.sort(ranked[count:])


def spare(labels: np.ndarray) -> int:
    """How many examples can go before a class loses its last."""
    return len(labels) - len(np.unique(labels))


def divide(split: Split, count: int, seed: int, by_content: bool = True) -> tuple[Split, Split]:
    """The rest, and a stratified slice of `count` examples.

    With `by_content`, copies of an image go to one side, so the slice has only about that size.
    """
    if by_content and len(np.unique(split.hashes)) < len(split):
        is_chosen = _choose_with_copies(split, count, seed)
        chosen, rest = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
    else:
        chosen, rest = stratified(split.labels, count, seed)
    return split.take(rest), split.take(chosen)


def carve(whole: Split, seed: int = 0, by_content: bool = True) -> tuple[Split, Split]:
    """A training split, and a test split of a fifth of each class."""
    count = min(math.ceil(TEST_FRACTION * len(whole)), spare(whole.labels))
    return divide(whole, count, seed, by_content)


def without(split: Split, hashes: np.ndarray) -> Split:
    """The examples whose hash is none of these."""
    is_copy = np.isin(split.hashes, hashes)
    return split.take(np.flatnonzero(~is_copy)) if is_copy.any() else split


def _choose_with_copies(split: Split, count: int, seed: int) -> np.ndarray:
    """A mask: the first of each set of copies stands for all of them in a stratified choice."""
    firsts = np.sort(np.unique(split.hashes, return_index=True)[1])
    labels = split.labels[firsts]
    chosen, _ = stratified(labels, min(math.ceil(count * len(firsts) / len(split)), spare(labels)), seed)
    is_chosen = np.isin(split.hashes, split.hashes[firsts[chosen]])
    # Copies may have different labels, so a class can have gone along whole with those of others.
    for label in np.setdiff1d(split.labels, split.labels[~is_chosen]):
        is_chosen &= split.hashes != split.hashes[np.argmax(split.labels == label)]
    return is_chosen
