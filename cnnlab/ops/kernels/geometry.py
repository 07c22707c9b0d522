"""The shape of a convolution or a pool."""

from typing import NamedTuple

from cnnlab.ops.kernels.values import Size


class Axis(NamedTuple):
    """Output i reads `window` inputs from i * stride - before. Those outside 0 to `size` are padding."""

    size: Size
    window: Size
    stride: Size
    before: Size
    outputs: Size

    def padding(self) -> tuple[int, int]:
        reach = (self.outputs - 1) * self.stride + self.window
        return self.before, max(0, reach - self.before - self.size)

    def reversed(self) -> Axis:
        """At stride 1, the axis of the convolution that leads from the output's gradient to the input's."""
        return Axis(self.outputs, self.window, 1, self.window - 1 - self.before, self.size)


class Geometry(NamedTuple):
    """`channels` and `features` are those of one group."""

    images: Size
    rows: Axis
    columns: Axis
    channels: Size
    features: Size
    groups: Size = 1

    @property
    def input_pitch(self) -> Size:
        """The floats from one pixel of the input to the next."""
        return self.channels * self.groups

    @property
    def output_pitch(self) -> Size:
        return self.features * self.groups

    @property
    def pixels(self) -> Size:
        """Those of the output."""
        return self.images * self.rows.outputs * self.columns.outputs

    @property
    def taps(self) -> Size:
        return self.rows.window * self.columns.window

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.images, self.rows.size, self.columns.size, self.input_pitch

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return self.rows.window, self.columns.window, self.channels, self.output_pitch

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.images, self.rows.outputs, self.columns.outputs, self.output_pitch

    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel in its place."""
        return all(axis == (axis.size, 1, 1, 0, axis.size) for axis in (self.rows, self.columns))

    def reversed(self) -> Geometry:
        rows, columns = self.rows.reversed(), self.columns.reversed()
        return Geometry(self.images, rows, columns, self.features, self.channels, self.groups)
