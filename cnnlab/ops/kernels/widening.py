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
    """`wide` computes what `narrow` does, for `pixels` outputs at once. It starts `lead` taps early."""

    narrow: Geometry
    wide: Geometry
    pixels: int = 1
    lead: int = 0

    @classmethod
    def of_outputs(cls, shape: Geometry, pixels: int) -> Widening:
        """The input keeps its pixels, and the window takes longer strides."""
        axis = shape.columns
        window = axis.window + (pixels - 1) * axis.stride
        columns = Axis(axis.size, window, pixels * axis.stride, axis.before, axis.outputs // pixels)
        return cls(shape, shape._replace(columns=columns, features=pixels * shape.features), pixels)

    @classmethod
    def of_both(cls, shape: Geometry, pixels: int) -> Widening:
        """For a stride of 1, which stays."""
        axis = shape.columns
        before = parts(axis.before, pixels)
        lead = before * pixels - axis.before
        window = parts(lead + axis.window + pixels - 1, pixels)
        columns = Axis(axis.size // pixels, window, 1, before, axis.outputs // pixels)
        wide = Geometry(shape.images, shape.rows, columns, pixels * shape.channels, pixels * shape.features)
        return cls(shape, wide, pixels, lead)

    @property
    def _taps(self) -> int:
        """The narrow pixels in a row of the wide window."""
        return self.wide.columns.window * self.wide.channels // self.narrow.channels

    def _starts(self) -> list[int]:
        return [self.lead + output * self.narrow.columns.stride for output in range(self.pixels)]

    def spread(self, kernel: jax.Array) -> jax.Array:
        """The wide kernel."""
        if self.pixels == 1:
            return kernel
        spare = self._taps - self.narrow.columns.window
        copies = [
            jnp.pad(kernel, [(0, 0), (start, spare - start), (0, 0), (0, 0)]) for start in self._starts()
        ]
        return jnp.concatenate(copies, -1).reshape(self.wide.kernel_shape)

    def collect(self, gradient: jax.Array) -> jax.Array:
        """The gradient of the narrow kernel, from that of the wide one."""
        if self.pixels == 1:
            return gradient
        height, width, channels, features = self.narrow.kernel_shape
        copies = gradient.reshape(height, self._taps, channels, self.pixels, features)
        terms = [copies[:, start : start + width, :, output] for output, start in enumerate(self._starts())]
        return functools.reduce(jnp.add, terms)
