"""The named recipes: today's for each family, each paper's own, and two for pretrained weights."""

import dataclasses
import functools
from typing import Any

from cnnlab.data import Dataset
from cnnlab.errors import UsageError, check_choice
from cnnlab.models import ModelInfo, describe
from cnnlab.training.recipe import Recipe

RECIPE_NAMES = ("default", "paper", "head", "finetune")

# With fewer photographs than this, today's recipes decode them once and shift them on the device.
FEW_PHOTOGRAPHS = 5000

_today = functools.partial(Recipe, "default", epochs=20, crop="area", shift=4, flip=True, label_smoothing=0.1)
# Without BatchNorm, plain SGD is at the mercy of the learning rate and can stay at chance.
_UNNORMALIZED = _today(learning_rate=0.001, weight_decay=0.05, clip_norm=1.0)
_NORMALIZED = _today(optimizer="nesterov", learning_rate=0.3, weight_decay=5e-4, clip_norm=1.0)
# For the CIFAR networks. In the ImageNet ones, with their large kernels, Muon would slow each step.
_NORMALIZED_SMALL = _NORMALIZED.override(
    optimizer="muon", learning_rate=0.015, weight_decay=0.1, shift=2, padding="mirror", alternate_flips=True
)
_LENET = _today(epochs=6, batch_size=64, learning_rate=0.008, weight_decay=0.1, shift=1)

# Jordan (2024), in the form for Muon.
_AIRBENCH = Recipe(
    "paper",
    epochs=8,
    batch_size=2000,
    validation_size=0,
    optimizer="airbench",
    learning_rate=0.24,
    warmup=0,
    momentum=0.6,
    weight_decay=2e-6,
    label_smoothing=0.2,
    shift=2,
    padding="mirror",
    flip=True,
    alternate_flips=True,
    test_crops=6,
)

_DEFAULT = {
    "softmax": Recipe("default", learning_rate=0.002),
    "mlp": Recipe("default", epochs=20, learning_rate=0.005, weight_decay=0.01),
    "net": Recipe("default", epochs=20, batch_size=64, learning_rate=0.01, scaling="lenet"),
    "lenet": _LENET.override(scaling="lenet"),
    "lenet_modern": _LENET,
    **dict.fromkeys(("alexnet", "zfnet", "vgg", "googlenet"), _UNNORMALIZED),
    **dict.fromkeys(("resnet", "preact_resnet", "wrn", "resnext", "densenet", "se_resnet"), _NORMALIZED),
    "nin": _UNNORMALIZED.override(optimizer="muon", learning_rate=0.01),  # AdamW is slow to get it started.
    "airbench": dataclasses.replace(
        _AIRBENCH, name="default", epochs=20, batch_size=512, validation_size=0.1, crop="area", test_crops=1
    ),
}

_paper = functools.partial(
    Recipe, "paper", validation_size=0, init="paper", optimizer="sgd", schedule="steps"
)

# LeCun et al. (1998): 5e-4 for two passes, 2e-4 for three, 1e-4 for three, 5e-5 for four, then 1e-5.
# They give this method for LeNet-5 alone. Their other networks borrow it here, with targets of +-1.
_1998 = _paper(
    epochs=20,
    batch_size=1,
    optimizer="levenberg_marquardt",
    learning_rate=5e-4,
    milestones=(0.1, 0.25, 0.4, 0.6),
    factors=(1, 0.4, 0.2, 0.1, 0.02),
    loss="squashed_error",
    scaling="lenet",
    order="fixed",
)

# Where a paper lowered the rate "when the error stopped falling", the milestones are ours.
_imagenet = functools.partial(
    _paper, batch_size=256, scaling="mean", crop="scale", shift=4, flip=True, color=0.1
)
_PLATEAUS: dict[str, Any] = {"milestones": (0.4, 0.7, 0.9), "factors": (1, 0.1, 0.01, 0.001)}
_THIRDS: dict[str, Any] = {"milestones": (1 / 3, 2 / 3), "factors": (1, 0.1, 0.01)}
_HALVES: dict[str, Any] = {"milestones": (0.5, 0.75), "factors": (1, 0.1, 0.01)}

_ALEXNET = _imagenet(
    epochs=90,
    batch_size=128,
    learning_rate=0.01,
    weight_decay=5e-4,
    crop="square",
    test_crops=10,
    **_PLATEAUS,
)
_cifar = functools.partial(_paper, learning_rate=0.1, weight_decay=1e-4, shift=4, flip=True)
# Later papers used Torch. Its SGD decays every parameter, and they normalise an image before they shift it.
_torch_imagenet = functools.partial(
    _imagenet, learning_rate=0.1, weight_decay=1e-4, decay="all", scaling="standard", crop="area", jitter=0.4
)
_torch_cifar = functools.partial(_cifar, decay="all", padding="mean")
# The deepest CIFAR ResNets start with about 400 steps at a tenth of the rate.
_WARM_START: dict[str, Any] = {"milestones": (400 / 64_000, 0.5, 0.75), "factors": (0.1, 1, 0.1, 0.01)}

