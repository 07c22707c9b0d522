"""Ordinary Flax modules and optax optimisers train as their authors meant."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import cnnlab
from cnnlab import UsageError
from cnnlab.analysis import explanations
from cnnlab.models.softmax import without_softmax
from tests import tiny

DATA = tiny.dataset()


def train(model, **options):
    return cnnlab.train(model, DATA, **{"steps": 5, "batch_size": 8, "verbose": False} | options)


def layers(x, train, **batch_norm):
    x = nn.Conv(4, (3, 3), strides=2, use_bias=False)(x)
    x = nn.relu(nn.BatchNorm(use_running_average=not train, **batch_norm)(x))
    return nn.Dense(3)(nn.Dropout(0.3, deterministic=not train)(x).mean((1, 2)))


class InField(nn.Module):
    training: bool = False

    @nn.compact
    def __call__(self, x):
        return layers(x, self.training)


class InEither(nn.Module):
    use_running_average: bool | None = None

    @nn.compact
    def __call__(self, x, use_running_average=None):
        return layers(x, not nn.merge_param("mode", self.use_running_average, use_running_average))


class HandsOn(tiny.Small):
    def __call__(self, x, **keywords):
        return super().__call__(x, **keywords)


class WithAxis(nn.Module):
    axis: str

    @nn.compact
    def __call__(self, x, train):
        return layers(x, train, axis_name=self.axis)


class Ending(nn.Module):
    end: Callable

    @nn.compact
    def __call__(self, x, train):
        return self.end(layers(x, train))


class SoftmaxInEvaluation(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return layers(x, train) if train else nn.softmax(layers(x, train))


@pytest.fixture(scope="module")
def plain():
    return train(tiny.Small()).classifier


@pytest.mark.parametrize(
    "model",
    [InField(), InEither(), HandsOn(), WithAxis("batch"), WithAxis("devices"), SoftmaxInEvaluation()],
    ids=lambda model: type(model).__name__,
)
def test_another_spelling_of_one_network_trains_to_the_same_weights(model, plain):
    classifier = train(model).classifier
    tiny.assert_trees_equal(classifier.variables, plain.variables)
    np.testing.assert_array_equal(classifier.logits(DATA.test.images), plain.logits(DATA.test.images))


def test_a_mode_that_can_never_be_switched_on_is_refused():
    class Stuck(nn.Module):
        @nn.compact
        def __call__(self, x, learning=False):
            return layers(x, learning)

    with pytest.raises(UsageError, match="BatchNorm would stay in evaluation mode"):
        train(Stuck())
    with pytest.raises(UsageError, match="dropout would stay in evaluation mode"):
        train(nn.Sequential([nn.Dropout(0.5, deterministic=True), tiny.Linear()]))


@pytest.mark.parametrize("end", [nn.softmax, nn.log_softmax])
def test_a_final_softmax_is_as_logits_in_training_and_explaining(end, plain, tmp_path):
    train(Ending(end), workdir=tmp_path)
    classifier, image = cnnlab.load_run(tmp_path, Ending(end)), DATA.test.images[0]
    tiny.assert_trees_equal(classifier.variables, plain.variables)
    assert classifier.predict(image) == plain.predict(image)
    np.testing.assert_allclose(
        *(explanations.grad_cam(each, image) for each in (classifier, plain)), atol=1e-7
    )
    ours, theirs = (explanations.depth_profile(each, image[None]) for each in (classifier, plain))
    np.testing.assert_allclose(ours.gradient, theirs.gradient, rtol=1e-4)


def test_a_softmax_after_other_arithmetic_gives_the_same_probabilities():
    def by_hand(x):
        return jnp.exp(2 * x) / jnp.exp(2 * x).sum(-1, keepdims=True)

    model, images = Ending(by_hand), jnp.asarray(DATA.test.images / 255, jnp.float32)
    variables = model.init(jax.random.key(0), images, False)
    logits = without_softmax(model, (8, 8, 3)).apply(variables, images, train=False)
    np.testing.assert_allclose(nn.softmax(logits), model.apply(variables, images, False), atol=1e-6)
    normalised = Ending(lambda x: x / jnp.abs(x).sum(-1, keepdims=True))
    assert without_softmax(normalised, (8, 8, 3)) is normalised


@pytest.mark.parametrize("end", [lambda x: (x, x), lambda x: {"scores": x}], ids=["tuple", "dict"])
def test_more_than_logits_gets_a_message_that_asks_for_them(end):
    with pytest.raises(UsageError, match="must return its logits alone"):
        train(Ending(end))


def test_a_final_squeeze_works_on_one_image(plain):
    squeezed = train(Ending(jnp.squeeze)).classifier
    assert squeezed.predict(DATA.test.images[0]) == plain.predict(DATA.test.images[0])
    assert train(Ending(jnp.squeeze), batch_size=4).result["steps"] == 5  # One image on each device.


def test_a_tuple_as_a_parameter_trains_and_opens_again(tmp_path):
    class Pair(nn.Module):
        @nn.compact
        def __call__(self, x):
            weights, bias = self.param("pair", lambda key: (jnp.zeros((3, 3)), jnp.zeros(3)))
            return x.mean((1, 2)) @ weights + bias

    run = train(Pair(), workdir=tmp_path, learning_rate=0.1)
    assert run.result["top1_error"] == 0
    tiny.assert_trees_equal(cnnlab.load_run(tmp_path, Pair()).variables, run.classifier.variables)


def test_64_bit_mode_trains_with_shifts(tmp_path):
    with jax.enable_x64():
        assert train("mlp", shift=1, flip=True, steps=20, workdir=tmp_path).result["top1_error"] == 0


def by_hand(optimizer, steps, wrap=lambda params: params, unwrap=lambda params: params):
    """A plain optax loop over the batches that cnnlab takes."""
    plan = tiny.plan("softmax")
    params = wrap({"head": {"kernel": jnp.zeros((192, 3)), "bias": jnp.zeros(3)}})
    state, split = optimizer.init(params), plan.dataset.train

    @jax.jit
    def step(params, state, images, labels):
        def loss(weights):
            logits = plan.model.apply({"params": weights}, plan.preprocessing.normalize(images))
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        updates, state = optimizer.update(jax.grad(loss)(unwrap(params)), state, params)
        return optax.apply_updates(params, updates), state

    for batch in cnnlab.data.batch_indices(len(split), 8, 0, 0, steps):
        params, state = step(params, state, split.images[batch], split.labels[batch])
    return params, state


def scored(optimizer, steps):
    return train("softmax", optimizer=optimizer, steps=steps).classifier.variables["params"]


def test_a_schedule_free_optimiser_is_scored_at_its_evaluation_weights():
    optimizer = optax.chain(optax.clip(1.0), optax.contrib.schedule_free_sgd(0.01))
    params, state = by_hand(optimizer, 6)
    wanted = optax.contrib.schedule_free_eval_params(state[1], params)
    assert np.abs(wanted["head"]["kernel"] - params["head"]["kernel"]).max() > 1e-5
    tiny.assert_trees_equal(scored(optimizer, 6), wanted, 1e-6)


def test_sam_trains_and_is_never_scored_at_an_adversarial_point():
    optimizer = optax.contrib.sam(optax.sgd(0.01), optax.chain(optax.contrib.normalize(), optax.sgd(0.05)))
    tiny.assert_trees_equal(scored(optimizer, 7), by_hand(optimizer, 6)[0], 1e-6)


def test_lookahead_trains_and_its_slow_weights_are_scored():
    optimizer = optax.lookahead(optax.sgd(0.01), 3, 0.5)
    params, _ = by_hand(optimizer, 7, optax.LookaheadParams.init_synced, lambda pair: pair.fast)
    tiny.assert_trees_equal(scored(optimizer, 7), params.slow, 1e-6)


def test_an_optimiser_that_reads_the_loss_gets_it():
    optimizer = optax.chain(optax.sgd(0.01), optax.contrib.reduce_on_plateau())
    tiny.assert_trees_equal(scored(optimizer, 3), by_hand(optax.sgd(0.01), 3)[0], 1e-6)


def test_an_optimiser_that_cannot_be_driven_is_named():
    with pytest.raises(UsageError, match="The optimiser of softmax failed"):
        scored(optax.lbfgs(), 2)


def test_accumulating_through_optax_trains():
    optimizer = optax.MultiSteps(optax.sgd(0.01), 2)
    tiny.assert_trees_equal(scored(optimizer, 4), by_hand(optimizer, 4)[0], 1e-6)


def test_a_mean_of_softmaxes_is_taken_for_probabilities():
    model = Ending(lambda x: (nn.softmax(x) + nn.softmax(3 * x)) / 2)
    images = jnp.asarray(DATA.test.images / 255, jnp.float32)
    variables = model.init(jax.random.key(0), images, False)
    logits = without_softmax(model, (8, 8, 3)).apply(variables, images, train=False)
    np.testing.assert_allclose(nn.softmax(logits), model.apply(variables, images, False), atol=1e-6)


def test_modules_that_sow_or_hold_arrays_are_compared():
    class Masked(nn.Module):
        mask: np.ndarray

        @nn.compact
        def __call__(self, x):
            self.sow("metrics", "brightness", x.mean())
            return nn.Dense(3)(x.mean((1, 2)) * self.mask)

    table = cnnlab.compare(
        [Masked(np.ones(3)), Masked(np.zeros(3))], DATA, seeds=1, steps=30, learning_rate=0.1, verbose=False
    )
    assert [round(row.estimate().mean) for row in table.rows] == [0, 67]
