"""Winograd's convolution at stride 1. A block of tiles is transformed, multiplied and transformed back
while it is in the cache."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import jax

from cnnlab.ops.kernels import host, squares
from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.geometry import Geometry
from cnnlab.ops.kernels.launching import Work, launch, parts, round_up, unravel
from cnnlab.ops.kernels.products import LINE, Finish, Ramp, Rows, Streams, multiply, panel_width, turns
from cnnlab.ops.kernels.sharing import Pieces, Shares, add_parts
from cnnlab.ops.kernels.transforms import Scheme, matrices, transform
from cnnlab.ops.kernels.values import Int, Mask, Pointer, Size, Vector
from cnnlab.ops.kernels.weights import Panels

SMALL_WEIGHTS = 2**17  # So many floats stay in the second-level cache beside a block of tiles.
AHEAD = 2 * LINE  # How many channels ahead a tile is fetched.


class Maps(NamedTuple):
    """Some channels of a batch of maps. They pass through the `ramp` as they are read."""

    data: Pointer
    height: Size
    width: Size
    pitch: Size
    channels: Size
    ramp: Ramp | None = None


class Tiles(NamedTuple):
    """`count` tiles from number `first`, of `high` x `wide` in an image. The grid starts outside the map."""

    first: Size
    count: Size
    high: Size
    wide: Size
    above: Size = 0
    beside: Size = 0

    def corners(self, code: Code, maps: Maps, side: int) -> Iterator[tuple[Int, Int, Int, Int]]:
        """Loops over the tiles, and gives each one's index, and its first pixel's row, column and offset."""
        for index in code.range(0, self.count):
            image, row, column = unravel(self.first + index, self.high, self.wide)
            top, left = row * side - self.above, column * side - self.beside
            yield index, top, left, ((image * maps.height + top) * maps.width + left) * maps.pitch

    def following(self, maps: Maps, blocks: int) -> Pointer:
        """About where the memory starts that a later block is the first to touch."""
        per_image, size = self.high * self.wide, maps.height * maps.width
        lead = (self.high > 1).where(size * 5 // (self.high * 4), 0)
        return maps.data + ((self.first + blocks * self.count) * size // per_image + lead) * maps.pitch


class Planes(NamedTuple):
    """For each point a matrix with a row for each tile. They start `step` floats apart."""

    data: Pointer
    pitch: Size
    step: Size

    def plane(self, point: Size) -> Rows:
        return Rows(self.data + point * self.step, self.pitch)


def _input_maps(shape: Geometry, x: Pointer, ramp: Ramp | None, first: Int, channels: Size) -> Maps:
    ramp = ramp.moved(first) if ramp else None
    return Maps(x + first, shape.rows.size, shape.columns.size, shape.input_pitch, channels, ramp)


def _grid(shape: Geometry, scheme: Scheme) -> tuple[Size, Size]:
    return parts(shape.rows.outputs, scheme.tile), parts(shape.columns.outputs, scheme.tile)


def tile_count(shape: Geometry, scheme: Scheme) -> Size:
    high, wide = _grid(shape, scheme)
    return shape.images * high * wide


def cycles(shape: Geometry, scheme: Scheme) -> float:
    """A rough cost, without that of the weights."""
    inputs, outputs = (parts(width, host.target().lanes) for width in (shape.channels, shape.features))
    per_point = shape.channels * outputs / 2 + scheme.span * (inputs + outputs) * 0.7
    return shape.groups * round_up(tile_count(shape, scheme), 6) * scheme.points * per_point


def _prefetch_steps(shape: Geometry, scheme: Scheme, block: int, rounds: int) -> tuple[int, int]:
    """The floats of the input and of the output to fetch in each of a block's `rounds` turns."""
    inputs = shape.images * shape.rows.size * shape.columns.size * shape.input_pitch
    whole = tile_count(shape, scheme) * rounds
    return parts(inputs * block, whole), parts(shape.pixels * shape.output_pitch * block, whole)


