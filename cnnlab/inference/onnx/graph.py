"""An ONNX graph under construction, whose tensors may lie in another order of axes than JAX sees."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnnlab.errors import UsageError

type Order = tuple[int, ...]

LARGEST_WEIGHTS = 2_000_000_000  # In bytes. An ONNX file is one protocol buffer, which ends at 2 GiB.


class UnsupportedError(Exception):
    """An operation has no translation. The message names it."""


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value that the graph computes. `shape` is JAX's, and stored axis i is JAX's axis `order[i]`.

    ONNX convolves NCHW maps. They stay in that order from layer to layer, until an operation needs another.
    """

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype
    order: Order


type Value = Tensor | np.ndarray  # An array is a weight or a constant.


def in_order(value: Any) -> Order:
    """JAX's own order of the axes."""
    return tuple(range(len(value.shape)))


def stored_dtype(dtype: Any) -> np.dtype:
    """Every float is exported as float32, the one precision that all runtimes compute in."""
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else dtype)


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(stored_dtype(dtype))


class Graph:
    """Collects nodes and weights. `scope` is the path of the layer that new nodes are named after."""

    def __init__(self, input_name: str, example: jax.ShapeDtypeStruct) -> None:
        self.input = Tensor(input_name, example.shape, example.dtype, in_order(example))
        self.scope = ""
        self._nodes: list[onnx.NodeProto] = []
        self._weights: dict[str, np.ndarray] = {}
        self._names: dict[Any, str] = {}
        self._refusals: dict[str, str] = {}

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Adds an ONNX operator, and gives the name of its output."""
        name = f"{self.scope}/{kind}_{len(self._nodes)}".lstrip("/")
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def refusal(self, message: str) -> str:
        """Stands in for a value that cannot be computed. Only an output that depends on it is refused."""
        name = self.node("Refused")
        self._refusals[name] = message
        return name

    def name(self, value: Value, order: Order | None = None) -> str:
        """The value with its axes in this order; by default in JAX's. A scalar goes with any order."""
        if order is None or not value.shape:
            order = in_order(value)
        if isinstance(value, np.ndarray):
            array = np.asarray(value.transpose(order), stored_dtype(value.dtype), order="C")
            key = array.dtype, array.shape, hashlib.sha256(array).digest()
            name = self._names.setdefault(key, f"{self.scope}/constant_{len(self._names)}".lstrip("/"))
            self._weights.setdefault(name, array)
            return name
        if order == value.order:
            return value.name
        permutation = tuple(value.order.index(axis) for axis in order)
        if (value.name, permutation) not in self._names:
            self._names[value.name, permutation] = self.node("Transpose", value.name, perm=permutation)
        return self._names[value.name, permutation]

    def integers(self, numbers: Sequence[Any]) -> str:
        """A vector of whole numbers, of which some may be multiples of the batch size."""
        if not any(map(jax.export.is_symbolic_dim, numbers)):
            return self.name(np.array(numbers, np.int64))
        return self.node("Concat", *map(self._integer, numbers), axis=0)

    def _integer(self, number: Any) -> str:
        if not jax.export.is_symbolic_dim(number):
            return self.integers([number])
        factor, rest = divmod(number, self.input.shape[0])
        if jax.export.is_symbolic_dim(factor) or rest != 0:
            raise UnsupportedError(f"an axis of length {number}")
        batch = self.node("Shape", self.input.name, end=1)
        return batch if factor == 1 else self.node("Mul", batch, self.integers([factor]))

    def finish(self, title: str, output_name: str, output: Value) -> onnx.GraphProto:
        """The graph of all that the output depends on."""
        last = helper.make_node("Identity", [self.name(output)], [output_name], output_name)
        needed, nodes = {output_name}, []
        for node in reversed([*self._nodes, last]):
            if node.name in needed:
                needed.update(node.input)
                nodes.append(node)
        for name, message in self._refusals.items():
            if name in needed:
                raise UsageError(message)
        weights = {name: array for name, array in self._weights.items() if name in needed}
        if (size := sum(array.nbytes for array in weights.values())) > LARGEST_WEIGHTS:
            raise UsageError(
                f"The weights take {size / 1e9:.1f} GB, and an ONNX file holds {LARGEST_WEIGHTS / 1e9:g}. "
                "Export them as .safetensors."
            )
        ends = [_declare(self.input.name, self.input)], [_declare(output_name, output)]
        initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
        return helper.make_graph(nodes[::-1], title, *ends, initializers)


def _declare(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [str(length) if jax.export.is_symbolic_dim(length) else length for length in value.shape]
    return helper.make_tensor_value_info(name, element_type(value.dtype), shape)
