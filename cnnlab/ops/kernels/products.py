"""The matrix product at the heart of every convolution, and the prefetching that goes on inside it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.launching import even_part, parts
from cnnlab.ops.kernels.values import Int, Pointer, Size, Vector

LINE = 16  # Floats in a line of the cache.
SLAB = 512  # The most rows of a panel that are used at a time, so that they stay in the cache.
TURN = 16  # Terms that are summed between two rounds of prefetching.


class Rows(NamedTuple):
    """A matrix whose rows start `pitch` floats apart. With a pitch of 0 all are the same."""

    data: Pointer
    pitch: Size

    def at(self, row: Size, column: Size = 0) -> Pointer:
        return self.data + (row * self.pitch + column)


class Finish(NamedTuple):
    """What follows a convolution: a bias for each feature, and then a ReLU if `relu` is 1."""

    bias: Pointer
    relu: Int

    def floor(self) -> Vector:
        code = self.relu.code
        return self.relu.equals(1).where(code.vector(0), -math.inf)


class Ramp(NamedTuple):
    """What precedes a convolution: a gain and a shift for each channel, and then a ReLU."""

    gain: Any
    shift: Any

    def moved(self, channel: Size) -> Ramp:
        return Ramp(self.gain + channel, self.shift + channel)


def panel_width(columns: int) -> int:
    """How many columns of so many one product takes at a time."""
    target = host.target()
    return even_part(columns, target.panel_vectors * target.lanes, target.lanes)


def odd_pitch(length: int) -> int:
    """An odd number of lines, which spreads rows over the cache, with room for a vector past their end."""
    return ((parts(length, LINE) + 1) | 1) * LINE


def rows_at_once(vectors: int) -> int:
    return 8 if vectors == 1 else 6


def turns(rows: int, depth: int, columns: int) -> int:
    """How often a product of this shape advances its streams."""
    width = panel_width(columns)
    return (
        parts(columns, width) * parts(rows, rows_at_once(width // host.target().lanes)) * parts(depth, TURN)
    )


# The words of a stream. It runs to END, and then skips to the next row's run, PITCH further and LENGTH long.
CURSOR, STEP, END, PITCH, LENGTH = STREAM = range(5)


class Streams:
    """Memory for products to prefetch. Without this, waiting for memory and computing would alternate.

    Each stream advances by its step, in floats, at every turn. The table holds their count, and then each.
    """

    def __init__(self, code: Code, steps: Sequence[Int], *starts: Pointer) -> None:
        self.table, count = code.stack(f"[{1 + len(STREAM) * len(steps)} x i64]"), code.integer(0)
        for index, step in enumerate(steps):
            self._word(index, STEP).write(step)
            self._word(index, END).write(code.integer(2**63 - 1))
            count = step.equals(0).where(count, index + 1)
        self.table.write(count)
        self.start(0, *starts)

    def start(self, first: int, *cursors: Pointer) -> None:
        """Sets the cursors of the streams from number `first` on."""
        for index, cursor in enumerate(cursors, first):
            self._word(index, CURSOR).write(cursor)

    def start_rows(self, index: int, rows: Rows, length: Int) -> None:
        """Sets a stream to the first `length` floats of each row."""
        self.start(index, rows.data)
        with length.code.when(length < rows.pitch):
            for word, value in (END, rows.data + length), (PITCH, rows.pitch), (LENGTH, length):
                self._word(index, word).write(value)

    def _word(self, index: int, word: int) -> Pointer:
        return self.table.word(1 + len(STREAM) * index + word)


def multiply(
    code: Code,
    out: Rows,
    a: tuple[Rows, Size],
    b: Rows,
    shape: tuple[Size, Size, Int],
    upcoming: Streams,
    start: Rows | None = None,
    finish: Finish | None = None,
) -> None:
    """out = finish(start + a @ b), for one panel of columns.

    Args:
        a: its rows, and the distance between the elements of a row.
        shape: the rows of `a`, the rows of `b`, and the columns of `b`.
    """
    columns, arguments = shape[2], (out, a, b, shape, upcoming.table, start, finish)
    for vectors in range(1, code.target.panel_vectors + 1):
        with code.when(parts(columns, code.lanes).equals(vectors)):
            if code.target.has_cheap_masks:
                call(code, _product, *arguments, vectors=vectors, is_masked=True)
                continue
            with code.when(columns.equals(vectors * code.lanes)):
                call(code, _product, *arguments, vectors=vectors, is_masked=False)
            with code.when(columns.differs(vectors * code.lanes)):
                call(code, _product, *arguments, vectors=vectors, is_masked=True)


def multiply_deep(
    code: Code,
    out: Rows,
    a: Rows,
    b: Rows,
    shape: tuple[Size, Int, Int],
    upcoming: Streams,
    finish: Finish,
    adds: bool,
) -> None:
    """out = finish(a @ b), or with `adds` finish(out + a @ b). It takes a slab of `b` at a time."""
    (rows, depth, columns), widest = shape, code.target.panel_vectors * code.lanes
    zeros = code.stack(f"[{widest} x float]")
    code.clear(zeros, widest)
    for top, length in code.blocks(0, depth, parts(depth, parts(depth, SLAB))):
        goes_on, is_last = top > 0, (top + length).equals(depth)
        start = out if adds else Rows(goes_on.where(out.data, zeros), goes_on.where(out.pitch, 0))
        end = Finish(is_last.where(finish.bias, zeros), is_last.where(finish.relu, 0))
        left, right = (Rows(a.data + top, a.pitch), 1), Rows(b.at(top), b.pitch)
        multiply(code, out, left, right, (rows, length, columns), upcoming, start, end)


def _product(
    code: Code,
    out: Rows,
    left: tuple[Rows, Int],
    b: Rows,
    shape: tuple[Int, Int, Int],
    upcoming: Pointer,
    start: Rows | None,
    finish: Finish | None,
    *,
    vectors: int,
    is_masked: bool,
) -> None:
    (a, a_step), (rows, depth, columns), height = left, shape, rows_at_once(vectors)
    offsets = range(0, vectors * code.lanes, code.lanes)
    masks = {offsets[-1]: code.mask(columns, offsets[-1])} if is_masked else {}
    for top in code.range(0, rows, height):
        # Past the end the last row is computed again, and stored again with the same values.
        row = [(top + i).at_most(rows - 1) for i in range(height)]
        sums = {
            (i, j): Variable(code.vector(0) if start is None else start.at(row[i], j).load(masks.get(j)))
            for i in range(height)
            for j in offsets
        }
        a_rows, a_offset, b_row = [a.at(index) for index in row], Variable(code.integer(0)), Variable(b.data)
        for _, count in code.blocks(0, depth, TURN):
            advance(code, upcoming)
            for _ in code.range(0, count):
                factors = {j: (b_row.value + j).load(masks.get(j)) for j in offsets}
                for i, a_row in enumerate(a_rows):
                    scalar = (a_row + a_offset.value).broadcast()
                    for j in offsets:
                        sums[i, j].value += scalar * factors[j]
                a_offset.value += a_step
                b_row.value += b.pitch
        for (i, j), total in sums.items():
            result = total.value
            if finish is not None:
                result = (result + (finish.bias + j).load(masks.get(j))).at_least(finish.floor())
            out.at(row[i], j).store(result, masks.get(j))


def advance(code: Code, table: Pointer) -> None:
    """Takes one turn of the `Streams` with this table."""
    for index in code.range(1, len(STREAM) * table.read(Int), len(STREAM)):
        stream = table.word(index)
        cursor, step = stream.word(CURSOR).read(Pointer), stream.word(STEP).read(Int)
        for offset in code.range(0, step, LINE):
            (cursor + offset).prefetch()
        stream.word(CURSOR).write(cursor + step)
        with code.when((cursor + step).address() > stream.word(END).read(Int) - 1):
            end = stream.word(END).read(Pointer) + stream.word(PITCH).read(Int)
            stream.word(END).write(end)
            stream.word(CURSOR).write(end + stream.word(LENGTH).read(Int) * -1)


def copy_rows(
    code: Code, target: Rows, source: Rows, rows: Size, columns: Int, ramp: Ramp | None = None
) -> None:
    for row in code.range(0, rows):
        for offset, mask in code.vectors(columns):
            vector = source.at(row, offset).load(mask)
            if ramp:
                gain, shift = (numbers.load(mask) for numbers in ramp.moved(offset))
                vector = (vector * gain + shift).at_least(0)
            target.at(row, offset).store(vector, mask)
