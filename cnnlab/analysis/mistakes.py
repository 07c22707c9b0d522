"""Where a classifier goes wrong, from its logits [examples, classes] and the labels."""

from typing import NamedTuple, Self

import numpy as np

from cnnlab.inference import Answers


def confusion_matrix(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many images of each true class (row) were read as each class (column).

    >>> confusion_matrix(np.array([[2.0, 1.0], [2.0, 1.0], [0.0, 9.0]]), np.array([0, 1, 1])).tolist()
    [[1, 0], [1, 1]]
    """
    return Answers.of([logits], labels).confusion()


def class_errors(confusion: np.ndarray) -> np.ndarray:
    """Each true class's error in percent; NaN for a class without images."""
    totals = confusion.sum(axis=1)
    return 100 * (totals - confusion.diagonal()) / np.where(totals, totals, np.nan)


def commonest_confusions(confusion: np.ndarray) -> np.ndarray:
    """The pairs (true class, class read) of all mistakes, the commonest first."""
    pairs = np.argwhere(confusion)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pairs[np.argsort(-confusion[*pairs.T], kind="stable")]


class Mistakes(NamedTuple):
    """Examples by their position in the split, their labels, the classes read, and how surely."""

    positions: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def surest(cls, answers: Answers, count: int = 16) -> Self:
        wrong = np.flatnonzero(answers.mistakes)
        chosen = wrong[np.argsort(answers.doubts[wrong], kind="stable")[:count]]
        return cls(chosen, answers.labels[chosen], answers.predicted[chosen], answers.confidence[chosen])


def confident_mistakes(logits: np.ndarray, labels: np.ndarray, count: int = 16) -> Mistakes:
    """The wrong predictions of the highest probability, the surest first."""
    return Mistakes.surest(Answers.of([logits], labels), count)
