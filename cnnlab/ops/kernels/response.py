"""Local response normalisation with the usual exponent of 3/4, which takes two square roots."""

from collections.abc import Iterator
from typing import NamedTuple

import jax

from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.launching import Work, launch, parts
from cnnlab.ops.kernels.values import Int, Mask, Pointer, Size, Vector

BETA = 0.75
MOST_NEIGHBOURS = 15
ITEM_FLOATS = 4096
AHEAD = 512  # How many floats ahead memory is fetched.


class Response(NamedTuple):
    """y = x / (k + alpha * S) ** BETA, where S sums the squares of `size` channels."""

    size: int
    alpha: float
    k: float

    def offsets(self) -> range:
        return range(-(self.size // 2), (self.size + 1) // 2)


class _Sizes(NamedTuple):
    pixels: Size
    channels: Size
    share: Size


def _plan(x: jax.Array) -> tuple[Work, _Sizes]:
    channels = x.shape[-1]
    sizes = _Sizes(x.size // channels, channels, parts(ITEM_FLOATS, channels))
    return Work(parts(sizes.pixels, sizes.share), 2 * x.size, 2 * sizes.share * channels), sizes


def normalize(response: Response, x: jax.Array) -> jax.Array:
    return launch(_response, *_plan(x), [x], [x.shape], response=response)[0]


def gradient(response: Response, x: jax.Array, dy: jax.Array) -> jax.Array:
    return launch(_response_gradient, *_plan(x), [x, dy], [x.shape], response=response)[0]


def _places(code: Code, item: Int, sizes: _Sizes) -> Iterator[tuple[Int, Int, Mask | None]]:
    """Loops over an item's vectors, and gives the offset within the item, the channel and the mask."""
    for pixel in code.range(0, (sizes.pixels - item * sizes.share).at_most(sizes.share)):
        for channel, mask in code.vectors(sizes.channels):
            yield pixel * sizes.channels + channel, channel, mask


def _factors(
    code: Code, x: Pointer, channel: Int, channels: Int, response: Response
) -> tuple[Vector, Vector]:
    """1 / d and d ** -BETA, where d = k + alpha * S."""
    (x + AHEAD).prefetch()
    total = code.vector(0)
    for offset in response.offsets():
        neighbour = (x + offset).load(code.mask(channels, channel + offset))
        total += neighbour * neighbour
    inverse = code.vector(1) / (total * response.alpha + response.k)
    root = inverse.sqrt()
    return inverse, root * root.sqrt()


def _response(
    code: Code, item: Int, _: Pointer, sizes: _Sizes, x: Pointer, y: Pointer, *, response: Response
) -> None:
    x, y = (each + item * sizes.share * sizes.channels for each in (x, y))
    for place, channel, mask in _places(code, item, sizes):
        factor = _factors(code, x + place, channel, sizes.channels, response)[1]
        (y + place).store((x + place).load(mask) * factor, mask)


def _response_gradient(
    code: Code,
    item: Int,
    terms: Pointer,
    sizes: _Sizes,
    x: Pointer,
    dy: Pointer,
    dx: Pointer,
    *,
    response: Response,
) -> None:
    """dx = dy * d ** -BETA - 2 * alpha * BETA * x * (the neighbours' sum of dy * x * d ** (-BETA - 1))."""
    length = sizes.share * sizes.channels
    x, dy, dx = (each + item * length for each in (x, dy, dx))
    scaled = terms + length
    for place, channel, mask in _places(code, item, sizes):
        (dx + (place + AHEAD)).prefetch()
        inverse, factor = _factors(code, x + place, channel, sizes.channels, response)
        value = (dy + place).load(mask) * factor
        (scaled + place).store(value, mask)
        (terms + place).store(value * (x + place).load(mask) * inverse, mask)
    for place, channel, mask in _places(code, item, sizes):
        total = code.vector(0)
        for offset in response.offsets():
            total += (terms + (place - offset)).load(code.mask(sizes.channels, channel - offset))
        correction = total * (x + place).load(mask) * (2 * response.alpha * BETA)
        (dx + place).store((scaled + place).load(mask) - correction, mask)
