"""The rules for operations on each element, for reductions and for matrix products."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cnnlab.inference.onnx.graph import Graph, Order, Tensor, UnsupportedError, Value, element_type, in_order

OPERATORS = {
    "abs": "Abs",
    "add": "Add",
    "add_any": "Add",
    "atan": "Atan",
    "ceil": "Ceil",
    "cos": "Cos",
    "div": "Div",
    "eq": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "logistic": "Sigmoid",
    "lt": "Less",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}
FORMULAS: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "erfc": lambda x: 1 - lax.erf(x),
    "exp2": lambda x: lax.exp(x * math.log(2)),
    "expm1": lambda x: lax.exp(x) - 1,
    "is_finite": lambda x: lax.abs(x) < np.inf,
    "log1p": lambda x: lax.log(1 + x),
    "ne": lambda x, y: ~(x == y),
    "rsqrt": lambda x: 1 / lax.sqrt(x),
    "square": lambda x: x * x,
}
LOGICAL = {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}
REDUCTIONS = {
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}
WITHOUT_EFFECT = ("copy", "name", "sharding_constraint", "stop_gradient")


def shared_order(out: Any, inputs: Sequence[Value]) -> Order:
    """The order of axes that spares the largest input a transposition."""
    tensors = [each for each in inputs if isinstance(each, Tensor) and len(each.shape) == len(out.shape)]
    whole = [each for each in tensors if each.shape == out.shape]
    return (whole or tensors)[0].order if tensors else in_order(out)


def _apply(graph: Graph, kind: str, out: Any, *inputs: Value, **attributes: Any) -> Tensor:
    order = shared_order(out, inputs)
    name = graph.node(kind, *(graph.name(each, order) for each in inputs), **attributes)
    return Tensor(name, out.shape, out.dtype, order)


def _operator(kind: str, graph: Graph, out: Any, *inputs: Value, **_: Any) -> Tensor:
    return _apply(graph, kind, out, *inputs)


def _formula(function: Callable[..., Any], *_: Any, **__: Any) -> Callable[..., Any]:
    return function


def _logical(kind: str, graph: Graph, out: Any, *inputs: Value) -> Tensor:
    if out.dtype != bool:
        raise UnsupportedError("operations on bits")
    return _apply(graph, kind, out, *inputs)


def _max(graph: Graph, out: Any, x: Value, y: Value) -> Tensor:
    for maps, floor in (x, y), (y, x):
        if isinstance(floor, np.ndarray) and floor.shape == () and floor == 0:
            return _apply(graph, "Relu", out, maps)  # Which runtimes fuse with a convolution.
    return _apply(graph, "Max", out, x, y)


def _integer_pow(graph: Graph, out: Any, x: Value, *, y: int) -> Any:
    if y == 2:
        return _apply(graph, "Mul", out, x, x)
    return _apply(graph, "Pow", out, x, np.asarray(y, out.dtype))


def _round(graph: Graph, out: Any, x: Value, *, rounding_method: Any) -> Any:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return _apply(graph, "Round", out, x)
    return lambda x: lax.sign(x) * lax.floor(lax.abs(x) + 0.5)


def _convert(graph: Graph, out: Any, x: Tensor, **_: Any) -> Tensor:
    if element_type(x.dtype) == element_type(out.dtype):
        return Tensor(x.name, out.shape, out.dtype, x.order)
    return _apply(graph, "Cast", out, x, to=element_type(out.dtype))


def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> Any:
    if which.dtype == bool:
        return _apply(graph, "Where", out, which, cases[-1], cases[0])

    def one_by_one(which: jax.Array, chosen: jax.Array, *others: jax.Array) -> jax.Array:
        for number, case in enumerate(others, 1):
            chosen = lax.select(which == number, case, chosen)
        return chosen

    return one_by_one


def _reduce(kind: str, graph: Graph, out: Any, x: Tensor, *, axes: Sequence[int], **_: Any) -> Tensor:
    stored_axes = graph.integers([x.order.index(axis) for axis in axes])
    name = graph.node(kind, x.name, stored_axes, keepdims=0, noop_with_empty_axes=1)
    kept = [axis for axis in x.order if axis not in axes]
    return Tensor(name, out.shape, out.dtype, tuple(map(sorted(kept).index, kept)))


def _find(kind: str, graph: Graph, out: Any, x: Tensor, *, axes: Sequence[int], **_: Any) -> Tensor:
    places = graph.node(kind, graph.name(x), axis=axes[0], keepdims=0)
    return Tensor(graph.node("Cast", places, to=element_type(out.dtype)), out.shape, out.dtype, in_order(out))


def _cumsum(graph: Graph, out: Any, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    name = graph.node("CumSum", x.name, graph.name(np.array(x.order.index(axis))), reverse=int(reverse))
    return Tensor(name, out.shape, out.dtype, x.order)


def _dot(graph: Graph, out: Any, x: Value, y: Value, *, dimension_numbers: Any, **_: Any) -> Any:
    (x_summed, y_summed), (x_shared, y_shared) = (map(tuple, pair) for pair in dimension_numbers)
    stacks = len(x_shared)
    are_matrices = len(x.shape) == len(y.shape) == stacks + 2 and x_shared == y_shared == tuple(range(stacks))
    if are_matrices and (x_summed, y_summed) == ((stacks + 1,), (stacks,)):
        return Tensor(graph.node("MatMul", graph.name(x), graph.name(y)), out.shape, out.dtype, in_order(out))

    def as_matrices(array: jax.Array, shared: Order, summed: Order) -> jax.Array:
        """[*shared axes, the other axes as one, the summed axes as one]"""
        others = tuple(axis for axis in range(array.ndim) if axis not in shared + summed)
        groups = [*((axis,) for axis in shared), others, summed]
        lengths = [math.prod(array.shape[axis] for axis in group) for group in groups]
        return array.astype(out.dtype).transpose(shared + others + summed).reshape(lengths)

    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        left, right = as_matrices(x, x_shared, x_summed), as_matrices(y, y_shared, y_summed).mT
        return lax.batch_matmul(left, right).reshape(out.shape)

    return product


RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_operator, kind) for name, kind in OPERATORS.items()},
    **{name: partial(_formula, function) for name, function in FORMULAS.items()},
    **{name: partial(_logical, kind) for name, kind in LOGICAL.items()},
    **{name: partial(_reduce, kind) for name, kind in REDUCTIONS.items()},
    **dict.fromkeys(WITHOUT_EFFECT, partial(_formula, lambda x: x)),
    "argmax": partial(_find, "ArgMax"),
    "argmin": partial(_find, "ArgMin"),
    "convert_element_type": _convert,
    "cumsum": _cumsum,
    "dot_general": _dot,
    "integer_pow": _integer_pow,
    "max": _max,
    "reduce_and": lambda *_, axes, **__: lambda x: jnp.sum(~x, axes) == 0,
    "reduce_or": lambda *_, axes, **__: lambda x: jnp.sum(x, axes) > 0,
    "round": _round,
    "select_n": _select,
}
