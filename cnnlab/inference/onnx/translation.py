"""Walks a jaxpr. What depends on the input becomes nodes, and all else is computed now, as constants."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.extend import source_info_util
from jax.extend.core import Literal, jaxpr_as_fun

from cnnlab import ops
from cnnlab.inference.onnx import arithmetic, shapes, windows
from cnnlab.inference.onnx.graph import Graph, Tensor, UnsupportedError, Value, in_order
from cnnlab.models.graph import scan_sizes

OPSET, IR_VERSION = 18, 8  # Those of ONNX 1.13, so that older runtimes read the file too.

# A rule takes the graph, the type of the result, and the primitive's inputs and parameters. It gives the
# result, or else a JAX function of the inputs that computes it from simpler primitives.
RULES: dict[str, Callable[..., Any]] = arithmetic.RULES | shapes.RULES | windows.RULES
CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")


class Place(NamedTuple):
    """Where an operation comes from: the model's class and the path of the layer, and a line of code."""

    scopes: tuple[str, ...] = ()
    line: str = ""

    def enter(self, equation: Any) -> Self:
        scopes = list(self.scopes)
        # On JAX's stack of scopes, Flax puts "module" or "module.method", and `jnp.einsum` its formula.
        for scope in str(equation.source_info.name_stack).split("/"):
            module, _, method = scope.partition(".")
            if module and "->" not in scope and not (method and scopes[-1:] == [module]):
                scopes.append(module)
        file, _, position = source_info_util.summarize(equation.source_info).partition(".py:")
        if not position or Path(file).parent == Path(__file__).parent:
            return self._replace(scopes=tuple(scopes))
        return type(self)(tuple(scopes), f" ({Path(file).name}.py, line {position.partition(':')[0]})")

    @property
    def layer(self) -> str:
        return "/".join(self.scopes[1:])

    def describe(self) -> str:
        return (f"the layer {self.layer!r}" if self.layer else "the model's own code") + self.line


def translate(
    function: Callable[[jax.Array], jax.Array], image_shape: Sequence[int], title: str
) -> onnx.ModelProto:
    """The model that maps any number of uint8 `images` to the function's `logits`."""
    (batch,) = jax.export.symbolic_shape("batch")
    images = jax.ShapeDtypeStruct((batch, *image_shape), jnp.uint8)
    graph = Graph("images", images)
    with ops.only_native():
        (logits,) = _walk(graph, _trace(function, images), [graph.input], Place())
    return onnx.helper.make_model(
        graph.finish(title, "logits", logits),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )


def _trace(function: Callable[[jax.Array], jax.Array], images: jax.ShapeDtypeStruct) -> Any:
    try:
        return jax.make_jaxpr(function)(images)
    except Exception:
        # Code such as `len(x)` or `x.squeeze()` needs the batch size as a number, and fails with errors of
        # many kinds. It gets one image at a time, which makes a larger graph. Any other fault comes again.
        return jax.make_jaxpr(jax.vmap(lambda image: function(image[None])[0]))(images)


def _walk(graph: Graph, jaxpr: Any, arguments: Sequence[Value], outer: Place) -> list[Value]:
    values = dict(zip(jaxpr.constvars, map(_as_constant, jaxpr.consts), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variable: Any) -> Value:
        if isinstance(variable, Literal):
            return np.asarray(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
        return values[variable]

    for equation in jaxpr.eqns:
        inputs = list(map(read, equation.invars))
        if not equation.outvars:  # Such as `jax.debug.print`.
            continue
        outputs = _fold(equation, inputs) or _translate(graph, equation, inputs, outer.enter(equation))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _as_constant(array: Any) -> Any:
    is_key = jnp.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)
    return array if is_key else np.asarray(array)


def _fold(equation: Any, inputs: Sequence[Value]) -> list[Value] | None:
    """The outputs of an equation that depends neither on the images nor on their number."""
    lengths = [length for variable in equation.outvars for length in variable.aval.shape]
    lengths += [equation.params.get("dim")]
    if any(isinstance(value, Tensor) for value in inputs) or any(map(jax.export.is_symbolic_dim, lengths)):
        return None
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(map(_as_constant, outputs if primitive.multiple_results else [outputs]))


def _translate(graph: Graph, equation: Any, inputs: list[Value], place: Place) -> list[Value]:
    primitive, options = equation.primitive.name, equation.params
    types = [variable.aval for variable in equation.outvars]
    graph.scope = place.layer
    if primitive in CALLS:
        return _walk(graph, options.get("jaxpr") or options["call_jaxpr"], inputs, place)
    if primitive == "cond" and isinstance(inputs[0], np.ndarray):
        return _walk(graph, options["branches"][int(inputs[0])], inputs[1:], place)
    try:
        if primitive == "cond":
            result = functools.partial(_all_branches, options["branches"])
        elif primitive == "scan":
            result = functools.partial(_unrolled, equation)
        elif any(jnp.issubdtype(each.dtype, jnp.complexfloating) for each in [*types, *inputs]):
            raise UnsupportedError("complex numbers")
        elif primitive not in RULES:
            raise UnsupportedError(f"the operation `{primitive}`")
        else:
            result = RULES[primitive](graph, types[0], *inputs, **options)
    except UnsupportedError as error:
        name = graph.refusal(
            f"Cannot export {place.describe()}: cnnlab has no ONNX form for {error}. "
            "Write it with other operations, or export the weights as .safetensors."
        )
        return [Tensor(name, each.shape, each.dtype, in_order(each)) for each in types]
    if not callable(result):
        return [result]
    examples = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs]
    return _walk(graph, jax.make_jaxpr(result)(*examples), inputs, place)


def _all_branches(branches: Sequence[Any], index: jax.Array, *inputs: jax.Array) -> list[jax.Array]:
    results = [jaxpr_as_fun(branch)(*inputs) for branch in branches]
    return [jax.lax.select_n(index, *cases) for cases in zip(*results, strict=True)]


def _unrolled(equation: Any, *inputs: jax.Array) -> list[jax.Array]:
    """A scan, round by round."""
    body, direction = equation.params["jaxpr"], -1 if equation.params["reverse"] else 1
    unstacked, carried = scan_sizes(equation)
    constants, carry = inputs[: unstacked - carried], inputs[unstacked - carried : unstacked]
    rounds = []
    for index in range(equation.params["length"])[::direction]:
        slices = [jax.lax.index_in_dim(stack, index, keepdims=False) for stack in inputs[unstacked:]]
        outputs = jaxpr_as_fun(body)(*constants, *carry, *slices)
        carry = outputs[:carried]
        rounds.append(outputs[carried:])
    return [*carry, *map(jnp.stack, zip(*rounds[::direction], strict=True))]
