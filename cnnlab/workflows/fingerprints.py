"""Short hashes that tell whether settings, weights or a user's code are still the same.

Code is hashed by what it computes, as JAX traces it. So a comment changes nothing, while an edit to
a helper in another file, or another learning rate inside an optax transformation, does.
"""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import Literal

from cnnlab.devices import is_key
from cnnlab.models import call_options
from cnnlab.training.step import create_state, variable_shapes
from cnnlab.workflows.entries import Entry


def of_settings(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def of_arrays(tree: Any, text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for leaf in jax.tree.leaves(tree):
        digest.update(
            np.asarray(
                jax.random.key_data(leaf) if hasattr(leaf, "dtype") and is_key(leaf) else leaf
            ).tobytes()
        )
    return digest.hexdigest()[:16]


def of_code(
    entry: Entry, model: nn.Module, image_shape: tuple[int, int, int], classes: int
) -> dict[str, str]:
    """A hash for each part of the entry that is the user's own code."""
    images, labels = (
        jax.ShapeDtypeStruct((2, *image_shape), jnp.float32),
        jax.ShapeDtypeStruct((2,), jnp.int32),
    )
    key = jax.eval_shape(jax.random.key, 0)

    def network(key: jax.Array, images: jax.Array) -> Any:
        state = create_state(key, images, model=model, optimizer=optax.identity())
        run = functools.partial(model.apply, state.variables, images, rngs={"params": key}, mutable=True)
        return [run(**call_options(model, train)) for train in (True, False)]

    def update(params: Any) -> Any:
        optimizer = optax.with_extra_args_support(entry.optimizer)
        return optimizer.update(params, optimizer.init(params), params, value=jnp.float32(0))

    hashes = {}
    if entry.kind == "user":
        hashes["model"] = _of_function(network, key, images)
    if entry.optimizer:
        hashes["optimizer"] = _of_function(update, variable_shapes(model, image_shape)["params"])
    if entry.loss:
        hashes["loss"] = _of_function(entry.loss, jax.ShapeDtypeStruct((2, classes), jnp.float32), labels)
    if entry.augment:
        hashes["augment"] = _of_function(entry.augment, key, images)
    return hashes


def _of_function(function: Callable[..., Any], *arguments: Any) -> str:
    traced = jax.make_jaxpr(function)(*arguments)
    return of_arrays(list(_constants(traced)), re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(traced)))


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays of a trace, which its text leaves out. An inner `jit` or loop has its own."""
    yield from getattr(traced, "consts", ())
    for equation in getattr(traced, "eqns", ()):
        yield from (x.val for x in equation.invars if isinstance(x, Literal) and np.ndim(x.val))
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from _constants(inner)
