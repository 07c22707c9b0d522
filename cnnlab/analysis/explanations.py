"""What a classifier has learned, and what it makes of an image, as NumPy arrays.

They work on any linen module. `pixels` is one image as `classifier.preprocessing.fit` gives it, and
`target` a class index, by default the predicted one. See `cnnlab.analysis.probe` for the layers' names,
and for a class's score, which as a rule is its logit.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import flax.linen as nn
import numpy as np
import scipy
from flax.traverse_util import flatten_dict

from cnnlab.analysis.probe import Signal, probe
from cnnlab.errors import UsageError, check_choice
from cnnlab.inference import Classifier

SMALLEST_CAM_SIDE = 4
SMALLEST_SIGNED_CAM_SIDE = 12
NEAR_ZERO = 0.01
SAME_UNIT = 1e-3  # As a share of the range of the maps.


def saliency(classifier: Classifier, pixels: np.ndarray, target: int | None = None) -> np.ndarray:
    """|d score / d pixel|, the largest over the colour channels (Simonyan et al., 2013): [height, width]."""
    return np.abs(probe(classifier, pixels, target).pixel_gradient).max(axis=-1)


def grad_cam(
    classifier: Classifier, pixels: np.ndarray, target: int | None = None, layer: str | None = None
) -> np.ndarray:
    """relu(sum_k w_k A_k), where w_k is the mean of d score / d A_k over map k (Selvaraju et al., 2017).

    The result has the size of the maps A, which are those of `layer`; by default see `grad_cam_layer`.

    That formula needs rectified maps, which are near zero where there is nothing to see. The signed maps of
    a network such as LeNet-5 are as large on an empty ground as on ink, and their gradients cancel in a
    mean. So on digits each of their units counts with its own gradient, times what the ink changed in it.
    """
    layer = layer or grad_cam_layer(classifier)
    if layer is None:
        raise UsageError("Grad-CAM needs feature maps, and this network has none. Use saliency.")
    maps = {signal.name: signal for signal in _maps(probe(classifier, pixels, target).signals.values())}
    check_choice("layer", layer, maps)
    value, gradient = maps[layer].value, maps[layer].gradient
    if _has_signed_maps_of_ink(classifier):
        empty = probe(classifier, np.zeros_like(pixels)).signals[layer].value
        return np.maximum(((value - empty) * gradient).sum(axis=-1), 0)
    return np.maximum(value @ gradient.mean(axis=(0, 1)), 0)


def grad_cam_layer(classifier: Classifier) -> str | None:
    """The last maps of at least 4x4, else the last of any size; None for a network that has no maps.

    Signed maps of digits are taken at 12x12 or more, since coarser ones do not tell a stroke from its side.
    """
    maps = _maps(_signals(classifier))
    if not maps:
        return None
    side = SMALLEST_SIGNED_CAM_SIDE if _has_signed_maps_of_ink(classifier) else SMALLEST_CAM_SIDE
    return _last_of_side(maps, side).name


def map_extent(classifier: Classifier, layer: str) -> tuple[int, int]:
    """The height and width in pixels of the box, in the image's middle, over which a layer's units lie.

    Unpadded convolutions lose a margin: LeNet-5's 5x5 units are 4 pixels apart, and so lie over 20 of 28.
    Their distance is measured, as the shift of an image that shifts the maps by one unit. Where even the
    middle unit sees the image's rim, no shift does that, and the box is the image.
    """
    height, width, _ = classifier.preprocessing.shape
    noise = _noise(classifier)

    def maps_of(pixels: np.ndarray) -> np.ndarray:
        return probe(classifier, pixels).signals[layer].value

    maps = maps_of(noise)
    rows, columns, _ = maps.shape
    row, column = (rows - 1) // 2, (columns - 1) // 2

    def is_middle_unit(unit: np.ndarray) -> bool:
        return bool(np.abs(unit - maps[row, column]).max() < SAME_UNIT * np.ptp(maps, axis=(0, 1)).max())

    without_rim = np.pad(noise[1:-1, 1:-1], ((1, 1), (1, 1), (0, 0)))
    has_distinct_units = min(rows, columns) > 1 and not is_middle_unit(maps[row + 1, column + 1])
    if has_distinct_units and is_middle_unit(maps_of(without_rim)[row, column]):
        for step in range(1, min(height // rows, width // columns) + 1):
            if is_middle_unit(maps_of(np.roll(noise, step, axis=(0, 1)))[row + 1, column + 1]):
                return rows * step, columns * step
    return height, width


def feature_maps(classifier: Classifier, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The [height, width, maps] that the network's main layers and blocks hand on, in order.

    Where only an activation function lies between two layers, these are the maps after it.
    """
    maps = _maps(probe(classifier, pixels).signals.values())
    for depth in sorted({len(signal.path) for signal in maps}):
        outer = [signal for signal in maps if len(signal.path) <= depth]
        if len(outer) >= min(3, len(maps)):
            return {
                signal.name: signal.value
                for signal, after in itertools.zip_longest(outer, outer[1:])
                if not (after and after.is_input and after.value.shape == signal.value.shape)
            }
    return {}


