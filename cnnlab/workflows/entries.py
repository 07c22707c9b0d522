"""What to train: one row of a comparison, and how names become such rows."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import flax.linen as nn
import optax

from cnnlab.errors import UsageError
from cnnlab.training import Recipe
from cnnlab.training.losses import Loss
from cnnlab.training.recipe import RECIPE_OPTIONS
from cnnlab.training.step import Augment


@dataclasses.dataclass(frozen=True)
class Entry:
    """A model and the way to train it: one row of a table.

    Attributes:
        model: a name of the catalog, a linen module, "file.py:Name", "package.module:Name", a hub id
            such as "timm/resnet18.a1_in1k", or a .safetensors file.
        label: the row's name; by default the model's.
        options: for `create_model` (such as width), or for the constructor of a user's module.
        recipe: a name or a `Recipe`. By default the family's; a user's model gets the baseline's.
        recipe_options: changes to that recipe.
        optimizer, loss, augment: take the place of the recipe's. `loss(logits, labels)` gives a number
            per example; `augment(key, images)` maps float32 images from 0 to 255 to such images.
    """

    model: str | nn.Module
    label: str = ""
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    recipe: str | Recipe | None = None
    recipe_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    optimizer: optax.GradientTransformation | None = None
    loss: Loss | None = None
    augment: Augment | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model, Path):
            object.__setattr__(self, "model", str(self.model))
        if not isinstance(self.model, str | nn.Module):
            raise UsageError(f"A model is a name or an instance of a linen module, not {self.model!r}.")
        object.__setattr__(self, "label", self.label or self.name)

    @property
    def kind(self) -> Literal["catalog", "pretrained", "user"]:
        if isinstance(self.model, nn.Module):
            return "user"
        if self.model.endswith(".safetensors"):
            return "pretrained"
        if ":" in self.model or self.model.endswith(".py"):
            return "user"
        return "pretrained" if "/" in self.model else "catalog"

    @property
    def name(self) -> str:
        """What records call the model. A file's path is left out, so it can move."""
        if isinstance(self.model, nn.Module):
            return type(self.model).__name__
        return Path(self.model).name if self.model.endswith(".safetensors") else self.model.rpartition(":")[2]

    def vary(self, **values: Any) -> Self:
        """This row with other recipe options, model options or "recipe", which its label then gives."""
        label = " ".join([self.label, *(f"{key}={value}" for key, value in values.items())])
        recipe = values.pop("recipe", self.recipe)
        of_recipe = {key: values.pop(key) for key in RECIPE_OPTIONS if key in values}
        options, recipe_options = (
            {**self.options, **values},
            merge_recipe_options(self.recipe_options, of_recipe),
        )
        return dataclasses.replace(
            self, label=label, recipe=recipe, options=options, recipe_options=recipe_options
        )


def merge_recipe_options(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The second's values win, and its `epochs` or `steps` take the place of either in the first."""
    budget = {"epochs", "steps"}
    dropped = budget if budget & second.keys() else set()
    return {**{key: value for key, value in first.items() if key not in dropped}, **second}


def swept(entry: Entry, sweep: Mapping[str, Sequence[Any]]) -> list[Entry]:
    """A row for each combination of the values."""
    if not all(len(values) and not isinstance(values, str) for values in sweep.values()):
        raise UsageError("A sweep needs a list of values for each option, as in learning_rate=0.1,0.3.")
    return [
        entry.vary(**dict(zip(sweep, values, strict=True))) for values in itertools.product(*sweep.values())
    ]
