"""Splits a network into the work on its weights, which is done once, and the work on each batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from cnnlab.ops.backend import fits, uses_kernels
from cnnlab.ops.convolution import Convolution
from cnnlab.ops.fusion import bind, fused, look_up, variables_of
from cnnlab.ops.kernels import convolution as kernels
from cnnlab.ops.kernels.geometry import Axis, Geometry

MATRIX_PRODUCT = ((1,), (0,)), ((), ())


def prepare(
    function: Callable[[Any, Any], jax.Array], weights: Any, inputs: jax.ShapeDtypeStruct
) -> Callable[[Any], jax.Array]:
    """function(weights, inputs), compiled for inputs of this shape. The result cannot be transformed.

    Whatever does not depend on the inputs is computed now: BatchNorm is folded, and kernels are packed.
    """
    jaxpr: Any = jax.make_jaxpr(fused(function))(weights, inputs)
    *weight_variables, input_variable = jaxpr.invars
    given = dict(
        zip([*jaxpr.constvars, *weight_variables], [*jaxpr.consts, *jax.tree.leaves(weights)], strict=True)
    )
    varying, early, late = {input_variable}, [], []
    for equation in jaxpr.eqns:
        if equation.effects or not varying.isdisjoint(variables_of(equation.invars)):
            varying.update(equation.outvars)
            late.append(equation)
        else:
            early.append(equation)
    packs = {
        number: (operation, kernels.choose_scheme(operation.shape, is_packed=True))
        for number, equation in enumerate(late)
        if (operation := _as_convolution(equation)) and varying.isdisjoint(variables_of(equation.invars[1:2]))
    }
    read = list(jaxpr.outvars)
    for number, equation in enumerate(late):
        read += [each for place, each in enumerate(equation.invars) if not (place == 1 and number in packs)]
    constants = [variable for variable in dict.fromkeys(variables_of(read)) if variable not in varying]
    derived = [variable for variable in constants if variable not in given]

    def work_on_weights(arrays: list[Any]) -> tuple[list[Any], dict[int, jax.Array]]:
        values: dict[Any, Any] = dict(zip(given, arrays, strict=True))
        for equation in early:
            values.update(
                zip(equation.outvars, bind(equation, look_up(values, equation.invars)), strict=True)
            )
        packed = {
            number: kernels.pack(operation.shape, scheme, *look_up(values, late[number].invars[1:2]))
            for number, (operation, scheme) in packs.items()
        }
        return look_up(values, derived), packed

    @jax.jit
    def work_on_inputs(arrays: list[Any], packed: dict[int, jax.Array], inputs: Any) -> jax.Array:
        values = dict(zip([*constants, input_variable], [*arrays, inputs], strict=True))
        for number, equation in enumerate(late):
            if number in packs:
                x, *rest = look_up(values, [equation.invars[0], *equation.invars[2:]])
                operation, scheme = packs[number]
                y = operation.with_packed(scheme, x, packed[number], *rest)
                outputs = [y.reshape(equation.outvars[0].aval.shape)]
            else:
                outputs = list(bind(equation, look_up(values, equation.invars)))
            values.update(zip(equation.outvars, outputs, strict=True))
        return look_up(values, jaxpr.outvars)[0]

    results, packed = jax.jit(work_on_weights)(list(given.values()))
    arrays = jax.device_put(look_up(given | dict(zip(derived, results, strict=True)), constants))
    return lambda inputs: work_on_inputs(arrays, packed, inputs)


def _as_convolution(equation: Any) -> Convolution | None:
    """The equation's convolution. A dense layer is one too, with which XLA is slow on a few images."""
    operation, arrays = (
        equation.params.get("operation"),
        [each.aval for each in (*equation.invars, *equation.outvars)],
    )
    if isinstance(operation, Convolution):
        return operation
    if equation.primitive is not lax.dot_general_p or equation.params["dimension_numbers"] != MATRIX_PRODUCT:
        return None
    if not (uses_kernels() and all(x.ndim == 2 and x.dtype == jnp.float32 and fits(x.shape) for x in arrays)):
        return None
    point = Axis(size=1, window=1, stride=1, before=0, outputs=1)
    return Convolution(Geometry(arrays[0].shape[0], point, point, *arrays[1].shape), arrays[0].dtype)
