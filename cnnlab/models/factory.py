"""Builds a network from its name and from options given as plain values."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab.errors import check_choice
from cnnlab.models.fields import checked
from cnnlab.models.names import describe
from cnnlab.models.resnet import Residual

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
    """Builds a network from its name.

    Args:
        name: one of `list_models()`, or a CIFAR network of another depth, such as "resnet14".
        num_classes: by default the paper's, 10 or 1,000.
        image_size: up to 64 pixels selects the small form of an ImageNet network.
        width: multiplies the maps and units of AlexNet and all later networks. The earlier ones have one
            size, and ignore it.
        dtype: the precision of the computation. Parameters stay float32.
        **options: those that `model_options(name)` lists.

    Returns:
        A `flax.linen.Module` that maps NHWC images to float32 logits.

    Raises:
        UsageError: if the name or an option is unknown, or a value is wrong.

    Example:
        >>> from cnnlab.models import create_model
        >>> create_model("resnet18", num_classes=10, image_size=32).form
        'small'
    """
    info = describe(name)
    fields = {**info.fields, "dtype": dtype}
    if num_classes is not None:
        fields["num_classes"] = num_classes
    width = checked("width", width, float)
    if "width" in info.network.checked_fields:
        fields["width"] = width
    small = image_size is not None and checked("image_size", image_size, int) <= LARGEST_SMALL_IMAGE
    if image_size is not None and "form" in info.network.checked_fields:
        fields["form"] = "small" if small else "paper"
    for option, value in options.items():
        check_choice(f"{name} option", option, model_options(name))
        fields[FIELD_OF_OPTION.get(option, option)] = value
    if issubclass(info.network, Residual) and fields.get("block") and info.fields.get("bottleneck"):
        fields["bottleneck"] = False  # The block takes the place of the one that the name implies.
    return info.network(**fields)


def model_options(name: str) -> dict[str, Any]:
    """Lists the options that `create_model` takes for a name, beyond its own arguments.

    Args:
        name: a name that `create_model` takes.

    Returns:
        Each option with its default for that network.

    Example:
        >>> from cnnlab.models import model_options
        >>> model_options("softmax")
        {'init': 'default', 'bias': True}
    """
    info = describe(name)
    option_of_field = {field: option for option, field in FIELD_OF_OPTION.items()}
    return {
        option_of_field.get(field, field): info.fields.get(field, getattr(info.network, field))
        for field in info.network.checked_fields
        if field not in ("num_classes", "dtype", "width")
    }


def form(model: nn.Module) -> str:
    """Tells whether a network is the paper's, or cnnlab's form of it for small images.

    Args:
        model: any linen module.

    Returns:
        "small" for the small form of an ImageNet network, and otherwise "paper".

    Example:
        >>> from cnnlab.models import create_model, form
        >>> form(create_model("vgg11", image_size=32)), form(create_model("resnet20"))
        ('small', 'paper')
    """
    return "small" if getattr(model, "form", None) == "small" else "paper"
