"""Fine-tuning: a pretrained body under a new head."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from cnnlab.console import progress_bar
from cnnlab.data import Preprocessing, Split
from cnnlab.errors import UsageError
from cnnlab.inference import Classifier, Forward
from cnnlab.inference.features import find_head
from cnnlab.models.softmax import NEUTRAL
from cnnlab.models.tracing import trace

type Variables = Mapping[str, Any]
type LayerPath = tuple[str, ...]


class Head(nn.Module):
    """A dense last layer alone, which learns on the features of a frozen body."""

    num_classes: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        layer = nn.Dense(self.num_classes, self.use_bias, kernel_init=nn.initializers.zeros, name="head")
        return layer(features)


@dataclasses.dataclass(frozen=True, eq=False)
class Transfer:
    """Which of a trained network's variables go into a new network.

    Attributes:
        source: the trained network.
        shapes: those of the new network's variables.
        head: the path of its last layer.
        auxiliary: the paths of its auxiliary heads, which always start anew.
        keeps_head: whether the last layer starts from the source's too.
    """

    source: Classifier
    shapes: Variables
    head: LayerPath
    auxiliary: tuple[LayerPath, ...]
    keeps_head: bool

    @classmethod
    def of(
        cls,
        source: Classifier,
        model: nn.Module,
        shapes: Variables,
        image_shape: Sequence[int],
        same_classes: bool,
    ) -> Self:
        """Refuses a model whose body the source's weights do not fit."""
        traced, head = trace(model, image_shape), find_head(model, image_shape)
        needed = {traced.calls[operation.layer].path[:1] for operation in traced.operations}
        ours, theirs = (
            {path: leaf.shape for path, leaf in flatten_dict(nn.unbox(tree)).items()}
            for tree in (shapes, source.variables)
        )
        unneeded = {path[1:2] for path in ours | theirs if len(path) > 2} - needed
        auxiliary = tuple(path for path in unneeded if path[0].startswith("aux"))
        misfits = [path for path in ours | theirs if ours.get(path) != theirs.get(path)]
        for path in misfits:
            if not _is_in(path, head, *auxiliary):
                raise UsageError(
                    f"These weights do not fit {'/'.join(path)} with this image_size and these model options."
                )
        keeps_head = same_classes and not any(_is_in(path, head) for path in misfits)
        return cls(source, shapes, head, auxiliary, keeps_head)

    def graft(self, fresh: Variables) -> dict[str, Any]:
        """The new network's first variables: the source's, and those of `fresh` for what starts anew."""
        anew = self.auxiliary if self.keeps_head else (self.head, *self.auxiliary)
        theirs = flatten_dict(self.source.variables)
        return unflatten_dict(
            {
                path: leaf if _is_in(path, *anew) else theirs[path]
                for path, leaf in flatten_dict(fresh).items()
            }
        )

    def lone_head(self) -> tuple[Head, int]:
        """The module that learns under a frozen body, and the number of features that it takes."""
        head = self.head_of(self.shapes)
        features, classes = head["kernel"].shape
        return Head(classes, use_bias="bias" in head), features

    def start_head(self, fresh: Variables) -> dict[str, Any]:
        """The first variables of the `lone_head`."""
        return {"params": {"head": self.head_of(self.source.variables)}} if self.keeps_head else dict(fresh)

    def with_head(self, trained: Variables | None = None) -> dict[str, Any]:
        """The whole network's variables, given those of the `lone_head`. What was never trained is zero."""
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.shapes)
        variables = self.graft(zeros)
        if trained:
            self.head_of(variables).update(trained["params"]["head"])
        return variables

    def head_of(self, variables: Variables) -> Any:
        """The parameters of the last layer, among those of the whole network."""
        layer = variables["params"]
        for name in self.head:
            layer = layer[name]
        return layer


def _is_in(variable: LayerPath, *layers: LayerPath) -> bool:
    """Whether a variable, whose path starts with its collection, belongs to one of these layers."""
    return any(variable[1 : len(layer) + 1] == layer for layer in layers)


def ends_in_dense_layer(model: nn.Module, image_shape: Sequence[int]) -> bool:
    """Whether the logits are what one dense layer makes of a vector. Only such a head can learn alone."""
    traced, head = trace(model, image_shape), find_head(model, image_shape)
    last = next(operation for operation in reversed(traced.operations) if operation.primitive not in NEUTRAL)
    call = traced.calls[last.layer]
    return call.path == head and call.kind is nn.Dense and len(last.outputs[0].shape) == 2


def resized(preprocessing: Preprocessing, size: int) -> Preprocessing:
    """The weights' preprocessing at another size, with the same margin around the crop."""
    resize = preprocessing.resize and round(preprocessing.resize * size / preprocessing.height)
    return dataclasses.replace(preprocessing, height=size, width=size, resize=resize)


def feature_extractor(body: Classifier, verbose: bool) -> Callable[[Split], np.ndarray]:
    """From a split to what the head would be given, with the body and its BatchNorm in evaluation mode."""
    forward = Forward(body.apply_features, body.preprocessing)

    def extract(split: Split) -> np.ndarray:
        parts = []
        with progress_bar("Features", len(split), verbose, unit="image") as bar:
            for batch in forward.batches(body.variables, split):
                parts.append(batch[:, 0])
                bar.update(len(batch))
        return np.concatenate(parts)

    return extract
