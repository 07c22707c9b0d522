"""A jaxpr as one flat list of operations, with nested calls inlined and scans unrolled."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

LAYER_TAG = "cnnlab_layer_"


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An array of the computation. `from_image` is false for weights and constants."""

    shape: tuple[int, ...]
    from_image: bool


@dataclasses.dataclass(frozen=True)
class Operation:
    """One primitive, and the number of the innermost layer call that ran it."""

    primitive: str
    options: Mapping[str, Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    layer: int


def operations_behind_first_output(jaxpr: Any, inputs: Sequence[Value]) -> list[Operation]:
    """The operations, in order, on a path from an input that is `from_image` to the first output."""
    operations: list[Operation] = []
    needed = {_inline(jaxpr, inputs, 0, operations)[0]}
    kept = []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]


def _values(variables: Sequence[Any], from_image: bool) -> list[Value]:
    return [Value(tuple(getattr(variable.aval, "shape", ())), from_image) for variable in variables]


def _inline(jaxpr: Any, arguments: Sequence[Value], layer: int, operations: list[Operation]) -> list[Value]:
    """Appends the operations of a jaxpr that touch the image, and returns its outputs."""
    values = {id(variable): value for variable, value in zip(jaxpr.invars, arguments, strict=True)}

    def read(variables: Sequence[Any]) -> list[Value]:
        return [values.get(id(variable)) or _values([variable], False)[0] for variable in variables]

    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        if any(value.from_image for value in inputs):
            tags = re.findall(rf"{LAYER_TAG}(\d+)", str(equation.source_info.name_stack))
            outputs = _expand(equation, inputs, int(tags[-1]) if tags else layer, operations)
            values.update(zip(map(id, equation.outvars), outputs, strict=True))
    return read(jaxpr.outvars)


def _expand(equation: Any, inputs: list[Value], layer: int, operations: list[Operation]) -> list[Value]:
    primitive, options = equation.primitive.name, equation.params
    if primitive == "cond":
        # One branch stands for all. The last is the default of a `lax.platform_dependent`.
        return _inline(options["branches"][-1], inputs[1:], layer, operations)
    if primitive == "scan":
        return _unroll(equation, inputs, layer, operations)
    body = options.get("jaxpr", options.get("call_jaxpr"))
    if body is not None and not primitive.startswith("reduce"):  # A reduction's jaxpr is its scalar rule.
        return _inline(body, inputs, layer, operations)
    outputs = _values(equation.outvars, True)
    operations.append(Operation(primitive, options, tuple(inputs), tuple(outputs), layer))
    return outputs


def scan_sizes(equation: Any) -> tuple[int, int]:
    """How many inputs of a scan are not stacked, and how many of those are its carry.

    A scan takes (constants, carry, stacked inputs) and gives (carry, stacked outputs).
    """

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    body = equation.params["jaxpr"]
    return unstacked(equation.invars, body.invars), unstacked(equation.outvars, body.outvars)


def _unroll(equation: Any, inputs: list[Value], layer: int, operations: list[Operation]) -> list[Value]:
    def mix(sources: Sequence[Value], variable: Any) -> Value:
        (output,) = _values([variable], any(source.from_image for source in sources))
        operations.append(Operation("mix", {}, tuple(sources), (output,), layer))
        return output

    body, (unstacked, carried) = equation.params["jaxpr"], scan_sizes(equation)
    constants, carry = inputs[: unstacked - carried], inputs[unstacked - carried : unstacked]
    slices = [mix([a], b) for a, b in zip(inputs[unstacked:], body.invars[unstacked:], strict=True)]
    stacked = []
    for _ in range(equation.params["length"]):
        outputs = _inline(body, [*constants, *carry, *slices], layer, operations)
        carry = outputs[:carried]
        stacked += outputs[carried:]
    return carry + [mix(stacked, variable) for variable in equation.outvars[carried:]]