def _to_planes(
    code: Code, planes: Planes, maps: Maps, tiles: Tiles, zeros: Pointer, *, scheme: Scheme, is_output: bool
) -> None:
    """Transforms tiles of the input, or of the output's gradient. Rows of padding are read from `zeros`."""
    outputs, _, inputs = matrices(scheme)
    matrix = outputs.T if is_output else inputs
    side = range(matrix.shape[1])
    for index, top, left, offset in tiles.corners(code, maps, scheme.tile):
        starts = [maps.data + (offset + i * maps.width * maps.pitch) for i in side]
        are_inside = [(top + i).is_index_of(maps.height) for i in side]
        starts = [are_inside[i].where(starts[i], zeros) for i in side]
        lengths = [(left + j).is_index_of(maps.width).where(maps.channels, 0) for j in side]
        for channel in code.range(0, maps.channels, code.lanes):
            masks = [code.mask(length, channel) for length in lengths]
            tile = ([(row + (channel + j * maps.pitch)).load(masks[j]) for j in side] for row in starts)
            if maps.ramp:
                shifts = [is_inside.where(maps.ramp.shift, zeros) + channel for is_inside in are_inside]
                tile = _ramped(
                    tile, maps.ramp.gain + channel, shifts, code.mask(maps.channels, channel), masks
                )
            place = planes.plane(0).at(index, channel)
            for i, j, value in transform(matrix, tile):
                (place + (i * scheme.span + j) * planes.step).store(value)
            with code.when(channel + AHEAD < maps.channels):
                for row, j in itertools.product(starts, side):
                    (row + (channel + j * maps.pitch + AHEAD)).prefetch()


def _ramped(
    tile: Iterable[list[Vector]], gain: Pointer, shifts: list[Pointer], channels: Mask, columns: list[Mask]
) -> Generator[list[Vector]]:
    """Padding stays zero: its rows get no shift, and its columns are masked again."""
    gains = gain.load(channels)
    for row, place in zip(tile, shifts, strict=True):
        shift = place.load(channels)
        yield [mask.where((x * gains + shift).at_least(0), 0) for x, mask in zip(row, columns, strict=True)]


def _gather_points(first: Pointer, step: Size, span: int) -> Iterator[list[Vector]]:
    return ([(first + (i * span + j) * step).load() for j in range(span)] for i in range(span))


def _from_planes(
    code: Code, maps: Maps, planes: Planes, tiles: Tiles, finish: Finish, *, scheme: Scheme, adds: bool
) -> None:
    """Transforms products to tiles of the output. What lies outside the map is stored in a spare place."""
    spare = code.stack(f"[{code.lanes} x float]")
    spare.store(code.vector(0))
    floor, side = finish.floor(), range(scheme.tile)
    for index, top, left, offset in tiles.corners(code, maps, scheme.tile):
        rows, columns = [top + i < maps.height for i in side], [left + j < maps.width for j in side]
        for channel, mask in code.vectors(maps.channels):
            tile = _gather_points(planes.plane(0).at(index, channel), planes.step, scheme.span)
            shift = (finish.bias + channel).load(mask)
            for i, j, value in transform(matrices(scheme)[0], tile):
                pixel = maps.data + (offset + channel + (i * maps.width + j) * maps.pitch)
                place = (rows[i] & columns[j]).where(pixel, spare)
                value += shift
                if adds:
                    value += place.load(mask)
                place.store(value.at_least(floor), mask)


class _Forward(NamedTuple):
    shape: Geometry
    panels: Panels
    shares: Shares
    zeros: Size
    pitch: Size
    steps: tuple[Size, ...]
    relu: Size


