"""Lays a kernel's weights out in the order in which the products read them."""

from typing import NamedTuple

import jax

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.launching import Work, launch, parts, unravel
from cnnlab.ops.kernels.products import LINE, Rows, panel_width
from cnnlab.ops.kernels.transforms import Scheme, matrices, transform
from cnnlab.ops.kernels.values import Int, Pointer, Size


class Panels(NamedTuple):
    """For each group, panel and point, a matrix of `depth` rows and `width` of the group's `columns`."""

    groups: Size
    points: Size
    depth: Size
    columns: Size
    width: Size

    @classmethod
    def of(cls, groups: int, points: int, depth: int, columns: int) -> Panels:
        return cls(groups, points, depth, columns, panel_width(columns))

    @property
    def count(self) -> Size:
        """The panels of a group."""
        return parts(self.columns, self.width)

    @property
    def plane(self) -> Size:
        """The floats from one matrix to the next. A spare line keeps them apart in the cache."""
        return self.depth * self.width + LINE

    @property
    def size(self) -> Size:
        return self.groups * self.count * self.points * self.plane

    def first(self, weights: Pointer, group: Size, column: Int) -> Pointer:
        """The first matrix of the panel that starts at this column."""
        return weights + (group * self.count + column // self.width) * self.points * self.plane


def pack(kernel: jax.Array, panels: Panels, scheme: Scheme, is_backward: bool) -> jax.Array:
    """The panels of a kernel of [taps, depth, groups * columns].

    For the way back the kernel is [taps, columns, groups * depth], and its taps are reversed.
    """
    lanes = host.target().lanes
    work = Work(panels.groups * parts(panels.depth, lanes), panels.size / 2, scheme.window**2 * lanes**2)
    return launch(_pack, work, panels, [kernel], [(panels.size,)], scheme=scheme, is_backward=is_backward)[0]


def _pack(
    code: Code,
    item: Int,
    scratch: Pointer,
    panels: Panels,
    kernel: Pointer,
    packed: Pointer,
    *,
    scheme: Scheme,
    is_backward: bool,
) -> None:
    """An item is as many rows of a group as a vector has lanes."""
    lanes, taps = code.lanes, scheme.window**2
    group, band = unravel(item, parts(panels.depth, lanes))
    top, tap_size = band * lanes, panels.depth * panels.columns * panels.groups
    rows = (panels.depth - top).at_most(lanes)
    for column in code.range(0, panels.columns, lanes):
        columns = (panels.columns - column).at_most(lanes)
        if is_backward:
            stored = Rows(kernel + group * panels.depth, panels.groups * panels.depth)
            for tap in code.range(0, taps):
                square = Rows(stored.at(column, top) + tap * tap_size, stored.pitch)
                call(code, _transpose, scratch + (tap * -1 + taps - 1) * lanes**2, square, columns, rows)
            source, tap_step = Rows(scratch, lanes), lanes**2
        else:
            stored = Rows(kernel + group * panels.columns, panels.groups * panels.columns)
            source, tap_step = Rows(stored.at(top, column), stored.pitch), tap_size
        target = Rows(panels.first(packed, group, column) + column % panels.width, panels.width)
        mask, side = code.mask(columns), range(scheme.window)
        for row in code.range(0, rows):
            first, place = source.at(row), target.at(top + row)
            tile = ([(first + (i * scheme.window + j) * tap_step).load(mask) for j in side] for i in side)
            for i, j, value in transform(matrices(scheme)[1], tile):
                (place + (i * scheme.span + j) * panels.plane).store(value)


def _transpose(code: Code, target: Pointer, source: Rows, rows: Int, columns: Int) -> None:
    """Writes a whole square of vectors, whose lanes from `rows` on mean nothing."""
    mask, half = code.mask(columns), code.lanes // 2
    vectors = [source.at((rows - 1).at_most(i)).load(mask) for i in range(code.lanes)]
    for _ in range(half.bit_length()):
        vectors = [mixed for i in range(half) for mixed in vectors[i].interleave(vectors[i + half])]
    for i, vector in enumerate(vectors):
        (target + i * code.lanes).store(vector)
