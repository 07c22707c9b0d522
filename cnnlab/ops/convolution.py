"""Convolution, with and without weight sharing."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from cnnlab.ops.backend import dispatch, to_chwn
from cnnlab.ops.planning import Plan, plan
from cnnlab.ops.tiling import Axis, cut
from cnnlab.ops.windows import Padding, Pair, explicit_padding, output_size, pair

Packed = list[jax.Array]  # One array for each group.


def conv(
    x: jax.Array,
    kernel: jax.Array,
    strides: int | Pair = 1,
    padding: int | str | Padding = 0,
    groups: int = 1,
    *,
    packed: Packed | None = None,
) -> jax.Array:
    """Correlates NHWC maps with a [height, width, C / groups, features] kernel.

    `packed` is what `pack` gave for the same arguments. It spares a CPU the work on the kernel.
    """
    padding = explicit_padding(padding, x.shape[1:3], kernel.shape[:2], pair(strides))
    return _conv(x, kernel, packed, pair(strides), padding, groups)


def pack(
    x: jax.Array,
    kernel: jax.Array,
    strides: int | Pair = 1,
    padding: int | str | Padding = 0,
    groups: int = 1,
) -> Packed:
    """The kernel as the CPU multiplies by it, for a `conv` on maps with the shape of `x`."""
    padding = explicit_padding(padding, x.shape[1:3], kernel.shape[:2], pair(strides))
    return _pack(_plan(x, kernel, pair(strides), padding, groups, packed=True), kernel, groups)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))  # Layers of one shape are traced once.
def _conv(
    x: jax.Array, kernel: jax.Array, packed: Packed | None, strides: Pair, padding: Padding, groups: int
) -> jax.Array:
    way = _plan(x, kernel, strides, padding, groups, packed is not None)

    def native(x: jax.Array, kernel: jax.Array, _: Packed | None) -> jax.Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, kernel, strides, padding, dimension_numbers=layout, feature_group_count=groups
        )

    def cpu(x: jax.Array, kernel: jax.Array, packed: Packed | None) -> jax.Array:
        pairs = zip(jnp.split(_exact(x), groups), packed or _pack(way, kernel, groups), strict=True)
        return jnp.concatenate([way.convolve(*pair, kernel.shape[3] // groups) for pair in pairs]).astype(
            x.dtype
        )

    return dispatch(x, kernel, packed, cpu=cpu, native=native)


def _plan(
    x: jax.Array, kernel: jax.Array, strides: Pair, padding: Padding, groups: int, packed: bool
) -> Plan:
    axes = _axes(x, kernel.shape[:2], strides, padding)
    return plan(*axes, kernel.shape[2], kernel.shape[3] // groups, len(x), packed)


def _pack(way: Plan, kernel: jax.Array, groups: int) -> Packed:
    return [way.pack(group) for group in jnp.split(_exact(kernel), groups, -1)]


def _exact(x: jax.Array) -> jax.Array:
    """At least float32, which Winograd's transforms need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def local_conv(
    x: jax.Array, kernel: jax.Array, strides: int | Pair = 1, padding: int | str | Padding = 0
) -> jax.Array:
    """A convolution without weight sharing: the kernel is [rows, columns, height, width, C, features]."""
    padding = explicit_padding(padding, x.shape[1:3], kernel.shape[2:4], pair(strides))
    rows, columns = _axes(x, kernel.shape[2:4], pair(strides), padding)
    patches = cut(to_chwn(x), rows, columns)
    patches = patches.reshape(*patches.shape[:3], rows.outputs, columns.outputs, -1)
    return jnp.einsum("ijchwn,hwijcf->nhwf", patches, kernel[:, :, rows.places][:, :, :, columns.places])


def _axes(x: jax.Array, window: tuple[int, ...], strides: Pair, padding: Padding) -> tuple[Axis, Axis]:
    outputs = output_size(x.shape[1:3], window, strides, padding)
    rows, columns = (
        Axis(x.shape[1 + i], window[i], strides[i], padding[i][0], outputs[i], 1) for i in (0, 1)
    )
    return rows, columns
