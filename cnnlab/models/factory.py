"""Builds a network from its name and from options given as plain values."""

import math
import numbers
import typing
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab.errors import UsageError, check_choice
from cnnlab.models.catalog import describe

LARGEST_SMALL_IMAGE = 64
FIELD_OF_OPTION = {"init": "initialization"}


def create_model(
    name: str,
    num_classes: int | None = None,
    image_size: int | None = None,
    width: float = 1.0,
    dtype: Dtype = jnp.float32,
    **options: Any,
) -> nn.Module:
    """A plain `flax.linen.Module` that maps NHWC images to float32 logits.

    Args:
      name: one of `list_models()`, or a CIFAR network of another depth, such as "resnet14".
      num_classes: by default the paper's, 10 or 1,000.
      image_size: up to 64 pixels selects the small form of an ImageNet network.
      width: multiplies the maps and units of AlexNet and everything after it. The earlier networks have
        one size, and no field `width`.
      dtype: the precision of the computation. Parameters stay float32.
      **options: see `model_options(name)`.

    >>> create_model("resnet18", num_classes=10, image_size=32).form
    'small'
    """
    info = describe(name)
    types = _field_types(name)
    fields = {**info.fields, "dtype": _floating(dtype)}
    if num_classes is not None:
        fields["num_classes"] = _checked("num_classes", num_classes, int)
    width = _checked("width", width, float)
    if "width" in types:
        fields["width"] = width
    small = image_size is not None and _checked("image_size", image_size, int) <= LARGEST_SMALL_IMAGE
    if small and "form" in types:
        fields["form"] = "small"
    for option, value in options.items():
        check_choice(f"{name} option", option, model_options(name))
        field = FIELD_OF_OPTION.get(option, option)
        fields[field] = _checked(option, value, types[field])
    return info.network(**fields)


def model_options(name: str) -> dict[str, Any]:
    """The options that `create_model` takes for this name beyond its own arguments, with their defaults.

    >>> model_options("softmax")
    {'init': 'default', 'bias': True}
    """
    info = describe(name)
    option_of_field = {field: option for option, field in FIELD_OF_OPTION.items()}
    return {
        option_of_field.get(field, field): info.fields.get(field, getattr(info.network, field))
        for field in _field_types(name)
        if field not in ("num_classes", "dtype", "width")
    }


def form(model: nn.Module) -> str:
    """ "small" for the small-image form of an ImageNet network, else "paper"."""
    return "small" if getattr(model, "form", None) == "small" else "paper"


def _field_types(name: str) -> dict[str, Any]:
    fields = describe(name).network.__dataclass_fields__
    return {key: field.type for key, field in fields.items() if key not in ("parent", "name")}


def _floating(dtype: Dtype) -> Dtype:
    """Takes "bfloat16" as well as `jnp.bfloat16`."""
    name = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    check_choice("dtype", name, ("float32", "bfloat16", "float16", "float64"))
    return getattr(jnp, name)


def _checked(option: str, value: Any, kind: Any) -> Any:
    """The value as its field stores it, if it fits the field's annotation."""
    if typing.get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in typing.get_args(kind)}
        spelled = "none" if value is None else str(value)
        check_choice(option, spelled, choices)
        return choices[spelled]
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise UsageError(f"{option} must hold at least one number.")
        return tuple(_checked(f"Each of {option}", item, int) for item in items)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is bool:
        fits, expected = value in (True, False), "true or false"
    elif kind is int:
        fits, expected = is_number and value >= 1 and value % 1 == 0, "a whole number of at least 1"
    elif option == "dropout":
        fits, expected = is_number and 0 <= value < 1, "a rate from 0 up to, but not including, 1"
    else:
        fits, expected = is_number and 0 < value < math.inf, "a positive number"
    if not fits:
        raise UsageError(f"{option} must be {expected}, not {value!r}.")
    return kind(value)
