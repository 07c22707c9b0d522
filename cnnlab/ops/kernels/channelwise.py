"""One pass over maps, with numbers and sums for each channel: all that batch normalisation needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.launching import Work, launch, parts, round_up
from cnnlab.ops.kernels.products import Rows
from cnnlab.ops.kernels.sharing import add_parts_of_each
from cnnlab.ops.kernels.values import Int, Pointer, Size

MOST_ITEMS = 32  # It fixes the order of the sums, so it does not follow the cores.
FEWEST_FLOATS = 2**14  # Of an item.
LONGEST_ROW = 1024  # Of several pixels, in floats.
AHEAD = 1024  # How many floats ahead memory is fetched.


def _as_they_are(*numbers: Any) -> Sequence[Any]:
    return numbers


class Formula(NamedTuple):
    """`function` takes pixels of `maps` maps, and then constants for each channel.

    It gives the pixels of `outputs` maps, and then `sums` terms, each to be summed for its channel.
    `constants` makes the constants from the numbers that are given for each channel, and no more than those.
    Maps after the first may have further channels, which are not read.
    `in_place` spares a pass over memory, if nothing reads the first of the maps afterwards.
    """

    function: Callable[..., Sequence[Any]]
    maps: int
    outputs: int = 0
    sums: int = 0
    constants: Callable[..., Sequence[Any]] = _as_they_are
    in_place: bool = False


class _Sizes(NamedTuple):
    """The maps are cut into `rows` of `width` floats: so many pixels that they fill whole vectors."""

    channels: Size
    rows: Size
    width: Size
    share: Size
    block: Size
    pitches: tuple[Size, ...]  # From row to row, in each of the maps that are read.


def evaluate(formula: Formula, *arrays: jax.Array) -> list[jax.Array]:
    shape, size, lanes = arrays[0].shape, arrays[0].size, host.target().lanes
    channels = shape[-1]
    width = channels * math.gcd(size // channels, lanes // math.gcd(channels, lanes))
    maps = arrays[: formula.maps]
    if width > LONGEST_ROW or any(x.shape != shape for x in maps):
        width = channels
    rows = size // width
    share = parts(rows, min(MOST_ITEMS, parts(size, FEWEST_FLOATS)))
    items, block = parts(rows, share), max(4, min(16, 512 // width))
    sizes = _Sizes(channels, rows, width, share, block, tuple(x.size // rows for x in maps))
    outputs = [shape] * formula.outputs + [(items, channels)] * formula.sums
    scratch = (formula.sums + len(arrays) - formula.maps) * round_up(width, lanes)
    work = Work(items, size * (formula.maps + formula.outputs) / 4, scratch, formula.in_place)
    results = launch(_channelwise, work, sizes, arrays, outputs, formula=formula)
    return [*results[: formula.outputs], *add_parts_of_each(results[formula.outputs :])]


def _channelwise(
    code: Code, item: Int, scratch: Pointer, sizes: _Sizes, *buffers: Pointer, formula: Formula
) -> None:
    first_sum = len(buffers) - formula.sums
    first_output = first_sum - formula.outputs
    sources, numbers = buffers[: formula.maps], buffers[formula.maps : first_output]
    targets, channels, width = buffers[first_output:first_sum], sizes.channels, sizes.width
    totals = Rows(scratch, round_up(width, code.lanes))
    table = Rows(totals.at(formula.sums), totals.pitch)
    code.clear(totals.data, formula.sums * totals.pitch)
    for channel, mask in code.vectors(channels):
        constants = formula.constants(*((each + channel).load(mask) for each in numbers))
        assert len(constants) <= len(numbers)
        for pixel in code.range(0, width, channels):
            for index, constant in enumerate(constants):
                table.at(index, pixel + channel).store(constant, mask)

    start = item * sizes.share
    ahead = (sizes.block * width).at_least(AHEAD)
    for first, count in code.blocks(start, (start + sizes.share).at_most(sizes.rows), sizes.block):
        for column, mask in code.vectors(width):
            constants = [table.at(index, column).load(mask) for index in range(len(constants))]
            sums = [Variable(code.vector(0)) for _ in range(formula.sums)]
            for row in code.range(first, first + count):
                read = [Rows(*each).at(row, column) for each in zip(sources, sizes.pitches, strict=True)]
                written = [Rows(each, width).at(row, column) for each in targets]
                for place in *read, *written:
                    (place + ahead).prefetch()
                results = formula.function(*(place.load(mask) for place in read), *constants)
                for place, value in zip(written, results, strict=False):
                    place.store(value, mask)
                for total, term in zip(sums, results[formula.outputs :], strict=True):
                    total.value += term
            for index, total in enumerate(sums):
                slot = totals.at(index, column)
                slot.store(slot.load() + total.value)

    for index, result in enumerate(buffers[first_sum:]):
        for channel, mask in code.vectors(channels):
            total = Variable(code.vector(0))
            for pixel in code.range(0, width, channels):
                total.value += totals.at(index, pixel + channel).load(mask)
            Rows(result, channels).at(item, channel).store(total.value, mask)
