"""The commands that describe models and recipes, and train nothing."""

import dataclasses

from absl import flags
from absl.flags import FlagValues

import cnnlab
from cnnlab.cli import flags as groups


def summary_flags(values: FlagValues) -> None:
    groups.define_model_flags(values, "lenet5")
    groups.define_model_option_flags(values)
    flags.DEFINE_integer(
        "channels", None, "1 for grey, 3 for colour. By default the paper's.", 1, flag_values=values
    )
    flags.DEFINE_integer("num_classes", None, "By default the paper's.", 1, flag_values=values)
    flags.DEFINE_string("picture", None, "Draws the network in this .svg, .png or .pdf file.", values)


def summary(values: FlagValues) -> None:
    """Print a network layer by layer, and draw it.

    Your own model is shown on 32x32 colour images and 10 classes, unless the flags say otherwise.
    """
    from cnnlab.workflows.overview import network_summary

    options = groups.parse_options(values.model_option, "model_option")
    layers = network_summary(values.model, values.image_size, values.channels, values.num_classes, options)
    if values.picture:
        layers.picture.save(values.picture)
    print(layers)
    if values.picture:
        print(f"Saved {values.picture}")


def models_flags(values: FlagValues) -> None:
    flags.DEFINE_string("model", None, "Shows this model alone, with its paper and its options.", values)
    size = "Counts parameters and multiply-adds too, on images of this size."
    flags.DEFINE_integer("image_size", None, size, 1, 4096, flag_values=values)


def models(values: FlagValues) -> None:
    """List the catalog of models."""
    from cnnlab.workflows.overview import catalog_table

    print(catalog_table(values.model, values.image_size))


def recipe_flags(values: FlagValues) -> None:
    groups.define_model_flags(values, "lenet5")
    groups.define_data_flags(values, dataset=None)
    groups.define_recipe_flags(values)


def recipe(values: FlagValues) -> None:
    """Print a model's recipe, in the form that --recipe_option takes.

    With --dataset, the augmentation is fitted to those images, as it is in training. Fields that
    would have no effect are left out.
    """
    from cnnlab.plans.idle import idle_fields
    from cnnlab.workflows.overview import recipe_of

    dataset = values.dataset and cnnlab.load_dataset(
        values.dataset, values.data_dir, **groups.data_options(values)
    )
    resolved = recipe_of(values.model, values.recipe, dataset).override(**groups.recipe_options(values))
    for name, value in dataclasses.asdict(resolved).items():
        if name not in ("name", *idle_fields(resolved)):
            print(f"{name}={value}".replace(" ", ""))
