"""The size of a network, from shapes alone."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn

from cnnlab.models.graph import Value
from cnnlab.models.tracing import Trace, trace


@dataclasses.dataclass(frozen=True)
class Counts:
    """The size of a network at inference.

    Attributes:
      parameters: the trained weights, without masked ones, running statistics or auxiliary heads.
      auxiliary_parameters: those of the auxiliary heads.
      multiply_adds: of the convolutions and matrix products for one image, as a textbook counts them.
      depth: the most convolutions and dense layers on any path from the image to the logits.
    """

    parameters: int
    auxiliary_parameters: int
    multiply_adds: int
    depth: int


def count(model: nn.Module, image_shape: Sequence[int]) -> Counts:
    """Counts any linen module on images of shape (height, width, channels).

    >>> from cnnlab.models import create_model
    >>> count(create_model("lenet5"), (32, 32, 1))
    Counts(parameters=60000, auxiliary_parameters=0, multiply_adds=326520, depth=5)
    """
    return count_traced(trace(model, image_shape))


def count_traced(traced: Trace) -> Counts:
    multiply_adds = 0
    depths: dict[Value, int] = {}
    for operation in traced.operations:
        products = traced.multiply_adds(operation)
        multiply_adds += products
        has_weights = products > 0 and not all(value.from_image for value in operation.inputs)
        depth = max(depths.get(value, 0) for value in operation.inputs) + has_weights
        depths.update(dict.fromkeys(operation.outputs, depth))
    auxiliary = _auxiliary_parameters(traced)
    parameters = sum(traced.parameters.values()) - auxiliary
    return Counts(parameters, auxiliary, multiply_adds, max(depths.values(), default=0))


def _auxiliary_parameters(traced: Trace) -> int:
    """Those of the top-level modules whose names start with "aux" and that the logits do not need."""
    needed = {traced.calls[operation.layer].path[:1] for operation in traced.operations}
    unused = {path: size for path, size in traced.parameters.items() if path and path[:1] not in needed}
    return sum(size for path, size in unused.items() if path[0].startswith("aux"))