def convolve(
    shape: Geometry,
    scheme: Scheme,
    x: jax.Array,
    packed: jax.Array,
    bias: jax.Array,
    other: jax.Array | None,
    relu: bool,
    ramp: Ramp | None,
) -> jax.Array:
    panels = Panels.of(shape.groups, scheme.points, shape.channels, shape.features)
    is_small = panels.size <= SMALL_WEIGHTS * shape.groups
    if is_small:
        most = 24 if shape.channels + panels.width <= 64 else 12
    else:
        most = 48 if panels.size <= 8 * SMALL_WEIGHTS else 72
    shares = Shares.of(tile_count(shape, scheme), most, panels)
    rounds = scheme.points * turns(shares.block, shape.channels, shares.columns)
    if is_square := squares.suits(shape.channels, shape.features):
        rounds = scheme.points * parts(shares.block, squares.ROWS)
    planes = (0, 0) if is_small else (panels.plane, shares.block * shape.channels)
    per_point = turns(shares.block, shape.channels, panels.width)
    steps = (
        *_prefetch_steps(shape, scheme, shares.block, rounds),
        *(parts(size, per_point) for size in planes),
    )
    zeros, pitch = round_up(scheme.span * shape.input_pitch, LINE), round_up(shape.channels, LINE)
    scratch = zeros + scheme.points * (shares.block * (pitch + panels.width) + 2 * LINE)
    work = Work(shares.items(panels), cycles(shape, scheme), scratch, in_place=other is not None)
    sizes = _Forward(shape, panels, shares, zeros, pitch, steps, int(relu))
    constants = {"scheme": scheme, "is_square": is_square}
    return launch(_winograd, work, sizes, [other, x, packed, bias, ramp], [shape.output_shape], **constants)[
        0
    ]


def _winograd(
    code: Code,
    item: Int,
    zeros: Pointer,
    sizes: _Forward,
    other: Pointer | None,
    x: Pointer,
    packed: Pointer,
    bias: Pointer,
    ramp: Ramp | None,
    y: Pointer,
    *,
    scheme: Scheme,
    is_square: bool,
) -> None:
    shape, panels, shares = sizes.shape, sizes.panels, sizes.shares
    rows, columns = shape.rows, shape.columns
    group, tile_range, column_range = shares.locate(item, panels)
    source = _input_maps(shape, x, ramp, group * shape.channels, shape.channels)
    target = Maps(y, rows.outputs, columns.outputs, shape.output_pitch, shape.features)
    inputs = Planes(zeros + sizes.zeros, sizes.pitch, shares.block * sizes.pitch + LINE)
    products = Planes(inputs.plane(scheme.points).data, panels.width, shares.block * panels.width + LINE)
    code.clear(zeros, sizes.zeros)
    for first, count in code.blocks(*tile_range, shares.block):
        tiles = Tiles(first, count, *_grid(shape, scheme))
        padded = tiles._replace(above=rows.before, beside=columns.before)
        call(code, _to_planes, inputs, source, padded, zeros, scheme=scheme, is_output=False)
        upcoming = Streams(code, sizes.steps, tiles.following(source, 1), tiles.following(target, 0))
        for column, width in code.blocks(*column_range, panels.width):
            weights = Planes(panels.first(packed, group, column), panels.width, panels.plane)
            for point in code.range(0, scheme.points):
                if is_square:
                    places = (each.plane(point).data for each in (products, inputs, weights))
                    call(code, squares.times_square, *places, count, upcoming.table)
                    continue
                following = (point + 1) % scheme.points
                upcoming.start(2, weights.plane(point + 1).data, inputs.plane(following).data)
                operands = products.plane(point), (inputs.plane(point), 1), weights.plane(point)
                multiply(code, *operands, (count, shape.channels, round_up(width, code.lanes)), upcoming)
            feature = group * shape.features + column
            maps, finish = (
                target._replace(data=y + feature, channels=width),
                Finish(bias + feature, sizes.relu),
            )
            call(code, _from_planes, maps, products, tiles, finish, scheme=scheme, adds=other is not None)


class _Gradient(NamedTuple):
    shape: Geometry
    pieces: Pieces
    zeros: Size
    width: Size
    steps: tuple[Size, ...]


