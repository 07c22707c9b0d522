"""Chooses between Winograd's and the direct method, for a convolution and for its two gradients."""

import jax
import jax.numpy as jnp

from cnnlab.ops.kernels import direct, host, pointwise, weights, winograd
from cnnlab.ops.kernels.geometry import Geometry
from cnnlab.ops.kernels.products import Ramp
from cnnlab.ops.kernels.transforms import COPY, Scheme
from cnnlab.ops.kernels.weights import Panels
from cnnlab.ops.kernels.widening import Widening

SCHEMES = Scheme(2, 3), Scheme(3, 3), Scheme(4, 3), Scheme(5, 3), Scheme(2, 5), Scheme(4, 5)
FEWEST_CHANNELS = 4  # With fewer, Winograd's transforms cost more than they save.
# The cycles that a transformed weight costs: to read it from memory, and to make it as well.
READING, PACKING = 0.6, 1.5


def choose_scheme(shape: Geometry, is_packed: bool = False) -> Scheme:
    """The cheapest scheme, or `COPY` for the direct method. `is_packed` says that the weights are ready."""
    if shape.channels < FEWEST_CHANNELS:
        return COPY
    schemes = [COPY, *(scheme for scheme in SCHEMES if _suits(shape, scheme))]
    per_weight = READING if is_packed else PACKING
    return min(schemes, key=lambda scheme: _cycles(_widen(shape, scheme).wide, scheme, per_weight))


def _suits(shape: Geometry, scheme: Scheme) -> bool:
    return all((axis.window, axis.stride) == (scheme.window, 1) for axis in (shape.rows, shape.columns))


def _cycles(shape: Geometry, scheme: Scheme, per_weight: float = PACKING) -> float:
    per_point = shape.channels * shape.output_pitch * per_weight
    if scheme == COPY:
        return direct.cycles(shape) + shape.taps * per_point
    return winograd.cycles(shape, scheme) + scheme.points * per_point


def _widen(shape: Geometry, scheme: Scheme) -> Widening:
    """The cheapest way to fill the vectors, if the maps are too few for that."""
    most = host.target().lanes // (shape.features if scheme == COPY else min(shape.channels, shape.features))
    if shape.groups > 1 or shape.is_pointwise():
        most = 1
    counts = [count for count in range(2, most + 1) if shape.columns.outputs % count == 0]
    if scheme == COPY:
        choices = [Widening.of_outputs(shape, count) for count in counts]
    else:
        choices = [Widening.of_both(shape, count) for count in counts if shape.columns.size % count == 0]
        choices = [choice for choice in choices if _suits(choice.wide, scheme)]
    return min([Widening(shape, shape), *choices], key=lambda choice: _cycles(choice.wide, scheme))


def _panels(shape: Geometry, scheme: Scheme) -> Panels:
    if scheme == COPY:
        return direct.forward_panels(shape)
    return Panels.of(shape.groups, scheme.points, shape.channels, shape.features)


def pack(shape: Geometry, scheme: Scheme, kernel: jax.Array) -> jax.Array:
    widening = _widen(shape, scheme)
    return weights.pack(widening.spread(kernel), _panels(widening.wide, scheme), scheme, is_backward=False)


def takes_ramp(shape: Geometry, scheme: Scheme) -> bool:
    """Whether `convolve` and `kernel_gradient` can apply a ramp to their input."""
    return scheme != COPY or shape.is_pointwise()


def _tiled[Numbers](numbers: Numbers, widening: Widening) -> Numbers:
    """Numbers for each channel, for the wider pixels."""
    return jax.tree.map(lambda each: jnp.tile(each, widening.pixels), numbers)


def convolve(
    shape: Geometry,
    scheme: Scheme,
    x: jax.Array,
    packed: jax.Array,
    bias: jax.Array | None = None,
    other: jax.Array | None = None,
    relu: bool = False,
    ramp: Ramp | None = None,
) -> jax.Array:
    widening = _widen(shape, scheme)
    bias, ramp = _tiled((bias, ramp), widening)
    return _convolve(widening.wide, scheme, x, packed, bias, other, relu, ramp).reshape(shape.output_shape)


def _convolve(
    shape: Geometry,
    scheme: Scheme,
    x: jax.Array,
    packed: jax.Array,
    bias: jax.Array | None,
    other: jax.Array | None,
    relu: bool,
    ramp: Ramp | None,
) -> jax.Array:
    """The result starts as `other`, in its memory, which spares the kernel a stream to wait for."""
    if bias is None:
        bias = jnp.zeros(shape.output_pitch, jnp.float32)
    if other is not None:
        other = other.reshape(shape.output_shape)
    if scheme == COPY:
        return direct.convolve(shape, x, packed, bias, other, relu, ramp)
    return winograd.convolve(shape, scheme, x, packed, bias, other, relu, ramp)


def input_gradient(
    shape: Geometry, kernel: jax.Array, dy: jax.Array, other: jax.Array | None = None
) -> jax.Array:
    """`other` is added to it."""
    scheme = choose_scheme(shape)
    widening = _widen(shape, scheme)
    wide, kernel = widening.wide, widening.spread(kernel)
    if scheme != COPY or shape.is_pointwise():  # Then it is a convolution too.
        back = wide.reversed()
        packed = weights.pack(kernel, _panels(back, scheme), scheme, is_backward=True)
        return _convolve(back, scheme, dy, packed, None, other, False, None).reshape(shape.input_shape)
    packed = weights.pack(kernel, direct.backward_panels(wide), COPY, is_backward=True)
    dx = direct.input_gradient(wide, dy, packed)
    return dx if other is None else dx + other


def kernel_gradient(shape: Geometry, x: jax.Array, dy: jax.Array, ramp: Ramp | None = None) -> jax.Array:
    if shape.is_pointwise():
        return pointwise.kernel_gradient(shape, x, dy, ramp)
    scheme = choose_scheme(shape)
    widening = _widen(shape, scheme)
    if scheme == COPY:
        return widening.collect(direct.kernel_gradient(widening.wide, x, dy))
    return widening.collect(winograd.kernel_gradient(widening.wide, scheme, x, dy, _tiled(ramp, widening)))
