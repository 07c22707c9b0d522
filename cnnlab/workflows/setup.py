"""An entry and a data set, resolved and checked before anything is compiled or written."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cnnlab import models
from cnnlab.data import Dataset, Preprocessing
from cnnlab.errors import ModelError, UsageError, check_choice
from cnnlab.inference import Classifier, predict_logits
from cnnlab.inference.pretrained import load_pretrained, pretrained_architecture
from cnnlab.training import Recipe, get_recipe
from cnnlab.training.step import variable_shapes
from cnnlab.training.trainer import devices_for
from cnnlab.workflows import fingerprints
from cnnlab.workflows.entries import Entry
from cnnlab.workflows.user_code import as_stored, user_module

DTYPES = ("float32", "bfloat16")


def resolve_recipe(entry: Entry, dataset: Dataset | None) -> Recipe:
    recipe = entry.recipe or "default"
    if isinstance(recipe, str):
        name = "head" if entry.kind == "pretrained" and recipe == "default" else recipe
        recipe = get_recipe(name, entry.name if entry.kind == "catalog" else None, dataset)
    return recipe.override(**entry.recipe_options)


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """All that the runs of one row have in common. `architecture` is what `create_model` takes."""

    entry: Entry
    dataset: Dataset
    recipe: Recipe
    preprocessing: Preprocessing
    model: nn.Module
    architecture: dict[str, Any]
    dtype: str
    pretrained: Classifier | None

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """What makes two runs the same run, the seed aside."""
        entry, weights = self.entry, self.pretrained and fingerprints.of_arrays(self.pretrained.variables)
        return {
            "model": entry.name,
            "options": as_stored(dict(entry.options)),
            "recipe": dataclasses.asdict(self.recipe),
            "dtype": self.dtype,
            "data_fingerprint": self.dataset.fingerprint(),
            "pretrained_fingerprint": weights,
            "code": fingerprints.of_code(
                entry, self.model, self.preprocessing.shape, self.dataset.num_classes
            ),
        }

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """What a table says of the network, whatever its training gives."""
        info = models.describe(self.architecture["name"]) if self.entry.kind != "user" else None
        width = getattr(self.model, "width", 1.0) if info else None
        is_published = (
            self.entry.kind == "catalog"
            and (width, models.form(self.model)) == (1, "paper")
            and not self.entry.options.keys() - {"width", "init", "remat"}
        )
        return {
            "year": info and info.year,
            "form": info and models.form(self.model),
            "width": width,
            **dataclasses.asdict(models.count(self.model, self.preprocessing.shape)),
            "published_error": info.published.get(self.dataset.name.removeprefix("tfds:"))
            if info and is_published
            else None,
        }


def set_up(entry: Entry, dataset: Dataset, dtype: str) -> Setup:
    """Raises `UsageError` for anything that shapes and names can show to be wrong."""
    check_choice("dtype", dtype, DTYPES)
    if entry.kind == "catalog":
        models.describe(entry.name)
    recipe = resolve_recipe(entry, dataset)
    devices_for(recipe)
    if recipe.frozen_body and entry.kind != "pretrained":
        raise UsageError(
            f"A frozen body needs pretrained weights, which {entry.label} lacks. Use --pretrained."
        )
    dataset = dataset.hold_out(recipe.validation_size)
    options, pretrained = dict(entry.options), None
    if entry.kind == "pretrained":
        name, given = pretrained_architecture(str(entry.model), options.get("model"))
        pretrained = load_pretrained(
            str(entry.model), model=options.pop("model", None), dtype=getattr(jnp, dtype)
        )
        preprocessing = _resized(pretrained, recipe.image_size)
        architecture = {"name": name, **given}
    else:
        preprocessing = Preprocessing.for_dataset(dataset, recipe.scaling, recipe.image_size)
        architecture = {"name": entry.name, "image_size": max(preprocessing.size)}
    if entry.kind == "catalog":
        architecture["init"] = recipe.init
        if "codes" in models.model_options(entry.name) and dataset.class_names != tuple("0123456789"):
            architecture["codes"] = "random"  # Pictures of digits are no codes for other classes.
    architecture |= {"num_classes": dataset.num_classes, **options}
    if entry.kind == "user":
        offered = {"num_classes": dataset.num_classes, "dtype": getattr(jnp, dtype)}
        model = user_module(entry.model, options, image_size=architecture["image_size"], **offered)
    elif fixed := options.keys() & {"name", "num_classes", "dtype", "image_size"}:
        raise UsageError(
            f"{min(fixed)} is not a model option here: the data set, the recipe or --dtype sets it."
        )
    else:
        model = models.create_model(**architecture, dtype=dtype)
    setup = Setup(entry, dataset, recipe, preprocessing, model, architecture, dtype, pretrained)
    try:
        if entry.kind == "user":
            _check_logits(setup)
        _ = setup.facts, setup.settings
    except UsageError as error:
        raise UsageError(f"{entry.label}: {error}") from error
    except Exception as error:
        raise ModelError.of(entry.label, error) from error
    return setup


def _resized(pretrained: Classifier, size: int | None) -> Preprocessing:
    preprocessing = pretrained.preprocessing
    if size is None:
        return preprocessing
    before, after = (
        models.count(pretrained.model, shape) for shape in (preprocessing.shape, (size, size, 3))
    )
    if before.parameters != after.parameters:
        raise UsageError(f"These weights' dense layers fit {preprocessing.height} pixels alone, not {size}.")
    resize = preprocessing.resize and round(preprocessing.resize * size / preprocessing.height)
    return dataclasses.replace(preprocessing, height=size, width=size, resize=resize)


def _check_logits(setup: Setup) -> None:
    images = jax.ShapeDtypeStruct((2, *setup.preprocessing.shape), jnp.float32)
    variables = variable_shapes(setup.model, setup.preprocessing.shape)
    shape = jax.eval_shape(functools.partial(predict_logits, setup.model), variables, images).shape
    classes = setup.dataset.num_classes
    if shape != (2, classes):
        raise UsageError(
            f"two images give an output of shape {shape}, but {setup.dataset.name} has {classes} classes. "
            f"Return logits of shape (batch, {classes})."
        )
