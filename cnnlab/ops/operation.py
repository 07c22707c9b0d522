"""One JAX primitive for all that has a kernel. Each operation also has a plain form, which defines it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

from cnnlab.ops.kernels.launching import Shape

Arrays = Sequence[jax.Array]


@dataclasses.dataclass(frozen=True)
class Operation:
    """A function from arrays of its `number_type` to a list of them.

    The plain form serves for exports, for other devices, and for every transformation that a subclass does
    not define. So a subclass needs only `shapes`, `plain` and `generated` to be right under all of them.
    """

    number_type = jnp.float32

    def __call__(self, *arrays: Any) -> Arrays:
        return primitive.bind(*(jnp.asarray(x).astype(self.number_type) for x in arrays), operation=self)

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        raise NotImplementedError

    def plain(self, *arrays: jax.Array) -> Arrays:
        """The results, from `lax` alone."""
        raise NotImplementedError

    def generated(self, *arrays: jax.Array) -> Arrays:
        """The results, from kernels."""
        raise NotImplementedError

    def can_add(self) -> bool:
        """Whether it has `generated_plus`."""
        return False

    def generated_plus(self, other: jax.Array, *arrays: jax.Array) -> Arrays:
        """Its one result plus as many channels of `other` as that has, from one kernel."""
        raise NotImplementedError

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        """The results and their tangents. A tangent of an input may be an `ad.Zero`."""
        return self(*arrays), jax.jvp(self.plain, list(arrays), filled(tangents))[1]

    def transpose(self, cotangents: Arrays, arrays: Sequence[Any]) -> Sequence[jax.Array | None]:
        """The cotangents of the inputs in which the operation is linear. Those inputs are undefined."""
        places = [i for i, x in enumerate(arrays) if ad.is_undefined_primal(x)]
        shapes = [arrays[i].aval.shape for i in places]
        return _placed(
            [None] * len(arrays), places, _plain_transpose(self, arrays, places, shapes, cotangents)
        )

    def batch(self, arrays: Arrays, axes: Sequence[int | None]) -> Arrays:
        """The results for each index of the mapped axes, stacked."""
        return jax.vmap(self.plain, tuple(axes))(*arrays)

    def transposed(self, arguments: Sequence[ArrayLike | Shape], tangents: Arrays) -> Arrays:
        """The linear map whose transpose is this operation, applied to one tangent for each of its results.

        In `arguments` a shape stands for an input in which the operation is linear. A `jvp` that is written
        with this has the operation's kernel as its backward pass. Unlike a `custom_vjp` it works forward too.
        """
        linear = tuple((i, x) for i, x in enumerate(arguments) if isinstance(x, tuple))
        constants = [x for x in arguments if not isinstance(x, tuple)]
        return _Transposed(self, linear, len(tangents))(*constants, *tangents)


@dataclasses.dataclass(frozen=True)
class _Transposed(Operation):
    original: Operation
    linear: tuple[tuple[int, Shape], ...]  # The places and shapes of the original's linear inputs.
    tangents: int

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return [shape for _, shape in self.linear]

    def plain(self, *arrays: jax.Array) -> Arrays:
        places, shapes = zip(*self.linear, strict=True)
        arguments, tangents = self._split(arrays, [None] * len(places))
        return _plain_transpose(self.original, arguments, places, shapes, tangents)

    generated = plain  # Only forward-mode differentiation gets here.

    def transpose(self, cotangents: Arrays, arrays: Sequence[Any]) -> Sequence[jax.Array | None]:
        arguments, tangents = self._split(arrays, cotangents)
        results = zip(tangents, self.original(*arguments), strict=True)
        constants = [None] * (len(arrays) - len(tangents))
        return [*constants, *(result if ad.is_undefined_primal(x) else None for x, result in results)]

    def _split(self, arrays: Sequence[Any], linear: Sequence[Any]) -> tuple[list[Any], Sequence[Any]]:
        """The original's arguments, with these in the linear places; and the tangents."""
        arguments = list(arrays[: -self.tangents])
        for (place, _), value in zip(self.linear, linear, strict=True):
            arguments.insert(place, value)
        return arguments, arrays[-self.tangents :]


def filled(tangents: Sequence[Any]) -> list[jax.Array]:
    """The tangents, with arrays for symbolic zeros."""
    return [ad.instantiate_zeros(tangent) for tangent in tangents]


def _placed(arrays: Sequence[Any], places: Sequence[int], values: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, values, strict=True))
    return [changes.get(i, x) for i, x in enumerate(arrays)]


def _plain_transpose(
    operation: Operation,
    arrays: Sequence[Any],
    places: Sequence[int],
    shapes: Sequence[Shape],
    cotangents: Arrays,
) -> Arrays:
    def linear(*values: jax.Array) -> list[jax.Array]:
        return list(operation.plain(*_placed(arrays, places, values)))

    return list(jax.vjp(linear, *(jnp.zeros(shape, jnp.float32) for shape in shapes))[1](list(cotangents)))


def _abstract(*arrays: Any, operation: Operation) -> list[Any]:
    first, shapes = arrays[0], operation.shapes(*(x.shape for x in arrays))
    sharding = first.sharding.update(spec=jax.P())
    return [first.update(shape=shape, weak_type=False, sharding=sharding) for shape in shapes]


def _lower(form: Callable[[Any, Operation], Callable[..., Arrays]]) -> Callable[..., Any]:
    def lower(context: Any, *values: Any, operation: Operation) -> Any:
        return mlir.lower_fun(form(context.module_context, operation))(context, *values)

    return lower


def _cpu_form(module: Any, operation: Operation) -> Callable[..., Arrays]:
    """An export must run without cnnlab, and XLA cannot divide a kernel among devices by itself."""
    is_partitioned = getattr(module.axis_context, "num_devices", 1) > 1
    return operation.plain if module.lowering_parameters.for_export or is_partitioned else operation.generated


def _batch(
    _: Any, arrays: Arrays, axes: Sequence[int | None], *, operation: Operation
) -> tuple[Arrays, list]:
    if all(axis is None for axis in axes):
        results = operation(*arrays)
        return results, [None] * len(results)
    results = operation.batch(arrays, axes)
    return results, [0] * len(results)


@functools.partial(jax.jit, static_argnames="operation")
def _compiled(*arrays: jax.Array, operation: Operation) -> Arrays:
    return operation(*arrays)


def _run_at_once(*arrays: jax.Array, operation: Operation) -> Arrays:
    with jax.disable_jit(False):
        return _compiled(*arrays, operation=operation)


primitive = Primitive("cnnlab")
primitive.multiple_results = True
primitive.def_impl(_run_at_once)
primitive.def_abstract_eval(_abstract)
mlir.register_lowering(primitive, _lower(lambda _, operation: operation.plain))
mlir.register_lowering(primitive, _lower(_cpu_form), platform="cpu")
ad.primitive_jvps[primitive] = lambda arrays, tangents, *, operation: operation.jvp(arrays, tangents)
ad.primitive_transposes[primitive] = lambda cotangents, *arrays, operation: operation.transpose(
    filled(cotangents), arrays
)
batching.fancy_primitive_batchers[primitive] = _batch
