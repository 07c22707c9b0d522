"""Any convolution, as the product of the weights with a block of patches that is gathered in the cache."""

from typing import NamedTuple

import jax

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.geometry import Geometry
from cnnlab.ops.kernels.launching import Work, even_part, launch, parts, round_up, unravel
from cnnlab.ops.kernels.products import (
    LINE,
    SLAB,
    Finish,
    Ramp,
    Rows,
    Streams,
    copy_rows,
    multiply,
    multiply_deep,
    odd_pitch,
    panel_width,
    turns,
)
from cnnlab.ops.kernels.sharing import ITEMS_PER_CORE, Pieces, Shares, add_parts
from cnnlab.ops.kernels.values import Int, Pointer, Size
from cnnlab.ops.kernels.weights import Panels

SMALL_WEIGHTS = 2**16  # So many floats stay in the second-level cache beside a block of patches.
STRETCH = 32  # The most pixels of a row whose patches are copied side by side.


def cycles(shape: Geometry) -> float:
    """A rough cost, without that of the weights."""
    lanes, depth = host.target().lanes, shape.taps * shape.channels
    copying = 3 * shape.rows.window * parts(shape.columns.window * shape.channels, lanes)
    return shape.groups * round_up(shape.pixels, 6) * (depth * parts(shape.features, lanes) / 2 + copying)


def forward_panels(shape: Geometry) -> Panels:
    return Panels.of(shape.groups, 1, shape.taps * shape.channels, shape.features)


def backward_panels(shape: Geometry) -> Panels:
    return Panels.of(shape.groups, 1, shape.features, shape.taps * shape.channels)


def _input_per_pixel(shape: Geometry) -> int:
    return parts(shape.images * shape.rows.size * shape.columns.size * shape.input_pitch, shape.pixels)


def _input_near(x: Pointer, shape: Geometry, pixel: Int) -> Pointer:
    """About where the memory starts that this pixel of the output is the first to read."""
    rows, columns = shape.rows, shape.columns
    image, row, column = unravel(pixel, rows.outputs, columns.outputs)
    top = image * rows.size + row * rows.stride + (rows.window - rows.stride - rows.before).at_least(0)
    return x + (top * columns.size + column * columns.stride * rows.stride) * shape.input_pitch


def _move_patches(
    code: Code,
    patches: Rows,
    x: Pointer,
    shape: Geometry,
    channels: Int,
    first: Int,
    count: Int,
    *,
    adds: bool,
) -> None:
    """Copies the patches of `count` pixels out of `x`, or with `adds` adds them to it."""
    rows, columns, pitch = shape.rows, shape.columns, shape.input_pitch
    # With all the channels, a row of the window is one run of memory.
    is_whole = channels.equals(pitch)
    runs = is_whole.where(code.integer(1), columns.window)
    length = is_whole.where(channels * columns.window, channels)
    done, step = Variable(code.integer(0)), columns.stride * pitch
    for index in code.until(done, count):
        image, row, column = unravel(first + index, rows.outputs, columns.outputs)
        stretch = (columns.outputs - column).at_most(count - index).at_most(STRETCH)
        done.value = index + stretch
        for i in code.range(0, rows.window):
            top = row * rows.stride - rows.before + i
            line = x + (image * rows.size + top) * columns.size * pitch
            inside = top.is_index_of(rows.size).where(columns.size * pitch, 0)
            for run in code.range(0, runs):
                for offset in code.range(0, length, code.lanes):
                    place = Variable((column * columns.stride - columns.before + run) * pitch + offset)
                    patch = Variable(patches.at(index, (i * runs + run) * length + offset))
                    in_run, lanes = code.mask(length, offset), Variable(code.lane_numbers(place.value))
                    end, advance = code.indices(inside), code.indices(step)
                    for _ in code.range(0, stretch):
                        pixel, mask = line + place.value, in_run & lanes.value.is_index_of(end)
                        if adds:
                            pixel.store(pixel.load(mask) + patch.value.load(mask), mask)
                        else:  # The next run overwrites what this one stores past its end.
                            patch.value.store(pixel.load(mask))
                        place.value += step
                        lanes.value += advance
                        patch.value += patches.pitch


class _Forward(NamedTuple):
    shape: Geometry
    panels: Panels
    shares: Shares
    pitch: Size  # Of the patches, or 0 if the input's pixels are the patches.
    steps: tuple[Size, Size, Size]
    relu: Size


