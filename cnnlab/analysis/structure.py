"""The graph of a network as a paper draws it, found from the operations that an image goes through.

A node is an operation that makes new maps: a convolution, a dense layer, a pool, a change of size, or the
meeting of branches. Activations, normalisation, dropout and reshapes pass their input's node on.
"""

import collections
import dataclasses
import math

from cnnlab.analysis.nodes import POOLS, Kind, Node, as_layer, without_batch
from cnnlab.models.graph import Operation, Value
from cnnlab.models.tracing import Trace

_JOINS: dict[str, Kind] = {"add": "add", "mul": "multiply", "concatenate": "concatenate"}
_REDUCTIONS = {"reduce_sum": "sum", "reduce_max": "max", "reduce_min": "min"}
_MEANS = {"sum": "mean", "sum pool": "mean pool"}
_WORDS = {"dot_general": "product", "sub": "subtract", "div": "divide", "select_n": "select", "mix": "stack"}
_RESIZINGS = {"pad": "pad", "concatenate": "pad", "slice": "slice", "split": "split"}


def find_nodes(traced: Trace) -> list[Node]:
    """The nodes from the image to the logits. Each comes after those that it reads.

    >>> from cnnlab.models import create_model
    >>> from cnnlab.models.tracing import trace
    >>> find_nodes(trace(create_model("mlp"), (28, 28, 1)))
    [<image (28, 28, 1)>, <hidden1 (300,)>, <hidden2 (100,)>, <head (10,)>]
    """
    finder = _Finder(traced)
    for operation in traced.operations:
        finder.follow(operation)
    if traced.operations:
        finder.node_of(traced.operations[-1].outputs[0])
    nodes = list(finder.nodes)
    _extend_concatenations(nodes)
    for node in nodes:
        for source in node.inputs:
            source.readers.append(node)
        node.has_maps = _has_maps(node)
    return nodes


@dataclasses.dataclass(eq=False)
class _Resizing:
    """A change of size that becomes a node only if a layer reads it. The mean in a LayerNorm never does."""

    operation: str
    is_pooling: bool
    shape: tuple[int, ...]
    layer: int
    node: Node | None = None


