"""Convolution, pooling and normalisation as pure functions of NHWC arrays.

This is the only code that knows the backend. Every function gives the same result on all of them.
"""

from cnnlab.ops.backend import concatenate, elementwise, is_slow_in_loops, only_native
from cnnlab.ops.convolution import conv, local_conv, pack
from cnnlab.ops.normalization import (
    BATCH_AXIS,
    batch_is_split,
    batch_moments,
    is_bound,
    local_response_norm,
    normalize,
    per_channel,
)
from cnnlab.ops.pooling import global_mean, max_pool, mean_pool

__all__ = [
    "BATCH_AXIS",
    "batch_is_split",
    "batch_moments",
    "concatenate",
    "conv",
    "elementwise",
    "global_mean",
    "is_bound",
    "is_slow_in_loops",
    "local_conv",
    "local_response_norm",
    "max_pool",
    "mean_pool",
    "normalize",
    "only_native",
    "pack",
    "per_channel",
]
