"""Products with a square of 16 by 16 floats that stays in the registers, as AVX-512 allows.

In so small a product, `multiply` spends a third of its time on finding its rows. Here they lie side by side.
"""

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.products import LINE, Rows, advance
from cnnlab.ops.kernels.values import Int, Pointer

ROWS = 6  # Of a turn, after which the streams advance.


def suits(channels: int, features: int) -> bool:
    return host.target().lanes == channels == LINE and features <= LINE


def times_square(code: Code, out: Pointer, a: Pointer, square: Pointer, rows: Int, upcoming: Pointer) -> None:
    """out = a @ square. Both have room for whole turns."""
    factors = [Rows(square, LINE).at(k).load() for k in range(LINE)]
    for top in code.range(0, rows * LINE, ROWS * LINE):
        advance(code, upcoming)
        left, sums = Rows(a + top, LINE), [code.vector(0)] * ROWS
        for k, factor in enumerate(factors):
            sums = [total + left.at(i, k).broadcast() * factor for i, total in enumerate(sums)]
        for i, total in enumerate(sums):
            Rows(out + top, LINE).at(i).store(total)


def add_to_square(
    code: Code, out: Pointer, start: Rows, a: Pointer, b: Pointer, rows: Int, upcoming: Pointer
) -> None:
    """out = start + a.T @ b."""
    sums = [Variable(start.at(i).load()) for i in range(LINE)]
    for first, count in code.blocks(0, rows, ROWS):
        advance(code, upcoming)
        for row in code.range(first * LINE, (first + count) * LINE, LINE):
            factor = (b + row).load()
            for i, total in enumerate(sums):
                total.value += (a + row + i).broadcast() * factor
    for i, total in enumerate(sums):
        Rows(out, LINE).at(i).store(total.value)
