"""Which examples each training step sees: a pure function of the seed, so any run can resume anywhere."""

import functools

import numpy as np

from cnnlab.errors import UsageError, check_choice

ORDERS = ("shuffle", "fixed")


def batch_indices(
    size: int, batch_size: int, seed: int, start: int, count: int, order: str = "shuffle"
) -> np.ndarray:
    """The positions of the examples in each of several steps, as int32 [count, batch_size].

    Epochs follow each other without a gap, so a batch may span two and no example is dropped.

    Args:
        size: the number of examples in the split.
        batch_size: the examples in a step.
        seed: sets the order.
        start: the first step.
        count: the number of steps.
        order: "shuffle" draws a new order for each epoch; "fixed" repeats the first, as LeNet-5's did.

    Example:
        >>> import cnnlab
        >>> steps = cnnlab.data.batch_indices(6, batch_size=3, seed=0, start=0, count=2)
        >>> steps.shape, sorted(steps.ravel().tolist())
        ((2, 3), [0, 1, 2, 3, 4, 5])
    """
    check_choice("order", order, ORDERS)
    if min(size, batch_size) < 1 or min(seed, start, count) < 0:
        raise UsageError(
            f"Cannot draw batches of {batch_size} from {size} examples with seed {seed}: "
            "sizes must be positive, and the seed and steps not negative."
        )
    indices = np.empty(count * batch_size, np.int32)
    filled = 0
    while filled < len(indices):
        epoch, offset = divmod(int(start) * batch_size + filled, size)
        piece = _permutation(size, int(seed), epoch if order == "shuffle" else 0)
        piece = piece[offset : offset + len(indices) - filled]
        indices[filled : filled + len(piece)] = piece
        filled += len(piece)
    return indices.reshape(count, batch_size)


def alternating_flips(indices: np.ndarray, size: int, seed: int, start: int) -> np.ndarray:
    """Which of the examples that `batch_indices` gave from step `start` are mirrored.

    In the first epoch a random half is. Each later epoch mirrors those that the one before did not.
    """
    places = int(start) * indices.shape[1] + np.arange(indices.size).reshape(indices.shape)
    return (_first_flips(size, int(seed))[indices] + places // size) % 2 == 1


@functools.lru_cache(maxsize=16)
def _first_flips(size: int, seed: int) -> np.ndarray:
    return np.random.RandomState(np.random.PCG64([seed, 0, 1])).randint(2, size=size, dtype=np.int8)


@functools.lru_cache(maxsize=4)
def _permutation(size: int, seed: int, epoch: int) -> np.ndarray:
    # RandomState's shuffle, unlike Generator's, is the same in every NumPy release.
    return np.random.RandomState(np.random.PCG64([seed, epoch])).permutation(size).astype(np.int32)
