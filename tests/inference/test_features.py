"""The features are what the head turns into the logits."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import cnnlab
from cnnlab.layers.radial import class_codes
from cnnlab.models.softmax import without_softmax
from tests import tiny
from tests.inference.untrained import classifier_of, narrow, noise


class Convolutional(nn.Module):
    """Its head is a 1x1 convolution, and an unused layer comes after that."""

    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(5, (3, 3))(x))
        logits = nn.Conv(3, (1, 1), name="last")(x).mean((1, 2))
        nn.Dense(2)(logits)
        return logits


class WholeMaps(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Conv(3, (4, 4), padding="VALID", name="last")(nn.Conv(2, (3, 3), 2)(x)).squeeze()


class Nested(nn.Module):
    def setup(self):
        self.inner = nn.remat(tiny.Linear)()

    def __call__(self, x):
        return nn.softmax(self.inner(x))


CASES = {
    "mlp": (lambda: narrow("mlp", hidden=(9, 6)), ["head"], 6),
    "resnet8": (lambda: narrow("resnet8"), ["head"], 8),
    "Small": (lambda: classifier_of(tiny.Small()), ["Dense_0"], 4),
    "Convolutional": (lambda: classifier_of(Convolutional()), ["last"], 5),
    "WholeMaps": (lambda: classifier_of(WholeMaps()), ["last"], 32),
    "Nested": (lambda: classifier_of(without_softmax(Nested(), (8, 8, 3))), ["inner", "Dense_0"], 3),
}


@pytest.mark.parametrize("case", CASES)
def test_the_head_makes_the_logits_from_them(case):
    make, path, length = CASES[case]
    classifier = make()
    head = classifier.variables["params"]
    for name in path:
        head = head[name]
    pixels = noise(classifier, 4)
    features = classifier.features(pixels)
    assert (features.shape, features.dtype) == ((4, length), np.float32)
    logits = features @ head["kernel"].reshape(length, 3) + head["bias"]
    assert_allclose(nn.log_softmax(logits), nn.log_softmax(classifier.logits(pixels)), atol=1e-5)


def test_lenet5_gives_f6_whatever_the_temperature():
    classifier = narrow("lenet5")
    pixels = noise(classifier, 2)
    distances = np.square(classifier.features(pixels)[:, None] - class_codes(3)).sum(-1)
    assert_allclose(-distances / 16, classifier.logits(pixels), rtol=1e-5)


def test_any_number_of_pictures_in_any_form(tmp_path):
    classifier = classifier_of(tiny.Linear())
    pixels = noise(classifier, 40)
    wanted = np.asarray(classifier.preprocessing.normalize(pixels)).mean((1, 2))
    Image.fromarray(pixels[0]).save(tmp_path / "first.png")
    assert_allclose(classifier.features(pixels), wanted, atol=1e-5)
    assert_allclose(classifier.features(tmp_path / "first.png"), wanted[:1], atol=1e-5)
    assert classifier.features([]).shape == (0, 3)


def test_a_module_named_head_is_left_out_whole():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Convolutional(name="head")(nn.Conv(7, (1, 1))(x))

    classifier = classifier_of(Model())
    assert classifier.features(noise(classifier, 2)).shape == (2, 7)


def test_a_module_that_ends_in_bare_weights_is_refused():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.dot(nn.Dense(4)(x).mean((1, 2)), self.param("kernel", nn.initializers.zeros, (4, 3)))

    classifier = classifier_of(Model())
    with pytest.raises(cnnlab.UsageError, match="Model does not end in a layer"):
        classifier.features(noise(classifier, 1))
