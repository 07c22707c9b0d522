"""Describes networks and recipes without running them."""

import contextlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from cnnlab import models
from cnnlab.data import Dataset
from cnnlab.errors import ModelError, UsageError
from cnnlab.plans import networks, pretraining
from cnnlab.plans.entries import Entry
from cnnlab.report.grid import Grid
from cnnlab.report.networks import catalog_grid
from cnnlab.report.summary import Summary, summarize
from cnnlab.training import Recipe, get_recipe

USER_IMAGE, USER_CLASSES = (32, 32, 3), 10


def network_summary(
    model: str | nn.Module,
    image_size: int | None = None,
    channels: int | None = None,
    num_classes: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Summary:
    """A network layer by layer, by default on the input of its paper."""
    entry, options, source = Entry(model), dict(options or {}), networks.load_source(model)
    side, _, usual_channels = models.describe(source).image_shape if isinstance(source, str) else USER_IMAGE
    side = image_size or side
    if isinstance(source, str):
        module = models.create_model(source, **{"num_classes": num_classes, "image_size": side, **options})
    else:
        names = [str(number) for number in range(num_classes or USER_CLASSES)]
        module, _ = networks.build_network(source, options, names, side, "float32")
    shape = side, side, channels or usual_channels
    title = entry.name + (" (small form)" if models.form(module) == "small" else "")
    try:
        return summarize(module, shape, title)
    except UsageError:
        raise
    except Exception as error:
        raise ModelError.of(entry.label, error) from error


def catalog_table(name: str | None = None, image_size: int | None = None) -> Grid:
    """The catalog or one model of it. Given a size, each network that fits such images is counted."""
    infos = [models.describe(each) for each in ([name] if name else models.list_models())]
    counts = {}
    for info in infos if image_size else ():
        shape = (int(image_size or 0),) * 2 + info.image_shape[2:]
        with contextlib.suppress(UsageError):
            counts[info.name] = models.count(models.create_model(info.name, image_size=image_size), shape)
    return catalog_grid(infos, counts, models.model_options(name) if name else None)


def recipe_of(model: str, name: str | None, dataset: Dataset | None) -> Recipe:
    """The named recipe that a model would get in a run of its own."""
    if networks.is_pretrained(model):
        return get_recipe(
            pretraining.default_recipe(model, {}) if name in (None, "default") else name, None, dataset
        )
    names = dataset.class_names if dataset else networks.DIGITS
    family = models.identify(networks.build_network(networks.load_source(model), {}, names, USER_IMAGE[0])[0])
    return get_recipe(name or "default", family.name if family else None, dataset)
