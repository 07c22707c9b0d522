"""Picks the method, tile and direction of a CPU convolution, by a cost that follows from its shapes."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax

from cnnlab.ops.backend import store
from cnnlab.ops.products import POINTS, UNROLLED, WINOGRAD, Method
from cnnlab.ops.tiling import Axis, cut, join

# Writing a number to memory and reading it back takes about as long as this many multiply-adds.
MOVE = 64
PAGE = 1024  # Numbers in a page of memory.


class Plan(NamedTuple):
    """One way to compute a convolution, with its estimated cost in multiply-adds.

    The overlapping patches are the dearest copies. Where the output has far fewer channels than the
    input, as in a DenseNet, it pays to have the overlap on that side. The plan is then `backward`: its axes
    are those of the convolution that leads from the output to the input, whose transpose it computes.
    """

    cost: float
    method: Method
    rows: Axis
    columns: Axis
    backward: bool = False

    def pack(self, kernel: jax.Array) -> jax.Array:
        kernel = kernel[::-1, ::-1].swapaxes(2, 3) if self.backward else kernel
        return self.method.pack(kernel, self.rows, self.columns)

    def convolve(self, x: jax.Array, packed: jax.Array, features: int) -> jax.Array:
        """[C, H, W, N] -> [F, H', W', N]."""
        forward = functools.partial(self._forward, packed)
        if not self.backward:
            return store(forward(store(x)))
        output = jax.ShapeDtypeStruct((features, self.rows.size, self.columns.size, x.shape[-1]), x.dtype)
        return store(jax.linear_transpose(forward, output)(store(x))[0])

    def _forward(self, packed: jax.Array, x: jax.Array) -> jax.Array:
        rows, columns = axes = self.rows, self.columns
        tiles, batch = rows.tiles * columns.tiles, x.shape[-1]
        # Rows that lie whole pages apart fight for the same few cache lines, and a product then takes up
        # to four times as long. One spare tile parts them, wherever the patches are copied anyway.
        spare = int(tiles * batch % PAGE == 0 and tiles >= 16 and rows.span > 1)
        y = self.method.multiply(packed, cut(x, *axes, spare), *axes)
        return join(y.reshape(rows.tile, columns.tile, -1, (tiles + spare) * batch), *axes, batch, spare)


def _candidates(
    rows: Axis, columns: Axis, channels: int, features: int, batch: int, packed: bool
) -> Iterator[Plan]:
    for tile in itertools.product(range(1, 7), repeat=2):
        r, c = rows._replace(tile=tile[0]), columns._replace(tile=tile[1])
        patches, places = r.tiles * c.tiles * batch, len(r.places) * len(c.places)
        outputs, points, pairs = r.tile * c.tile, r.span * c.span, channels * features
        copies = MOVE * (1.5 * places * channels + (outputs > 1) * outputs * features)
        matrix = places * outputs * pairs
        packing = MOVE * matrix * (0.5 if packed else 3 * (outputs > 1))
        yield Plan(patches * (copies + matrix) + packing, UNROLLED, r, c)
        # Six points keep the error near 1e-6. Kernels wider than 3 gain too little from so few.
        if all(a.stride == 1 and a.span <= (6 if a.window <= 3 else len(POINTS) + 1) for a in (r, c)):
            transforms = points * (MOVE * (channels + features) + places * channels + outputs * features)
            packing = MOVE * points * pairs * (0.5 if packed else 2)
            yield Plan(patches * (copies + transforms + points * pairs) + packing, WINOGRAD, r, c)


@functools.cache
def plan(rows: Axis, columns: Axis, channels: int, features: int, batch: int, packed: bool = False) -> Plan:
    """The cheapest plan. If the kernel is `packed` beforehand, only the reading of it counts."""
    best = min(_candidates(rows, columns, channels, features, batch, packed), key=lambda way: way.cost)
    if rows.stride == columns.stride == 1 and features < channels:
        backward = plan(rows.reversed(), columns.reversed(), features, channels, batch, packed)
        if backward.cost < 0.8 * best.cost:
            return backward._replace(backward=True)
    return best
