"""Calls any linen module that maps images to logits."""

import collections
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax

from cnnlab.layers.arguments import MODES, parameters


def in_mode(model: nn.Module, train: bool) -> tuple[nn.Module, dict[str, Any]]:
    """The module and the keywords for its call that select training or evaluation.

    A module may take its mode as a field, as an argument of `__call__`, or as either.

    >>> in_mode(nn.Dense(2), train=True)[1]
    {}
    >>> in_mode(nn.Dropout(0.5), train=True)[0].deterministic
    False
    """
    taken = _call_parameters(type(model))
    fields: dict[str, Any] = {}
    keywords = {}
    for name, in_training in MODES.items():
        value = in_training == train
        if name in model.__dataclass_fields__ and getattr(model, name) in (True, False, None):
            fields[name] = value
        # `nn.merge_param` wants exactly one of the two.
        if name in taken and not (name in fields and taken[name].default is None):
            keywords[name] = value
    return (model.clone(**fields) if fields else model), keywords


def _call_parameters(kind: type[nn.Module]) -> dict[str, inspect.Parameter]:
    """The parameters of `__call__`, and those of the inherited one where `**kwargs` may be handed on."""
    found: dict[str, inspect.Parameter] = {}
    for owner in kind.__mro__:
        if call := vars(owner).get("__call__"):
            own = parameters(call)
            found = {**own, **found}
            if all(each.kind is not each.VAR_KEYWORD for each in own.values()):
                break
    return found


def with_batch_axis(logits: jax.Array) -> jax.Array:
    """Gives a batch of one image its axis back, where the module ended in `squeeze()`."""
    return logits[None] if logits.ndim == 1 else logits


def activations(model: nn.Module, variables: Mapping[str, Any], images: jax.Array) -> dict[str, jax.Array]:
    """Runs a network in evaluation mode, and gives the output of every layer and block.

    An activation function is not a layer: "c1" is the value before it. Of a module that is called twice,
    the first output is kept.

    Args:
        model: any linen module.
        variables: its variables.
        images: the network's input, NHWC and already normalised.

    Returns:
        The outputs by path, such as "inception_3a/conv5". They are in the order in which they are computed,
        so a block follows its layers. The order survives `jax.jit`.

    Example:
        >>> import jax
        >>> from cnnlab.models import MLP, activations
        >>> model, images = MLP(hidden=(4,)), jax.numpy.ones((1, 8, 8, 1))
        >>> list(activations(model, model.init(jax.random.key(0), images), images))
        ['hidden1', 'head']
    """
    order: dict[tuple[str, ...], None] = {}

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if context.method_name == "__call__" and context.module.scope and context.module.path:
            order[context.module.path] = None
        return output

    model, mode = in_mode(model, train=False)
    # The values come from Flax's own capture, which alone can carry them out of a remat.
    with nn.intercept_methods(note):
        _, state = model.apply(variables, images, **mode, capture_intermediates=True, mutable="intermediates")
    named = collections.OrderedDict()
    for path in order:
        node = state["intermediates"]
        for key in path:
            node = node.get(key, {})
        output = node.get("__call__", (None,))[0]
        if isinstance(output, jax.Array):
            named["/".join(path)] = output
    return named
