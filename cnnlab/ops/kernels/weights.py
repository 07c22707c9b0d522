"""Lays a kernel's weights out in the order in which the products read them."""

from typing import NamedTuple

import jax

from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.launching import Work, launch, parts, unravel
from cnnlab.ops.kernels.products import LINE, Rows, panel_width
from cnnlab.ops.kernels.transforms import Scheme, matrices, transform
from cnnlab.ops.kernels.values import Int, Pointer, Size

BAND = 128  # The rows of an item.
ROWS_AHEAD = 2  # How far ahead memory is fetched.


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
    bands = parts(panels.depth, BAND)
    work = Work(panels.groups * panels.count * bands, panels.size / 2, scheme.window**2 * LINE * panels.width)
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
    """An item is a band of a panel's rows, which it writes in order."""
    lanes, taps, side = code.lanes, scheme.window**2, range(scheme.window)
    group, panel, band = unravel(item, panels.count, parts(panels.depth, BAND))
    left, tap_size = panel * panels.width, panels.depth * panels.columns * panels.groups
    width, target = (
        (panels.columns - left).at_most(panels.width),
        Rows(panels.first(packed, group, left), panels.width),
    )
    for top, rows in code.blocks(band * BAND, ((band + 1) * BAND).at_most(panels.depth), lanes):
        if is_backward:
            stored = Rows(kernel + group * panels.depth, panels.groups * panels.depth)
            source, tap_step = Rows(scratch, panels.width), lanes * panels.width
            for tap in code.range(0, taps):
                for column, columns in code.blocks(0, width, lanes):
                    square = Rows(stored.at(left + column, top) + tap * tap_size, stored.pitch)
                    turned = Rows(scratch + ((tap * -1 + taps - 1) * tap_step + column), source.pitch)
                    call(code, _transpose, turned, square, columns, rows)
        else:
            stored = Rows(kernel + group * panels.columns, panels.groups * panels.columns)
            source, tap_step = Rows(stored.at(top, left), stored.pitch), tap_size
        for row in code.range(0, rows):
            for column in code.range(0, width, lanes):
                first, place, mask = (
                    source.at(row, column),
                    target.at(top + row, column),
                    code.mask(width, column),
                )
                if not is_backward:
                    for number in range(taps):
                        (first + (number * tap_step + ROWS_AHEAD * source.pitch)).prefetch()
                tile = ([(first + (i * scheme.window + j) * tap_step).load(mask) for j in side] for i in side)
                for i, j, value in transform(matrices(scheme)[1], tile):
                    point = place + (i * scheme.span + j) * panels.plane
                    point.store(value)
                    (point + ROWS_AHEAD * panels.width).prefetch()


def _transpose(code: Code, target: Rows, source: Rows, rows: Int, columns: Int) -> None:
    """Writes a whole square of vectors, whose lanes from `rows` on mean nothing."""
    mask, half = code.mask(columns), code.lanes // 2
    vectors = [source.at((rows - 1).at_most(i)).load(mask) for i in range(code.lanes)]
    for i in range(code.lanes):
        source.at(i, LINE).prefetch()
    for _ in range(half.bit_length()):
        vectors = [mixed for i in range(half) for mixed in vectors[i].interleave(vectors[i + half])]
    for i, vector in enumerate(vectors):
        target.at(i).store(vector)
