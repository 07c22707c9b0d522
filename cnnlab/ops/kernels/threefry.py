"""Threefry-2x32 (Salmon et al., 2011), the hash behind JAX's random numbers, of consecutive counters."""

from typing import NamedTuple

import jax

from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.launching import Work, launch, parts
from cnnlab.ops.kernels.values import Indices, Int, Int32, Pointer, Size

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = 0x1BD11BDA


class _Sizes(NamedTuple):
    length: Size
    share: Size = 4096


def hashes(key: jax.Array, first: jax.Array, length: int, is_folded: bool) -> jax.Array:
    """The two words for each of `length` counters from `first`; or with `is_folded`, their exclusive or."""
    sizes = _Sizes(length)
    work, shape = Work(parts(length, sizes.share), 3 * length), (length,) if is_folded else (length, 2)
    return launch(_threefry, work, sizes, [key, first], [shape], is_folded=is_folded)[0]


def _threefry(
    code: Code,
    item: Int,
    _: Pointer,
    sizes: _Sizes,
    key: Pointer,
    first: Pointer,
    out: Pointer,
    *,
    is_folded: bool,
) -> None:
    keys = [code.splat(Indices, (key + word).read(Int32)) for word in (0, 1)]
    keys.append(keys[0] ^ keys[1] ^ code.indices(PARITY))
    stop = ((item + 1) * sizes.share).at_most(sizes.length)
    for index in code.range(item * sizes.share, stop, code.lanes):
        high, low = keys[0], keys[1] + code.lane_numbers(first.read(Int32).widen() + index)
        for turn in range(1, 6):
            for places in ROTATIONS[(turn - 1) % 2]:
                high += low
                low = low.rotated_left(places) ^ high
            high, low = high + keys[turn % 3], low + keys[(turn + 1) % 3] + code.indices(turn)
        if is_folded:
            (out + index).store((high ^ low).as_floats(), code.mask(stop, index))
        else:
            for half, words in enumerate(high.as_floats().interleave(low.as_floats())):
                offset = 2 * index + half * code.lanes
                (out + offset).store(words, code.mask(2 * stop, offset))
