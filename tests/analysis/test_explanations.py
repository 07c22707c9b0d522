import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import softmax

import cnnlab
from cnnlab.analysis import anatomy, explanations, mistakes
from cnnlab.analysis.probe import probe
from cnnlab.data import ArraySplit
from cnnlab.layers import GlobalMeanPool, LocalConv
from tests import tiny

IMAGES, LABELS = tiny.pictures(6)


class Pointwise(nn.Module):
    """Small enough to differentiate on paper."""

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, name="head")(
            GlobalMeanPool(name="pool")(nn.relu(nn.Conv(5, (1, 1), name="conv")(x)))
        )


class Flat(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x.reshape(len(x), -1))


def classifier_of(model, shape=(8, 8, 3)):
    """With weights from NumPy, which take no compiling."""
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *shape)))
    variables = jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(np.float32), shapes)
    return cnnlab.Classifier(
        model, variables, cnnlab.Preprocessing(*shape, mean=(0.5,), std=(0.25,)), tuple("abc")
    )


def on_paper(classifier, pixels):
    conv, head = (classifier.variables["params"][name] for name in ("conv", "head"))
    maps = np.maximum((pixels / 255 - 0.5) / 0.25 @ conv["kernel"][0, 0] + conv["bias"], 0)
    return maps, maps.mean((0, 1)) @ head["kernel"] + head["bias"], conv["kernel"][0, 0], head["kernel"]


@pytest.fixture(scope="module")
def pointwise():
    return classifier_of(Pointwise())


@pytest.mark.parametrize("target", [None, 0, 1, 2])
def test_saliency_and_grad_cam_are_those_on_paper(pointwise, target):
    maps, logits, conv, head = on_paper(pointwise, IMAGES[0])
    weights = head[:, logits.argmax() if target is None else target] / 64
    slopes = ((maps > 0) * weights) @ conv.T / (255 * 0.25)
    np.testing.assert_allclose(explanations.saliency(pointwise, IMAGES[0], target), abs(slopes).max(-1), 1e-4)
    cam = explanations.grad_cam(pointwise, IMAGES[0], target)
    np.testing.assert_allclose(cam, np.maximum(maps @ weights, 0), atol=1e-6)


def test_feature_maps_are_taken_after_the_activation(pointwise):
    [(name, maps)] = explanations.feature_maps(pointwise, IMAGES[0]).items()
    assert name == explanations.grad_cam_layer(pointwise) == "input of pool"
    np.testing.assert_allclose(maps, on_paper(pointwise, IMAGES[0])[0], atol=1e-5)
    assert explanations.class_templates(pointwise) is None
    np.testing.assert_array_equal(
        explanations.first_filters(pointwise)[:, 0, 0], on_paper(pointwise, IMAGES[0])[2].T
    )


def test_the_depth_profile_is_that_on_paper(pointwise):
    squares, zeros = [], []
    for pixels, label in zip(IMAGES, LABELS, strict=True):
        maps, logits, _, head = on_paper(pointwise, pixels)
        delta = softmax(logits) - np.eye(3)[label]
        squares.append([np.mean(((maps > 0) * (head @ delta) / 64) ** 2), np.mean(delta**2)])
        zeros.append([0, np.mean(maps.mean((0, 1)) == 0)])
    profile = explanations.depth_profile(pointwise, IMAGES, LABELS)
    assert profile.layers == ["conv", "head"]
    np.testing.assert_allclose(profile.gradient, np.sqrt(np.mean(squares, axis=0)), 1e-4)
    np.testing.assert_allclose(profile.zero, np.mean(zeros, axis=0))


def test_bad_arguments_are_named(pointwise):
    for arguments, words in [
        ((IMAGES,), "preprocessing.fit"),
        ((IMAGES[0], 3), "from 0 to 2"),
        ((IMAGES[0], -1), "from 0 to 2"),
        ((IMAGES[0], 0, "conw"), "Did you mean 'conv'"),
    ]:
        with pytest.raises(cnnlab.UsageError, match=words):
            explanations.grad_cam(pointwise, *arguments)


def test_a_linear_model_has_templates_and_can_be_fooled_along_them():
    linear = classifier_of(Flat())
    weights = linear.variables["params"]["Dense_0"]["kernel"].T.reshape(3, 8, 8, 3)
    templates = explanations.class_templates(linear)
    np.testing.assert_allclose(templates, weights / (255 * 0.25), 1e-5)
    np.testing.assert_array_equal(explanations.first_filters(linear), weights)
    with pytest.raises(cnnlab.UsageError, match="has none"):
        explanations.grad_cam(linear, IMAGES[0])

    target = int(linear.logits(IMAGES[:1]).argmin())
    for direction in templates[target], None:
        images, probabilities = explanations.morph(linear, IMAGES[0], target, direction)
        assert (images[0] == IMAGES[0]).all() and abs(np.diff(images.astype(int), axis=0)).max() <= 4
        assert linear.logits(images[-1:]).argmax() == target
        assert (probabilities.argmax(axis=1) == target).tolist() == [False] * (len(images) - 1) + [True]
    assert len(explanations.morph(linear, IMAGES[0], target, -templates[target], max_steps=3).images) == 4