def convolve(
    shape: Geometry,
    x: jax.Array,
    packed: jax.Array,
    bias: jax.Array,
    other: jax.Array | None,
    relu: bool,
    ramp: Ramp | None,
) -> jax.Array:
    """A `ramp` is for a 1x1 convolution alone."""
    panels = forward_panels(shape)
    is_small = panels.size <= SMALL_WEIGHTS
    shares = Shares.of(shape.pixels, 48 if is_small else 96, panels)
    block, pitch = shares.block, 0 if shape.is_pointwise() and not ramp else odd_pitch(panels.depth)
    rounds = turns(block, panels.depth, shares.columns)
    steps = (
        parts(block * _input_per_pixel(shape), rounds),
        parts(block * shape.output_pitch, rounds) if shares.columns >= shape.output_pitch else 0,
        0 if is_small else parts(panels.plane, turns(block, panels.depth, panels.width)),
    )
    work = Work(shares.items(panels), cycles(shape), block * pitch, in_place=other is not None)
    sizes = _Forward(shape, panels, shares, pitch, steps, int(relu))
    return launch(_direct, work, sizes, [other, x, packed, bias, ramp], [shape.output_shape])[0]


def _direct(
    code: Code,
    item: Int,
    scratch: Pointer,
    sizes: _Forward,
    other: Pointer | None,
    x: Pointer,
    packed: Pointer,
    bias: Pointer,
    ramp: Ramp | None,
    y: Pointer,
) -> None:
    shape, panels, gathers = sizes.shape, sizes.panels, sizes.pitch > 0
    group, pixel_range, column_range = sizes.shares.locate(item, panels)
    source = x + group * shape.channels
    for first, count in code.blocks(*pixel_range, sizes.shares.block):
        in_place = Rows(source, shape.input_pitch).at(first)
        patches = Rows(gathers.where(scratch, in_place), gathers.where(sizes.pitch, shape.input_pitch))
        if ramp:
            pixels = Rows(in_place, shape.input_pitch)
            call(code, copy_rows, patches, pixels, count, shape.channels, ramp.moved(group * shape.channels))
        else:
            with code.when(gathers):
                call(code, _move_patches, patches, source, shape, shape.channels, first, count, adds=False)
        next_weights = panels.first(packed, group, column_range[0]) + panels.plane.at_most(
            SLAB * panels.width
        )
        starts = _input_near(x, shape, first + count), y + (first + count) * shape.output_pitch, next_weights
        upcoming = Streams(code, sizes.steps, *starts)
        for column, width in code.blocks(*column_range, panels.width):
            feature = group * shape.features + column
            place = first * shape.output_pitch + feature
            out, weights = Rows(y + place, shape.output_pitch), panels.first(packed, group, column)
            operands = out, patches, Rows(weights, panels.width), (count, panels.depth, width)
            multiply_deep(
                code, *operands, upcoming, Finish(bias + feature, sizes.relu), adds=other is not None
            )


class _Backward(NamedTuple):
    shape: Geometry
    panels: Panels
    images: Size  # Of an item.
    block: Size
    pitch: Size
    steps: tuple[Size, Size, Size]


