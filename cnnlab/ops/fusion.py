"""Rewrites a traced network so that it makes fewer passes over memory.

A bias, a frozen BatchNorm, a shortcut and an activation join the kernel before them, if nothing else reads
that kernel's result. A BatchNorm with its ReLU joins the convolution after it. In a backward pass, the sum
of two gradients joins the kernel of one. `lax`'s pools and JAX's random numbers become cnnlab's. Models are
written without a thought of any of this.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import Literal, primitives
from jax.interpreters import ad

from cnnlab.ops.backend import holds, suit_kernels, uses_kernels
from cnnlab.ops.channelwise import Activation, Affine, Bias, Finishing
from cnnlab.ops.convolution import Convolution
from cnnlab.ops.curves import RELU, Curve
from cnnlab.ops.operation import Operation
from cnnlab.ops.pooling import pool
from cnnlab.ops.randomness import draw, is_usual_draw
from cnnlab.ops.sums import Summand

_SUMS = lax.add_p, ad.add_jaxvals_p
_POOLS = lax.reduce_window_max_p, lax.reduce_window_sum_p


class _Waiting(NamedTuple):
    """An operation that is not yet applied, since its one reader may join it."""

    operation: Finishing
    arrays: Sequence[Any]

    def extended(self, *arrays: Any, **changes: Any) -> _Waiting:
        return _Waiting(dataclasses.replace(self.operation, **changes), [*self.arrays, *arrays])


class _Front(NamedTuple):
    """The first channels of wider maps, such as the gradient of a concatenation's first part."""

    maps: jax.Array
    whole: jax.Array