_PAPER = {
    **dict.fromkeys(("softmax", "mlp", "net", "lenet", "lenet_modern"), _1998),
    "alexnet": _ALEXNET,
    "zfnet": _ALEXNET.override(epochs=70, color=0),
    # The paper gives no numbers, and whitens its images. Without that, the rate must be this low.
    "nin": _cifar(steps=120_000, learning_rate=0.01, **_PLATEAUS),
    "vgg": _imagenet(
        epochs=74, learning_rate=0.01, weight_decay=5e-4, crop="random", test_crops=2, **_PLATEAUS
    ),
    # The paper gives only the 4% fall every 8 epochs and the averaging. Rate and decay are Caffe's.
    "googlenet": _imagenet(
        epochs=248,
        batch_size=32,
        learning_rate=0.01,
        weight_decay=2e-4,
        milestones=tuple(round(i / 31, 4) for i in range(1, 31)),
        factors=tuple(round(0.96**i, 4) for i in range(31)),
        averaging=0.999,
        crop="area",
    ),
    "resnet": _imagenet(steps=600_000, learning_rate=0.1, weight_decay=1e-4, test_crops=10, **_THIRDS),
    "preact_resnet": _torch_cifar(steps=64_000, **_WARM_START),
    "wrn": _torch_cifar(
        epochs=200,
        optimizer="nesterov",
        weight_decay=5e-4,
        milestones=(0.3, 0.6, 0.8),
        factors=(1, 0.2, 0.04, 0.008),
        padding="mirror",
    ),
    "resnext": _torch_imagenet(epochs=120, milestones=(0.25, 0.5, 0.75), factors=_PLATEAUS["factors"]),
    "densenet": _torch_imagenet(epochs=90, optimizer="nesterov", **_THIRDS),
    "se_resnet": _imagenet(
        epochs=100,
        batch_size=1024,
        learning_rate=0.6,
        weight_decay=1e-4,
        milestones=(0.3, 0.6, 0.9),
        factors=_PLATEAUS["factors"],
        crop="area",
        color=0,
    ),
    "airbench": _AIRBENCH,
}

_PAPER_CIFAR = {
    "resnet": _cifar(steps=64_000, scaling="mean", **_HALVES),
    "densenet": _torch_cifar(epochs=300, batch_size=64, optimizer="nesterov", **_HALVES),
}

_PRETRAINED = {
    "head": Recipe(
        "head", epochs=40, batch_size=64, learning_rate=0.005, weight_decay=0.01, frozen_body=True
    ),
    "finetune": _today(epochs=10, batch_size=32, learning_rate=3e-4, weight_decay=0.05, clip_norm=1.0),
}


def get_recipe(name: str, model: str | None = None, dataset: Dataset | None = None) -> Recipe:
    """A named recipe for a model of the catalog, or with None for any other module.

    Given the data set, the augmentation is fitted to it: no flips for digits, no photograph's crops
    for small images.

    Args:
        name: "default" or "paper"; for pretrained weights, "head" or "finetune".
        model: a name of the catalog.
        dataset: the data to train on.

    Example:
        >>> get_recipe("paper", "resnet20").steps
        64000
    """
    check_choice("recipe", name, RECIPE_NAMES)
    if name in _PRETRAINED:
        recipe = dataclasses.replace(_PRETRAINED[name], name=name)
    elif name == "default":
        recipe = _UNNORMALIZED if model is None else _default_recipe(describe(model))
    elif model is None:
        raise UsageError(
            "Only a model of the catalog has a paper's recipe. Compare yours with such a baseline."
        )
    else:
        recipe = _paper_recipe(describe(model))
    return recipe if dataset is None else _fit(recipe, dataset)


def _default_recipe(info: ModelInfo) -> Recipe:
    recipe = _DEFAULT[info.family]
    return _NORMALIZED_SMALL if recipe is _NORMALIZED and info.image_shape[0] <= 32 else recipe


def _paper_recipe(info: ModelInfo) -> Recipe:
    if info.name == "lenet5":
        return _1998.override(loss="rbf_map")  # The paper gives MSE too, and does not say which it scored.
    if info.family not in _PAPER_CIFAR or info.image_shape[0] > 32:
        return _PAPER[info.family]
    recipe = _PAPER_CIFAR[info.family]
    return recipe.override(**_WARM_START) if info.name == "resnet110" else recipe


def _fit(recipe: Recipe, dataset: Dataset) -> Recipe:
    changes: dict[str, Any] = {}
    if dataset.image_shape is not None:
        side = min(dataset.image_shape[:2])
        changes |= {
            "crop": "center",
            "shift": min(recipe.shift, side // (14 if dataset.light_on_dark else 8)),
        }
    elif recipe.name != "paper" and len(dataset.train) < FEW_PHOTOGRAPHS:
        changes |= {"crop": "center"}
    elif recipe.crop != "center":
        changes |= {"shift": 0}
    if not dataset.mirrorable:
        changes |= {"flip": False, "test_crops": 1}
    return recipe.override(**changes)
