"""From a network back to its name and options: the inverse of `create_model`."""

from typing import Any

import flax.linen as nn

from cnnlab.errors import UsageError
from cnnlab.models.catalog import ModelInfo
from cnnlab.models.factory import FIELD_OF_OPTION, model_options
from cnnlab.models.names import relatives
from cnnlab.models.parts import Network
from cnnlab.models.resnet import Residual

# The options that lay out a network's layers. They count for more than all others together.
_LAYOUT = {"blocks", "configuration", "hidden", "number", "variant"}


def identify(module: nn.Module) -> ModelInfo | None:
    """Finds the named network that a module is, or is nearest to.

    The nearest has the same layout of layers if any has, then the fewest other options that differ, then the
    nearest number of blocks.

    Args:
        module: any linen module.

    Returns:
        What the catalog knows of that network, or None if the module's class derives from none of the
        catalog's.

    Example:
        >>> from cnnlab.models import create_model, identify
        >>> identify(create_model("resnet20", blocks=(1, 1, 1), width=0.5)).name
        'resnet8'
    """
    if not isinstance(module, Network):
        return None

    def distance(info: ModelInfo) -> tuple[bool, int, int]:
        changed = _differences(module, info)
        blocks_apart = sum(changed["blocks"]) - sum(info.fields["blocks"]) if "blocks" in changed else 0
        return not _LAYOUT.isdisjoint(changed), len(changed), abs(blocks_apart)

    for network in type(module).__mro__:
        if candidates := relatives(network, module):
            return min(candidates, key=distance)
    return None


def changed_options(module: nn.Module) -> dict[str, Any]:
    """Lists the options in which a network differs from the named one that `identify` finds.

    Args:
        module: a network of the catalog, or of a subclass.

    Returns:
        Keywords of `create_model`, `width` among them. `num_classes`, `dtype` and the fields that a subclass
        adds are left out.

    Raises:
        UsageError: if `identify` finds none.

    Example:
        >>> from cnnlab.models import changed_options, create_model
        >>> changed_options(create_model("vgg11", normalization="batch", init="paper", width=0.5))
        {'init': 'paper', 'width': 0.5}
    """
    info = identify(module)
    if info is None:
        raise UsageError(f"{type(module).__name__} is no network of the catalog, nor a subclass of one.")
    changed = _differences(module, info)
    if isinstance(module, Residual) and module.block is not None:
        changed.pop("bottleneck", None)  # It follows from the block.
    return changed


def _differences(module: nn.Module, info: ModelInfo) -> dict[str, Any]:
    defaults = model_options(info.name)
    if hasattr(info.network, "width"):
        defaults["width"] = 1.0
    values = {option: getattr(module, FIELD_OF_OPTION.get(option, option)) for option in defaults}
    return {option: value for option, value in values.items() if value != defaults[option]}
