"""One pass over maps, with numbers and sums for each channel: all that batch normalisation needs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.launching import Work, launch, parts
from cnnlab.ops.kernels.sharing import add_parts
from cnnlab.ops.kernels.values import Int, Pointer, Size

MOST_ITEMS = 32  # It fixes the order of the sums, so it does not follow the cores.
FEWEST_FLOATS = 2**14  # Of an item.
AHEAD = 1024  # How many floats ahead memory is fetched.


class Formula(NamedTuple):
    """`function` takes pixels of `maps` maps, and then numbers for each channel.

    It gives the pixels of `outputs` maps, and then `sums` terms, each to be summed for its channel.
    """

    function: Callable[..., Sequence[Any]]
    maps: int
    outputs: int = 0
    sums: int = 0


class _Sizes(NamedTuple):
    pixels: Size
    channels: Size
    share: Size
    block: Size


def evaluate(formula: Formula, *arrays: jax.Array) -> list[jax.Array]:
    shape, size = arrays[0].shape, arrays[0].size
    pixels, channels = size // shape[-1], shape[-1]
    share = parts(pixels, min(MOST_ITEMS, parts(size, FEWEST_FLOATS)))
    items, sizes = parts(pixels, share), _Sizes(pixels, channels, share, max(4, min(16, 512 // channels)))
    outputs = [shape] * formula.outputs + [(items, formula.sums, channels)] * min(formula.sums, 1)
    work = Work(items, size * (formula.maps + formula.outputs) / 4, formula.sums * (channels + 16))
    results = launch(_channelwise, work, sizes, arrays, outputs, formula=formula)
    return [*results[: formula.outputs], *(add_parts(results[-1]) if formula.sums else ())]


def _channelwise(
    code: Code, item: Int, totals: Pointer, sizes: _Sizes, *buffers: Pointer, formula: Formula
) -> None:
    first_output = len(buffers) - formula.outputs - min(formula.sums, 1)
    sources, numbers = buffers[: formula.maps], buffers[formula.maps : first_output]
    targets = buffers[first_output : first_output + formula.outputs]
    channels, start = sizes.channels, item * sizes.share
    pitch, ahead = parts(channels, code.lanes) * code.lanes, (sizes.block * channels).at_least(AHEAD)
    code.clear(totals, formula.sums * pitch)
    for first, count in code.blocks(start, (start + sizes.share).at_most(sizes.pixels), sizes.block):
        for channel, mask in code.vectors(channels):
            constants = [(each + channel).load(mask) for each in numbers]
            sums = [Variable(code.vector(0)) for _ in range(formula.sums)]
            for place in code.range(first * channels + channel, (first + count) * channels, channels):
                for each in *sources, *targets:
                    (each + (place + ahead)).prefetch()
                results = formula.function(*((each + place).load(mask) for each in sources), *constants)
                for target, value in zip(targets, results, strict=False):
                    (target + place).store(value, mask)
                for total, term in zip(sums, results[formula.outputs :], strict=True):
                    total.value += term
            for index, total in enumerate(sums):
                slot = totals + (index * pitch + channel)
                slot.store(slot.load() + total.value)
    for index in range(formula.sums):
        row = buffers[-1] + (item * formula.sums + index) * channels
        for channel, mask in code.vectors(channels):
            (row + channel).store((totals + (index * pitch + channel)).load(), mask)
