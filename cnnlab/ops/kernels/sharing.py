"""How convolutions are divided into items. A unit is a tile, or a pixel of the output."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.geometry import Geometry
from cnnlab.ops.kernels.launching import Work, even_part, launch, parts, unravel
from cnnlab.ops.kernels.products import LINE
from cnnlab.ops.kernels.values import Int, Pointer, Size
from cnnlab.ops.kernels.weights import Panels

ITEMS_PER_CORE = 8
MOST_GRADIENT_ITEMS = 32


class Shares(NamedTuple):
    """An item computes `columns` features of one group, for `share` of the units, `block` at a time.

    Each output is one item's, so the result does not depend on the division, which follows the cores.
    """

    units: Size
    block: Size
    share: Size
    columns: Size

    @classmethod
    def of(cls, units: int, most_in_block: int, panels: Panels) -> Shares:
        cores = host.cores()
        block = even_part(units, most_in_block, 6)
        blocks = parts(units, block) * panels.groups
        # A few blocks would leave cores idle, so their features are divided too.
        ways = cores // math.gcd(cores, blocks) if blocks < 4 * cores else 1
        share = block * max(1, blocks // (ITEMS_PER_CORE * cores))
        return cls(units, block, share, parts(panels.count, ways) * panels.width)

    def items(self, panels: Panels) -> int:
        return panels.groups * parts(self.units, self.share) * parts(panels.columns, self.columns)

    def locate(self, item: Int, panels: Panels) -> tuple[Int, tuple[Int, Int], tuple[Int, Int]]:
        """An item's group, its range of units, and its range of the group's features."""
        group, part, band = unravel(item, parts(self.units, self.share), parts(panels.columns, self.columns))
        start, column = part * self.share, band * self.columns
        units = start, (start + self.share).at_most(self.units)
        return group, units, (column, (column + self.columns).at_most(panels.columns))


class Piece(NamedTuple):
    """A range of units, so many channels and features, and where they start in x, in dy and in the result."""

    start: Int
    stop: Int
    channels: Int
    features: Int
    input: Int
    output: Int
    weights: Int


class Pieces(NamedTuple):
    """An item sums the gradient of `channels` x `features` weights a tap over `share` of the units.

    The division follows from the shapes alone, so the sums have the same bits on any number of cores.
    """

    units: Size
    block: Size
    share: Size
    channels: Size
    features: Size

    @classmethod
    def of(cls, shape: Geometry, units: int, block: int, most_channels: int, most_features: int) -> Pieces:
        high, wide = (
            even_part(shape.channels, most_channels, LINE),
            even_part(shape.features, most_features, LINE),
        )
        pieces = shape.groups * parts(shape.channels, high) * parts(shape.features, wide)
        # Each further part of the units costs a copy of the weights, so it has to be worth several blocks.
        wanted = min(MOST_GRADIENT_ITEMS // pieces, units // (8 * block))
        if wanted < 2 and pieces % 2 and pieces < 8 and units >= block:
            wanted = 2
        share = parts(units, max(1, wanted - wanted % 2))
        return cls(units, even_part(share, block), share, high, wide)

    def shape(self, shape: Geometry) -> tuple[int, ...]:
        """That of the result, which has one gradient for each part of the units."""
        return parts(self.units, self.share), *shape.kernel_shape

    def items(self, shape: Geometry) -> int:
        pieces = shape.groups * parts(shape.channels, self.channels) * parts(shape.features, self.features)
        return parts(self.units, self.share) * pieces

    def locate(self, item: Int, shape: Geometry) -> Piece:
        grid = parts(shape.channels, self.channels), parts(shape.features, self.features)
        part, group, row, column = unravel(item, shape.groups, *grid)
        start, channel, feature = part * self.share, row * self.channels, column * self.features
        output = group * shape.features + feature
        return Piece(
            start,
            (start + self.share).at_most(self.units),
            (shape.channels - channel).at_most(self.channels),
            (shape.features - feature).at_most(self.features),
            group * shape.channels + channel,
            output,
            (part * shape.taps * shape.channels + channel) * shape.output_pitch + output,
        )


class _Parts(NamedTuple):
    terms: Size
    length: Size
    share: Size = 4096


def add_parts(stacked: jax.Array) -> jax.Array:
    """The sum along the first axis, in order."""
    return add_parts_of_each([stacked])[0]


def add_parts_of_each(stacks: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """`add_parts` of arrays of one shape, in one call."""
    if all(len(stacked) == 1 for stacked in stacks):
        return [stacked.reshape(stacked.shape[1:]) for stacked in stacks]
    terms, *shape = stacks[0].shape
    sizes = _Parts(terms, math.prod(shape))
    work = Work(parts(sizes.length, sizes.share), len(stacks) * stacks[0].size / 4)
    return launch(_add_parts, work, sizes, stacks, [tuple(shape)] * len(stacks))


def _add_parts(code: Code, item: Int, _: Pointer, sizes: _Parts, *buffers: Pointer) -> None:
    first, count = item * sizes.share, len(buffers) // 2
    for stacked, total in zip(buffers[:count], buffers[count:], strict=True):
        for offset, mask in code.vectors((sizes.length - first).at_most(sizes.share)):
            result = Variable(code.vector(0))
            for part in code.range(0, sizes.terms):
                result.value += (stacked + (part * sizes.length + first + offset)).load(mask)
            (total + (first + offset)).store(result.value, mask)
