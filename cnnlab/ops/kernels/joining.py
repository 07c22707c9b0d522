"""Joins maps along their channels."""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.launching import Work, launch, parts
from cnnlab.ops.kernels.values import Int, Pointer, Size

ITEM_FLOATS = 2**15
AHEAD = 1024  # How many floats ahead memory is fetched.


class _Sizes(NamedTuple):
    pixels: Size
    share: Size
    widths: tuple[Size, ...]


def concatenate(maps: Sequence[jax.Array]) -> jax.Array:
    widths, pixels = tuple(x.shape[-1] for x in maps), maps[0].size // maps[0].shape[-1]
    sizes = _Sizes(pixels, parts(ITEM_FLOATS, sum(widths)), widths)
    work = Work(items=parts(pixels, sizes.share), cycles=pixels * sum(widths) / 2)
    return launch(_concatenate, work, sizes, maps, [(*maps[0].shape[:-1], sum(widths))])[0]


def _concatenate(code: Code, item: Int, _: Pointer, sizes: _Sizes, *buffers: Pointer) -> None:
    *sources, joined = buffers
    first = item * sizes.share
    for pixel in code.range(first, (first + sizes.share).at_most(sizes.pixels)):
        target = joined + pixel * sum(sizes.widths)
        for x, width in zip(sources, sizes.widths, strict=True):
            source = x + pixel * width
            for channel, mask in code.vectors(width):
                for each in source, target:
                    (each + (channel + AHEAD)).prefetch()
                (target + channel).store((source + channel).load(mask), mask)
            target += width
