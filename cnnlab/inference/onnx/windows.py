"""The rules for convolution and pooling, which ONNX does on [batch, channels, *positions]."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from cnnlab.inference.onnx.graph import Graph, Tensor, UnsupportedError, Value, in_order


def _pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    """ONNX lists all the beginnings, and then all the ends."""
    return [int(pair[end]) for end in (0, 1) for pair in padding]


def _convolve(graph: Graph, out: Any, x: Value, kernel: Value, **options: Any) -> Any:
    x_order, kernel_order, out_order = map(tuple, options["dimension_numbers"])
    padding, spacing = options["padding"], options["lhs_dilation"]
    if options["batch_group_count"] != 1 or not padding:
        raise UnsupportedError("a convolution over groups of images, or over no positions")

    def padded_first(x: jax.Array, kernel: jax.Array) -> jax.Array:
        config = [(0, 0, 0)] * x.ndim
        for axis, pair, step in zip(x_order[2:], padding, spacing, strict=True):
            config[axis] = (*pair, step - 1)
        plain = {"padding": ((0, 0),) * len(padding), "lhs_dilation": (1,) * len(padding)}
        x = lax.pad(x, np.zeros((), x.dtype), config)
        return lax.conv_general_dilated_p.bind(x, kernel, **options | plain)

    if max(spacing) > 1 or min(_pads(padding)) < 0:  # As in a transposed convolution.
        return padded_first
    name = graph.node(
        "Conv",
        graph.name(x, x_order),
        graph.name(kernel, kernel_order),
        kernel_shape=[kernel.shape[axis] for axis in kernel_order[2:]],
        strides=options["window_strides"],
        pads=_pads(padding),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    return Tensor(name, out.shape, out.dtype, out_order)


def _pool(is_max: bool, graph: Graph, out: Any, x: Tensor, **options: Any) -> Any:
    """The maximum, or else the sum, of each window."""
    window, strides, padding = options["window_dimensions"], options["window_strides"], options["padding"]
    if {*options["base_dilation"], *options["window_dilation"]} != {1}:
        raise UnsupportedError("dilated pooling")
    idle = [axis for axis in in_order(x) if (window[axis], strides[axis], *padding[axis]) == (1, 1, 0, 0)]
    is_inside = all(0 <= pad < side for side, pair in zip(window, padding, strict=True) for pad in pair)

    def axis_by_axis(x: jax.Array) -> jax.Array:
        fill, combine = (-np.inf, lax.max) if is_max else (0.0, lax.add)
        x = lax.pad(x, np.array(fill, x.dtype), [(low, high, 0) for low, high in padding])
        for axis, (side, stride) in enumerate(zip(window, strides, strict=True)):
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            rows = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
            rows = lax.reduce_window(rows, fill, combine, (1, side, 1), (1, stride, 1), "VALID")
            x = rows.reshape(*before, out.shape[axis], *after)
        return x

    if len(idle) == len(window):
        return x
    if len(idle) < 2 or len(window) > 5 or not is_inside:  # ONNX pools one to three axes behind two others.
        return axis_by_axis
    positions = [axis for axis in in_order(x) if axis not in (idle[0], idle[-1])]
    order = idle[0], idle[-1], *positions
    geometry = {
        "kernel_shape": [window[axis] for axis in positions],
        "strides": [strides[axis] for axis in positions],
        "pads": _pads([padding[axis] for axis in positions]),
    }
    if is_max:
        name = graph.node("MaxPool", graph.name(x, order), **geometry)
    else:
        means = graph.node("AveragePool", graph.name(x, order), count_include_pad=1, **geometry)
        name = graph.node("Mul", means, graph.name(np.array(math.prod(window), np.float32)))
    return Tensor(name, out.shape, out.dtype, order)


def _min_pool(*_: Any, **options: Any) -> Callable[[jax.Array], jax.Array]:
    return lambda x: -lax.reduce_window_max_p.bind(-x, **options)


RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolve,
    "reduce_window_max": partial(_pool, True),
    "reduce_window_min": _min_pool,
    "reduce_window_sum": partial(_pool, False),
}
