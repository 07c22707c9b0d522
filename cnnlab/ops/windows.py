"""The geometry of a sliding window, shared by convolution and pooling."""

from collections.abc import Sequence

from jax import lax

from cnnlab.errors import UsageError
from cnnlab.ops.kernels.geometry import Axis

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)


def pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


def explicit_padding(
    padding: int | str | Padding, size: Sequence[int], window: Sequence[int], strides: Pair
) -> Padding:
    """A number pads all sides alike, as PyTorch does; "SAME" and "VALID" mean what they do in `lax`."""
    if isinstance(padding, int):
        return (padding, padding), (padding, padding)
    rows, columns = (
        lax.padtype_to_pads(size, window, strides, padding) if isinstance(padding, str) else padding
    )
    return (int(rows[0]), int(rows[1])), (int(columns[0]), int(columns[1]))


def output_size(size: Sequence[int], window: Sequence[int], strides: Pair, padding: Padding) -> Pair:
    """How many positions the window takes along each axis. Refuses a map that it does not fit in."""
    rows, columns = (
        (n + sum(pads) - k) // s + 1 for n, k, s, pads in zip(size, window, strides, padding, strict=True)
    )
    if min(rows, columns) < 1:
        raise UsageError(
            f"The image is too small for this network: a {window[0]}x{window[1]} window meets a "
            f"{size[0]}x{size[1]} map. Use larger images or a shallower network."
        )
    return rows, columns


def axes(size: Sequence[int], window: Sequence[int], strides: Pair, padding: Padding) -> tuple[Axis, Axis]:
    """The rows and the columns."""
    outputs = output_size(size, window, strides, padding)
    rows, columns = (Axis(size[i], window[i], strides[i], padding[i][0], outputs[i]) for i in (0, 1))
    return rows, columns
