"""Where two layers read the same maps, the backward pass adds their gradients. A kernel can do that too."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import ad

from cnnlab.ops.channelwise import Finishing
from cnnlab.ops.curves import Curve
from cnnlab.ops.kernels.launching import Shape
from cnnlab.ops.operation import Arrays, Operation, filled


@dataclasses.dataclass(frozen=True)
class Summand(Finishing):
    """An operation that `can_add`. The added maps may have further channels, which are left out."""

    operation: Operation

    def __call__(self, *arrays: Any) -> Arrays:
        return super().__call__(*arrays) if self.adds else self.operation(*arrays)

    def takes(self, curve: Curve) -> bool:
        return False

    def shapes(self, *inputs: Shape) -> Sequence[Shape]:
        return self.operation.shapes(*inputs[:-1])

    def plain(self, *arrays: jax.Array) -> Arrays:
        return _add(self.operation.plain(*arrays[:-1]), arrays[-1])

    def generated(self, *arrays: jax.Array) -> Arrays:
        return self.operation.generated_plus(arrays[-1], *arrays[:-1])

    def jvp(self, arrays: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Arrays]:
        if all(isinstance(tangent, ad.Zero) for tangent in tangents[:-1]):
            (y,) = self(*arrays)
            return [y], [tangents[-1][..., : y.shape[-1]]]
        results, changes = self.operation.jvp(arrays[:-1], tangents[:-1])
        return _add(results, arrays[-1]), _add(changes, *filled(tangents[-1:]))

    def batch(self, arrays: Arrays, axes: Sequence[int | None]) -> Arrays:
        return jax.vmap(lambda *one: _add(self.operation(*one[:-1]), one[-1]), tuple(axes))(*arrays)


def _add(results: Arrays, other: jax.Array) -> Arrays:
    (y,) = results
    return [y + other[..., : y.shape[-1]]]
