import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy import ndimage

import cnnlab
from cnnlab.analysis import explanations
from cnnlab.report.pictures import heat_tile
from tests.analysis.test_explanations import IMAGES, Pointwise, classifier_of


class Ending(nn.Module):
    """Pointwise, and then a function of its logits."""

    function: object

    @nn.compact
    def __call__(self, x):
        return self.function(Pointwise(name="body")(x))


def test_a_term_that_all_logits_share_is_not_explained():
    plain, logarithmic = (classifier_of(Ending(end)) for end in (lambda x: x, nn.log_softmax))
    for target in range(3):
        wanted = explanations.grad_cam(plain, IMAGES[0], target)
        np.testing.assert_allclose(explanations.grad_cam(logarithmic, IMAGES[0], target), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("padding", "depth", "extent"), [("VALID", 1, (14, 18)), ("SAME", 1, (16, 20)), ("SAME", 3, (16, 20))]
)
def test_maps_are_laid_where_their_units_look(padding, depth, extent):
    convolutions = [nn.Conv(2, (3, 3), strides=2, padding=padding) for _ in range(depth)]
    model = nn.Sequential([*convolutions, lambda x: x.mean((1, 2)), nn.Dense(3)])
    classifier = classifier_of(model, (16, 20, 3))
    assert explanations.map_extent(classifier, f"layers_{depth - 1}") == extent
    tile = heat_tile(np.ones((2, 2)), "", np.zeros((16, 20, 1)), extent)
    assert np.count_nonzero(tile.pixels[..., 0] > 100) == extent[0] * extent[1]


@pytest.mark.slow
def test_lenet5_is_shown_to_look_at_the_digit():
    data, model = cnnlab.load_dataset("mnist_5k"), cnnlab.create_model("lenet5")
    preprocessing = cnnlab.Preprocessing.for_dataset(data, "lenet")
    classifier = cnnlab.Classifier(model, {}, preprocessing, data.class_names, temperature=16.0)
    variables = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 28, 28, 1), np.float32))
    optimizer = optax.adam(0.005)

    @jax.jit
    def step(variables, state, images, labels):
        def loss(variables):
            logits = classifier.apply(variables, images)
            return optax.softmax_cross_entropy(
                logits, optax.smooth_labels(nn.one_hot(labels, 10), 0.1)
            ).mean()

        updates, state = optimizer.update(jax.grad(loss)(variables), state)
        return optax.apply_updates(variables, updates), state

    state = optimizer.init(variables)
    for batch in np.random.default_rng(0).integers(len(data.train), size=(150, 32)):
        variables, state = step(variables, state, data.train.images[batch], data.train.labels[batch])
    trained = cnnlab.Classifier(model, variables, preprocessing, data.class_names, temperature=16.0)

    assert explanations.map_extent(trained, "s4") == (20, 20)
    ratios = []
    for pixels in data.test.images[:40]:
        heat = explanations.grad_cam(trained, pixels).repeat(2, axis=0).repeat(2, axis=1)
        is_ink = pixels[..., 0] > 64
        ratios.append(heat[is_ink].mean() / heat[~is_ink].mean())
        assert not heat[ndimage.distance_transform_cdt(pixels[..., 0] == 0, "chessboard") > 3].any()
    assert np.mean(np.array(ratios) > 2) >= 0.9
