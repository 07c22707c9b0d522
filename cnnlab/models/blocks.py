"""Fits any module class into a network as its block, and calls it."""

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab import ops
from cnnlab.errors import UsageError
from cnnlab.layers import ACTIVATIONS
from cnnlab.layers.arguments import MODES, build_in_mode, field_defaults, is_module_class, parameters, unpack
from cnnlab.models.parts import Network


def fit_block(
    network: Network,
    block: Any,
    standard: type[nn.Module],
    required: Sequence[str],
    settings: Mapping[str, Any],
    causes: Mapping[str, str],
) -> partial[nn.Module]:
    """The block with the network's settings filled in, or a refusal that says what it lacks.

    A setting that the user changed on the network must reach the block. Any other is passed only if the
    block has a field for it and has made no choice of its own.

    Args:
      network: the network whose settings these are.
      block: a module class, or a partial of one.
      standard: the paper's block. A default that differs from its own counts as a choice.
      required: the fields that `call_block` will give each block, such as its number of maps.
      settings: the optional fields, with their values.
      causes: for a setting, the field of the network that it follows from, if the block must obey it.
    """
    _check_interface(block, required, settings)
    kind, fields = unpack(block)
    defaults, standard_defaults = field_defaults(kind), field_defaults(standard)
    causes = {**causes, "kernel_init": "initialization"}
    if "dtype" in defaults:  # `call_block` sees to the precision of a block without it.
        causes["dtype"] = "dtype"

    for name, value in settings.items():
        cause = causes.get(name)
        if cause and getattr(network, cause) != network.checked_fields[cause].default:
            asked = f"{cause}={getattr(network, cause)!r}"
            if name not in defaults:
                raise UsageError(
                    f"{asked} cannot reach the block {kind.__name__}, which has no field {name}. "
                    f"Add that field, or leave {cause} at its default."
                )
            if fields.get(name, value) != value:
                raise UsageError(f"{asked} contradicts the {name} in the block's partial. Set only one.")
        else:
            no_choice = (None, dataclasses.MISSING, standard_defaults[name])
            if name not in defaults or name in fields or defaults[name] not in no_choice:
                continue
        # As a function, so that a block can simply call it.
        fields[name] = ACTIVATIONS[value] if name == "activation" and isinstance(value, str) else value
    return partial(kind, **fields)


def call_block(
    block: Callable[..., nn.Module],
    *inputs: jax.Array,
    train: bool,
    dtype: Dtype,
    remat: bool = False,
    **fields: Any,
) -> jax.Array:
    """Builds one block with these fields, and calls it in this mode on the inputs, joined by channel.

    With `remat` only the inputs are stored for the backward pass, and the rest is computed again.
    """
    if "strides" in fields and _is_sequence_field(unpack(block)[0], "strides"):
        fields["strides"] = (fields["strides"],) * 2  # Or `strides != (1, 1)` would hold in every block.
    module, mode = build_in_mode(block, train, **fields)

    def join_and_call(module: Any, inputs: Sequence[jax.Array]) -> jax.Array:
        return module(ops.concatenate(inputs), **mode)

    with contextlib.nullcontext() if hasattr(module, "dtype") else _default_precision(dtype):
        output = (nn.remat(join_and_call) if remat else join_and_call)(module, inputs)
    if not isinstance(output, jax.Array) or output.ndim != 4:
        found = f"shape {output.shape}" if isinstance(output, jax.Array) else f"a {type(output).__name__}"
        raise UsageError(
            f"The block {type(module).__name__} must return [batch, height, width, channels], not {found}."
        )
    return jnp.asarray(output, dtype)


def _is_sequence_field(kind: type[nn.Module], name: str) -> bool:
    """By its default or, without one, by its annotation."""
    field = kind.__dataclass_fields__[name]
    declared = field.type if field.default is dataclasses.MISSING else type(field.default)
    return (typing.get_origin(declared) or declared) in (tuple, Sequence)


def _default_precision(dtype: Dtype) -> contextlib.AbstractContextManager[None]:
    """A context in which layers that name no dtype compute in this one, not in float32."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if getattr(context.module, "dtype", dtype) is None:
            object.__setattr__(context.module, "dtype", dtype)
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)


def _check_interface(block: Any, required: Sequence[str], settings: Mapping[str, Any]) -> None:
    interface = (
        f"A block is a linen module class, or a functools.partial of one, with the fields "
        f"{', '.join(required)} and, if it likes, {', '.join(settings)}. It is called as block(x, train)."
    )
    if isinstance(block, str):
        raise UsageError(
            f"block cannot be a name, as {block!r} is. For a command, give the block to a subclass in your "
            "file, `class MyNet(CifarResNet): block = MyBlock`, and name that as the model: file.py:MyNet."
        )
    if not is_module_class(block):
        found = f"an instance of {type(block).__name__}" if isinstance(block, nn.Module) else repr(block)
        raise UsageError(f"block cannot be {found}. {interface}")

    kind, fixed = unpack(block)
    defaults = field_defaults(kind)
    given = {*required, *settings, *fixed, *MODES}
    faults = [f"has no field {name}" for name in (*required, *fixed) if name not in defaults]
    faults += [f"fixes {name}, which the network sets" for name in fixed if name in (*required, *MODES)]
    for name, default in defaults.items():
        if default is dataclasses.MISSING and name not in given:
            faults.append(f"needs a value for {name}")

    signature = parameters(kind.__call__)
    has_mode = not MODES.keys().isdisjoint([*defaults, *signature])
    for parameter in list(signature.values())[2:]:  # After self and the maps.
        if parameter.name in MODES or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            faults.append(f"must be called with {parameter.name}")
        elif isinstance(parameter.default, bool) and not has_mode:
            faults.append(f"takes {parameter.name}, but no mode under a known name")
    if faults:
        raise UsageError(f"The block {kind.__name__} {' and '.join(faults)}. {interface}")
