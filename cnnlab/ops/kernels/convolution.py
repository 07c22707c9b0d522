"""Chooses between Winograd's and the direct method, for a convolution and for its two gradients."""

import functools

import jax
import jax.numpy as jnp

from cnnlab.ops.kernels import direct, host, weights, winograd
from cnnlab.ops.kernels.geometry import Axis, Geometry
from cnnlab.ops.kernels.transforms import COPY, Scheme
from cnnlab.ops.kernels.weights import Panels

SCHEMES = Scheme(2, 3), Scheme(4, 3), Scheme(2, 5), Scheme(4, 5)
FEWEST_CHANNELS = 5  # Winograd's method transforms whole vectors, however few of their lanes are used.
# The cycles that a transformed weight costs: to read it from memory, and to make it as well.
READING, PACKING = 0.4, 1.0


def choose_scheme(shape: Geometry, is_packed: bool = False) -> Scheme:
    """The cheapest scheme, or `COPY` for the direct method. `is_packed` says that the weights are ready."""
    per_point = shape.channels * shape.output_pitch * (READING if is_packed else PACKING)
    costs = {COPY: direct.cycles(shape) + shape.taps * per_point}
    for scheme in SCHEMES if shape.channels >= FEWEST_CHANNELS else ():
        if all((axis.window, axis.stride) == (scheme.window, 1) for axis in (shape.rows, shape.columns)):
            costs[scheme] = winograd.cycles(shape, scheme) + scheme.points * per_point
    return min(costs, key=costs.__getitem__)


def panels_for(shape: Geometry, scheme: Scheme) -> Panels:
    if scheme == COPY:
        return direct.forward_panels(shape)
    return Panels.of(shape.groups, scheme.points, shape.channels, shape.features)


def _widened(shape: Geometry) -> tuple[Geometry, int]:
    """With few features, some neighbouring outputs count as one, so as to fill a vector. Gives how many."""
    axis, most = shape.columns, host.target().lanes // shape.features
    count = max((n for n in range(1, min(most, axis.window) + 1) if axis.outputs % n == 0), default=1)
    if shape.groups > 1:
        return shape, 1
    window = axis.window + (count - 1) * axis.stride
    columns = Axis(axis.size, window, count * axis.stride, axis.before, axis.outputs // count)
    return shape._replace(columns=columns, features=count * shape.features), count


def pack(shape: Geometry, scheme: Scheme, kernel: jax.Array) -> jax.Array:
    wide, count = _widened(shape)
    if scheme == COPY and count > 1:
        shifts = [(n * shape.columns.stride, (count - 1 - n) * shape.columns.stride) for n in range(count)]
        kernel = jnp.concatenate([jnp.pad(kernel, [(0, 0), each, (0, 0), (0, 0)]) for each in shifts], -1)
        shape = wide
    return weights.pack(kernel, panels_for(shape, scheme), scheme, is_backward=False)


def convolve(
    shape: Geometry,
    scheme: Scheme,
    x: jax.Array,
    packed: jax.Array,
    bias: jax.Array | None = None,
    other: jax.Array | None = None,
    relu: bool = False,
) -> jax.Array:
    if bias is None:
        bias = jnp.zeros(shape.output_pitch, jnp.float32)
    if scheme == COPY:
        wide, count = _widened(shape)
        return direct.convolve(wide, x, packed, jnp.tile(bias, count), other, relu).reshape(
            shape.output_shape
        )
    return winograd.convolve(shape, scheme, x, packed, bias, other, relu)


def input_gradient(shape: Geometry, kernel: jax.Array, dy: jax.Array) -> jax.Array:
    if shape.rows.stride == shape.columns.stride == 1:  # Then it is a convolution too.
        back = shape.reversed()
        scheme = choose_scheme(back) if choose_scheme(shape) != COPY else COPY
        if scheme != COPY or shape.is_pointwise():
            packed = weights.pack(kernel, panels_for(back, scheme), scheme, is_backward=True)
            return convolve(back, scheme, dy, packed)
    packed = weights.pack(kernel, direct.backward_panels(shape), COPY, is_backward=True)
    return direct.input_gradient(shape, dy, packed)


def kernel_gradient(shape: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    scheme = choose_scheme(shape)
    if scheme != COPY:
        return winograd.kernel_gradient(shape, scheme, x, dy)
    (wide, count), axis = _widened(shape), shape.columns
    shifted = jnp.split(direct.kernel_gradient(wide, x, dy), count, -1)
    return functools.reduce(
        jnp.add, (each[:, n * axis.stride :][:, : axis.window] for n, each in enumerate(shifted))
    )
