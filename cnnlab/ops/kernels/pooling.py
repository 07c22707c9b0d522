"""The largest value or the sum of each window, and their gradients. Every window must touch the map."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator

import jax

from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.geometry import Axis, Geometry
from cnnlab.ops.kernels.launching import Work, launch, unravel
from cnnlab.ops.kernels.values import Int, Mask, Pointer, Size, Vector

MOST_TAPS = 25  # Of a max-pool, whose window is unrolled.
AHEAD = 512  # How many floats ahead memory is fetched.


def _cycles(shape: Geometry) -> float:
    return shape.pixels * shape.taps * max(shape.channels, 16) / 4


def max_pool(shape: Geometry, x: jax.Array) -> jax.Array:
    work, window = Work(shape.images * _bands(shape), _cycles(shape)), shape.kernel_shape[:2]
    return launch(_max_pool, work, (shape, _bands(shape)), [x], [shape.output_shape], window=window)[0]


def max_pool_gradient(shape: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    """Of equal values the first gets the gradient, as in `lax`."""
    work = Work(shape.images, 2 * _cycles(shape))
    constants = {"window": shape.kernel_shape[:2], "tiles": _tiles(shape)}
    return launch(_max_pool_gradient, work, shape, [x, dy], [shape.input_shape], **constants)[0]


def sum_pool(shape: Geometry, x: jax.Array) -> jax.Array:
    work, sizes = Work(shape.images * _bands(shape), _cycles(shape)), (shape, _bands(shape))
    if _are_pairs(shape):
        return launch(_sum_of_pairs, work, sizes, [x], [shape.output_shape])[0]
    return launch(_sum_pool, work, sizes, [x], [shape.output_shape])[0]


def sum_pool_gradient(shape: Geometry, dy: jax.Array) -> jax.Array:
    kernel = _sum_of_pairs_gradient if _are_pairs(shape) else _sum_pool_gradient
    return launch(kernel, Work(shape.images, 2 * _cycles(shape)), shape, [dy], [shape.input_shape])[0]


def _tiles(shape: Geometry) -> bool:
    """Whether the windows lie side by side inside the map. They may leave some of it over at the ends."""
    axes = shape.rows, shape.columns
    return all(a.before == 0 and a.window == a.stride and a.outputs * a.stride <= a.size for a in axes)


def _are_pairs(shape: Geometry) -> bool:
    """Whether the windows are 2x2 tiles, as those of most sums are."""
    return _tiles(shape) and shape.kernel_shape[:2] == (2, 2)


def _bands(shape: Geometry) -> int:
    """Into how many items the rows of an image are divided."""
    return min(shape.rows.outputs, max(1, 8 // shape.images))


def _outputs(code: Code, shape: Geometry, item: Int, bands: Int) -> Iterator[tuple[Int, Int, Int, Int]]:
    """Loops over an item's outputs, and gives the image, the row, the column and the offset of each."""
    image, band = unravel(item, bands)
    high, wide = shape.rows.outputs, shape.columns.outputs
    for row in code.range(band * high // bands, (band + 1) * high // bands):
        for column in code.range(0, wide):
            yield image, row, column, ((image * high + row) * wide + column) * shape.channels


def _pixel(shape: Geometry, image: Int, row: Int, column: Size) -> Int:
    return ((image * shape.rows.size + row) * shape.columns.size + column) * shape.channels


def _taps(shape: Geometry, image: Int, row: Int, column: Int, window: tuple[int, int]) -> list[Int]:
    """The offsets of a window's pixels. For one in the padding the nearest in the map stands in."""

    def places(axis: Axis, output: Int, count: int) -> list[Int]:
        return [
            (output * axis.stride - axis.before + i).at_least(0).at_most(axis.size - 1) for i in range(count)
        ]

    starts = [_pixel(shape, image, i, 0) for i in places(shape.rows, row, window[0])]
    offsets = [j * shape.channels for j in places(shape.columns, column, window[1])]
    return [start + offset for start in starts for offset in offsets]


def _inside(code: Code, shape: Geometry, image: Int, row: Int, column: Int) -> Iterator[Int]:
    """Loops over the offsets of those pixels of a window that are in the map."""

    def extent(axis: Axis, output: Int) -> tuple[Int, Int]:
        first = output * axis.stride - axis.before
        return first.at_least(0), (first + axis.window).at_most(axis.size)

    for i in code.range(*extent(shape.rows, row)):
        for j in code.range(*extent(shape.columns, column)):
            yield _pixel(shape, image, i, j)


def _load_window(x: Pointer, taps: list[Int], mask: Mask | None, width: int) -> list[Vector]:
    for tap in taps[-width:]:
        (x + (tap + AHEAD)).prefetch()
    return [(x + tap).load(mask) for tap in taps]


def _clear_image(code: Code, shape: Geometry, dx: Pointer, image: Int) -> None:
    size = math.prod(shape.input_shape[1:])
    code.clear(dx + image * size, size)


def _clear_left_over(code: Code, shape: Geometry, dx: Pointer, image: Int) -> None:
    """Clears the last columns and rows, which no tile covers."""
    high, wide = (axis.outputs * axis.stride for axis in (shape.rows, shape.columns))
    for row in code.range(0, shape.rows.size):
        covered = (row < high).where(wide, 0)
        code.clear(dx + _pixel(shape, image, row, covered), (shape.columns.size - covered) * shape.channels)


def _max_pool(
    code: Code,
    item: Int,
    _: Pointer,
    sizes: tuple[Geometry, Int],
    x: Pointer,
    y: Pointer,
    *,
    window: tuple[int, int],
) -> None:
    shape, bands = sizes
    for image, row, column, output in _outputs(code, shape, item, bands):
        taps = _taps(shape, image, row, column, window)
        for channel, mask in code.whole_vectors(shape.channels):
            values = _load_window(x + channel, taps, mask, window[1])
            pairs = itertools.batched(values, 2, strict=False)
            has_nan = functools.reduce(operator.or_, (pair[0].either_is_nan(pair[-1]) for pair in pairs))
            largest = functools.reduce(Vector.at_least, values)
            (y + (output + channel)).store(has_nan.where(code.vector(math.nan), largest), mask)


def _max_pool_gradient(
    code: Code,
    item: Int,
    _: Pointer,
    shape: Geometry,
    x: Pointer,
    dy: Pointer,
    dx: Pointer,
    *,
    window: tuple[int, int],
    tiles: bool,
) -> None:
    """If the windows tile the map, each pixel is written once and nothing has to be added."""
    if tiles:
        _clear_left_over(code, shape, dx, item)
    else:
        _clear_image(code, shape, dx, item)
    for image, row, column, output in _outputs(code, shape, item, code.integer(1)):
        taps = _taps(shape, image, row, column, window)
        for channel, mask in code.whole_vectors(shape.channels):
            values = _load_window(x + channel, taps, mask, window[1])
            largest, left = functools.reduce(Vector.at_least, values), (dy + (output + channel)).load(mask)
            for tap, value in zip(taps, values, strict=True):
                is_smaller, place = value < largest, dx + (tap + channel)
                share, left = is_smaller.where(code.vector(0), left), is_smaller.where(left, 0)
                place.store(share if tiles else place.load(mask) + share, mask)


def _sum_pool(code: Code, item: Int, _: Pointer, sizes: tuple[Geometry, Int], x: Pointer, y: Pointer) -> None:
    shape, bands = sizes
    for image, row, column, output in _outputs(code, shape, item, bands):
        for channel, mask in code.whole_vectors(shape.channels):
            total = Variable(code.vector(0))
            for pixel in _inside(code, shape, image, row, column):
                total.value += (x + (pixel + channel)).load(mask)
            (y + (output + channel)).store(total.value, mask)


def _sum_of_pairs(
    code: Code, item: Int, _: Pointer, sizes: tuple[Geometry, Int], x: Pointer, y: Pointer
) -> None:
    shape, bands = sizes
    for image, row, column, output in _outputs(code, shape, item, bands):
        taps = _taps(shape, image, row, column, (2, 2))
        for channel, mask in code.whole_vectors(shape.channels):
            total = functools.reduce(operator.add, _load_window(x + channel, taps, mask, 2))
            (y + (output + channel)).store(total, mask)


def _sum_of_pairs_gradient(
    code: Code, item: Int, _: Pointer, shape: Geometry, dy: Pointer, dx: Pointer
) -> None:
    _clear_left_over(code, shape, dx, item)
    for image, row, column, output in _outputs(code, shape, item, code.integer(1)):
        taps = _taps(shape, image, row, column, (2, 2))
        for channel, mask in code.whole_vectors(shape.channels):
            gradient = (dy + (output + channel)).load(mask)
            for tap in taps:
                (dx + (tap + channel)).store(gradient, mask)


def _sum_pool_gradient(code: Code, item: Int, _: Pointer, shape: Geometry, dy: Pointer, dx: Pointer) -> None:
    """Each pixel gathers from the windows that hold it."""

    def holders(axis: Axis, place: Int) -> tuple[Int, Int]:
        padded = place + axis.before
        first = (padded - axis.window + axis.stride).at_least(0) // axis.stride
        return first, (padded // axis.stride + 1).at_most(axis.outputs)

    rows, columns = shape.rows, shape.columns
    for row in code.range(0, rows.size):
        row_range = holders(rows, row)
        for column in code.range(0, columns.size):
            column_range, pixel = holders(columns, column), _pixel(shape, item, row, column)
            for channel, mask in code.whole_vectors(shape.channels):
                total = Variable(code.vector(0))
                for i in code.range(*row_range):
                    for j in code.range(*column_range):
                        output = ((item * rows.outputs + i) * columns.outputs + j) * shape.channels
                        total.value += (dy + (output + channel)).load(mask)
                (dx + (pixel + channel)).store(total.value, mask)
