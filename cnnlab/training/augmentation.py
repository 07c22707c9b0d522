"""From a recipe to the augmentation that runs inside the step."""

import functools

import jax
import numpy as np

from cnnlab.data import Preprocessing, Split, augment
from cnnlab.training.recipe import Recipe
from cnnlab.training.step import Augment

MEAN_SAMPLE = 2000


def create_augmentation(
    recipe: Recipe, split: Split, preprocessing: Preprocessing, own: Augment | None = None
) -> Augment:
    """The recipe's random changes to float32 images from 0 to 255, and after them the user's `own`."""
    changes: list[Augment] = []
    mean = mean_color(split, preprocessing) if recipe.cutout or recipe.padding == "mean" else None
    if recipe.distortion:
        changes.append(functools.partial(augment.distort, strength=recipe.distortion))
    if recipe.shift:
        fill = {"black": None, "mean": mean, "mirror": "mirror"}[recipe.padding]
        changes.append(functools.partial(augment.shift, pixels=recipe.shift, fill=fill))
    if recipe.flip and not recipe.alternate_flips:  # Those come from the feed, which knows the epoch.
        changes.append(augment.flip)
    if recipe.color:
        components = augment.color_components(split, preprocessing)
        changes.append(functools.partial(augment.shift_colors, components=components, sd=recipe.color))
    if recipe.jitter:
        changes.append(functools.partial(augment.jitter, strength=recipe.jitter))
    if recipe.cutout:
        changes.append(functools.partial(augment.cutout, side=recipe.cutout, fill=mean))

    def apply(key: jax.Array, images: jax.Array) -> jax.Array:
        for number, change in enumerate(changes):
            images = change(jax.random.fold_in(key, number), images)
        return own(key, images) if own else images

    return apply


def mean_color(split: Split, preprocessing: Preprocessing) -> np.ndarray:
    """On the 0-255 scale, from an even sample of the split."""
    return preprocessing.sample(split.spread(MEAN_SAMPLE)).mean(axis=(0, 1, 2)).astype(np.float32)
