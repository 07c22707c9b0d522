"""Convolution, pooling and normalisation as pure functions of NHWC arrays.

This is the only code that knows the backend. Every function gives the same result on all of them.
"""

from cnnlab.ops.backend import is_slow_in_loops, only_native, uses_kernels
from cnnlab.ops.channelwise import activate, per_channel
from cnnlab.ops.convolution import conv, local_conv
from cnnlab.ops.fusion import fused
from cnnlab.ops.joining import concatenate
from cnnlab.ops.normalization import (
    BATCH_AXIS,
    batch_is_split,
    batch_moments,
    batch_norm,
    is_bound,
    local_response_norm,
    normalize,
)
from cnnlab.ops.pooling import global_mean, max_pool, mean_pool
from cnnlab.ops.preparing import prepare

__all__ = [
    "BATCH_AXIS",
    "activate",
    "batch_is_split",
    "batch_moments",
    "batch_norm",
    "concatenate",
    "conv",
    "fused",
    "global_mean",
    "is_bound",
    "is_slow_in_loops",
    "local_conv",
    "local_response_norm",
    "max_pool",
    "mean_pool",
    "normalize",
    "only_native",
    "per_channel",
    "prepare",
    "uses_kernels",
]
