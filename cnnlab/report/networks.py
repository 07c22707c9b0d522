"""The tables of a network's layers and of the catalog."""

from collections.abc import Mapping, Sequence
from typing import Any

from cnnlab.analysis.summary import LayerSummary
from cnnlab.console import abbreviate
from cnnlab.models import Counts, ModelInfo
from cnnlab.report.grid import Grid


def layer_grid(
    title: str, image_shape: Sequence[int], layers: Sequence[LayerSummary], counts: Counts
) -> Grid:
    numbers = [(layer.units, layer.parameters, layer.connections, layer.multiply_adds) for layer in layers]
    rows = [
        [
            layer.name,
            layer.kind,
            _times(layer.output_shape),
            *(f"{n:,}" for n in own),
            _times(layer.receptive_field),
        ]
        for layer, own in zip(layers, numbers, strict=True)
    ]
    rows.append(["total", "", "", *(f"{sum(column):,}" for column in zip(*numbers, strict=True)), ""])
    caption = (
        f"{title} on {_times(image_shape)} images: depth {counts.depth}, {counts.parameters:,} parameters."
    )
    if counts.auxiliary_parameters:
        caption += f" Auxiliary heads, for training alone, have {counts.auxiliary_parameters:,} more."
    header = (
        "Layer",
        "Kind",
        "Output",
        "Units",
        "Parameters",
        "Connections",
        "Multiply-adds",
        "Receptive field",
    )
    return Grid(header, rows, caption)


def catalog_grid(
    infos: Sequence[ModelInfo], counts: Mapping[str, Counts], options: Mapping[str, Any] | None
) -> Grid:
    """`options` are those of the one model in `infos`."""
    rows = []
    for info in infos:
        own = counts.get(info.name)
        counted = [str(own.depth), f"{own.parameters:,}", abbreviate(own.multiply_adds)] if own else [""] * 3
        published = ", ".join(f"{dataset} {error:g}" for dataset, error in info.published.items())
        origin = [info.name, str(info.year), _times(info.image_shape)]
        rows.append([*origin, *counted, published, info.source, info.protocol])
    header = (
        "Model",
        "Year",
        "Paper's input",
        "Depth",
        "Parameters",
        "Multiply-adds",
        "Published error %",
        "Source",
        "Protocol",
    )
    if options is None:
        caption = "resnetN and plainN take any CIFAR depth 6n+2. --model=NAME shows a model's options."
    else:
        caption = f"{infos[0].paper}. Options: {' '.join(f'{key}={value}' for key, value in options.items())}"
    return Grid(header, rows, caption)


def _times(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
