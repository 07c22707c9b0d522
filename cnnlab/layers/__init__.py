"""Flax modules over `cnnlab.ops`. All take and return NHWC maps and mix freely with stock Flax layers."""

from cnnlab.layers.activations import ACTIVATIONS, Activation, activate, scaled_tanh
from cnnlab.layers.convolution import Conv, LocalConv, TableConv
from cnnlab.layers.normalization import NORMALIZATIONS, BatchNorm, LocalResponseNorm, Normalization, normalize
from cnnlab.layers.pooling import AdaptiveMeanPool, GlobalMeanPool, MaxPool, MeanPool, Subsample
from cnnlab.layers.radial import RBF, class_codes

__all__ = [
    "ACTIVATIONS",
    "NORMALIZATIONS",
    "RBF",
    "Activation",
    "AdaptiveMeanPool",
    "BatchNorm",
    "Conv",
    "GlobalMeanPool",
    "LocalConv",
    "LocalResponseNorm",
    "MaxPool",
    "MeanPool",
    "Normalization",
    "Subsample",
    "TableConv",
    "activate",
    "class_codes",
    "normalize",
    "scaled_tanh",
]
