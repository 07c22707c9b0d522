"""The rules for operations that move values and change none."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from cnnlab.inference.onnx.arithmetic import shared_order
from cnnlab.inference.onnx.graph import Graph, Tensor, UnsupportedError, Value, element_type, in_order


def _reshaped(graph: Graph, name: str, shape: Sequence[Any]) -> str:
    if sum(map(is_symbolic_dim, shape)) == 1:
        shape = [-1 if is_symbolic_dim(length) else length for length in shape]
    return graph.node("Reshape", name, graph.integers(shape))


def _reshape(graph: Graph, out: Any, x: Value, *, dimensions: Any = None, **_: Any) -> Tensor:
    name = _reshaped(graph, graph.name(x, dimensions), out.shape)
    return Tensor(name, out.shape, out.dtype, in_order(out))


def _squeeze(graph: Graph, out: Any, x: Value, **_: Any) -> Tensor:
    return _reshape(graph, out, x)


def _length(graph: Graph, out: Any, *, dim: Any) -> Tensor:
    """The batch size as a number in a formula."""
    name = graph.node("Cast", _reshaped(graph, graph.integers([dim]), ()), to=element_type(out.dtype))
    return Tensor(name, (), out.dtype, ())


def _broadcast(graph: Graph, out: Any, x: Value, *, broadcast_dimensions: Sequence[int], **_: Any) -> Tensor:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    shape = tuple(lengths.get(axis, 1) for axis in in_order(out))
    name = _reshaped(graph, graph.name(x), shape)
    if shape != out.shape:
        factors = [wanted if given == 1 else 1 for given, wanted in zip(shape, out.shape, strict=True)]
        name = graph.node("Expand", name, graph.integers(factors))
    return Tensor(name, out.shape, out.dtype, in_order(out))


def _tile(graph: Graph, out: Any, x: Value, *, reps: Sequence[Any]) -> Tensor:
    return Tensor(
        graph.node("Tile", graph.name(x), graph.integers(reps)), out.shape, out.dtype, in_order(out)
    )


def _transpose(graph: Graph, out: Any, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return Tensor(x.name, out.shape, out.dtype, tuple(map(permutation.index, x.order)))


def _concatenate(graph: Graph, out: Any, *parts: Value, dimension: int) -> Tensor:
    order = shared_order(out, parts)
    name = graph.node("Concat", *(graph.name(part, order) for part in parts), axis=order.index(dimension))
    return Tensor(name, out.shape, out.dtype, order)


def _stack(*_: Any, axis: int) -> Callable[..., jax.Array]:
    return lambda *parts: lax.concatenate([lax.expand_dims(part, [axis]) for part in parts], axis)


def _unstack(*_: Any, axis: int) -> Callable[..., Any]:
    return lambda x: [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def _split(*_: Any, sizes: Sequence[Any], axis: int) -> Callable[..., Any]:
    bounds = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))
    return lambda x: [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in bounds]


def _cut(graph: Graph, out: Any, x: Tensor, ranges: dict[int, tuple[Any, Any, int]]) -> Tensor:
    """`ranges` has the start, the stop and the step for each axis that changes."""
    if not ranges:
        return x
    starts, stops, steps = map(graph.integers, zip(*ranges.values(), strict=True))
    axes = graph.integers([x.order.index(axis) for axis in ranges])
    return Tensor(graph.node("Slice", x.name, starts, stops, axes, steps), out.shape, out.dtype, x.order)


def _slice(graph: Graph, out: Any, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    ranges = enumerate(zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True))
    return _cut(graph, out, x, {axis: each for axis, each in ranges if each != (0, x.shape[axis], 1)})


def _reverse(graph: Graph, out: Any, x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    return _cut(graph, out, x, dict.fromkeys(dimensions, (-1, np.iinfo(np.int64).min, -1)))


def _clamped(x: Value, starts: Sequence[Any], sizes: Sequence[Any]) -> list[int]:
    """Where a window begins, once JAX has moved it inside the array."""
    if any(isinstance(start, Tensor) for start in starts):
        raise UnsupportedError("an index that depends on the image")
    spare = [length - size for length, size in zip(x.shape, sizes, strict=True)]
    if any(map(is_symbolic_dim, spare)):
        raise UnsupportedError("an index into the batch")
    return np.clip(np.array(starts, int), 0, spare).tolist()


def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value, slice_sizes: Sequence[Any]) -> Any:
    first = _clamped(x, starts, slice_sizes)
    last = [start + size for start, size in zip(first, slice_sizes, strict=True)]
    return lambda x, *_: lax.slice(x, first, last)


def _pad(graph: Graph, out: Any, x: Value, fill: Value, *, padding_config: Sequence[Any]) -> Any:
    before, after, between = zip(*padding_config, strict=True)
    if not any(between):
        order = shared_order(out, [x])
        pads = graph.integers([side[axis] for side in (before, after) for axis in order])
        return Tensor(
            graph.node("Pad", graph.name(x, order), pads, graph.name(fill)), out.shape, out.dtype, order
        )

    def spread(x: jax.Array, fill: jax.Array) -> jax.Array:
        """Puts the gap after every element, and then takes the last gap off."""
        gaps = [config for gap in between for config in ((0, 0, 0), (0, gap, 0))]
        padded = lax.pad(lax.expand_dims(x, range(1, 2 * x.ndim, 2)), fill, gaps)
        x = padded.reshape([length * (1 + gap) for length, gap in zip(x.shape, between, strict=True)])
        return lax.pad(x, fill, [(low, high - gap, 0) for low, high, gap in padding_config])

    return spread


def _gather(
    graph: Graph,
    out: Any,
    x: Tensor,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    **options: Any,
) -> Any:
    """Indexing by constants. JAX works out which elements it picks, on an array of their positions."""
    if isinstance(indices, Tensor):
        raise UnsupportedError("an index that depends on the image")
    dropped = (*dimension_numbers.collapsed_slice_dims, *dimension_numbers.operand_batching_dims)
    remaining = [axis for axis in in_order(x) if axis not in dropped]
    whole = [axis for axis in remaining if slice_sizes[axis] == x.shape[axis]]
    indexed = [axis for axis in in_order(x) if axis not in whole]
    if any(is_symbolic_dim(x.shape[axis]) for axis in indexed):
        raise UnsupportedError("an index into the batch")

    shape, sizes = (
        [1 if axis in whole else n for axis, n in enumerate(each)] for each in (x.shape, slice_sizes)
    )
    numbered = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    places = np.asarray(
        lax.gather(numbered, indices, dimension_numbers, sizes, mode=options["mode"], fill_value=-1)
    )
    if np.any(places < 0):
        raise UnsupportedError("an index outside its array")
    if indices.ndim == 1:  # One window, as in x[:, 1:, 1:].
        first = [int(start) for start in np.unravel_index(places.flat[0], shape)]
        last = [start + size for start, size in zip(first, slice_sizes, strict=True)]
        return lambda x, _: lax.slice(x, first, last).reshape(out.shape)

    passed = tuple(dimension_numbers.offset_dims[remaining.index(axis)] for axis in whole)
    flat = _reshaped(
        graph, graph.name(x, (*whole, *indexed)), [*(x.shape[axis] for axis in whole), numbered.size]
    )
    name = graph.node("Gather", flat, graph.name(places.squeeze(passed)), axis=len(whole))
    return Tensor(
        name, out.shape, out.dtype, (*passed, *(axis for axis in in_order(out) if axis not in passed))
    )


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dim_as_value": _length,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": _squeeze,
    "stack": _stack,
    "tile": _tile,
    "transpose": _transpose,
    "unstack": _unstack,
}
