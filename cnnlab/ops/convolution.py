"""Convolution, with and without weight sharing."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from cnnlab.ops.backend import fits, suit_kernels
from cnnlab.ops.channelwise import Finishing, bias_tangent
from cnnlab.ops.curves import RELU
from cnnlab.ops.kernels import convolution as kernels
from cnnlab.ops.kernels.geometry import Axis, Geometry
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.kernels.products import Ramp
from cnnlab.ops.kernels.transforms import Scheme
from cnnlab.ops.operation import Arrays, Operation, filled
from cnnlab.ops.windows import Padding, Pair, axes, explicit_padding, pair

LAYOUT = "NHWC", "HWIO", "NHWC"
NARROWEST_GROUP = 16  # Narrower groups are joined, so that their features fill a vector.


def conv(
    x: jax.Array,
    kernel: jax.Array,
    strides: int | Pair = 1,
    padding: int | str | Padding = 0,
    groups: int = 1,
) -> jax.Array:
    """Correlates NHWC maps with a [height, width, C / groups, features] kernel."""
    padding = explicit_padding(padding, x.shape[1:3], kernel.shape[:2], pair(strides))
    rows, columns = axes(x.shape[1:3], kernel.shape[:2], pair(strides), padding)
    shape = Geometry(x.shape[0], rows, columns, kernel.shape[2], kernel.shape[3] // groups, groups)
    is_consistent = (x.shape, kernel.shape) == (shape.input_shape, shape.kernel_shape)
    if not (suit_kernels(x, kernel) and is_consistent and fits(shape.output_shape) and np.min(padding) >= 0):
        return lax.conv_general_dilated(x, kernel, pair(strides), padding, None, None, LAYOUT, groups)
    shape, kernel = _join_groups(*_drop_idle_taps(shape, kernel))
    return Convolution(shape, x.dtype)(x, kernel)[0].astype(x.dtype)


def _drop_idle_taps(shape: Geometry, kernel: jax.Array) -> tuple[Geometry, jax.Array]:
    """On a tiny map, some rows and columns of the kernel meet only padding."""
    kept = []
    for number, axis in enumerate((shape.rows, shape.columns)):
        first = max(0, axis.before - (axis.outputs - 1) * axis.stride)
        stop = min(axis.window, axis.before + axis.size)
        if 0 < stop - first < axis.window:
            kernel = lax.slice_in_dim(kernel, first, stop, axis=number)
            axis = axis._replace(window=stop - first, before=axis.before - first)
        kept.append(axis)
    return shape._replace(rows=kept[0], columns=kept[1]), kernel


def _join_groups(shape: Geometry, kernel: jax.Array) -> tuple[Geometry, jax.Array]:
    """Makes one group of several narrow ones, with zeros for the links between them."""
    most = NARROWEST_GROUP // shape.features
    joined = max((count for count in range(1, most + 1) if shape.groups % count == 0), default=1)
    if joined == 1:
        return shape, kernel
    owners = np.arange(shape.output_pitch) // shape.features % joined
    spread = jnp.where(owners == np.arange(joined)[:, None, None], kernel[:, :, None], 0)
    shape = shape._replace(
        channels=shape.channels * joined, features=shape.features * joined, groups=shape.groups // joined
    )
    return shape, spread.reshape(shape.kernel_shape)


@dataclasses.dataclass(frozen=True)
class _Sliding(Operation):
    """A convolution or a gradient of one. `dtype` is what the plain form multiplies in.

    With `has_ramp`, the first two inputs are followed by a `Finishing.ramp` that equals the first. A kernel
    then reads the ramp, and XLA drops the work of making the first input. Derivatives never see the ramp.
    """

    shape: Geometry
    dtype: np.dtype
    has_ramp: bool = False

    def source(self, scheme: Scheme, arrays: Arrays) -> tuple[jax.Array, Ramp | None]:
        """What the kernel is to read."""
        if self.has_ramp and kernels.takes_ramp(self.shape, scheme):
            return arrays[2], Ramp(*arrays[3:5])
        return arrays[0], None

    def ramp_in[T](self, inputs: Sequence[T]) -> Sequence[T]:
        return inputs[2:5] if self.has_ramp else []

    def correlate(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        rows, columns = self.shape.rows, self.shape.columns
        window = (rows.stride, columns.stride), (rows.padding(), columns.padding())
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        y = lax.conv_general_dilated(x, kernel, *window, None, None, LAYOUT, self.shape.groups)
        return y.astype(jnp.float32)

    def batch(self, arrays: Arrays, axes: Sequence[int | None]) -> Arrays:
        """One index after the other, since XLA's own convolution is far slower."""
        mapped = {i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
        return lax.map(lambda one: self(*(one.get(i, x) for i, x in enumerate(arrays))), mapped)


@dataclasses.dataclass(frozen=True)
class Convolution(_Sliding, Finishing):
    """Takes the maps, the kernel, any ramp and, if it is `biased`, a bias."""

    biased: bool = False

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [self.shape.output_shape]

    def plain(self, *arrays: jax.Array) -> Arrays:
        y = self.correlate(*arrays[:2])
        return self.finish(y + arrays[-1 - self.adds] if self.biased else y, arrays)

    def generated(self, *arrays: jax.Array) -> Arrays:
        scheme = kernels.choose_scheme(self.shape)
        return [self.with_packed(scheme, arrays[0], kernels.pack(self.shape, scheme, arrays[1]), *arrays[2:])]

    def with_packed(self, scheme: Scheme, x: jax.Array, packed: jax.Array, *rest: jax.Array) -> jax.Array:
        """The result, from a kernel that is already packed. It can be neither differentiated nor exported."""
        bias, other = rest[-1 - self.adds] if self.biased else None, rest[-1] if self.adds else None
        x, ramp = self.source(scheme, [x, packed, *rest])
        return kernels.convolve(self.shape, scheme, x, packed, bias, other, self.curve is RELU, ramp)

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        (x, kernel), (dx, dkernel), bare = arrays[:2], tangents[:2], Convolution(self.shape, self.dtype)
        (y,) = self(*arrays)
        terms = [] if isinstance(dx, ad.Zero) else [*bare(dx, kernel)]
        if not isinstance(dkernel, ad.Zero):
            terms += Convolution(self.shape, self.dtype, self.has_ramp)(x, dkernel, *self.ramp_in(arrays))
        if self.adds and not isinstance(tangents[-1], ad.Zero):
            terms.append(tangents[-1])
        dy = functools.reduce(lax.add, terms) if terms else jnp.zeros_like(y)
        if self.biased or self.curve:
            dbias = filled([tangents[-1 - self.adds]])[0] if self.biased else jnp.zeros(y.shape[-1], y.dtype)
            dy = bias_tangent(dy, dbias, y if self.curve else None)
        return [y], [dy]

    def transpose(self, cotangents: Arrays, arrays: Sequence[Any]) -> Sequence[jax.Array | None]:
        if self != Convolution(self.shape, self.dtype, self.has_ramp):
            return super().transpose(cotangents, arrays)
        x, kernel, *ramp = arrays
        if ad.is_undefined_primal(x):
            return *_InputGradient(self.shape, self.dtype)(kernel, *cotangents), None
        gradient = _KernelGradient(self.shape, self.dtype, self.has_ramp)
        return None, *gradient(x, *cotangents, *ramp), *(None for _ in ramp)


@dataclasses.dataclass(frozen=True)
class _Gradient(_Sliding):
    """Linear in each of its two inputs, so that derivatives of any order run on the kernels."""

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        pairs = (tangents[0], arrays[1]), (arrays[0], tangents[1])
        bare = type(self)(self.shape, self.dtype)
        terms = [bare(*pair)[0] for pair in pairs if not any(isinstance(x, ad.Zero) for x in pair)]
        return self(*arrays), [functools.reduce(lax.add, terms)]


@dataclasses.dataclass(frozen=True)
class _InputGradient(_Gradient):
    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [self.shape.input_shape]

    def plain(self, *arrays: jax.Array) -> Arrays:
        (kernel, dy), x = arrays, jax.ShapeDtypeStruct(self.shape.input_shape, jnp.float32)
        return list(jax.linear_transpose(lambda x: self.correlate(x, kernel), x)(dy))

    def generated(self, *arrays: jax.Array) -> Arrays:
        return [kernels.input_gradient(self.shape, *arrays)]

    def can_add(self) -> bool:
        return True

    def generated_plus(self, other: jax.Array, *arrays: jax.Array) -> Arrays:
        kernel, dy = arrays
        return [kernels.input_gradient(self.shape, kernel, dy, other[..., : self.shape.input_pitch])]

    def transpose(self, cotangents: Arrays, arrays: Sequence[Any]) -> Sequence[jax.Array | None]:
        (kernel, dy), (x,) = arrays, cotangents
        if ad.is_undefined_primal(kernel):
            return *_KernelGradient(self.shape, self.dtype)(x, dy), None
        return None, *Convolution(self.shape, self.dtype)(x, kernel)


@dataclasses.dataclass(frozen=True)
class _KernelGradient(_Gradient):
    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [self.shape.kernel_shape]

    def plain(self, *arrays: jax.Array) -> Arrays:
        (x, dy), kernel = arrays[:2], jax.ShapeDtypeStruct(self.shape.kernel_shape, jnp.float32)
        return list(jax.linear_transpose(lambda kernel: self.correlate(x, kernel), kernel)(dy))

    def generated(self, *arrays: jax.Array) -> Arrays:
        x, ramp = self.source(kernels.choose_scheme(self.shape), arrays)
        return [kernels.kernel_gradient(self.shape, x, arrays[1], ramp)]

    def transpose(self, cotangents: Arrays, arrays: Sequence[Any]) -> Sequence[jax.Array | None]:
        (x, dy, *ramp), (kernel,) = arrays, cotangents
        if ad.is_undefined_primal(x):
            return *_InputGradient(self.shape, self.dtype)(kernel, dy), None
        return None, *Convolution(self.shape, self.dtype)(x, kernel), *(None for _ in ramp)


def local_conv(
    x: jax.Array, kernel: jax.Array, strides: int | Pair = 1, padding: int | str | Padding = 0
) -> jax.Array:
    """A convolution without weight sharing: the kernel is [rows, columns, height, width, C, features]."""
    padding = explicit_padding(padding, x.shape[1:3], kernel.shape[2:4], pair(strides))

    def places(axis: Axis) -> np.ndarray:
        return np.add.outer(np.arange(axis.outputs) * axis.stride, np.arange(axis.window))

    rows, columns = map(places, axes(x.shape[1:3], kernel.shape[2:4], pair(strides), padding))
    # With the batch innermost, the patches are copied in long runs however few the channels are.
    padded = jnp.pad(x.transpose(1, 2, 3, 0), [*padding, (0, 0), (0, 0)])
    patches = padded[rows[:, None, :, None], columns[None, :, None, :]]
    return jnp.einsum("hwijcn,hwijcf->nhwf", patches, kernel)
