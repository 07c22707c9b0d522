"""Builds a network from its name and from options given as plain values."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab.errors import check_choice
from cnnlab.models.catalog import describe
from cnnlab.models.fields import checked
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
    """A plain `flax.linen.Module` that maps NHWC images to float32 logits.

    Args:
      name: one of `list_models()`, or a CIFAR network of another depth, such as "resnet14".
      num_classes: by default the paper's, 10 or 1,000.
      image_size: up to 64 pixels selects the small form of an ImageNet network.
      width: multiplies the maps and units of AlexNet and everything after it. The earlier networks have
        one size, and ignore it.
      dtype: the precision of the computation. Parameters stay float32.
      **options: see `model_options(name)`.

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
    """The options that `create_model` takes for this name beyond its own arguments, with their defaults.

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
    """ "small" for the small-image form of an ImageNet network, else "paper"."""
    return "small" if getattr(model, "form", None) == "small" else "paper"
