"""A node of a network's graph, and the operations that are layers."""

import dataclasses
import math
from typing import Literal

import flax.linen as nn

from cnnlab.layers import LocalConv
from cnnlab.models.graph import Operation, Value
from cnnlab.models.tracing import Trace

Kind = Literal["image", "convolution", "dense", "pool", "add", "multiply", "concatenate", "other"]

POOLS = {"reduce_window_max": "max pool", "reduce_window_min": "min pool", "reduce_window_sum": "sum pool"}


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """One step of a network, and the maps that it gives for one image.

    Attributes:
        kind: what sort of step it is.
        operation: the same in a word or two, such as "conv" or "max pool".
        shape: of its output, without the batch axis.
        block: the path of the module that holds it.
        name: its layer's name within that module. A plain function, such as a sum, has none.
        inputs: the nodes that it reads.
        readers: the nodes that read it.
        resized: those of `inputs` that are padded, cut or subsampled on their way to a join.
        window: the rows and columns of a kernel or a pool.
        strides: the steps of that window.
        has_maps: whether `shape` is the rows, columns and channels of more than one pixel.
    """

    kind: Kind
    operation: str
    shape: tuple[int, ...]
    block: tuple[str, ...] = ()
    name: str = ""
    inputs: list[Node] = dataclasses.field(default_factory=list)
    readers: list[Node] = dataclasses.field(default_factory=list)
    resized: set[Node] = dataclasses.field(default_factory=set)
    window: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    has_maps: bool = False

    @property
    def path(self) -> str:
        """The layer's name as `summarize` gives it, or "" for a plain function."""
        return "/".join([*self.block, self.name]) if self.name else ""

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:-1])

    def __repr__(self) -> str:
        return f"<{self.path or self.operation} {self.shape}>"


def as_layer(operation: Operation, traced: Trace) -> Node | None:
    """The convolution, dense layer or pool that this operation is, if any."""
    options, shape = operation.options, without_batch(operation.outputs[0])
    call = traced.calls[operation.layer]
    if operation.primitive in POOLS and math.prod(options["window_dimensions"]) > 1:
        window, strides = options["window_dimensions"][1:-1], options["window_strides"][1:-1]
        return Node("pool", POOLS[operation.primitive], shape, window=window, strides=strides)
    if not traced.multiply_adds(operation):
        return None
    if all(value.from_image for value in operation.inputs):
        return Node("other", "product", shape)
    if issubclass(call.kind, nn.ConvLocal):
        return Node("convolution", "local", shape)
    if operation.primitive == "dot_general":
        side = 0 if operation.inputs[0].from_image else 1
        mixes_channels = len(operation.inputs[side].shape) - 1 in options["dimension_numbers"][0][side]
        if not (mixes_channels or traced.parameters[call.path]):
            return None  # Fixed weights along rows or columns are an interpolation.
        is_fixed_layer = call.path and not (call.has_children or traced.parameters[call.path])
        return Node("dense", call.kind.__name__ if is_fixed_layer else "dense", shape)

    kernel, (_, inputs_axis, *window_axes) = operation.inputs[1].shape, options["dimension_numbers"].rhs_spec
    if issubclass(call.kind, LocalConv):
        word = "local"
    elif max(options["lhs_dilation"]) > 1:
        word = "up-conv"
    elif options["feature_group_count"] > 1:
        word = "depthwise" if kernel[inputs_axis] == 1 else "grouped"
    elif max(options["rhs_dilation"]) > 1:
        word = "dilated"
    else:
        word = "conv"
    window = tuple(kernel[axis] for axis in window_axes)
    return Node("convolution", word, shape, window=window, strides=tuple(options["window_strides"]))


def without_batch(value: Value) -> tuple[int, ...]:
    if len(value.shape) > 1 and value.shape[0] == 1:
        return value.shape[1:]
    return value.shape or (1,)
