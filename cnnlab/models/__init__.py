"""The networks, one family per file, with a catalog of their names and tools that work on any module."""

from cnnlab.models.calling import activations, call_options
from cnnlab.models.catalog import (
    HUMAN_TOP5,
    IMAGENET_WINNERS,
    ImageNetResult,
    ModelInfo,
    describe,
    list_models,
)
from cnnlab.models.counting import Counts, count
from cnnlab.models.factory import create_model, form, model_options
from cnnlab.models.identity import changed_options, identify

__all__ = [
    "HUMAN_TOP5",
    "IMAGENET_WINNERS",
    "Counts",
    "ImageNetResult",
    "ModelInfo",
    "activations",
    "call_options",
    "changed_options",
    "count",
    "create_model",
    "describe",
    "form",
    "identify",
    "list_models",
    "model_options",
]
