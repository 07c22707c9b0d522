"""From a name, a module or a maker of modules to the network for a data set, by the same rules for all."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import flax.linen as nn
import jax.numpy as jnp

from cnnlab import models
from cnnlab.devices import default_dtype
from cnnlab.errors import UsageError, check_choice
from cnnlab.files import Location, as_stored, read_json
from cnnlab.layers.arguments import MODES, parameters
from cnnlab.models.factory import LARGEST_SMALL_IMAGE
from cnnlab.models.fields import PAPER_UNLESS_SMALL
from cnnlab.plans.user_code import import_model

DTYPES = ("float32", "bfloat16")
DIGITS = tuple("0123456789")
_FLAX_FIELDS = ("parent", "name")

# A name of the catalog, a module, or a class or function that makes one.
type Source = str | nn.Module | Callable[..., nn.Module]


def is_pretrained(model: Any) -> TypeGuard[str]:
    """Whether a model is given as weights: a .safetensors file, a folder such as a run's, or a hub id."""
    if not isinstance(model, str):
        return False
    return model.endswith(".safetensors") or ("/" in model and not _is_code(model))


def is_run(model: str) -> bool:
    """Whether weights are given as a folder that cnnlab wrote, and not as one in timm's layout."""
    folder = Path(model).expanduser()
    if (folder / "comparison.json").is_file():  # `RunFolder` then points to a run inside it.
        return True
    return (folder / "config.json").is_file() and "format_version" in read_json(folder / "config.json")


def as_weights(location: Location) -> str:
    """The model that stands for these weights. A folder gets a slash, which no name of the catalog has."""
    weights = os.fspath(location)
    if "/" not in weights and Path(weights).is_dir():
        weights = f"./{weights}"
    if not is_pretrained(weights):
        raise UsageError(
            f"There is no folder {weights!r}. Pretrained weights are a run folder, a .safetensors file, or a "
            "hub id such as timm/resnet18.a1_in1k."
        )
    return weights


def load_source(model: Any) -> Source:
    """The model as it was given, with "file.py:Name" replaced by what it names."""
    return import_model(model) if isinstance(model, str) and _is_code(model) else model


def _is_code(model: str) -> bool:
    if model.endswith(".safetensors") or Path(model).expanduser().is_dir():
        return False
    return ":" in model or model.endswith(".py")


def catalog_name(module: nn.Module) -> str | None:
    """The name from which plain options rebuild this module; None if it holds code of the user's."""
    info = models.identify(module)
    if info is None or type(module) is not info.network:
        return None
    return None if any(map(callable, models.changed_options(module).values())) else info.name


def option_names(source: Source) -> list[str] | None:
    """The model options that a source takes; None if it takes any."""
    if isinstance(source, str):
        has_width = hasattr(models.describe(source).network, "width")
        return [*models.model_options(source), *(["width"] if has_width else [])]
    takes = parameters(type(source) if isinstance(source, nn.Module) else source)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()):
        return None
    return [name for name in takes if name not in _FLAX_FIELDS]


