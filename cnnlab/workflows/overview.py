"""Tables that describe networks without running them."""

import contextlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from cnnlab import models
from cnnlab.analysis.summary import summarize
from cnnlab.errors import ModelError, UsageError
from cnnlab.report.grid import Grid
from cnnlab.report.networks import catalog_grid, layer_grid
from cnnlab.workflows.entries import Entry
from cnnlab.workflows.user_code import user_module

USER_IMAGE, USER_CLASSES = (32, 32, 3), 10


def layer_table(
    model: str | nn.Module,
    image_size: int | None = None,
    channels: int | None = None,
    num_classes: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Grid:
    """A network layer by layer, by default on the input of its paper."""
    entry, options = Entry(model), dict(options or {})
    side, _, usual_channels = USER_IMAGE if entry.kind == "user" else models.describe(str(model)).image_shape
    side = image_size or side
    if entry.kind == "user":
        module = user_module(model, options, num_classes=num_classes or USER_CLASSES, image_size=side)
    else:
        module = models.create_model(
            entry.name, **{"num_classes": num_classes, "image_size": side, **options}
        )
    shape = side, side, channels or usual_channels
    title = entry.name + (", small form," if models.form(module) == "small" else "")
    try:
        return layer_grid(title, shape, summarize(module, shape), models.count(module, shape))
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