def input_gradient(shape: Geometry, dy: jax.Array, packed: jax.Array) -> jax.Array:
    """The patches' gradients overlap, so an item has whole images."""
    panels, per_image = backward_panels(shape), shape.rows.outputs * shape.columns.outputs
    # The order of the sums follows the blocks, so these must not depend on the cores.
    images = even_part(shape.images, max(96 // per_image, shape.images // (8 * ITEMS_PER_CORE), 1))
    is_small = panels.size <= SMALL_WEIGHTS
    block, pitch = even_part(images * per_image, 48 if is_small else 96, 6), odd_pitch(panels.columns)
    rounds = turns(block, panels.depth, panels.columns) * shape.groups
    steps = (
        parts(block * shape.output_pitch, rounds),
        parts(block * _input_per_pixel(shape), rounds),
        0 if is_small else parts(panels.plane, turns(block, panels.depth, panels.width)),
    )
    work = Work(parts(shape.images, images), cycles(shape), block * pitch)
    sizes = _Backward(shape, panels, images, block, pitch, steps)
    return launch(_direct_backward, work, sizes, [dy, packed], [shape.input_shape])[0]


def _direct_backward(
    code: Code, item: Int, scratch: Pointer, sizes: _Backward, dy: Pointer, packed: Pointer, dx: Pointer
) -> None:
    shape, panels, patches = sizes.shape, sizes.panels, Rows(scratch, sizes.pitch)
    rows, columns = shape.rows, shape.columns
    start, stop = item * sizes.images, ((item + 1) * sizes.images).at_most(shape.images)
    per_image, line = rows.outputs * columns.outputs, columns.size * shape.input_pitch
    cleared = Variable(start * rows.size)

    def clear_up_to(row: Int) -> None:
        """Rows of the batch are cleared just before they are added to, so that they are still cached."""
        code.clear(dx + cleared.value * line, (row - cleared.value).at_least(0) * line)
        cleared.value = cleared.value.at_least(row)

    for first, count in code.blocks(start * per_image, stop * per_image, sizes.block):
        starts = dy + (first + count) * shape.output_pitch, dx + cleared.value * line, packed + panels.plane
        upcoming = Streams(code, sizes.steps, *starts)
        image, row, _ = unravel(first + count - 1, rows.outputs, columns.outputs)
        reach = image * rows.size + (row * rows.stride - rows.before + rows.window).at_least(0).at_most(
            rows.size
        )
        for group in code.range(0, shape.groups):
            left = Rows(dy + (first * shape.output_pitch + group * shape.features), shape.output_pitch), 1
            for column, width in code.blocks(0, panels.columns, panels.width):
                out, weights = Rows(scratch + column, sizes.pitch), panels.first(packed, group, column)
                product_shape = count, panels.depth, round_up(width, code.lanes)
                multiply(code, out, left, Rows(weights, panels.width), product_shape, upcoming)
            clear_up_to(reach)
            target = dx + group * shape.channels
            call(code, _move_patches, patches, target, shape, shape.channels, first, count, adds=True)
    clear_up_to(stop * rows.size)


class _Gradient(NamedTuple):
    shape: Geometry
    pieces: Pieces
    pitches: tuple[Size, Size]  # Of the patches, and of the output's gradient.
    width: Size
    steps: tuple[Size, Size]


def kernel_gradient(shape: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    pieces = Pieces.of(shape, shape.pixels, 96, max(LINE, 384 // shape.taps), 256)
    depth, wide = shape.taps * min(pieces.channels, shape.channels), pieces.features
    pitches, rounds = (odd_pitch(depth), odd_pitch(wide)), turns(depth, pieces.block, wide)
    steps = (
        parts(pieces.block * _input_per_pixel(shape), rounds) if pieces.channels >= shape.input_pitch else 0,
        parts(pieces.block * shape.output_pitch, rounds) if wide >= shape.output_pitch else 0,
    )
    work = Work(pieces.items(shape), cycles(shape), pieces.block * sum(pitches) + depth * wide)
    sizes = _Gradient(shape, pieces, pitches, panel_width(wide), steps)
    return add_parts(*launch(_direct_gradient, work, sizes, [x, dy], [pieces.shape(shape)]))


def _direct_gradient(
    code: Code, item: Int, scratch: Pointer, sizes: _Gradient, x: Pointer, dy: Pointer, dw: Pointer
) -> None:
    shape, pieces, piece = sizes.shape, sizes.pieces, sizes.pieces.locate(item, sizes.shape)
    patches = Rows(scratch, sizes.pitches[0])
    outputs = Rows(patches.at(pieces.block), sizes.pitches[1])
    sums, depth = Rows(outputs.at(pieces.block), pieces.features), shape.taps * piece.channels
    code.clear(sums.data, depth * sums.pitch)
    for first, count in code.blocks(piece.start, piece.stop, pieces.block):
        call(code, _move_patches, patches, x + piece.input, shape, piece.channels, first, count, adds=False)
        source = Rows(dy + (first * shape.output_pitch + piece.output), shape.output_pitch)
        call(code, copy_rows, outputs, source, count, piece.features)
        starts = _input_near(x, shape, first + count), source.at(count)
        upcoming = Streams(code, sizes.steps, *starts)
        for column, width in code.blocks(0, piece.features, sizes.width):
            out, right = (Rows(each.data + column, each.pitch) for each in (sums, outputs))
            multiply(
                code, out, (Rows(scratch, 1), patches.pitch), right, (depth, count, width), upcoming, out
            )
    for tap in code.range(0, shape.taps):
        target = Rows(dw + (piece.weights + tap * shape.channels * shape.output_pitch), shape.output_pitch)
        call(
            code,
            copy_rows,
            target,
            Rows(sums.at(tap * piece.channels), sums.pitch),
            piece.channels,
            piece.features,
        )
