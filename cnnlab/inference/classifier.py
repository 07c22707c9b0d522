"""A trained network together with all that it takes to use it."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from PIL import Image

from cnnlab.data import Preprocessing
from cnnlab.errors import UsageError
from cnnlab.inference.packing import with_packed_kernels
from cnnlab.layers.stock import adapt_stock_layers
from cnnlab.models.calling import in_mode, with_batch_axis

Picture = str | Path | Image.Image | np.ndarray
PREDICTION_BATCH = 32
MOST_PIXELS_ON_CPU = 8 * 224 * 224  # In one call. More would only take more memory, and be slower.


def predict_logits(model: nn.Module, variables: Mapping[str, Any], inputs: jax.Array) -> jax.Array:
    """Any linen module in evaluation mode."""
    model, mode = in_mode(model, train=False)
    with adapt_stock_layers():
        return with_batch_axis(jnp.asarray(model.apply(variables, inputs, **mode), jnp.float32))


def _in_parts(function: Callable[[np.ndarray], jax.Array], pixels: np.ndarray) -> np.ndarray:
    """The parts are equal, so that one compilation serves all."""
    count, *image = np.shape(pixels)
    parts = max(1, min(count, math.ceil(count * math.prod(image[:2]) / MOST_PIXELS_ON_CPU)))
    filled = np.resize(pixels, (parts, math.ceil(count / parts), *image))
    return np.concatenate([np.asarray(function(part)) for part in filled])[:count]


class Prediction(NamedTuple):
    """One class that a picture may show."""

    index: int  # type: ignore[assignment]
    name: str
    probability: float


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """Model, variables, preprocessing and class names in one.

    Attributes:
        class_ids: second names for the classes, such as ImageNet's WordNet ids.
        trained_on: the fingerprint of the training data.
        temperature: what the loss divided the model's outputs by in training.
        prior: each class's share of the training images, if that is to be divided out of the probabilities.
        seen: the hashes of the training images, which evaluation keeps out of a score.
    """

    model: nn.Module
    variables: Mapping[str, Any] = dataclasses.field(repr=False)
    preprocessing: Preprocessing
    class_names: tuple[str, ...] = dataclasses.field(repr=False)
    class_ids: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    trained_on: str | None = dataclasses.field(default=None, repr=False)
    temperature: float = 1.0
    prior: tuple[float, ...] | None = dataclasses.field(default=None, repr=False)
    seen: np.ndarray | None = dataclasses.field(default=None, repr=False)

    def apply(self, variables: Mapping[str, Any], pixels: jax.Array) -> jax.Array:
        """The pure function from 0-255 pixels to the logits whose softmax is the probabilities."""
        return self.adjust(predict_logits(self.model, variables, self.preprocessing.normalize(pixels)))

    def adjust[Logits: (jax.Array, np.ndarray)](self, outputs: Logits) -> Logits:
        """From the model's own outputs to the classifier's logits: outputs / temperature - log(prior)."""
        logits = outputs / self.temperature
        if self.prior is None:
            return logits
        # A class without training images was never learned, so nothing is made up to it.
        return logits - np.log([share or 1 for share in self.prior], dtype=np.float32)

    @functools.cached_property
    def _compiled(self) -> Callable[[np.ndarray], Any]:
        variables = jax.device_put(self.variables)
        if jax.default_backend() == "cpu":
            return functools.partial(_in_parts, with_packed_kernels(self.apply, variables))
        return functools.partial(jax.jit(self.apply), variables)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """The logits of uint8 NHWC images that already have the network's size."""
        return np.asarray(self._compiled(pixels), np.float32)

    def predict(self, pictures: Picture | Iterable[Picture], top_k: int = 5) -> list[list[Prediction]]:
        """The likeliest classes of each path, PIL image or array, best first."""
        if top_k < 1:
            raise UsageError(f"top_k must be at least 1, not {top_k}.")
        items = self._as_list(pictures)
        batch = max(1, min(PREDICTION_BATCH, len(items)))
        predictions = []
        for start in range(0, len(items), batch):
            pixels = np.stack([self.preprocessing.fit(item) for item in items[start : start + batch]])
            full = np.resize(pixels, (batch, *pixels.shape[1:]))  # One shape, so one compilation.
            for row in scipy.special.softmax(self.logits(full)[: len(pixels)], axis=-1):
                best = np.argsort(-row, kind="stable")[:top_k]
                predictions.append([Prediction(int(i), self.class_names[i], float(row[i])) for i in best])
        return predictions

    def _as_list(self, pictures: Any) -> list[Picture]:
        if isinstance(pictures, np.ndarray | jax.Array):
            has_channels = pictures.shape[-1] <= 4 or len(pictures) == self.preprocessing.channels
            is_one = pictures.ndim == 2 or (pictures.ndim == 3 and has_channels)
            return [np.asarray(pictures)] if is_one else list(np.asarray(pictures))
        return [pictures] if isinstance(pictures, str | os.PathLike | Image.Image) else list(pictures)  # type: ignore[list-item]
