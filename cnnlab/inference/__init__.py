"""Trained networks in use: prediction, evaluation and pretrained weights."""

from cnnlab.inference.answers import Answers, Reliability, Scores
from cnnlab.inference.classifier import Classifier, predict_logits
from cnnlab.inference.evaluation import Forward, evaluate, member_logits, score, split_answers, split_logits
from cnnlab.inference.metrics import eval_step, metric_sums
from cnnlab.inference.predictions import Prediction, Predictions

__all__ = [
    "Answers",
    "Classifier",
    "Forward",
    "Prediction",
    "Predictions",
    "Reliability",
    "Scores",
    "eval_step",
    "evaluate",
    "member_logits",
    "metric_sums",
    "predict_logits",
    "score",
    "split_answers",
    "split_logits",
]
