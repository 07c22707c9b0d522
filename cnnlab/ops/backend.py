"""The choice between an accelerator's native operations and the CPU's lowerings.

The CPU lowerings work on [C, H, W, N] arrays. With the batch innermost, every copy and every
elementwise loop runs over whole vectors however narrow the layer is, a channel's statistics are a
sum over one contiguous block, and a convolution is a product with the channels on the left. Each
operation transposes from NHWC and back, and XLA cancels the transposes between neighbours.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Map = Callable[[jax.Array], jax.Array]

_ONLY_NATIVE = jax.make_user_context(False)


def only_native() -> contextlib.AbstractContextManager[Any]:
    """A context in which every operation is traced as the plain `lax` one, for a CPU too."""
    return _ONLY_NATIVE(True)


def choose(*arguments: Any, cpu: Callable[..., Any], native: Callable[..., Any]) -> Any:
    """Calls one of the two. The choice is made when the program is compiled, so one trace serves all."""
    if _ONLY_NATIVE.value:
        return native(*arguments)
    return lax.platform_dependent(*arguments, cpu=cpu, default=native)


def to_chwn(x: jax.Array) -> jax.Array:
    return x.transpose(3, 1, 2, 0)


to_nhwc = to_chwn  # Swapping the outer axes is its own inverse.


def dispatch(x: jax.Array, *arguments: Any, cpu: Callable[..., Any], native: Callable[..., Any]) -> Any:
    """Maps NHWC to NHWC with `cpu`, which takes and returns CHWN, or elsewhere with `native`."""
    return choose(x, *arguments, cpu=lambda x, *rest: to_nhwc(cpu(to_chwn(x), *rest)), native=native)


def store(x: jax.Array) -> jax.Array:
    """Makes XLA write a CHWN array out in that order, and its gradient too.

    Otherwise it repeats the layers on either side inside each copy that reads or writes the array. The
    barrier sees a matrix of rows, since it would let an array of four axes keep any layout.
    """
    return lax.optimization_barrier(x.reshape(-1, x.shape[2] * x.shape[3])).reshape(x.shape)


def linear(forward: Map, backward: Map, x: jax.Array) -> jax.Array:
    """forward(x), for a linear map whose transpose is `backward`.

    JAX's own transpose of a slice is a padding, which XLA's CPU loops do not vectorise. Unlike a
    `custom_vjp`, this keeps `jvp` working: tangents pass through the transpose of `backward`.
    """

    def jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        y = mapped(*primals)
        return y, jax.linear_transpose(backward, y)(*tangents)[0]

    mapped: jax.custom_jvp[jax.Array] = jax.custom_jvp(forward)
    mapped.defjvp(jvp)
    return mapped(x)


def is_slow_in_loops(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether the function holds XLA's CPU convolution, whose gradient is 25 times slower inside a loop."""
    if jax.default_backend() != "cpu":
        return False
    return "stablehlo.convolution" in jax.jit(function).lower(*arguments).as_text()


def concatenate(maps: Sequence[jax.Array]) -> jax.Array:
    """Joins NHWC maps along their channels. On the CPU each is then one contiguous block."""
    if len(maps) == 1:
        return maps[0]
    return choose(
        maps,
        cpu=lambda maps: to_nhwc(lax.optimization_barrier(jnp.concatenate([to_chwn(x) for x in maps]))),
        native=lambda maps: jnp.concatenate(maps, axis=-1),
    )


@functools.partial(jax.jit, static_argnums=0)
def elementwise(function: Map, x: jax.Array) -> jax.Array:
    """function(x). XLA stores a value that is used twice, and here it does so in its neighbours' layout."""
    return dispatch(x, cpu=function, native=function) if x.ndim == 4 else function(x)
