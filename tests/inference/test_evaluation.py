import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import softmax

import cnnlab
from cnnlab.data import ArraySplit
from cnnlab.inference import evaluate, split_logits

RANDOM = np.random.default_rng(0)
SPLIT = ArraySplit(RANDOM.integers(0, 256, (103, 8, 8, 1), np.uint8), RANDOM.integers(0, 12, 103, np.int32))


class Flat(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(12, use_bias=False, name="head")(x.reshape(len(x), -1))


def classifier(kernel):
    variables = {"params": {"head": {"kernel": np.float32(kernel)}}}
    return cnnlab.Classifier(Flat(), variables, cnnlab.Preprocessing(8, 8, 1), tuple("abcdefghijkl"))


def probabilities(kernel, images=SPLIT.images):
    return softmax(images.reshape(-1, 64) / 255 @ kernel, axis=-1)


def expected(probabilities):
    ranking = np.argsort(-probabilities)
    top1, top5 = (100 * np.mean((ranking[:, :k] != SPLIT.labels[:, None]).all(-1)) for k in (1, 5))
    return pytest.approx(
        (103, top1, top5, -np.log(probabilities[np.arange(103), SPLIT.labels]).mean()), rel=1e-5
    )


KERNELS = RANDOM.standard_normal((2, 64, 12))


@pytest.mark.parametrize("batch_size", [8, 30, 256])
def test_every_image_counts_once_at_any_batch_size(batch_size):
    scores = evaluate(classifier(KERNELS[0]), SPLIT, batch_size=batch_size)
    assert dataclasses.astuple(scores)[:4] == expected(probabilities(KERNELS[0]))


def test_padding_is_not_scored():
    nine = ArraySplit(SPLIT.images[:9], np.arange(9, dtype=np.int32))
    scores = evaluate(classifier(np.zeros((64, 12))), nine, batch_size=8)  # Always names class 0.
    assert scores.top1_error == 100 * 8 / 9
    assert scores.top5_error == 100 * 4 / 9


def test_an_ensemble_and_mirrored_views_average_the_softmax():
    views = SPLIT.images, SPLIT.images[:, :, ::-1]
    mean = np.mean([probabilities(kernel, images) for kernel in KERNELS for images in views], axis=0)
    assert dataclasses.astuple(evaluate([classifier(k) for k in KERNELS], SPLIT, crops=2))[:4] == expected(
        mean
    )


def test_logits_that_are_not_numbers_are_errors():
    assert evaluate(classifier(np.full((64, 12), np.nan)), SPLIT).top5_error == 100


def test_predict_agrees_with_evaluation():
    model = classifier(KERNELS[0])
    predictions = model.predict(SPLIT.images[:35], top_k=2)
    wanted = softmax(split_logits(model, SPLIT), axis=-1)[:35]
    assert [best.index for best, _ in predictions] == list(wanted.argmax(-1))
    np.testing.assert_allclose([best.probability for best, _ in predictions], wanted.max(-1), rtol=1e-4)
    assert model.predict(SPLIT.images[0])[0][0].name == predictions[0][0].name


def test_the_pure_step_masks_padding():
    labels = np.array([1, 2, -1])
    step = jax.jit(
        lambda images: cnnlab.eval_step(classifier(KERNELS[0]).variables, images, labels, model=Flat())
    )
    sums = step(SPLIT.images[:3] / np.float32(255))
    assert sums["examples"] == 2
    assert float(sums["loss"]) == pytest.approx(
        -np.log(probabilities(KERNELS[0])[[0, 1], [1, 2]]).sum(), rel=1e-5
    )