def test_lifted_and_repeated_layers():
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return x + nn.tanh(nn.Dense(2)(x)), None

    class Lifted(nn.Module):
        @nn.compact
        def __call__(self, x):
            twice = nn.Dense(2, name="twice")
            x = twice(twice(LocalConv(2, 5, padding=0, name="local")(x)))
            x = nn.remat(nn.Sequential)([nn.Dense(2), nn.tanh], name="remat")(x)
            scan = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2)
            return nn.Dense(3, name="head")(scan(name="scan")(x, None)[0].mean((1, 2)))

    classifier = classifier_of(Lifted())
    with jax.checking_leaks():
        seen = probe(classifier, IMAGES[0])
    assert [name for name, signal in seen.signals.items() if signal.reads] == [
        "local",
        "twice",
        "twice (call 2)",
        "head",
    ]
    assert seen.signals["local"].gradient.any()
    np.testing.assert_allclose(seen.logits, classifier.logits(IMAGES[:1])[0], atol=1e-5)
    filters = explanations.first_filters(classifier)
    assert filters.shape == (32, 5, 5, 3)
    np.testing.assert_array_equal(filters[3], classifier.variables["params"]["local"]["kernel"][0, 1, ..., 1])


def test_mistakes_are_counted_and_ranked_even_when_all_are_sure():
    logits = np.array([[40.0, 0, 0], [0, 1, 0], [0, 50, 0], [0, 9, 0], [0, 2, 0]], np.float32)
    labels = np.array([1, 1, 0, 0, 1])
    confusion = mistakes.confusion_matrix(logits, labels)
    assert confusion.tolist() == [[0, 2, 0], [1, 2, 0], [0, 0, 0]]
    np.testing.assert_allclose(mistakes.class_errors(confusion), [100, 100 / 3, np.nan])
    assert mistakes.commonest_confusions(confusion).tolist() == [[0, 1], [1, 0]]
    found = mistakes.confident_mistakes(logits, labels)
    assert found.positions.tolist() == [2, 0, 3]
    np.testing.assert_allclose(found.probabilities, softmax(logits, axis=1).max(axis=1)[[2, 0, 3]], 1e-6)
    assert not len(mistakes.confident_mistakes(logits, logits.argmax(axis=1)).positions)


def test_measured_receptive_fields_are_the_computed_ones():
    model, shape = cnnlab.create_model("lenet5_modern"), (32, 32, 1)
    fields = anatomy.measured_receptive_fields(model, classifier_of(model, shape).variables, shape)
    measured = {name: anatomy.extent(field) for name, field in fields.items()}
    assert measured == {"c1": (5, 5), "s2": (6, 6), "c3": (14, 14), "s4": (16, 16)}
    assert (
        measured.items() <= {row.name: row.receptive_field for row in cnnlab.summarize(model, shape)}.items()
    )


def test_filter_responses_are_scipys():
    from scipy import ndimage

    maps = anatomy.filter_responses(IMAGES[0, ..., :1], anatomy.SOBEL_FILTERS, stride=2, padding=1)
    wanted = [ndimage.sobel(IMAGES[0, ..., 0] / 255, axis, mode="constant")[::2, ::2] for axis in (1, 0)]
    np.testing.assert_allclose(maps, np.stack(wanted, axis=-1), atol=1e-6)


def test_errors_under_shifts():
    linear, (images, _) = classifier_of(Flat()), tiny.pictures(30)
    moved = np.pad(images, ((0, 0), (0, 0), (3, 3), (0, 0)))
    read = [linear.logits(moved[:, :, 3 - shift : 11 - shift]).argmax(axis=1) for shift in (2, 0, -3)]
    errors = anatomy.errors_under_shifts(linear, ArraySplit(images, read[0].astype(np.int32)), (2, 0, -3))
    np.testing.assert_allclose(errors, [100 * np.mean(one != read[0]) for one in read])
    assert errors[1:].all()


def test_the_first_filters_of_airbench_are_its_whitening_ones():
    classifier = classifier_of(cnnlab.create_model("airbench94", 3, width=0.1), (32, 32, 3))
    assert explanations.first_filters(classifier).shape == (24, 2, 2, 3)
