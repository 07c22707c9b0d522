"""What a user asks for: one row of a comparison, and its settings."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import optax

from cnnlab import models
from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.plans.networks import as_weights, is_pretrained
from cnnlab.plans.settings import MODEL, Settings, from_keywords, merged, of_model
from cnnlab.training import Recipe
from cnnlab.training.losses import Loss
from cnnlab.training.optimizers import OptimizerFactory, is_optimizer
from cnnlab.training.step import Augment

type Model = str | os.PathLike[str] | nn.Module | Callable[..., nn.Module]
type Optimizer = str | optax.GradientTransformation | OptimizerFactory

PARTS = ("recipe", "optimizer", "loss", "augment")


@dataclasses.dataclass(frozen=True)
class Entry:
    """A model and the way to train it: one row of a table.

    Attributes:
        model: a name of the catalog; a linen module, its class, or a function that returns one;
            "file.py:Name" or "package.module:Name" for such; a hub id such as "timm/resnet18.a1_in1k";
            a .safetensors file; or the path of a run folder to start from.
        label: the row's name; by default the model's.
        options: for `create_model` (such as width), or for the constructor of a user's module. To start
            from a run of your own module, give that module as the option "model".
        recipe: a name or a `Recipe`; by default that of the network's family.
        recipe_options: changes to that recipe.
        optimizer: a name; an optax transformation, which brings its own rate; or a function such as
            `optax.lion`, which is given the recipe's schedule of rates.
        loss: a name, or `loss(logits, labels)`, which gives a number per example.
        augment: `augment(key, images)` on float32 images from 0 to 255. It follows the recipe's changes.
        defaults: recipe and model options that give way to anything that is asked of all rows.

    >>> Entry("resnet20", options={"width": 0.5}).vary(epochs=2).label
    'resnet20 epochs=2'
    """

    model: Model
    label: str = ""
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    recipe: str | Recipe | None = None
    recipe_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    optimizer: Optimizer | None = None
    loss: Loss | str | None = None
    augment: Augment | None = None
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.model, os.PathLike):
            path = os.fspath(self.model)
            object.__setattr__(self, "model", as_weights(path) if Path(path).is_dir() else path)
        if not (isinstance(self.model, str) or callable(self.model)):
            raise UsageError(f"A model is a name, a linen module or its class, not {self.model!r}.")
        object.__setattr__(self, "label", self.label or self.name)

    @property
    def name(self) -> str:
        """What the model is called. A file's path is left out, so that it can move."""
        model = self.model
        if isinstance(model, nn.Module):
            return _name_of_module(model)
        if not isinstance(model, str):
            return getattr(getattr(model, "func", model), "__name__", type(model).__name__)
        if is_pretrained(model):
            return Path(model).name if model.endswith(".safetensors") else model
        return model.rpartition(":")[2]

    @property
    def settings(self) -> Settings:
        """All that the entry asks for, its `defaults` aside."""
        parts = {part: getattr(self, part) for part in PARTS}
        for part, value in parts.items():
            if value is not None and self.recipe_options.get(part) is not None:
                raise UsageError(
                    f"{self.label} is given its {part} twice. Leave it out of the recipe options."
                )
        given = [*parts.items(), *self.recipe_options.items()]
        return of_model(self.options) | {key: value for key, value in given if value is not None}

    def vary(self, **values: Any) -> Self:
        """This row with other recipe options, model options or "recipe", which its label then gives."""
        settings = merged(self.settings, from_keywords(values))
        parts = {part: settings.pop(part, None) for part in PARTS}
        options = {
            key.removeprefix(MODEL): settings.pop(key) for key in list(settings) if key.startswith(MODEL)
        }
        label = varied_label(self.label, values)
        return dataclasses.replace(self, label=label, options=options, recipe_options=settings, **parts)


def from_weights(weights: Location, model: Model | Entry | None) -> Entry:
    """The entry that starts from these weights. `model` is their code or architecture, if one is given."""
    source = as_weights(weights)
    if model is None:
        return Entry(source)
    entry = model if isinstance(model, Entry) else Entry(model)
    label = "" if entry.label == entry.name else entry.label
    return dataclasses.replace(
        entry, model=source, label=label, options={**entry.options, "model": entry.model}
    )


def _name_of_module(module: nn.Module) -> str:
    """A network of the catalog goes by its name there, and by any parts of the user's that it holds."""
    info = models.identify(module)
    if info is None or type(module) is not info.network:
        return type(module).__name__
    options = models.changed_options(module)
    return varied_label(info.name, {key: value for key, value in options.items() if callable(value)})


def varied_label(label: str, values: Mapping[str, Any]) -> str:
    """The label of a row with the values that set it apart. A function or class goes by its name."""
    words = [label]
    for key, value in values.items():
        if isinstance(value, Recipe):
            value = value.name
        elif callable(value) or is_optimizer(value):
            value = getattr(getattr(value, "func", value), "__name__", "own")
        words.append(f"{key.removeprefix(MODEL)}={value}")
    return " ".join(words)
