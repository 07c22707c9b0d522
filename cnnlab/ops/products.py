"""Convolution as matrix products, for the CPU.

XLA's own CPU convolution has slow gradients, and is far slower still inside a loop or on a small
map. Here a map is cut into patches and each patch is turned into a tile of outputs by one of two
methods, whichever is estimated to cost less. Both are plain `jax.numpy`, so their gradients are
matrix products too, and `jvp` and `vmap` need no rules.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from cnnlab.ops.backend import store
from cnnlab.ops.tiling import Axis, cut, join

Method = Callable[[jax.Array, jax.Array, Axis, Axis], jax.Array]

# Writing a number to memory and reading it back takes about as long as this many multiply-adds.
MOVE = 32
PAGE = 1024  # Numbers in a page of memory.
# Where Winograd's polynomials are evaluated, besides infinity. More would cost too much precision.
POINTS = np.array([0, 1, -1, 2, -0.5, 0.5, -2])


def unrolled(patches: jax.Array, kernel: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    """One product with the kernel laid out at each position of the tile.

    With tiles of one pixel this is im2col. Larger tiles multiply by some zeros, but copy less.
    """

    def placement(axis: Axis) -> np.ndarray:  # [place, output, tap]
        reach = np.arange(axis.tile)[:, None] * axis.stride + np.arange(axis.window)
        return (axis.places[:, None, None] == reach).astype(kernel.dtype)

    places, (channels, features) = patches.shape[0] * patches.shape[1], kernel.shape[2:]
    layout = np.einsum("iap,jbq->ijabpq", placement(rows), placement(columns))
    layout = layout.reshape(-1, rows.window * columns.window)
    if not np.array_equal(layout, np.eye(len(layout))):
        kernel = layout @ kernel.reshape(-1, channels * features)
    matrix = kernel.reshape(places, -1, channels, features).transpose(1, 3, 0, 2)
    return matrix.reshape(-1, places * channels) @ patches.reshape(places * channels, -1)


def winograd(patches: jax.Array, kernel: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    """Winograd's minimal filtering: 36 products for a 4x4 tile under a 3x3 kernel, in place of 144.

    Patch and kernel are taken to the values of polynomials at a few points, multiplied there, and
    taken back.
    """

    def evaluation(axis: Axis, terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: axis.span - 1], terms, increasing=True), np.eye(terms)[-1]])

    def into(axis: Axis) -> np.ndarray:
        return np.linalg.inv(evaluation(axis, axis.span)).T[:, axis.places].astype(kernel.dtype)

    points, (channels, features) = rows.span * columns.span, kernel.shape[2:]
    spread = np.kron(evaluation(rows, rows.window), evaluation(columns, columns.window)).astype(kernel.dtype)
    back = np.kron(evaluation(rows, rows.tile), evaluation(columns, columns.tile)).T.astype(kernel.dtype)
    weights = (spread @ kernel.reshape(-1, channels * features)).reshape(points, channels, features)
    values = (into(rows) @ patches.reshape(len(patches), -1)).reshape(rows.span, patches.shape[1], -1)
    values = np.broadcast_to(into(columns), (rows.span, *into(columns).shape)) @ values
    products = weights.mT @ values.reshape(points, channels, -1)
    return back @ products.reshape(points, -1)


class Plan(NamedTuple):
    """One way to compute a convolution, with its estimated cost in multiply-adds."""

    cost: float
    method: Method
    rows: Axis
    columns: Axis

    def __call__(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        axes = self.rows, self.columns
        tiles, batch = self.rows.tiles * self.columns.tiles, x.shape[-1]
        # Rows that lie whole pages apart fight for the same few cache lines, and a product then takes up
        # to four times as long. One spare tile parts them, wherever the patches are copied anyway.
        spare = int(tiles * batch % PAGE == 0 and tiles >= 16 and self.rows.span > 1)
        y = self.method(cut(x, *axes, spare), kernel, *axes)
        return join(
            y.reshape(self.rows.tile, self.columns.tile, -1, (tiles + spare) * batch), *axes, batch, spare
        )


def _candidates(rows: Axis, columns: Axis, channels: int, features: int, batch: int) -> Iterator[Plan]:
    for tile in itertools.product(range(1, 7), repeat=2):
        r, c = rows._replace(tile=tile[0]), columns._replace(tile=tile[1])
        patches, places = r.tiles * c.tiles * batch, len(r.places) * len(c.places)
        outputs, points, pairs = r.tile * c.tile, r.span * c.span, channels * features
        copies = MOVE * (1.5 * places * channels + (outputs > 1) * outputs * features)
        matrix = places * outputs * pairs
        yield Plan(patches * (copies + matrix) + 3 * MOVE * matrix * (outputs > 1), unrolled, r, c)
        # Six points keep the error near 1e-6. Kernels wider than 3 gain too little from so few.
        if all(a.stride == 1 and a.span <= (6 if a.window <= 3 else len(POINTS) + 1) for a in (r, c)):
            transforms = points * (MOVE * (2 * channels + features) + outputs * features)
            yield Plan(
                patches * (copies + transforms + points * pairs) + 2 * MOVE * points * pairs, winograd, r, c
            )


@functools.cache
def plan(rows: Axis, columns: Axis, channels: int, features: int, batch: int) -> Plan:
    """The cheapest method and tiling."""
    return min(_candidates(rows, columns, channels, features, batch), key=lambda way: way.cost)


def convolve(x: jax.Array, kernel: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    """[C, H, W, N] -> [F, H', W', N].

    The overlapping patches are the dearest copies. Where the output has far fewer channels than the
    input, as in a DenseNet, it pays to have the overlap on that side: the convolution is then computed as
    the transpose of the one that leads back from its output to its input.
    """
    (channels, features), batch = kernel.shape[2:], x.shape[-1]
    forward = plan(rows, columns, channels, features, batch)
    x = store(x)
    if rows.stride == columns.stride == 1 and features < channels:
        backward = plan(rows.reversed(), columns.reversed(), features, channels, batch)
        if backward.cost < 0.8 * forward.cost:
            flipped = kernel[::-1, ::-1].swapaxes(2, 3)
            output = jax.ShapeDtypeStruct((features, rows.outputs, columns.outputs, batch), x.dtype)
            return store(jax.linear_transpose(lambda y: backward(y, flipped), output)(x)[0])
    return store(forward(x, kernel))
