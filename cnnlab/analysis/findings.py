"""All the explanations of one classifier, gathered for its page."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from cnnlab.analysis import explanations
from cnnlab.analysis.mistakes import Mistakes
from cnnlab.analysis.probe import probe
from cnnlab.data import Split
from cnnlab.inference import Classifier, Prediction, Reliability, Scores, split_answers

CLASSES_IN_FOCUS = 3
MOST_TEMPLATES = 100
# The depth profile takes up to 64 images, and fewer if they are large.
PROFILE_IMAGES, PROFILE_PIXELS = 64, 8 * 224 * 224


class Focus(NamedTuple):
    """Where the evidence for one class lies. A network without maps has no Grad-CAM."""

    prediction: Prediction
    saliency: np.ndarray
    grad_cam: np.ndarray | None


class Errors(NamedTuple):
    """How a split was classified. `images` and their `names` are those of the mistakes."""

    scores: Scores
    confusion: np.ndarray
    mistakes: Mistakes
    images: list[np.ndarray]
    names: list[str]
    reliability: Reliability


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """See the functions of the same names in `explanations`. `errors` is None without a split."""

    class_names: tuple[str, ...]
    temperature: float
    prior_corrected: bool
    errors: Errors | None
    first_filters: np.ndarray | None
    class_templates: np.ndarray | None
    pixels: np.ndarray
    feature_maps: dict[str, np.ndarray]
    grad_cam_layer: str | None
    map_extent: tuple[int, int] | None
    focus: list[Focus]
    depth_profile: explanations.DepthProfile
    profile_images: int


def gather(
    classifier: Classifier, pixels: np.ndarray, split: Split | None = None, left_out: int = 0
) -> Findings:
    """Explains a classifier on one image, and on a split that is labelled with its classes.

    `left_out` counts the training images that were taken out of that split.
    """
    names, layer = classifier.class_names, explanations.grad_cam_layer(classifier)
    probabilities = scipy.special.softmax(probe(classifier, pixels).logits)
    focus = [
        Focus(
            Prediction(index, names[index], float(probabilities[index])),
            explanations.saliency(classifier, pixels, index),
            explanations.grad_cam(classifier, pixels, index, layer) if layer else None,
        )
        for index in np.argsort(-probabilities, kind="stable")[:CLASSES_IN_FOCUS].tolist()
    ]
    images, labels = [pixels], None
    if split is not None:
        sample = split.spread(min(PROFILE_IMAGES, max(1, PROFILE_PIXELS // pixels[..., 0].size)))
        images, labels = fitted(classifier, sample, range(len(sample))), sample.labels
    return Findings(
        class_names=names,
        temperature=classifier.temperature,
        prior_corrected=classifier.prior is not None,
        errors=None if split is None else _errors(classifier, split, left_out),
        first_filters=explanations.first_filters(classifier),
        class_templates=explanations.class_templates(classifier, range(min(len(names), MOST_TEMPLATES))),
        pixels=pixels,
        feature_maps=explanations.feature_maps(classifier, pixels),
        grad_cam_layer=layer,
        map_extent=explanations.map_extent(classifier, layer) if layer else None,
        focus=focus,
        depth_profile=explanations.depth_profile(classifier, np.stack(images), labels),
        profile_images=len(images),
    )


def fitted(classifier: Classifier, split: Split, positions: Sequence[int]) -> list[np.ndarray]:
    """Some of a split's images, as the classifier sees them."""
    preprocessing = classifier.preprocessing.for_split(split)
    return [preprocessing.views(split.picture(i), split.describe(i))[0] for i in positions]


def _errors(classifier: Classifier, split: Split, left_out: int) -> Errors:
    answers = split_answers(classifier, split)
    mistakes = Mistakes.surest(answers)
    positions = mistakes.positions.tolist()
    images = fitted(classifier, split, positions)
    names = [Path(split.describe(position)).name for position in positions]
    scores = dataclasses.replace(answers.scores(), left_out=left_out)
    return Errors(scores, answers.confusion(), mistakes, images, names, answers.reliability())