def build_network(
    source: Source,
    arguments: Mapping[str, Any],
    class_names: Sequence[str],
    image_size: int,
    dtype: str | None = None,
    fit_family: bool = True,
) -> tuple[nn.Module, str]:
    """The module, and the precision in which it computes.

    The data set fills in what its author left open: the number of classes and, for a network of a known
    family, the small form and the codes of its classes.
    """
    if dtype is not None:
        check_choice("dtype", dtype, DTYPES)
    names, classes = option_names(source), len(class_names)
    for option in arguments if names is not None else ():
        check_choice("model option", option, names or ())

    offered_dtype = None
    if isinstance(source, str):
        module = models.create_model(source, classes, **arguments)
    elif isinstance(source, nn.Module):
        module = source.clone(**arguments)
    else:
        module, offered_dtype = _make(source, arguments, classes, image_size, dtype)

    changes: dict[str, Any] = {}
    if is_default_field(module, "num_classes") and "num_classes" not in arguments:
        changes["num_classes"] = classes
    if fit_family and models.identify(module):
        if image_size <= LARGEST_SMALL_IMAGE and getattr(module, "form", None) is PAPER_UNLESS_SMALL:
            changes["form"] = "small"
        if tuple(class_names) != DIGITS and is_default_field(module, "codes"):
            changes["codes"] = "random"  # Pictures of digits are no codes for other classes.
    precision = offered_dtype or "float32"
    if "dtype" in module.__dataclass_fields__:
        precision = dtype or offered_dtype or _precision(module.dtype, is_default_field(module, "dtype"))
        changes["dtype"] = getattr(jnp, precision)
    given = {*arguments, *getattr(source, "keywords", ())} - {"dtype"}
    return module.clone(**{key: value for key, value in changes.items() if key not in given}), precision


def _make(
    maker: Callable[..., Any], arguments: Mapping[str, Any], classes: int, image_size: int, dtype: str | None
) -> tuple[nn.Module, str | None]:
    """Calls a class or function with those of the data's facts that it takes. Gives any dtype it got."""
    takes = parameters(maker)
    offered: dict[str, Any] = {"num_classes": classes, "image_size": image_size}
    for name, in_training in MODES.items():  # Any value will do, since each call sets the mode.
        if name in takes and takes[name].default is inspect.Parameter.empty:
            offered[name] = not in_training
    precision = None
    if "dtype" in takes:
        declared = arguments.get("dtype", takes["dtype"].default)
        declared = None if declared is inspect.Parameter.empty else declared
        precision = dtype or _precision(declared, "dtype" not in arguments)
        offered["dtype"] = getattr(jnp, precision)
    try:
        module = maker(**{key: value for key, value in offered.items() if key in takes} | dict(arguments))
    except TypeError as error:
        raise UsageError(
            f"Cannot build the model: {error}. Pass its arguments with --model_option or `model_options`. "
            "If it is one block, give it to a network: `class MyNet(CifarResNet): block = MyBlock`."
        ) from error
    if not isinstance(module, nn.Module):
        raise UsageError(f"The model is a {type(module).__name__}, and cnnlab takes flax.linen modules.")
    return module, precision


def _precision(declared: Any, is_default: bool) -> str:
    """The author's choice of dtype, or the backend's where the author made none."""
    if declared is None or (is_default and jnp.dtype(declared) == jnp.float32):
        return default_dtype()
    return jnp.dtype(declared).name


def is_default_field(module: nn.Module, name: str) -> bool:
    """Whether the module has this field, and has it as its class declares it."""
    field = module.__dataclass_fields__.get(name)
    return field is not None and as_stored(getattr(module, name)) == as_stored(field.default)


def with_initialization(module: nn.Module, init: str, is_asked: bool) -> nn.Module:
    """A network of a known family with the recipe's `init`, unless its author chose one and nobody asked."""
    if models.identify(module) and (is_asked or module.initialization == "default"):
        return module.clone(initialization=init)
    return module


def temperature_of(network: nn.Module) -> float:
    """What cross-entropy divides the network's outputs by."""
    return network.temperature if isinstance(network, models.LeNet5) else 1.0


def stored_options(module: nn.Module, source: Source, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What sets the network apart from its class or its name, for the record. Defaults are left out."""
    if catalog_name(module):
        return as_stored(models.changed_options(module))
    options = {
        field.name: getattr(module, field.name)
        for field in dataclasses.fields(module)
        if field.name not in (*_FLAX_FIELDS, "num_classes", "dtype")
        and not is_default_field(module, field.name)
    }
    if not isinstance(source, str | nn.Module | type):
        takes = parameters(source)
        for name, value in arguments.items():
            if name not in takes or as_stored(value) != as_stored(takes[name].default):
                options[name] = value
    return as_stored(options)
