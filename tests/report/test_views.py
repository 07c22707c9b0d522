"""What a notebook shows: the right things, with names as text, and only a few parts of a huge object."""

import dataclasses

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import cnnlab
from cnnlab.data import LazySplit
from cnnlab.inference import score
from tests import tiny
from tests.pages import Page
from tests.report.rows import row

NAME = '<script>"$x$ & 猫'


def shown(value):
    """The page that IPython would send, which comes with a short text."""
    bundle, _ = DisplayFormatter().format(value)
    assert len(bundle["text/plain"]) < 1000
    assert len(bundle["text/html"]) < 1_000_000
    assert "mathjax_ignore" in bundle["text/html"].partition(">")[0]
    page = Page(bundle["text/html"])
    page.text = " ".join(page.text.split())
    return page


def test_a_data_set_shows_each_class_with_its_counts_and_its_own_images():
    images, labels = tiny.pictures(60)
    keep = (labels != 1) | (np.arange(60) < 9)
    data = cnnlab.Dataset.from_arrays(
        images[keep], labels[keep], *tiny.pictures(6, seed=1), ["red", NAME, "blue"], name=f"{NAME}\n"
    )
    page = shown(data)
    assert f"red 20 2 {NAME} 3 2 blue 20 2" in page.text
    for channel, (name, count) in enumerate([("red", 10), (NAME, 3), ("blue", 10)]):
        strip = page.pictures[f"Images of {name}"]
        assert strip.width // strip.height == count
        assert np.asarray(strip)[..., :3].mean(axis=(0, 1)).argmax() == channel


def test_a_fourth_channel_is_not_shown_as_transparency_and_a_class_may_have_no_training_image():
    images = np.zeros((4, 8, 8, 4), np.uint8)
    images[..., 0] = np.arange(200, 204)[:, None, None]
    data = cnnlab.Dataset.from_arrays(images[:2], [0, 1], images[2:], [0, 2], ["a", "b", "c"])
    page = shown(data)
    assert page.pictures["Images of a"].getpixel((0, 0)) == (200, 0, 0, 255)
    assert "c 0 1" in page.text


class Photographs:
    """A source of any number of images, which counts those that it decodes."""

    def __init__(self, size):
        self.size, self.decoded = size, 0

    def picture(self, index, min_side=None):
        self.decoded += 1
        return Image.new("L", self.size)


def test_of_a_streamed_set_of_1000_classes_only_a_few_images_are_decoded():
    source = Photographs((400, 300))
    labels = np.repeat(np.arange(1000), np.arange(1000) + 500)
    split = LazySplit.over(source, labels)
    page = shown(cnnlab.Dataset("huge", tuple(f"n{label}" for label in range(1000)), split, split))
    assert source.decoded == 41
    assert "n999 1,499 1,499" in page.text
    assert page.text.endswith("n0 500 500")


def test_fewer_images_are_decoded_if_they_are_large():
    source = Photographs((4000, 3000))
    split = LazySplit.over(source, np.arange(100) % 2)
    shown(cnnlab.Dataset("phone", ("cat", "dog"), split, split))
    assert source.decoded == 5


@pytest.fixture(scope="module")
def run():
    data = dataclasses.replace(tiny.dataset(), name=NAME, class_names=("red", NAME, "blue"))
    return cnnlab.train(tiny.Linear, data, steps=40, batch_size=8, learning_rate=0.1, verbose=False)


def test_a_network_is_drawn_on_the_input_of_its_paper_or_of_its_small_form():
    assert "lenet5 on 32x32x1 images" in shown(cnnlab.create_model("lenet5")).text
    assert "on 32x32x3 images" in shown(cnnlab.create_model("alexnet", image_size=32)).text


def test_a_network_that_cannot_take_that_input_says_so():
    class Picky(cnnlab.models.MLP):
        def __call__(self, images, train=False):
            raise ValueError("<b>64 pixels</b>")

    assert "Picky cannot be drawn on 28x28x1 images: <b>64 pixels</b>" in shown(Picky()).text


def test_a_classifier_is_drawn_on_its_own_input_over_its_first_classes(run):
    page = shown(dataclasses.replace(run.classifier, class_names=(NAME, *map(str, range(999)))))
    assert "Linear on 8x8x3 images" in page.text
    assert f"1,000 classes: {NAME}, 0, 1, 2, 3, 4, 5, 6, 7, 8 and 990 more" in page.text


def test_a_run_shows_its_scores_and_curves(run):
    page = shown(run)
    assert f"Linear on {NAME}, seed 0" in page.text
    assert f"{run.result['loss']:.3f}Test loss" in page.text
    assert set(page.pictures) == {"Error", "Loss"}


def test_predictions_show_the_pictures_with_their_guesses(run, tmp_path):
    folder = tiny.write_folder(tmp_path, count=3)
    path = (folder / "green" / "1.png").rename(folder / "<i>$1$.png")
    predictions = run.classifier.predict([path, folder / "blue" / "2.png"], top_k=1)
    path.unlink()
    page = shown(predictions)
    [[green], [blue]] = predictions
    assert page.text.startswith(f"<i>$1$.png{green.probability:.1%}{NAME} 2.png{blue.probability:.1%}blue")
    np.testing.assert_array_equal(page.pictures["Picture 2"], tiny.pictures(3)[0][2])


def test_of_many_predictions_the_first_are_shown_and_all_are_kept(run):
    predictions = run.classifier.predict(tiny.pictures(200)[0], top_k=3)
    page = shown(predictions)
    assert len(predictions) == 200
    assert len(page.pictures) == 12
    assert "The first 12 of 200 pictures" in page.text
    assert "No pictures" in shown(run.classifier.predict([])).text


def test_scores_show_the_balanced_error_only_if_it_differs():
    logits = np.array([[2.0, 1.0]] * 4)
    assert "Balanced" not in shown(score(logits, np.array([0, 0, 1, 1]))).text
    assert "25.00%Test error 50.00%Balanced error" in shown(score(logits, np.array([0, 0, 0, 1]))).text


def test_a_table_shows_its_verdicts_notes_and_curves():
    history = [{"epoch": 1, "train_error": 9.0}, {"epoch": 2, "train_error": 5.0}]
    base = dataclasses.replace(row("base", 20.0, 20.2, 19.8), histories=(history,) * 3)
    failed = dataclasses.replace(row("failed"), failure="<b>no</b>")
    page = shown(cnnlab.Table(NAME, (base, row(NAME, 5.0, 5.2, 4.8), failed), "base"))
    assert f"{NAME} -15.00 (" in page.text
    assert "), better 5.00 ± 0.20" in page.text
    assert "<b>no</b>" in page.text
    assert list(page.pictures) == ["Training error, Validation error"]


def test_a_long_table_shows_its_first_rows():
    page = shown(cnnlab.Table("set", tuple(row(f"row{number}", 5.0, images=20) for number in range(300))))
    assert "row39" in page.text
    assert "row40" not in page.text
    assert "The first 40 of 300 rows" in page.text
