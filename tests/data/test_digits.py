import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from cnnlab.data import ArraySplit, Preprocessing, load_dataset, prepare
from cnnlab.errors import UsageError

DATA = load_dataset("mnist_5k")
DIGITS = DATA.train.images[:10]
MNIST = Preprocessing.for_dataset(DATA)
ROWS, COLUMNS = np.indices((120, 160))
GRAIN = np.random.default_rng(0).normal(0, 3, ROWS.shape)


def ink(digit, left=70):
    """The digit enlarged and off-centre, from 0 to 1."""
    canvas = Image.new("L", (160, 120))
    canvas.paste(Image.fromarray(digit[..., 0]).resize((84, 84)), (left, 8))
    return np.asarray(canvas) / 255


def photograph(strokes, light=200 - COLUMNS / 2):
    return (light * (1 - 0.7 * strokes) + GRAIN).clip(0, 255).astype(np.uint8)


FORMS = {
    "drawn": lambda digit: 1 - ink(digit),
    "light on dark": ink,
    "uneven light": lambda digit: photograph(ink(digit)),
    "pencil": lambda digit: photograph(0.45 * ink(digit)),
    "shadow": lambda digit: photograph(ink(digit), np.where(COLUMNS + ROWS / 3 > 120, 130, 220)),
    "on a table": lambda digit: np.pad(photograph(ink(digit)), 15, constant_values=40),
    "black on transparent": lambda digit: np.dstack([0 * ROWS] * 3 + [ink(digit)]),
    "white on transparent": lambda digit: np.dstack([0 * ROWS + 1] * 3 + [ink(digit)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_pictures_of_digits_return_to_their_originals(form):
    for digit in DIGITS:
        fitted = MNIST.fit(FORMS[form](digit))
        assert (
            np.corrcoef(fitted.ravel(), digit.ravel())[0, 1] > 0.6
        )  # One pixel off costs a thin 1 that much.
        np.testing.assert_allclose(ndimage.center_of_mass(fitted[..., 0]), 14, atol=0.6)
        assert max(np.ptp(np.argwhere(fitted), axis=0)) + 1 == 20


def test_thin_pen_lines_get_the_weight_of_mnist():
    drawing = Image.new("RGB", (900, 900), "white")
    ImageDraw.Draw(drawing).line([(300, 200), (600, 200), (400, 700)], "blue", 2)
    sevens = DATA.train.images[DATA.train.labels == 7].sum((1, 2, 3))
    assert np.percentile(sevens, 5) < MNIST.fit(drawing).sum() < np.percentile(sevens, 95)


def test_genuine_digits_and_their_negatives_pass_exactly():
    assert prepare(DATA.train, MNIST) is DATA.train
    np.testing.assert_array_equal([MNIST.fit(digit) for digit in DIGITS], DIGITS)
    negatives = ArraySplit(255 - DIGITS, DATA.train.labels[:10])
    np.testing.assert_array_equal(prepare(negatives, MNIST).images, DIGITS)


def test_garments_keep_their_shades_and_fill_the_field():
    fashion = dataclasses.replace(MNIST, ink_box=28)
    coat = np.zeros((28, 28, 1), np.uint8)
    coat[:14, 2:26], coat[14:, 2:26] = 255, 100
    np.testing.assert_array_equal(fashion.fit(coat), coat)
    on_white = np.pad(255 - coat[..., 0].repeat(5, 0).repeat(5, 1), 30, constant_values=255)
    assert np.abs(fashion.fit(on_white).astype(int) - coat).mean() < 8


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (np.full((50, 50), 255, np.uint8), "blank"),
        (photograph(0), "blank"),
        (np.pad(np.zeros((2, 500), np.uint8), [(1, 1), (1000, 1500)], constant_values=255), "too thin"),
        (photograph(ink(DIGITS[3], 10) + ink(DIGITS[8], 70)), "several separate marks"),
        (photograph(np.maximum(ink(DIGITS[3]), ROWS % 50 == 0)), "ruled paper"),
        (photograph((abs(ROWS - 60) < 2) & (abs(COLUMNS - 60) < 2)), "tiny mark"),
        (photograph(ink(DIGITS[3]), 150 + 15 * GRAIN), "background"),
    ],
)
def test_other_pictures_are_refused_with_the_cause(picture, cause):
    with pytest.raises(UsageError, match=f"The picture [^.]*{cause}"):
        MNIST.fit(picture)
