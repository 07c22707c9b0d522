"""Reads which arguments a user's layer or block takes, and gives it the mode under the name that it knows."""

import annotationlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

# The names that modules give their mode, each with its value in training.
MODES = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def is_module_class(maker: Any) -> bool:
    """Whether this is a linen module class, or a `functools.partial` of one."""
    while isinstance(maker, functools.partial):
        maker = maker.func
    return isinstance(maker, type) and issubclass(maker, nn.Module)


def unpack(maker: Any) -> tuple[type[nn.Module], dict[str, Any]]:
    """The class behind a module class or a partial of one, and the fields that the partial sets."""
    if not isinstance(maker, functools.partial):
        return maker, {}
    kind, fixed = unpack(maker.func)
    return kind, fixed | dict(zip(field_defaults(kind), maker.args, strict=False)) | maker.keywords


def field_defaults(kind: type[nn.Module]) -> dict[str, Any]:
    """The fields of a module class with their defaults; `dataclasses.MISSING` where one must be given."""
    defaults = {}
    for field in dataclasses.fields(kind):
        if field.init and field.name not in ("parent", "name"):
            factory = field.default_factory
            defaults[field.name] = field.default if factory is dataclasses.MISSING else factory()
    return defaults


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function's parameters, even if its annotations name something that is not imported."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters


def mode_keywords(names: Mapping[str, Any], train: bool) -> dict[str, bool]:
    """The mode under each of these names that is one of `MODES`.

    >>> mode_keywords({"features": 16, "deterministic": None}, train=True)
    {'deterministic': False}
    """
    return {name: in_training == train for name, in_training in MODES.items() if name in names}


def build_in_mode(maker: Any, train: bool, **fields: Any) -> tuple[Any, dict[str, bool]]:
    """A module with these fields, and the keywords with which to call it, so that it runs in this mode."""
    kind, fixed = unpack(maker)
    defaults, signature = field_defaults(kind), parameters(kind.__call__)
    field_mode, call_mode = mode_keywords(defaults, train), mode_keywords(signature, train)
    for name in call_mode:
        if defaults.get(name) is None:  # Flax's `merge_param` takes the mode in one place only.
            field_mode.pop(name, None)
    forwards_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.values())
    if forwards_keywords and not field_mode and not call_mode:
        call_mode = {"train": train}
    return kind(**(fixed | fields | field_mode)), call_mode