def first_filters(classifier: Classifier) -> np.ndarray | None:
    """The first layer's weights as [filters, height, width, channels]; None if they are no pictures.

    A dense layer's filters are as large as its input. An unshared layer has one for each unit.
    """
    shape: tuple[int, ...] = classifier.preprocessing.shape
    for signal in _signals(classifier):
        if signal.reads:
            stored, path = flatten_dict(nn.unbox(dict(classifier.variables))), (*signal.path, "kernel")
            kernel = np.asarray(stored.get(("params", *path), stored.get(("from_data", *path))), np.float32)
            if kernel.ndim == 2 and len(kernel) == math.prod(shape):
                kernel = kernel.reshape(*shape, -1)
            if kernel.ndim < 4 or kernel.shape[-2] not in (1, 3):
                return None
            return np.moveaxis(kernel, -1, -4).reshape(-1, *kernel.shape[-4:-1])
        shape = signal.value.shape if signal.value.ndim == 3 else shape
    return None


def class_templates(classifier: Classifier, classes: Sequence[int] | None = None) -> np.ndarray | None:
    """Of a linear model, each class's weight on each 0-255 pixel: [classes, height, width, channels].

    None for any other model. A model counts as linear if its gradient is the same for black and for noise.
    """
    black = np.zeros(classifier.preprocessing.shape, np.uint8)
    first, second = (probe(classifier, pixels, 0).pixel_gradient for pixels in (black, _noise(classifier)))
    if not np.abs(first - second).max() < 1e-5 * np.abs(first).max():
        return None
    wanted = range(len(classifier.class_names)) if classes is None else classes
    return np.stack([probe(classifier, black, index).pixel_gradient for index in wanted])


class DepthProfile(NamedTuple):
    """For each convolution and dense layer, in order, means over some images.

    Attributes:
        zero: the share of the layer's inputs that are exactly zero.
        near_zero: the share that are at most 1% of the largest in size.
        gradient: the root mean square of the cross-entropy's gradient at the layer's outputs.
    """

    layers: list[str]
    zero: np.ndarray
    near_zero: np.ndarray
    gradient: np.ndarray


def depth_profile(
    classifier: Classifier, images: np.ndarray, labels: Sequence[int] | np.ndarray | None = None
) -> DepthProfile:
    """Activation sparsity and gradient size by depth. Without labels, the predictions take their place."""
    if not len(images):
        raise UsageError("A depth profile needs at least one image.")
    measures = []
    for pixels, label in zip(images, [None] * len(images) if labels is None else labels, strict=True):
        signals = probe(classifier, pixels, label, loss=True).signals
        layers = {name: signal for name, signal in signals.items() if signal.reads}
        for signal in layers.values():
            sizes = np.abs(signals[str(signal.reads)].value)
            square = np.square(signal.gradient, dtype=np.float64).mean()
            measures.append([(sizes == 0).mean(), (sizes <= NEAR_ZERO * sizes.max()).mean(), square])
    zero, near_zero, square = np.reshape(measures, (len(images), len(layers), 3)).mean(axis=0).T
    return DepthProfile(list(layers), zero, near_zero, np.sqrt(square))


class Morph(NamedTuple):
    """A uint8 image at each step, from the original on, and the classes' probabilities for each."""

    images: np.ndarray
    probabilities: np.ndarray


def morph(
    classifier: Classifier,
    pixels: np.ndarray,
    target: int,
    direction: np.ndarray | None = None,
    step: float = 4.0,
    max_steps: int = 250,
) -> Morph:
    """Changes an image until it is read as the target, or until `max_steps` have passed.

    It moves along `direction`, such as the target's template, and by default down the gradient of the
    target's loss. No pixel moves by more than `step` grey levels at a time, or leaves 0-255.
    """
    point = np.asarray(pixels, np.float32)
    images, logits = [], []
    for _ in range(max_steps + 1):
        images.append(point.round().astype(np.uint8))
        seen = probe(classifier, images[-1], target, loss=True)
        logits.append(seen.logits)
        push = -seen.pixel_gradient if direction is None else direction
        push = np.where(push > 0, point < 255, point > 0) * push  # A pixel at its limit cannot follow.
        if seen.logits.argmax() == target or not push.any():
            break
        point = np.clip(point + step * push / np.abs(push).max(), 0, 255)
    return Morph(np.stack(images), scipy.special.softmax(logits, axis=-1))


def _last_of_side(maps: Sequence[Signal], side: int) -> Signal:
    large = [signal for signal in maps if min(signal.value.shape[:2]) >= side]
    return (large or maps)[-1]


def _has_signed_maps_of_ink(classifier: Classifier) -> bool:
    """Whether its images are ink on an empty ground, and its last maps can be negative."""
    if not classifier.preprocessing.light_on_dark:
        return False
    maps = _maps(probe(classifier, _noise(classifier)).signals.values())
    return bool(_last_of_side(maps, SMALLEST_CAM_SIDE).value.min() < 0)


def _noise(classifier: Classifier) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=classifier.preprocessing.shape)


def _signals(classifier: Classifier) -> Iterable[Signal]:
    """For their names and shapes."""
    return probe(classifier, np.zeros(classifier.preprocessing.shape)).signals.values()


def _maps(signals: Iterable[Signal]) -> list[Signal]:
    """Those that have a height and a width, from the first layer with weights on."""
    learned = (signal for signal in signals if signal.is_learned)
    return [signal for signal in learned if signal.value.ndim == 3 and signal.value[..., 0].size > 1]
