"""The size of a network, from shapes alone."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn

from cnnlab.models.graph import Value
from cnnlab.models.tracing import Trace, trace


@dataclasses.dataclass(frozen=True)
class Counts:
    """The size of a network at inference. `count` returns it.

    Attributes:
        parameters: the trained weights, without masked ones, running statistics or auxiliary heads.
        auxiliary_parameters: those of the auxiliary heads.
        multiply_adds: of the convolutions and matrix products for one image, as a textbook counts them.
        depth: the most convolutions and dense layers on any path from the image to the logits.

    Example:
        >>> from cnnlab.models import Softmax, count
        >>> count(Softmax(), (28, 28, 1))
        Counts(parameters=7850, auxiliary_parameters=0, multiply_adds=7840, depth=1)
    """

    parameters: int
    auxiliary_parameters: int
    multiply_adds: int
    depth: int


def count(model: nn.Module, image_shape: Sequence[int]) -> Counts:
    """Counts a network's parameters, multiply-adds and depth, from shapes alone.

    Args:
        model: any linen module that takes NHWC images.
        image_shape: (height, width, channels).

    Returns:
        The counts for one image.

    Example:
        >>> from cnnlab.models import count, create_model
        >>> count(create_model("lenet5"), (32, 32, 1))
        Counts(parameters=60000, auxiliary_parameters=0, multiply_adds=326520, depth=5)
    """
    return count_traced(trace(model, image_shape))


def count_traced(traced: Trace) -> Counts:
    multiply_adds = 0
    depths: dict[Value, int] = {}
    for operation in traced.operations:
        multiply_adds += traced.multiply_adds(operation)
        depth = max(depths.get(value, 0) for value in operation.inputs) + traced.has_weights(operation)
        depths.update(dict.fromkeys(operation.outputs, depth))
    auxiliary = _auxiliary_parameters(traced)
    parameters = sum(traced.parameters.values()) - auxiliary
    return Counts(parameters, auxiliary, multiply_adds, max(depths.values(), default=0))


def _auxiliary_parameters(traced: Trace) -> int:
    """Those of the top-level modules whose names start with "aux" and that the logits do not need."""
    needed = {traced.calls[operation.layer].path[:1] for operation in traced.operations}
    unused = {path: size for path, size in traced.parameters.items() if path and path[:1] not in needed}
    return sum(size for path, size in unused.items() if path[0].startswith("aux"))
