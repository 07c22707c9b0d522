"""No training image is scored, rare classes count, and rows are tuned alike."""

import csv
import dataclasses

import numpy as np
import pytest
from scipy.special import softmax

import cnnlab
from cnnlab import UsageError
from tests import tiny

DATA = tiny.dataset()
SHORT = {"steps": 12, "batch_size": 8, "verbose": False}


def test_tuning_chooses_by_validation_whatever_the_test_labels(tmp_path):
    tune = {"learning_rate": [1e-9, 1e-3, 0.3]}
    scrambled = dataclasses.replace(DATA, test=DATA.test.relabel((DATA.test.labels + 1) % 3))
    honest = cnnlab.compare([tiny.Linear()], DATA, seeds=1, tune=tune, workdir=tmp_path, **SHORT)
    misled = cnnlab.compare([tiny.Linear()], scrambled, seeds=1, tune=tune, **SHORT)
    assert (
        honest["Linear"].tuned
        == misled["Linear"].tuned
        == {"learning_rate": {"value": 0.3, "values": tune["learning_rate"]}}
    )
    assert (honest["Linear"].estimate().mean, misled["Linear"].estimate().mean) == (0, 100)
    assert "edge" in str(honest)
    assert str(cnnlab.load_comparison(tmp_path)) == str(honest)


@pytest.mark.slow
def test_a_sweep_of_train_size_draws_error_against_data(tmp_path):
    table = cnnlab.compare(
        "softmax", DATA, seeds=1, sweep={"train_size": [6, 0.5, 1.0]}, workdir=tmp_path, **SHORT
    )
    assert [row.fact("train_examples") for row in table.rows] == [6, 27, 54]
    assert (tmp_path / "figures" / "error_against_sweep.png").exists()
    [first, *_] = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert {"balanced_error", "calibration_error"} < first.keys()


def test_a_run_keeps_its_prediction_for_each_test_image(tmp_path):
    run = cnnlab.train(tiny.Linear(), DATA, workdir=tmp_path, **SHORT)
    with np.load(tmp_path / "predictions.npz") as kept:
        np.testing.assert_array_equal(kept["predicted"], run.classifier.logits(DATA.test.images).argmax(-1))
        np.testing.assert_array_equal(kept["labels"], DATA.test.labels)


def test_what_any_member_trained_on_is_left_out_and_counted(tmp_path, capsys):
    images, labels = tiny.pictures(90)

    def data(train, test):
        return cnnlab.Dataset.from_arrays(
            images[train], labels[train], images[test], labels[test], tiny.NAMES
        )

    for number in 0, 1:
        cnnlab.train(
            "softmax",
            data(slice(30 * number, 30 * number + 30), slice(81, 90)),
            workdir=tmp_path / str(number),
            **SHORT,
        )
    exam = data(slice(81, 90), slice(20, 70))
    assert cnnlab.evaluate(tmp_path / "0", exam).left_out == 10
    for order in "01", "10":
        scores = cnnlab.evaluate([tmp_path / name for name in order], exam)
        assert (scores.test_examples, scores.left_out) == (10, 40)
    assert "Left out 40 images" in capsys.readouterr().err
    with pytest.raises(UsageError, match="trained or validated on all 20"):
        cnnlab.evaluate(tmp_path / "0", data(slice(81, 90), slice(20)))


def test_a_folder_named_train_is_no_exception(tmp_path):
    folder = tiny.write_folder(tmp_path / "train")
    run = cnnlab.train("softmax", folder, **SHORT)
    scores = cnnlab.evaluate(run, folder)
    assert (scores.test_examples, scores.left_out) == (6, 24)


def test_copies_with_arbitrary_labels_score_at_chance():
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (150, 8, 8, 3), np.uint8), random.integers(2, size=150)
    data = cnnlab.Dataset.from_arrays(np.repeat(images, 3, axis=0), np.repeat(labels, 3))
    result = cnnlab.train("softmax", data, epochs=30, learning_rate=0.05, verbose=False).result
    assert result["train_error"] < 10
    assert 25 < result["top1_error"] < 75


def skewed(sizes, seed):
    """Overlapping classes, so that the commonest would take most images of the others."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(3), sizes)
    colours = 100 + 25 * np.eye(3)[labels] + random.normal(0, 15, (len(labels), 3))
    return np.broadcast_to(colours.clip(0, 255)[:, None, None], (len(labels), 4, 4, 3)).astype(
        np.uint8
    ), labels


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_a_model_of_skewed_classes_does_not_ignore_the_rare_ones(smoothing, tmp_path):
    data = cnnlab.Dataset.from_arrays(*skewed([1500, 150, 50], 0))
    run = cnnlab.train(
        tiny.Linear(),
        data,
        steps=300,
        learning_rate=0.1,
        label_smoothing=smoothing,
        workdir=tmp_path,
        verbose=False,
    )
    assert run.result["prior_corrected"]
    classifier, (images, labels) = cnnlab.load_run(tmp_path, tiny.Linear()), skewed([500, 500, 500], 1)
    corrected, bare = (
        100 * (each.logits(images).argmax(-1) != labels).mean()
        for each in (classifier, dataclasses.replace(classifier, prior=None))
    )
    best = 100 * (images[:, 0, 0].argmax(-1) != labels).mean()  # The Bayes rule for even classes.
    assert corrected < best + 5 < bare - 10


def test_a_users_own_test_split_is_scored_without_a_correction():
    data = cnnlab.Dataset.from_arrays(*skewed([150, 15, 5], 0), *skewed([30, 3, 1], 1))
    assert tiny.plan("softmax", data).prior is None


def test_lenet5s_probabilities_have_its_training_temperature_in_every_call(tmp_path):
    data = cnnlab.load_dataset("mnist_5k").subset(train=200, test=40)
    run = cnnlab.train("lenet5", data, workdir=tmp_path, **SHORT)
    classifier, (images, labels) = cnnlab.load_run(tmp_path), (data.test.images, data.test.labels)
    distances = classifier.model.apply(classifier.variables, classifier.preprocessing.normalize(images))
    wanted = softmax(np.asarray(distances) / 16, axis=-1)
    best = [guesses[0].probability for guesses in classifier.predict(images)]
    np.testing.assert_allclose(best, wanted.max(-1), rtol=1e-3)
    loss = -np.log(wanted[np.arange(len(labels)), labels]).mean()
    assert run.result["loss"] == pytest.approx(loss, rel=1e-3)
    assert cnnlab.evaluate(classifier, data).loss == pytest.approx(loss, rel=1e-3)


def test_a_data_set_made_by_hand_is_not_scored_on_its_training_images():
    images, labels = tiny.pictures(60)
    splits = (
        cnnlab.data.ArraySplit(images[part], labels[part].astype(np.int32))
        for part in (slice(40), slice(30, 60))
    )
    data = cnnlab.Dataset("by hand", tiny.NAMES, *splits, image_shape=(8, 8, 3))
    result = cnnlab.train("softmax", data, validation_size=0, **SHORT).result
    assert (result["test_examples"], result["left_out"]) == (20, 10)
    scores = cnnlab.solve("softmax", data, solver="least_squares").scores
    assert (scores.test_examples, scores.left_out) == (20, 10)
