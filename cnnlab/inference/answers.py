"""What a classifier made of each image of a split, and the scores that follow from that."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import scipy

from cnnlab.console import progress_bar
from cnnlab.display import Displayed
from cnnlab.errors import UsageError
from cnnlab.inference.metrics import ranks_and_losses

CALIBRATION_BINS = 15
MOST_LOGITS_AT_ONCE = 2**20
NO_ANSWER = -1


@dataclasses.dataclass(frozen=True)
class Scores(Displayed):
    """How well a classifier did on a test split. `evaluate` returns it. Errors and recalls are in percent.

    Attributes:
        test_examples: how many images were scored.
        top1_error: the share of images whose likeliest class is wrong.
        top5_error: the share of images whose class is not among the five likeliest.
        loss: the mean cross-entropy.
        balanced_error: the mean of the errors of the classes that have test images.
        calibration_error: the gap in points between confidence and accuracy, over 15 bins of confidence.
        class_recall: in the order of the classes; None for a class without test images.
        left_out: how many test images were not scored, because the classifier was trained on them.

    Example:
        >>> from cnnlab.inference import score
        >>> scores = score(np.array([[2.0, 1.0], [2.0, 1.0]]), labels=np.array([0, 1]))
        >>> scores.top1_error, scores.class_recall
        (50.0, (100.0, 0.0))
    """

    test_examples: int
    top1_error: float
    top5_error: float
    loss: float
    balanced_error: float
    calibration_error: float
    class_recall: tuple[float | None, ...] = dataclasses.field(repr=False)
    left_out: int = 0


class Reliability(NamedTuple):
    """The images in 15 equal bins of confidence (Guo et al., 2017), without the empty ones. In percent."""

    images: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def calibration_error(self) -> float:
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.images))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """A few numbers for each image, in the order of the split.

    Attributes:
        predicted: the likeliest class, or -1 where the logits were not numbers.
        ranks: the label's place among the classes, 0 for the likeliest.
        losses: the cross-entropy of the label.
        doubts: that of the predicted class. Unlike its probability, it tells very sure answers apart.
    """

    classes: int
    labels: np.ndarray
    predicted: np.ndarray
    ranks: np.ndarray
    losses: np.ndarray
    doubts: np.ndarray

    @classmethod
    def of(cls, batches_of_logits: Iterable[np.ndarray], labels: np.ndarray) -> Self:
        """Reads [examples, classes] batch by batch, and keeps none of them.

        >>> answers = Answers.of([np.array([[2.0, 1.0], [2.0, 1.0]]), np.array([[0.0, 9.0]])], [0, 1, 1])
        >>> answers.predicted.tolist(), answers.scores().class_recall
        ([0, 0, 1], (100.0, 50.0))
        """
        labels = np.asarray(labels)
        parts, done, classes = [], 0, 0
        with progress_bar("Scoring", len(labels), unit="image") as bar:
            for batch in batches_of_logits:
                if done + len(batch) > len(labels):
                    raise UsageError(f"There are logits of more images than the {len(labels):,} labels.")
                classes = batch.shape[1]
                rows = max(1, MOST_LOGITS_AT_ONCE // classes)
                for first in range(0, len(batch), rows):
                    logits = np.asarray(batch[first : first + rows], np.float64)
                    parts.append(_read(logits, labels[done : done + len(logits)]))
                    done += len(logits)
                bar.update(len(batch))
        if done != len(labels) or not done:
            raise UsageError(f"Cannot score the logits of {done:,} images against {len(labels):,} labels.")
        return cls(classes, labels, *map(np.concatenate, zip(*parts, strict=True)))

    @property
    def mistakes(self) -> np.ndarray:
        """Whether each image was read wrongly."""
        return np.asarray(self.predicted != self.labels)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each predicted class."""
        return np.exp(-self.doubts)

    def confusion(self) -> np.ndarray:
        """How many images of each true class (row) were read as each class (column)."""
        counts = np.zeros((self.classes, self.classes), np.int32)
        answered = self.predicted != NO_ANSWER
        np.add.at(counts, (self.labels[answered], self.predicted[answered]), 1)
        return counts

    def reliability(self) -> Reliability:
        confidence = self.confidence
        bins = np.maximum(np.ceil(confidence * CALIBRATION_BINS).astype(int) - 1, 0)
        images = np.bincount(bins)
        used = images > 0
        sure, right = np.bincount(bins, confidence), np.bincount(bins, ~self.mistakes)
        return Reliability(images[used], 100 * sure[used] / images[used], 100 * right[used] / images[used])

    def scores(self) -> Scores:
        count, mistakes = len(self.labels), self.mistakes
        totals = np.bincount(self.labels, minlength=self.classes).tolist()
        hits = np.bincount(self.labels[~mistakes], minlength=self.classes).tolist()
        recall = tuple(100 * hit / total if total else None for hit, total in zip(hits, totals, strict=True))
        return Scores(
            test_examples=count,
            top1_error=100 * int(mistakes.sum()) / count,
            top5_error=100 * int(((self.ranks >= 5) | (self.predicted == NO_ANSWER)).sum()) / count,
            loss=float(self.losses.mean()),
            balanced_error=float(np.mean([100 - share for share in recall if share is not None])),
            calibration_error=self.reliability().calibration_error,
            class_recall=recall,
        )


def _read(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    with np.errstate(invalid="ignore"):  # Infinite logits give a loss that is not a number, and no answer.
        ranks, losses = ranks_and_losses(logits, labels)
        doubts = scipy.special.logsumexp(logits - logits.max(axis=1, keepdims=True), axis=1)
    is_broken = np.isnan(losses)
    predicted = np.where(is_broken, NO_ANSWER, logits.argmax(axis=1)).astype(np.int32)
    return predicted, ranks, losses, np.where(is_broken, np.inf, doubts)
