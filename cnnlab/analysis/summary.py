"""A network layer by layer, as the tables in the papers give it."""

import collections
import dataclasses
import math

import flax.linen as nn

from cnnlab.analysis.receptive_field import receptive_fields
from cnnlab.layers import Subsample
from cnnlab.models.graph import Value
from cnnlab.models.tracing import LayerCall, Trace


@dataclasses.dataclass(frozen=True)
class LayerSummary:
    """One layer, for one image.

    Attributes:
      name: its path, such as "inception_3a/conv5".
      kind: its class, such as "Conv".
      output_shape: without the batch axis.
      units: the number of outputs.
      parameters: its trainable weights. Masked and fixed ones do not count.
      connections: as LeCun counts them, every weighted input of every unit, its bias included.
      multiply_adds: of its convolutions and matrix products.
      receptive_field: the most rows and columns of the image that one of its units depends on. Padding is
        not image, so this never exceeds the image's size.

    Example:
      >>> import cnnlab
      >>> first = cnnlab.summarize(cnnlab.create_model("mlp"), (28, 28, 1))[0]
      >>> first.name, first.kind, first.parameters
      ('hidden1', 'Dense', 235500)
    """

    name: str
    kind: str
    output_shape: tuple[int, ...]
    units: int
    parameters: int
    connections: int
    multiply_adds: int
    receptive_field: tuple[int, int]


def summarize_layers(traced: Trace) -> list[LayerSummary]:
    """The layers that lead to the logits, in order, but for dropout and blocks that only join layers."""
    multiply_adds: collections.Counter[int] = collections.Counter()
    outputs: dict[int, Value] = {}
    for operation in traced.operations:
        multiply_adds[operation.layer] += traced.multiply_adds(operation)
        if operation.primitive == "name":
            outputs[operation.layer] = operation.outputs[0]
    unshown = dict(traced.parameters)  # A module that is called twice shows its weights once.
    rows = []
    for (number, output), field in zip(
        outputs.items(), receptive_fields(traced, [*outputs.values()]), strict=True
    ):
        call = traced.calls[number]
        row = _row(call, output.shape[1:], unshown.pop(call.path, 0), multiply_adds[number], field)
        if (
            row.parameters
            or row.multiply_adds
            or not (call.has_children or issubclass(call.kind, nn.Dropout))
        ):
            rows.append(row)
    return rows


def _row(
    call: LayerCall, shape: tuple[int, ...], parameters: int, multiply_adds: int, field: tuple[int, int]
) -> LayerSummary:
    units = math.prod(shape)
    links = 4 * units if issubclass(call.kind, Subsample) else multiply_adds
    return LayerSummary(
        name="/".join(call.path) or call.kind.__name__,
        kind=call.kind.__name__,
        output_shape=shape,
        units=units,
        parameters=parameters,
        connections=links + units if links and call.has_bias else links,
        multiply_adds=multiply_adds,
        receptive_field=field,
    )
