"""Settings as one flat dictionary, and the one way in which layers of them are merged."""

from collections.abc import Collection, Mapping
from typing import Any

from cnnlab import models
from cnnlab.errors import UsageError, check_choice
from cnnlab.training.recipe import BUDGETS, RECIPE_OPTIONS

MODEL = "model option "
TRAINING_KEYS = ("recipe", "augment", "dtype", *RECIPE_OPTIONS)

# The keys are TRAINING_KEYS, and the model's options after MODEL, as in "model option width".
type Settings = dict[str, Any]


def merged(*layers: Mapping[str, Any]) -> Settings:
    """A later layer wins over an earlier one. Epochs, steps and compute are one setting, the budget.

    >>> merged({"epochs": 6, "batch_size": 32}, {"steps": 100})
    {'batch_size': 32, 'steps': 100}
    """
    settings: Settings = {}
    for layer in layers:
        if any(key in layer for key in BUDGETS):
            settings = {key: value for key, value in settings.items() if key not in BUDGETS}
        settings |= layer
    return settings


def of_model(options: Mapping[str, Any]) -> Settings:
    """Model options as settings. `init` is an option of recipes too, and is one setting."""
    return {key if key == "init" else MODEL + key: value for key, value in options.items()}


def from_keywords(values: Mapping[str, Any]) -> Settings:
    """Settings from options of both kinds. What is no option of training is one of the model."""
    return {
        key if key in TRAINING_KEYS or key.startswith(MODEL) else MODEL + key: value
        for key, value in values.items()
    }


def is_model_option(name: str) -> bool:
    """Whether any network of the catalog has this option."""
    return name == "width" or any(name in models.model_options(model) for model in models.list_models())


def check_recipe_option(name: str, choices: Collection[str] = RECIPE_OPTIONS) -> None:
    if name not in choices and is_model_option(name):
        raise UsageError(
            f"{name} is an option of the model, and not of the recipe. "
            f"Give it as --model_option {name}=VALUE, or in `model_options`."
        )
    check_choice("recipe option", name, choices)


def model_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(MODEL): value for key, value in settings.items() if key.startswith(MODEL)}
