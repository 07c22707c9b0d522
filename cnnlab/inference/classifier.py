"""A trained network together with all that it takes to use it."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from PIL import Image

from cnnlab.data import Preprocessing
from cnnlab.display import Displayed
from cnnlab.errors import UsageError
from cnnlab.inference.features import predict_features
from cnnlab.inference.packing import Apply, with_packed_kernels
from cnnlab.inference.predictions import Prediction, Predictions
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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier(Displayed):
    """A trained network with all that it takes to use it. A run, `load_run` and `load_pretrained` give one.

    Attributes:
        model: the linen module.
        variables: its weights and running statistics.
        preprocessing: how pictures are fitted to it and scaled.
        class_names: in the order of the logits.
        class_ids: second names for the classes, such as ImageNet's WordNet ids.
        trained_on: the fingerprint of the training data.
        temperature: what the loss divided the model's outputs by in training.
        prior: each class's share of the training images, if that is to be divided out of the probabilities.
        seen: the hashes of the training images, which evaluation keeps out of a score.

    Example:
        >>> import cnnlab
        >>> data = cnnlab.load_dataset("mnist_5k")
        >>> classifier = cnnlab.train("mlp300", data, steps=5, verbose=False).classifier
        >>> [[best]] = classifier.predict(data.test.images[0], top_k=1)
        >>> best.name in classifier.class_names
        True
        >>> classifier.logits(data.test.images[:2]).shape, classifier.features(data.test.images[:2]).shape
        ((2, 10), (2, 300))
    """

    model: nn.Module
    variables: Mapping[str, Any]
    preprocessing: Preprocessing
    class_names: tuple[str, ...]
    class_ids: tuple[str, ...] = ()
    trained_on: str | None = None
    temperature: float = 1.0
    prior: tuple[float, ...] | None = None
    seen: np.ndarray | None = None

    def __repr__(self) -> str:
        size, classes = "x".join(map(str, self.preprocessing.shape)), len(self.class_names)
        return f"<Classifier: {type(self.model).__name__} from {size} images to {classes:,} classes>"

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

    def apply_features(self, variables: Mapping[str, Any], pixels: jax.Array) -> jax.Array:
        """The pure function from 0-255 pixels to the vectors that `features` gives."""
        return predict_features(self.model, variables, self.preprocessing.normalize(pixels))

    @functools.cached_property
    def _compiled(self) -> Callable[[np.ndarray], Any]:
        return self._compile(self.apply)

    @functools.cached_property
    def _compiled_features(self) -> Callable[[np.ndarray], Any]:
        return self._compile(self.apply_features)

    def _compile(self, apply: Apply) -> Callable[[np.ndarray], Any]:
        variables = jax.device_put(self.variables)
        if jax.default_backend() == "cpu":
            return functools.partial(_in_parts, with_packed_kernels(apply, variables))
        return functools.partial(jax.jit(apply), variables)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """The logits of uint8 NHWC images that already have the network's size."""
        return np.asarray(self._compiled(pixels), np.float32)

    def predict(self, pictures: Picture | Iterable[Picture], top_k: int = 5) -> Predictions:
        """The likeliest classes of each picture, best first, each with its `index`, `name` and `probability`.

        Args:
            pictures: a path, PIL image or array, or several, of any size.
            top_k: how many classes to give for each.
        """
        if top_k < 1:
            raise UsageError(f"top_k must be at least 1, not {top_k}.")
        predictions = Predictions()
        for item, pixels, logits in self._run_on_each(self.logits, pictures):
            row = scipy.special.softmax(logits)
            best = np.argsort(-row, kind="stable")[:top_k]
            guesses = [Prediction(int(i), self.class_names[i], float(row[i])) for i in best]
            predictions.add(guesses, pixels, os.fspath(item) if isinstance(item, str | os.PathLike) else None)
        return predictions

    def features(self, images: Picture | Iterable[Picture]) -> np.ndarray:
        """One vector per image: what the network hands to its head. For probes, search and clustering.

        The head is the layer named `head`, or else the last dense or convolutional layer on the way to the
        logits. If it takes maps and treats every position alike, each map is averaged to one number.

        Args:
            images: a path, PIL image or array, or several, of any size.

        Returns:
            A float32 array of shape [images, features].
        """
        if vectors := [vector for _, _, vector in self._run_on_each(self._compiled_features, images)]:
            return np.stack(vectors)
        one = jax.ShapeDtypeStruct((1, *self.preprocessing.shape), np.uint8)
        return np.empty((0, jax.eval_shape(self.apply_features, self.variables, one).shape[1]), np.float32)

    def _run_on_each(
        self, function: Callable[[np.ndarray], Any], pictures: Any
    ) -> Iterator[tuple[Picture, np.ndarray, np.ndarray]]:
        """Each picture, with its fitted pixels and its row of the function's output."""
        items = self._as_list(pictures)
        size = max(1, min(PREDICTION_BATCH, len(items)))
        for batch in itertools.batched(items, size, strict=False):
            pixels = np.stack([self.preprocessing.fit(item) for item in batch])
            full = np.resize(pixels, (size, *pixels.shape[1:]))  # One shape, so one compilation.
            yield from zip(batch, pixels, np.asarray(function(full))[: len(batch)], strict=True)

    def _as_list(self, pictures: Any) -> list[Picture]:
        if isinstance(pictures, np.ndarray | jax.Array):
            has_channels = pictures.shape[-1] <= 4 or len(pictures) == self.preprocessing.channels
            is_one = pictures.ndim == 2 or (pictures.ndim == 3 and has_channels)
            return [np.asarray(pictures)] if is_one else list(np.asarray(pictures))
        return [pictures] if isinstance(pictures, str | os.PathLike | Image.Image) else list(pictures)  # type: ignore[list-item]