class _Finder:
    """Knows for each array the node that it comes from, and how its size has changed since."""

    def __init__(self, traced: Trace) -> None:
        image = Node("image", "image", without_batch(traced.image))
        self.nodes = {image: -1}  # With the number of the layer call that made each.
        self._traced = traced
        self._origins: dict[Value, tuple[Node, _Resizing | None]] = {traced.image: (image, None)}
        self._joined: dict[Value, Node] = {}
        self._readers = collections.Counter(value for each in traced.operations for value in each.inputs)

    def follow(self, operation: Operation) -> None:
        read = [value for value in operation.inputs if value.from_image]
        if not read:
            return
        if self._is_join(operation, read):
            node = self._join(operation, read)
        elif layer := self._layer(operation, read):
            node = layer
        else:
            self._pass_on(operation, max(read, key=_size))
            return
        self._add(node, operation.layer)
        self._origins.update(dict.fromkeys(operation.outputs, (node, None)))

    def node_of(self, value: Value) -> Node:
        """The node that gives this array, which is made now if it is a change of size."""
        source, resizing = self._origins[value]
        if resizing is None:
            return source
        if resizing.node is None:
            kind: Kind = "pool" if resizing.is_pooling else "other"
            resizing.node = Node(kind, resizing.operation, resizing.shape, inputs=[source])
            self._add(resizing.node, resizing.layer)
        return resizing.node

    def _add(self, node: Node, layer: int) -> None:
        path = self._traced.calls[layer].path
        if self._is_innermost(layer):
            node.block, node.name = path[:-1], path[-1]
        else:
            node.block = path
        self.nodes[node] = layer

    def _is_innermost(self, layer: int) -> bool:
        call = self._traced.calls[layer]
        return bool(call.path) and not call.has_children

    def _is_join(self, operation: Operation, read: list[Value]) -> bool:
        """Whether branches meet. The mean and the maximum of one node's maps, concatenated, are two."""
        origins = [self._origins[value] for value in read]
        if len({source for source, _ in origins}) > 1:
            return True
        poolings = {resizing.operation for _, resizing in origins if resizing and resizing.is_pooling}
        return operation.primitive == "concatenate" and len(poolings) > 1

    def _join(self, operation: Operation, read: list[Value]) -> Node:
        kind = _JOINS.get(operation.primitive, "other")
        word = _WORDS.get(operation.primitive, operation.primitive) if kind == "other" else kind
        node = Node(kind, word, without_batch(operation.outputs[0]))
        for value in read:
            source, resizing = self._origins[value]
            if self._is_part_of(node, value):
                node.inputs += source.inputs
                node.resized |= source.resized
                del self.nodes[source]
            elif resizing is None or resizing.is_pooling or resizing.node:
                node.inputs.append(self.node_of(value))
            else:
                node.inputs.append(source)
                node.resized.add(source)
        node.inputs = list(dict.fromkeys(node.inputs))
        self._joined[operation.outputs[0]] = node
        return node

    def _is_part_of(self, join: Node, value: Value) -> bool:
        """Whether the array is a + b in a + b + c, or a piece of one long concatenation."""
        part = self._joined.get(value)
        if part is None or part.kind != join.kind or self._readers[value] > 1:
            return False
        return join.kind == "concatenate" or (join.kind == "add" and part is next(reversed(self.nodes)))

    def _layer(self, operation: Operation, read: list[Value]) -> Node | None:
        node = as_layer(operation, self._traced)
        if node is None:
            return None
        source, resizing = self._origins[read[0]]
        is_own_padding = resizing and not resizing.is_pooling and resizing.layer == operation.layer
        if not (is_own_padding and self._is_innermost(operation.layer)):
            source = self.node_of(read[0])
        node.inputs = [source]
        return node

    def _pass_on(self, operation: Operation, value: Value) -> None:
        source, resizing = self._origins[value]
        if operation.primitive in ("div", "mul"):  # A mean is traced as a sum, and then scaled.
            step = resizing or source
            step.operation = _MEANS.get(step.operation, step.operation)
        if operation.primitive == "name" and self._is_innermost(operation.layer):  # A layer's output.
            if self.nodes[source] == operation.layer and not (resizing and resizing.is_pooling):
                if len(without_batch(value)) > 1:  # Maps that it flattens at its end are still drawn.
                    source.shape, resizing = without_batch(value), None
            elif resizing and resizing.layer == operation.layer:
                resizing.shape = without_batch(value)
                source, resizing = self.node_of(value), None
        for output in operation.outputs:
            if _size(output) == math.prod(source.shape):
                self._origins[output] = source, None
            else:
                self._origins[output] = source, _resize(resizing, operation, value, output)


def _resize(earlier: _Resizing | None, operation: Operation, before: Value, after: Value) -> _Resizing | None:
    """How an array differs in size from its node's maps, after one more operation."""
    primitive, shape = operation.primitive, without_batch(after)
    if _size(after) == _size(before):
        if earlier and len(shape) == 3:  # It is put in the order of maps.
            earlier.shape = shape
        return earlier
    if earlier and earlier.is_pooling:
        return _Resizing(earlier.operation, True, shape, earlier.layer)
    if primitive in _REDUCTIONS:
        return _Resizing(_REDUCTIONS[primitive], True, shape, operation.layer)
    word = "subsample" if primitive in POOLS else _RESIZINGS.get(primitive, "resize")
    return _Resizing(word, False, shape, operation.layer)


def _extend_concatenations(nodes: list[Node]) -> None:
    """Lets [a, b, c] read an earlier [a, b], and c. A dense block then has two links a layer."""
    known: dict[tuple[Node, ...], Node] = {}
    for node in nodes:
        if node.kind == "concatenate" and not node.resized:
            pieces = tuple(node.inputs)
            if pieces[:-1] in known:
                node.inputs = [known[pieces[:-1]], pieces[-1]]
            known[pieces] = node


def _has_maps(node: Node) -> bool:
    """Three axes alone do not make maps: attention has tokens, heads and features."""
    if len(node.shape) != 3 or node.pixels == 1 or node.operation == "product":
        return False
    if node.kind == "dense":
        return node.inputs[0].has_maps and node.inputs[0].shape[:2] == node.shape[:2]
    return node.kind in ("image", "convolution") or any(source.has_maps for source in node.inputs)


def _size(value: Value) -> int:
    return math.prod(value.shape)
