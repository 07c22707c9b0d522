"""Few maps would leave most lanes of a vector idle, so neighbouring pixels of a row count as one wider pixel.

In NHWC the maps stay as they are. Only the kernel changes: it holds a shifted copy for each of the pixels.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cnnlab.ops.kernels.geometry import Axis, Geometry
from cnnlab.ops.kernels.launching import parts


class Widening(NamedTuple):
    """`wide` computes what `narrow` does, for `count` outputs at once. It starts `lead` taps early."""

    narrow: Geometry
    wide: Geometry
    count: int = 1
    lead: int = 0

    @classmethod
    def of_outputs(cls, shape: Geometry, count: int) -> Widening:
        """The input keeps its pixels, and the window takes longer strides."""
        axis = shape.columns
        window = axis.window + (count - 1) * axis.stride
        columns = Axis(axis.size, window, count * axis.stride, axis.before, axis.outputs // count)
        return cls(shape, shape._replace(columns=columns, features=count * shape.features), count)

    @classmethod
    def of_both(cls, shape: Geometry, count: int) -> Widening:
        """For a stride of 1, which stays."""
        axis = shape.columns
        before = parts(axis.before, count)
        lead = before * count - axis.before
        window = parts(lead + axis.window + count - 1, count)
        columns = Axis(axis.size // count, window, 1, before, axis.outputs // count)
        wide = Geometry(shape.images, shape.rows, columns, count * shape.channels, count * shape.features)
        return cls(shape, wide, count, lead)

    @property
    def _taps(self) -> int:
        """The narrow pixels in a row of the wide window."""
        return self.wide.columns.window * self.wide.channels // self.narrow.channels

    def _starts(self) -> list[int]:
        return [self.lead + output * self.narrow.columns.stride for output in range(self.count)]

    def spread(self, kernel: jax.Array) -> jax.Array:
        """The wide kernel."""
        if self.count == 1:
            return kernel
        spare = self._taps - self.narrow.columns.window
        copies = [
            jnp.pad(kernel, [(0, 0), (start, spare - start), (0, 0), (0, 0)]) for start in self._starts()
        ]
        return jnp.concatenate(copies, -1).reshape(self.wide.kernel_shape)

    def collect(self, gradient: jax.Array) -> jax.Array:
        """The gradient of the narrow kernel, from that of the wide one."""
        if self.count == 1:
            return gradient
        height, width, channels, features = self.narrow.kernel_shape
        copies = gradient.reshape(height, self._taps, channels, self.count, features)
        terms = [copies[:, start : start + width, :, output] for output, start in enumerate(self._starts())]
        return functools.reduce(jnp.add, terms)