def kernel_gradient(
    shape: Geometry, scheme: Scheme, x: jax.Array, dy: jax.Array, ramp: Ramp | None
) -> jax.Array:
    is_small = shape.channels * shape.features * scheme.points <= 2 * SMALL_WEIGHTS
    pieces = Pieces.of(shape, tile_count(shape, scheme), 32 if is_small else 64, 128, 128)
    high, wide, block = pieces.channels, pieces.features, pieces.block
    is_square = squares.suits(shape.channels, shape.features)
    rounds = parts(block, squares.ROWS) if is_square else turns(high, block, wide)
    input_step, output_step = _prefetch_steps(shape, scheme, block, scheme.points * rounds)
    steps = (
        parts(input_step * min(high, shape.input_pitch), shape.input_pitch),
        parts(output_step * min(wide, shape.output_pitch), shape.output_pitch),
        *(0 if is_small else parts(size, rounds) for size in (high * wide, block * high, block * wide)),
    )
    zeros = round_up(scheme.span * max(shape.input_pitch, shape.output_pitch, LINE), LINE)
    scratch = zeros + scheme.points * (high * wide + block * (high + wide) + 3 * LINE)
    work = Work(pieces.items(shape), cycles(shape, scheme), scratch)
    sizes = _Gradient(shape, pieces, zeros, panel_width(wide), steps)
    constants = {"scheme": scheme, "is_square": is_square}
    return add_parts(
        *launch(_winograd_gradient, work, sizes, [x, dy, ramp], [pieces.shape(shape)], **constants)
    )


def _winograd_gradient(
    code: Code,
    item: Int,
    zeros: Pointer,
    sizes: _Gradient,
    x: Pointer,
    dy: Pointer,
    ramp: Ramp | None,
    dw: Pointer,
    *,
    scheme: Scheme,
    is_square: bool,
) -> None:
    shape, pieces, rows, columns = sizes.shape, sizes.pieces, sizes.shape.rows, sizes.shape.columns
    piece = pieces.locate(item, shape)
    source = _input_maps(shape, x, ramp, piece.input, piece.channels)
    target = Maps(dy + piece.output, rows.outputs, columns.outputs, shape.output_pitch, piece.features)
    high, wide = pieces.channels, pieces.features
    sums = Planes(zeros + sizes.zeros, wide, high * wide + LINE)
    inputs = Planes(sums.plane(scheme.points).data, high, pieces.block * high + LINE)
    outputs = Planes(inputs.plane(scheme.points).data, wide, pieces.block * wide + LINE)
    code.clear(zeros, sizes.zeros)
    for first, count in code.blocks(piece.start, piece.stop, pieces.block):
        tiles = Tiles(first, count, *_grid(shape, scheme))
        padded = tiles._replace(above=rows.before, beside=columns.before)
        call(code, _to_planes, inputs, source, padded, zeros, scheme=scheme, is_output=False)
        call(code, _to_planes, outputs, target, tiles, zeros, scheme=scheme, is_output=True)
        upcoming = Streams(code, sizes.steps)
        for index, maps in enumerate((source, target)):
            upcoming.start_rows(index, Rows(tiles.following(maps, 1), maps.pitch), maps.channels)
        is_first = first.equals(piece.start)
        for point in code.range(0, scheme.points):
            upcoming.start(2, *(each.plane(point + 1).data for each in (sums, inputs, outputs)))
            for column, width in code.blocks(0, round_up(piece.features, code.lanes), sizes.width):
                out, right = (Rows(each.plane(point).data + column, wide) for each in (sums, outputs))
                start = Rows(is_first.where(zeros, out.data), is_first.where(code.integer(0), wide))
                left = Rows(inputs.plane(point).data, 1), high
                if is_square:
                    call(
                        code,
                        squares.add_to_square,
                        out.data,
                        start,
                        left[0].data,
                        right.data,
                        count,
                        upcoming.table,
                    )
                else:
                    multiply(code, out, left, right, (piece.channels, count, width), upcoming, start)
    taps = Planes(dw + piece.weights, shape.output_pitch, shape.channels * shape.output_pitch)
    call(code, _to_taps, taps, sums, piece.channels, piece.features, scheme=scheme)


def _to_taps(code: Code, taps: Planes, sums: Planes, channels: Int, features: Int, *, scheme: Scheme) -> None:
    """Transforms the gradient at each point to that of each tap."""
    for channel in code.range(0, channels):
        for feature, mask in code.vectors(features):
            tile = _gather_points(sums.plane(0).at(channel, feature), sums.step, scheme.span)
            first = taps.plane(0).at(channel, feature)
            for i, j, value in transform(matrices(scheme)[1].T, tile):
                (first + (i * scheme.window + j) * taps.step).store(value, mask)