def fused[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The same function, rewritten. It is traced, so nothing but its result may leave it."""

    def rewritten(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not uses_kernels():
            return function(*args, **kwargs)
        jaxpr, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(jaxpr))

    return rewritten


def bind(equation: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    """Applies an equation of a jaxpr as it is."""
    names = source_info_util.current_name_stack() + equation.source_info.name_stack
    with (
        source_info_util.user_context(equation.source_info.traceback, name_stack=names),
        equation.ctx.manager,
    ):
        outputs = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
    return outputs if equation.primitive.multiple_results else [outputs]


def variables_of(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def look_up(values: dict[Any, Any], atoms: Sequence[Any]) -> list[Any]:
    return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]


def _evaluate(jaxpr: Any, *arguments: Any) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *arguments], strict=True))
    readers, needed = collections.Counter(variables_of(jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(readers[variable] for variable in equation.outvars):
            readers.update(variables_of(equation.invars))
            needed.append(equation)
    for equation in reversed(needed):
        inputs = look_up(values, equation.invars)
        joined = _join(equation, inputs)
        outputs = [joined] if joined else _apply(equation, list(map(_result, inputs)))
        for variable, output in zip(equation.outvars, outputs, strict=True):
            values[variable] = output if readers[variable] == 1 else _result(output)
    return list(map(_result, look_up(values, jaxpr.outvars)))


def _result(value: Any) -> Any:
    if isinstance(value, _Front):
        return value.maps
    return value.operation(*value.arrays)[0] if isinstance(value, _Waiting) else value


def _is_open(value: Any) -> bool:
    """Whether a sum can still join this value's operation."""
    return isinstance(value, _Waiting) and not (value.operation.adds or value.operation.curve)


def _join(equation: Any, inputs: list[Any]) -> _Waiting | None:
    """The equation as part of the operation that gives one of its inputs, if it can be."""
    if not any(isinstance(value, _Waiting) for value in inputs):
        return None
    if curve := _curve_of(equation):
        last = inputs[0].operation
        return inputs[0].extended(curve=curve) if not last.curve and last.takes(curve) else None
    if equation.primitive in _SUMS and equation.invars[0].aval.shape == equation.invars[1].aval.shape:
        return _join_sum(*inputs) or _join_sum(*inputs[::-1])
    if isinstance(operation := equation.params.get("operation"), Convolution):
        return _join_ramp(operation, *inputs)
    return _join_bias(equation, inputs)


def _join_sum(value: Any, other: Any) -> _Waiting | None:
    if not _is_open(value):
        return None
    reads_in_place = isinstance(other, _Front) and isinstance(value.operation, Summand)
    return value.extended(other.whole if reads_in_place else _result(other), adds=True)


def _join_ramp(convolution: Convolution, x: Any, *rest: Any) -> _Waiting | None:
    if convolution.has_ramp or not isinstance(x, _Waiting) or not (ramp := x.operation.ramp(*x.arrays)):
        return None
    kernel, *others = map(_result, rest)
    arrays = _result(x), kernel, *map(lax.stop_gradient, ramp), *others
    return _Waiting(dataclasses.replace(convolution, has_ramp=True), arrays)


def _join_bias(equation: Any, inputs: list[Any]) -> _Waiting | None:
    """A bias or a frozen BatchNorm, as part of the convolution before it."""
    first, operation = inputs[0], equation.params.get("operation")
    if not (_is_open(first) and isinstance(first.operation, Convolution)):
        return None
    (x, kernel), ramp = first.arrays[:2], first.operation.ramp_in(first.arrays)
    bias = first.arrays[2 + len(ramp) :]
    if operation == Affine():
        gain, shift = map(_result, inputs[1:])
        kernel, bias = kernel * gain, [each * gain for each in bias]
    elif operation == Bias() or (equation.primitive is lax.add_p and _is_bias(equation)):
        shift = jnp.ravel(_result(inputs[1]))
    else:
        return None
    return _Waiting(first.operation, [x, kernel, *ramp]).extended(sum(bias, shift), biased=True)


def _is_bias(equation: Any) -> bool:
    """Whether a sum adds one number for each channel, as `nn.Conv` does."""
    maps, added = (variable.aval.shape for variable in equation.invars)
    return added == (1, 1, 1, maps[-1])


def _curve_of(equation: Any) -> Curve | None:
    operation = equation.params.get("operation")
    if isinstance(operation, Activation):
        return operation.curve
    return RELU if _is_relu(equation) else None


def _is_relu(equation: Any) -> bool:
    """Whether this is JAX's own, and not a function with the same values and another gradient."""
    if equation.primitive is not primitives.custom_jvp_call_p:
        return False
    return equation.params["call_jaxpr"].debug_info.func_src_info == _relu_source()


@functools.cache
def _relu_source() -> str:
    (equation,) = jax.make_jaxpr(jax.nn.relu)(jax.ShapeDtypeStruct((1,), jnp.float32)).eqns
    return equation.params["call_jaxpr"].debug_info.func_src_info


def _can_gain(equation: Any) -> bool:
    operation = equation.params.get("operation")
    return equation.primitive in _POOLS or isinstance(operation, Finishing) or is_usual_draw(equation)


def _apply(equation: Any, inputs: list[Any]) -> Sequence[Any]:
    primitive, options = equation.primitive, equation.params
    operation = options.get("operation")
    if isinstance(operation, Finishing):
        return [_Waiting(operation, inputs)]
    if isinstance(operation, Operation) and operation.can_add():
        return [_Waiting(Summand(operation), inputs)]
    if primitive is lax.split_p and options["axis"] == inputs[0].ndim - 1:
        front, *rest = bind(equation, inputs)
        return [_Front(front, *inputs), *rest]
    if is_usual_draw(equation):
        return [draw(equation, *inputs)]
    if primitive in _POOLS and _is_over_maps(options) and suit_kernels(*inputs):
        geometry = (options[name][1:3] for name in ("window_dimensions", "window_strides", "padding"))
        if equation.outvars[0].aval.size:
            return [pool(inputs[0], primitive is lax.reduce_window_max_p, *geometry)]
    if primitive is primitives.jit_p and holds(options["jaxpr"], _can_gain):
        return _evaluate(options["jaxpr"], *inputs)
    if (
        primitive is primitives.remat_p
        and not options["differentiated"]
        and holds(options["jaxpr"], _can_gain)
    ):
        inner = functools.partial(_evaluate, options["jaxpr"])
        return jax.checkpoint(inner, prevent_cse=options["prevent_cse"], policy=options["policy"])(*inputs)
    return bind(equation, inputs)


def _is_over_maps(options: dict[str, Any]) -> bool:
    """Whether a `reduce_window` is a plain pool of NHWC maps."""
    window, strides, padding = options["window_dimensions"], options["window_strides"], options["padding"]
    is_dilated = {*options["base_dilation"], *options["window_dilation"]} != {1}
    if len(window) != 4 or is_dilated:
        return False
    return all((window[axis], strides[axis], *padding[axis]) == (1, 1, 0, 0) for axis in (0, 3))
