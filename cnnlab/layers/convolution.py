"""Convolution with shared weights, with a connection table, and without sharing."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype
from flax.typing import Dtype, Initializer

from cnnlab import ops
from cnnlab.errors import UsageError
from cnnlab.ops.windows import Padding, Pair, explicit_padding, output_size, pair

lecun_normal = nn.initializers.variance_scaling(1.0, "fan_in", "normal")


class Conv(nn.Module):
    """A 2-D convolution of NHWC maps, with the parameter tree of `nn.Conv`.

    Args:
        features: the number of output maps.
        kernel_size: (height, width), or one number for a square.
        strides: the step between windows, likewise.
        padding: "SAME", "VALID", a number of pixels on every side, or ((top, bottom), (left, right)).
        feature_group_count: splits the maps into this many groups, which are not connected to each other.
        use_bias: whether to add a bias.
        unit_bias: gives every output unit a bias of its own, as the networks of 1989 had, not one per map.
        dtype: the precision of the computation; by default that of the maps and the kernel.
        kernel_init: draws the first kernel.
        bias_init: draws the first bias.

    Example:
        >>> import jax
        >>> from cnnlab.layers import Conv
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> Conv(16, 3, strides=2).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 4, 4, 16)
    """

    features: int
    kernel_size: int | Pair
    strides: int | Pair = 1
    padding: int | str | Padding = "SAME"
    feature_group_count: int = 1
    use_bias: bool = True
    unit_bias: bool = False
    dtype: Dtype | None = None
    kernel_init: Initializer = lecun_normal
    bias_init: Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim != 4:
            raise UsageError(f"A convolution takes [batch, height, width, channels], not shape {x.shape}.")
        x, kernel = promote_dtype(x, self.make_kernel(x), dtype=self.dtype)
        y = self.correlate(x, kernel)
        if not self.use_bias:
            return y
        shape = y.shape[1:] if self.unit_bias else (self.features,)
        return self.add_bias(y, self.param("bias", self.bias_init, shape, jnp.float32))

    def add_bias(self, y: jax.Array, bias: jax.Array) -> jax.Array:
        """The maps plus the bias of each map, or of each unit."""
        return y + bias.astype(y.dtype) if self.unit_bias else ops.per_channel(y, bias)

    def make_kernel(self, x: jax.Array) -> jax.Array:
        """The [height, width, channels / groups, features] weights."""
        channels, groups = x.shape[-1], self.feature_group_count
        if channels % groups or self.features % groups:
            raise UsageError(f"{groups} groups must divide both {channels} and {self.features} channels.")
        shape = (*pair(self.kernel_size), channels // groups, self.features)
        return self.param("kernel", self.kernel_init, shape, jnp.float32)

    def correlate(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        """Slides the kernel over the maps."""
        return ops.conv(x, kernel, self.strides, self.padding, self.feature_group_count)


class TableConv(Conv):
    """A convolution in which output map j reads only the input maps `table[j]`, as LeNet's C3 does.

    The kernel parameter is [height, width, links], in the table's order. A cut link has no weight at
    all, so no gradient, decay or optimiser state can bring it back.

    Args:
        table: for each output map, the numbers of the input maps that it reads.

    Example:
        >>> import jax
        >>> from cnnlab.layers import TableConv
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> TableConv(2, 3, table=((0, 1), (1, 2))).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 8, 8, 2)
    """

    table: tuple[tuple[int, ...], ...] = ()

    def make_kernel(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        rows_fit = all(0 < len(row) == len(set(row) & set(range(channels))) for row in self.table)
        if len(self.table) != self.features or not rows_fit or self.feature_group_count != 1:
            raise UsageError(
                f"The table needs {self.features} rows, each of distinct input maps from 0 to "
                f"{channels - 1}, and takes the place of groups."
            )
        sources, targets = np.array([(i, j) for j, row in enumerate(self.table) for i in row]).T
        links = self.param("kernel", self._draw_links)
        kernel = jnp.zeros((*links.shape[:2], channels, self.features), links.dtype)
        return kernel.at[:, :, sources, targets].set(links, unique_indices=True)

    def _draw_links(self, key: jax.Array) -> jax.Array:
        """Initial weights, each map's scaled for its own fan-in."""
        window = pair(self.kernel_size)
        draws = {
            n: self.kernel_init(jax.random.fold_in(key, n), (*window, n, self.features), jnp.float32)
            for n in {len(row) for row in self.table}
        }
        return jnp.concatenate([draws[len(row)][..., j] for j, row in enumerate(self.table)], axis=-1)


class LocalConv(Conv):
    """Local connections without weight sharing: every unit has weights and a bias of its own.

    The kernel parameter is [rows, columns, height, width, channels, features].

    Example:
        >>> import jax
        >>> from cnnlab.layers import LocalConv
        >>> maps = jax.numpy.ones((1, 8, 8, 3))
        >>> LocalConv(2, 3, padding=0).init_with_output(jax.random.key(0), maps)[0].shape
        (1, 6, 6, 2)
    """

    unit_bias: bool = True

    def make_kernel(self, x: jax.Array) -> jax.Array:
        if self.feature_group_count != 1:
            raise UsageError("LocalConv has no groups. Leave feature_group_count at 1.")
        size, window, strides = (x.shape[1], x.shape[2]), pair(self.kernel_size), pair(self.strides)
        positions = output_size(size, window, strides, explicit_padding(self.padding, size, window, strides))
        inputs = (*window, x.shape[-1])

        def draw(key: jax.Array) -> jax.Array:
            weights = self.kernel_init(key, (*inputs, math.prod(positions) * self.features), jnp.float32)
            return jnp.moveaxis(weights.reshape(*inputs, *positions, self.features), (3, 4), (0, 1))

        return self.param("kernel", draw)

    def correlate(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return ops.local_conv(x, kernel, self.strides, self.padding)
