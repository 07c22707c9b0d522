"""The gradient of a 1x1 convolution's weights: a plain product."""

from typing import NamedTuple

import jax

from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.geometry import Geometry
from cnnlab.ops.kernels.launching import Work, launch, parts
from cnnlab.ops.kernels.products import (
    LINE,
    Ramp,
    Rows,
    Streams,
    copy_rows,
    multiply,
    odd_pitch,
    panel_width,
    turns,
)
from cnnlab.ops.kernels.sharing import Pieces, add_parts
from cnnlab.ops.kernels.values import Int, Pointer, Size


class _Sizes(NamedTuple):
    shape: Geometry
    pieces: Pieces
    width: Size
    pitch: Size  # Of the copy of a block of the input.
    steps: tuple[Size, Size]


def kernel_gradient(shape: Geometry, x: jax.Array, dy: jax.Array, ramp: Ramp | None) -> jax.Array:
    pieces = Pieces.of(shape, shape.pixels, 128 if shape.features > 64 else 64, 256, 256)
    width = panel_width(pieces.features)
    lengths = min(pieces.channels, shape.channels), min(pieces.features, shape.features)
    rounds = turns(lengths[0], pieces.block, lengths[1])
    steps = parts(pieces.block * lengths[0], rounds), parts(pieces.block * lengths[1], rounds)
    pitch = odd_pitch(pieces.channels)
    scratch = pieces.block * (pitch + width) + parts(pieces.features, width) * pieces.channels * width
    work = Work(pieces.items(shape), shape.pixels * shape.channels * parts(shape.output_pitch, LINE), scratch)
    sizes = _Sizes(shape, pieces, width, pitch, steps)
    return add_parts(*launch(_pointwise_gradient, work, sizes, [x, dy, ramp], [pieces.shape(shape)]))


def _pointwise_gradient(
    code: Code,
    item: Int,
    scratch: Pointer,
    sizes: _Sizes,
    x: Pointer,
    dy: Pointer,
    ramp: Ramp | None,
    dw: Pointer,
) -> None:
    shape, pieces, piece = sizes.shape, sizes.pieces, sizes.pieces.locate(item, sizes.shape)
    inputs, outputs = Rows(x + piece.input, shape.input_pitch), Rows(dy + piece.output, shape.output_pitch)
    pixels = Rows(scratch, sizes.pitch)
    panel, upcoming = Rows(pixels.at(pieces.block), sizes.width), Streams(code, sizes.steps)
    ramp = ramp.moved(piece.input) if ramp else None

    def sums(column: Int) -> Rows:
        """They lie panel by panel."""
        return Rows(panel.at(pieces.block, column * piece.channels), sizes.width)

    code.clear(sums(code.integer(0)).data, parts(piece.features, sizes.width) * sizes.width * piece.channels)
    for first, count in code.blocks(piece.start, piece.stop, pieces.block):
        upcoming.start_rows(0, Rows(inputs.at(first + count), inputs.pitch), piece.channels)
        upcoming.start_rows(1, Rows(outputs.at(first + count), outputs.pitch), piece.features)
        call(code, copy_rows, pixels, Rows(inputs.at(first), inputs.pitch), count, piece.channels, ramp)
        for column, width in code.blocks(0, piece.features, sizes.width):
            call(code, copy_rows, panel, Rows(outputs.at(first, column), outputs.pitch), count, width)
            left, out = (Rows(pixels.data, 1), pixels.pitch), sums(column)
            multiply(code, out, left, panel, (piece.channels, count, width), upcoming, out)
    for column, width in code.blocks(0, piece.features, sizes.width):
        target = Rows(dw + (piece.weights + column), shape.output_pitch)
        call(code, copy_rows, target, sums(column), piece.channels, width)
