"""The eight families, sized so that a laptop compares them in minutes."""

from typing import Any

from cnnlab.plans.entries import Entry

_NARROW = {"batch_size": 32, "shift": 0}

# Each row's width, and its changes to the default recipe. Tuned on the validation slice of mnist_5k alone.
_LINEUP: dict[str, tuple[float, dict[str, Any]]] = {
    "softmax": (1, {}),
    "mlp": (1, {}),
    "lenet5": (1, {"epochs": 8, "batch_size": 32}),
    "alexnet": (0.25, _NARROW | {"epochs": 6, "shift": 1, "learning_rate": 0.002}),
    "vgg11_bn": (0.25, _NARROW | {"epochs": 2, "learning_rate": 0.002}),
    "googlenet": (0.25, _NARROW | {"epochs": 5}),
    "resnet20": (0.25, _NARROW | {"epochs": 4}),
    "densenet_bc16": (
        0.5,
        _NARROW | {"epochs": 6, "optimizer": "adamw", "learning_rate": 0.02, "weight_decay": 0.05},
    ),
}


def lineup(recipe: Any = None) -> list[Entry]:
    """The rows of `compare` without models. Under a recipe other than the default, only the widths stay."""
    is_default = recipe in (None, "default")
    return [
        Entry(name, defaults={"width": width, **(changes if is_default else {})})
        for name, (width, changes) in _LINEUP.items()
    ]
