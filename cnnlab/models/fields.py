"""Checks the fields of networks and blocks against their annotations, whenever one is constructed."""

import dataclasses
import inspect
import numbers
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab.errors import UsageError, check_choice
from cnnlab.layers import ACTIVATIONS, NORMALIZATIONS
from cnnlab.layers.arguments import MODES, field_defaults, is_module_class, parameters, unpack

MAX_DEPTH = 2000  # The deepest published network here has 1,202 layers.
MAX_COUNT = 10_000_000  # Of classes, or of the maps or units of a layer.
MAX_FACTOR = 1000  # Of a width, or of a residual.

Block = Callable[..., nn.Module] | None  # A module class or a partial of one; None is the paper's block.


class _Default(str):
    """Equal to a choice, but by `is` not that choice as somebody stated it."""


# The default `form`: the paper's, until the network is trained on small images.
PAPER_UNLESS_SMALL: Any = _Default("paper")


class CheckedModule(nn.Module):
    """A module that refuses wrong values in the fields that `check_fields` has noted.

    Each value is stored in one spelling (a tuple for a list, "relu" for `nn.relu`), so that modules which
    are the same compare equal.
    """

    checked_fields: ClassVar[Mapping[str, dataclasses.Field]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        # A dataclass ignores a new default that has no annotation, as in `block = MyBlock`.
        for name, field in cls.checked_fields.items():
            if name in vars(cls):
                cls.__annotations__.setdefault(name, field.type)
        super().__init_subclass__(**options)

    def __post_init__(self) -> None:
        for name, field in self.checked_fields.items():
            object.__setattr__(self, name, checked(name, getattr(self, name), field.type))
        super().__post_init__()


def check_fields[Module: CheckedModule](kind: type[Module]) -> type[Module]:
    """Has the present fields of a class checked, in its subclasses too. Fields that these add are not."""
    kind.checked_fields = {name: kind.__dataclass_fields__[name] for name in field_defaults(kind)}
    return kind


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as its field stores it, if it fits the field's annotation."""
    if value is PAPER_UNLESS_SMALL:
        return value
    if name == "dtype":
        return _floating(value)
    if name in ("activation", "normalization"):
        return _name_or_callable(name, value, annotation)
    if typing.get_origin(annotation) is Literal:
        return _choice(name, value, typing.get_args(annotation))
    if typing.get_origin(annotation) is tuple:
        return _counts(name, value)
    if annotation in (bool, int, float):
        return _number(name, value, annotation)
    return value


def _floating(dtype: Dtype) -> Dtype:
    """Takes "bfloat16" as well as `jnp.bfloat16`."""
    name = jnp.dtype(dtype).name if isinstance(dtype, type | jnp.dtype) else str(dtype)
    check_choice("dtype", name, ("float32", "bfloat16", "float16", "float64"))
    return getattr(jnp, name)


def _choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    by_spelling = {str(choice): choice for choice in choices}
    spelled = "none" if value is None else str(value)
    check_choice(name, spelled, by_spelling)
    return by_spelling[spelled]


def _counts(name: str, value: Any) -> tuple[int, ...]:
    items = value if isinstance(value, list | tuple | range) else [value]
    if not 1 <= len(items) <= MAX_DEPTH:
        raise UsageError(f"{name} must hold at least one number, and at most {MAX_DEPTH}.")
    counts = tuple(_number(f"Each of {name}", item, int) for item in items)
    if name == "blocks" and sum(counts) > MAX_DEPTH:
        raise UsageError(f"blocks must add up to at most {MAX_DEPTH}, not to {sum(counts):,}.")
    return counts


def _number(name: str, value: Any, kind: type) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is bool:
        fits, expected = value in (True, False), "true or false"
    elif kind is int:
        fits = is_number and 1 <= value <= MAX_COUNT and value % 1 == 0
        expected = f"a whole number of at least 1 and at most {MAX_COUNT:,}"
    elif name == "dropout":
        fits, expected = is_number and 0 <= value < 1, "a rate from 0 up to, but not including, 1"
    else:
        fits, expected = is_number and 0 < value <= MAX_FACTOR, f"a positive number up to {MAX_FACTOR:,}"
    if not fits:
        raise UsageError(f"{name} must be {expected}, not {value!r}.")
    return kind(value)


def _name_or_callable(name: str, value: Any, annotation: Any) -> Any:
    if not callable(value):
        literals = [part for part in typing.get_args(annotation) if typing.get_origin(part) is Literal]
        return _choice(name, value, sum(map(typing.get_args, literals), ()))
    named = ACTIVATIONS if name == "activation" else NORMALIZATIONS
    for spelling, known in named.items():
        if value is known:
            return spelling
    if isinstance(value, nn.Module):
        raise UsageError(
            f"Each layer needs its own {name}. Pass the class {type(value).__name__}, or a "
            "functools.partial of it, and not an instance."
        )
    supplied = list(MODES) if name == "normalization" else []
    if is_module_class(value):
        _check_class(name, value, supplied)
    else:
        _check_function(name, value, supplied)
    return value


def _check_class(name: str, maker: Any, supplied: list[str]) -> None:
    kind, fixed = unpack(maker)
    defaults = field_defaults(kind)
    for field in fixed:
        check_choice(f"field of {kind.__name__}", field, defaults)
        if field in supplied:
            raise UsageError(f"The network sets the mode of its {name}. Leave {field} out of the partial.")
    for field, default in defaults.items():
        if default is dataclasses.MISSING and field not in [*fixed, *supplied]:
            raise UsageError(f"The {name} {kind.__name__} needs {field}. Give it with functools.partial.")


def _check_function(name: str, function: Callable[..., Any], supplied: list[str]) -> None:
    own = parameters(function)
    try:
        inspect.Signature(list(own.values())).bind("maps", **{mode: True for mode in supplied if mode in own})
    except TypeError:
        forms = "f(maps) or f(maps, train)" if supplied else "f(maps)"
        raise UsageError(
            f"As {name}, a function is called as {forms}, but this one takes ({', '.join(own)}). "
            "To pass a layer, give its class or a functools.partial of it."
        ) from None
