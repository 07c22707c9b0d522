"""From a recipe to the augmentation that runs inside the step."""

import functools

import jax

from cnnlab.data import Preprocessing, Split, augment
from cnnlab.training.recipe import Recipe
from cnnlab.training.step import Augment


def create_augmentation(
    recipe: Recipe, split: Split, preprocessing: Preprocessing, own: Augment | None = None
) -> Augment:
    """The recipe's random changes to float32 images from 0 to 255, and after them the user's `own`."""
    changes: list[Augment] = []
    if recipe.distortion:
        changes.append(functools.partial(augment.distort, strength=recipe.distortion))
    if recipe.shift:
        changes.append(functools.partial(augment.shift, pixels=recipe.shift))
    if recipe.flip:
        changes.append(augment.flip)
    if recipe.color:
        components = augment.color_components(split, preprocessing)
        changes.append(functools.partial(augment.shift_colors, components=components, sd=recipe.color))

    def apply(key: jax.Array, images: jax.Array) -> jax.Array:
        for number, change in enumerate(changes):
            images = change(jax.random.fold_in(key, number), images)
        return own(key, images) if own else images

    return apply
