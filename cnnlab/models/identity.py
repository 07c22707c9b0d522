"""From a network back to its name and options: the inverse of `create_model`."""

from typing import Any

import flax.linen as nn

from cnnlab.errors import UsageError
from cnnlab.models.catalog import ModelInfo, relatives
from cnnlab.models.densenet import DenselyConnected
from cnnlab.models.factory import FIELD_OF_OPTION, model_options
from cnnlab.models.parts import Network
from cnnlab.models.resnet import Residual

# The options that lay out a network's layers. They count for more than all others together.
_LAYOUT = {"blocks", "configuration", "hidden", "number", "variant"}


def identify(module: nn.Module) -> ModelInfo | None:
    """The named network that this one is, or is nearest to; None unless its class derives from the catalog's.

    The nearest has the same layout of layers if any has, then the fewest other options that differ, then
    the nearest number of blocks.

    >>> from cnnlab.models import create_model
    >>> identify(create_model("resnet20", blocks=(1, 1, 1), width=0.5)).name
    'resnet8'
    """
    if not isinstance(module, Network):
        return None

    def distance(info: ModelInfo) -> tuple[bool, int, int]:
        changed = _differences(module, info)
        blocks_apart = sum(changed["blocks"]) - sum(info.fields["blocks"]) if "blocks" in changed else 0
        return not _LAYOUT.isdisjoint(changed), len(changed), abs(blocks_apart)

    blocks = module.blocks[0] if isinstance(module, Residual | DenselyConnected) else 1
    for network in type(module).__mro__:
        if candidates := relatives(network, blocks):
            return min(candidates, key=distance)
    return None


def changed_options(module: nn.Module) -> dict[str, Any]:
    """The options of `create_model`, `width` among them, in which a network differs from `identify`'s entry.

    `num_classes`, `dtype` and the fields that a subclass adds are not among them.

    >>> from cnnlab.models import create_model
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
