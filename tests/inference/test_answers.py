import dataclasses
import json
import tracemalloc

import flax.linen as nn
import numpy as np
import pytest
from scipy.special import softmax

import cnnlab
from cnnlab.analysis.findings import gather
from cnnlab.analysis.probe import probe
from cnnlab.data import ArraySplit
from cnnlab.inference import Answers, evaluate, score
from tests.inference.test_evaluation import KERNELS, SPLIT, classifier, expected, probabilities


def test_recall_and_balanced_error_skip_a_class_without_images():
    labels, read = np.array([0] * 8 + [1, 1]), [0] * 9 + [1]
    scores = score(np.eye(3)[read], labels)
    assert (scores.top1_error, scores.balanced_error, scores.class_recall) == (10, 25, (100, 50, None))
    assert json.loads(json.dumps(dataclasses.asdict(scores), allow_nan=False))["left_out"] == 0


def test_the_calibration_error_is_the_mean_gap_over_fifteen_bins():
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((20_000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)  # Drawn from the softmax.
    assert score(logits, labels).calibration_error < 1.5
    confidence, right = softmax(4 * logits, axis=1).max(axis=1), logits.argmax(axis=1) == labels
    gaps, _ = np.histogram(confidence, 15, (0, 1), weights=confidence - right)
    scores = Answers.of(np.array_split(4 * logits, 7), labels).scores()
    assert scores.calibration_error == pytest.approx(100 * abs(gaps).sum() / 20_000)
    assert scores.calibration_error > 15


@pytest.mark.parametrize("images", [0, 2, 4])
def test_logits_and_labels_must_be_as_many(images):
    with pytest.raises(cnnlab.UsageError, match="labels"):
        score(np.zeros((images, 2)), np.zeros(3, int))


def test_temperature_and_prior_act_in_every_call():
    prior = np.arange(1, 13) / 78
    adjusted = dataclasses.replace(classifier(KERNELS[0]), temperature=4.0, prior=tuple(prior))
    wanted = probabilities(KERNELS[0] / 4) / prior
    wanted /= wanted.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(softmax(adjusted.logits(SPLIT.images), axis=1), wanted, 1e-4)
    np.testing.assert_allclose(softmax(probe(adjusted, SPLIT.images[0]).logits), wanted[0], 1e-4)
    assert adjusted.predict(SPLIT.images[0])[0][0].probability == pytest.approx(wanted[0].max(), 1e-4)
    assert dataclasses.astuple(evaluate([adjusted, adjusted], SPLIT))[:4] == expected(wanted)


def test_a_class_that_was_never_trained_on_gains_nothing_from_the_prior():
    adjusted = dataclasses.replace(classifier(np.zeros((64, 12))), prior=(0.0, *[1 / 11] * 11))
    assert adjusted.predict(SPLIT.images[0], top_k=12)[0][-1].index == 0


@pytest.mark.parametrize(
    "call",
    [lambda one, split: evaluate([one, one], split), lambda one, split: gather(one, split.images[0], split)],
    ids=["ensemble", "explain"],
)
def test_no_call_holds_all_logits(call):
    images, classes = 24_000, 2000
    split = ArraySplit(np.zeros((images, 2, 2, 1), np.uint8), np.arange(images, dtype=np.int32) % classes)
    model = nn.Sequential([lambda x: nn.tanh(x.reshape(len(x), -1)), nn.Dense(classes, use_bias=False)])
    variables = {"params": {"layers_1": {"kernel": np.ones((4, classes), np.float32)}}}
    wide = cnnlab.Classifier(model, variables, cnnlab.Preprocessing(2, 2, 1), tuple(map(str, range(classes))))
    tracemalloc.start()
    try:
        call(wide, split)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * images * classes  # The bytes of one float32 copy.
