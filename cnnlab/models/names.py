"""From a name to its network: one of the catalog, or a member of a series such as resnetN."""

import re
from typing import Any, NamedTuple

from cnnlab.errors import UsageError, check_choice
from cnnlab.models.catalog import CATALOG, UNLISTED, ModelInfo, entry
from cnnlab.models.densenet import CifarDenseNet, DenselyConnected
from cnnlab.models.fields import MAX_DEPTH, MAX_FACTOR
from cnnlab.models.parts import Network
from cnnlab.models.preactivation import PreActResNet, WideResNet
from cnnlab.models.resnet import CifarResNet, Residual


class _Series(NamedTuple):
    """CIFAR networks of any depth = step * n + rest, with n blocks or layers in each of three stages."""

    network: type[Network]
    step: int
    rest: int
    fields: dict[str, Any]


_SERIES = {
    "resnet": _Series(CifarResNet, 6, 2, {}),
    "plain": _Series(CifarResNet, 6, 2, {"shortcut": "none"}),
    "preact_resnet": _Series(PreActResNet, 6, 2, {}),
    "wrn": _Series(WideResNet, 6, 4, {}),
    "densenet": _Series(CifarDenseNet, 3, 4, {"bottleneck": False}),
    "densenet_bc": _Series(CifarDenseNet, 6, 4, {}),
}
_NUMBER = "[1-9][0-9]{0,8}"
_SERIES_NAME = re.compile(rf"({'|'.join(_SERIES)})({_NUMBER})(?:_({_NUMBER}))?")


def list_models() -> list[str]:
    """Lists the names of the catalog. `describe` and `create_model` also take other CIFAR depths.

    Returns:
        The names, oldest network first.

    Example:
        >>> from cnnlab.models import list_models
        >>> list_models()[:3]
        ['softmax', 'mlp', 'mlp300']
    """
    return list(CATALOG)


def describe(name: str) -> ModelInfo:
    """Looks up a network's year, paper and published errors.

    Args:
        name: one of `list_models()`, or a CIFAR network of any depth N: resnetN, plainN or preact_resnetN
            (N = 6n + 2), wrnN_K or densenet_bcN (6n + 4), or densenetN (3n + 4).

    Returns:
        What the catalog knows of it.

    Raises:
        UsageError: if no network has this name.

    Example:
        >>> from cnnlab.models import describe
        >>> describe("wrn28_10").published
        {'cifar10': 4.0, 'cifar100': 19.25}
    """
    if known := CATALOG.get(name) or UNLISTED.get(name):
        return known
    if name in ("lenet2", "lenet3"):
        raise UsageError("No LeNet-2 or LeNet-3 was published. Use lenet1, lenet4, lenet5, or net1 to net5.")
    match = _SERIES_NAME.fullmatch(name)
    if not match or (match[3] and match[1] != "wrn"):
        check_choice("model", name, CATALOG)
    assert match
    series, depth, widening = match[1], int(match[2]), int(match[3] or 0)
    if series == "plain" and (twin := CATALOG.get(f"resnet{depth}")):
        return entry(name, twin.network, **{**twin.fields, "shortcut": "none"})

    network, step, rest, fields = _SERIES[series]
    count, remainder = divmod(depth - rest, step)
    if count < 1 or remainder or depth > MAX_DEPTH:
        listed = ", ".join(other for other in CATALOG if re.fullmatch(rf"{series}\d[\d_]*", other))
        raise UsageError(
            f"Unknown model {name!r}. Use {listed}, or any CIFAR depth {step}n+{rest} up to {MAX_DEPTH}."
        )
    if series == "wrn":
        if not 1 <= widening <= MAX_FACTOR:
            raise UsageError(
                f"Unknown model {name!r}. End it with a widening up to {MAX_FACTOR}, as in wrn{depth}_4."
            )
        fields = {"widening": widening}
    return entry(name, network, blocks=(count,) * 3, **fields)


def relatives(network: type, module: Network) -> list[ModelInfo]:
    """The named networks of this class that a module may be.

    They are the published ones, their plain twins, and the members of each series with the module's sizes.
    """
    names = [*CATALOG, *UNLISTED, "plain50", "plain101", "plain152"]
    blocks = module.blocks[0] if isinstance(module, Residual | DenselyConnected) else 1
    widening = min(module.widening, MAX_FACTOR) if isinstance(module, WideResNet) else 1
    for series, (_, step, rest, _) in _SERIES.items():
        if (depth := step * blocks + rest) <= MAX_DEPTH:
            names.append(f"wrn{depth}_{widening}" if series == "wrn" else f"{series}{depth}")
    return [info for info in map(describe, names) if info.network is network]
