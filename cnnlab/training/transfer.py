"""Fine-tuning: a pretrained body under a new head."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict
from tqdm import tqdm

from cnnlab.data import Preprocessing, Split
from cnnlab.errors import UsageError
from cnnlab.inference import Classifier, Forward


class Head(nn.Module):
    """The last layer alone, under the name that it has in the whole network."""

    num_classes: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return nn.Dense(self.num_classes, kernel_init=nn.initializers.zeros, name="head")(features)


def graft(pretrained: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """The pretrained variables, with the head and any auxiliary heads of `fresh`."""

    def is_head(name: str) -> bool:
        return name == "head" or name.startswith("aux")

    return {
        collection: {name: tree for name, tree in layers.items() if not is_head(name)}
        | {name: tree for name, tree in fresh.get(collection, {}).items() if is_head(name)}
        for collection, layers in pretrained.items()
    }


def check_fit(pretrained: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuses a network, given by the shapes of its variables, whose body the weights do not fit."""
    ours, theirs = (flatten_dict(tree, sep="/") for tree in (wanted, graft(pretrained, wanted)))
    for name in ours | theirs:
        if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape:
            raise UsageError(
                f"These weights do not fit {name} under this image_size and these model options."
            )


def feature_count(variables: Mapping[str, Any]) -> int:
    """How many numbers the body hands to the head."""
    return len(variables["params"]["head"]["kernel"])


def resized(preprocessing: Preprocessing, size: int) -> Preprocessing:
    """The weights' preprocessing at another size, with the same margin around the crop."""
    resize = preprocessing.resize and round(preprocessing.resize * size / preprocessing.height)
    return dataclasses.replace(preprocessing, height=size, width=size, resize=resize)


def feature_extractor(body: Classifier, verbose: bool) -> Callable[[Split], np.ndarray]:
    """From a split to what the head would be given, with the body and its BatchNorm in evaluation mode."""

    def without_head(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        is_head = context.method_name == "__call__" and context.module.path == ("head",)
        return args[0] if is_head else call(*args, **kwargs)

    def features(variables: Mapping[str, Any], pixels: jax.Array) -> jax.Array:
        with nn.intercept_methods(without_head):
            return body.apply(variables, pixels)

    forward = Forward(features, body.preprocessing)

    def extract(split: Split) -> np.ndarray:
        parts = []
        with tqdm(
            desc="features", total=len(split), unit="image", leave=False, disable=None if verbose else True
        ) as bar:
            for batch in forward.batches(body.variables, split):
                parts.append(batch[:, 0])
                bar.update(len(batch))
        return np.concatenate(parts)

    return extract
