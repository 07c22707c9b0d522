"""Mixing, cutout, padding, flips by epoch, the cosine and Muon, each against plain NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy

import cnnlab
from cnnlab import Recipe
from cnnlab.data import ArraySplit, Preprocessing, augment, batch_indices, evaluation_batches
from cnnlab.data.crops import random_box
from cnnlab.data.order import alternating_flips
from cnnlab.devices import Devices
from cnnlab.inference.evaluation import join_views
from cnnlab.training import create_optimizer, create_schedule, cutmix, mixup
from cnnlab.training.feeds import ResidentFeed, StreamFeed
from cnnlab.training.mixing import create_mix
from tests import tiny

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).uniform(1, 255, (16, 8, 8, 3)).astype(np.float32)
BLACK_AND_WHITE = np.broadcast_to((np.arange(2000) % 2)[:, None, None, None], (2000, 16, 16, 1)).astype("f4")


def test_mixup_blends_neighbours_by_shares_from_the_beta_distribution():
    mixed, shares = mixup(KEY, IMAGES, 0.4)
    own = np.asarray(shares)[:, None, None, None]
    np.testing.assert_allclose(mixed, own * IMAGES + (1 - own) * np.roll(IMAGES, 1, axis=0), rtol=1e-5)
    assert scipy.stats.kstest(mixup(KEY, BLACK_AND_WHITE, 0.4)[1], "beta", (0.4, 0.4)).pvalue > 0.01


def test_cutmix_pastes_one_box():
    mixed, shares = cutmix(KEY, IMAGES, 1.0)
    pasted = (mixed != IMAGES).any(axis=-1)
    np.testing.assert_array_equal(mixed[pasted], np.roll(IMAGES, 1, axis=0)[pasted])
    np.testing.assert_array_equal(
        pasted, pasted.any(axis=1, keepdims=True) & pasted.any(axis=2, keepdims=True)
    )
    assert 0.5 < shares.mean() < 0.85  # Half of the area on average, less what is past the edge.


@pytest.mark.parametrize("alphas", [(0, 1), (1, 0), (1, 1)])
def test_an_images_share_is_what_is_left_of_it(alphas):
    mixed, shares = create_mix(*alphas)(KEY, BLACK_AND_WHITE)
    np.testing.assert_allclose(1 - abs(mixed - BLACK_AND_WHITE).mean(axis=(1, 2, 3)), shares, atol=1e-5)


def test_a_mixed_step_follows_the_gradient_of_the_mixed_targets():
    labels, shares = np.arange(16) % 3, np.linspace(0.1, 0.9, 16, dtype=np.float32)
    parts = {"model": cnnlab.create_model("softmax", 3), "optimizer": optax.sgd(1.0)}
    state = cnnlab.create_state(KEY, IMAGES, **parts)
    step = functools.partial(cnnlab.train_step, mix=lambda key, images: (images, shares), **parts)
    after, metrics = jax.jit(step)(state, IMAGES / 255, labels)

    targets = shares[:, None] * np.eye(3)[labels] + (1 - shares[:, None]) * np.eye(3)[np.roll(labels, 1)]
    answers = scipy.special.softmax(parts["model"].apply(state.variables, IMAGES / 255), axis=1)
    moved = after.params["head"]["bias"] - state.params["head"]["bias"]
    np.testing.assert_allclose(moved, (targets - answers).mean(axis=0), atol=1e-6)
    assert metrics["loss"] == pytest.approx(-(targets * np.log(answers)).sum(axis=1).mean(), rel=1e-5)


def test_cutout_hides_a_square_or_what_of_it_is_inside():
    hidden = np.asarray(augment.cutout(KEY, np.ones((200, 16, 16, 1), np.float32), 6, fill=7.0) == 7)[..., 0]
    heights, widths = hidden.any(axis=2).sum(axis=1), hidden.any(axis=1).sum(axis=1)
    np.testing.assert_array_equal(hidden.sum(axis=(1, 2)), heights * widths)
    assert set(heights) == set(widths) == {3, 4, 5, 6}


@pytest.mark.parametrize("fill", ["mirror", np.float32([10, 20, 30])], ids=["mirror", "colour"])
def test_a_shift_is_a_window_of_the_padded_image(fill):
    for image, shifted in zip(IMAGES, augment.shift(KEY, IMAGES, 2, fill), strict=True):
        padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
        if not isinstance(fill, str):
            padded[:] = fill
            padded[2:-2, 2:-2] = image
        assert any(np.allclose(shifted, padded[y : y + 8, x : x + 8], atol=1e-3) for y, x in np.ndindex(5, 5))


def test_jitter_scales_brightness_and_leaves_grey_grey():
    jittered = np.asarray(augment.jitter(KEY, np.full((500, 2, 2, 3), 100, np.float32), 0.4))
    assert np.ptp(jittered, axis=(1, 2, 3)).max() < 1e-3
    assert 60 <= jittered.min() < 62 and 138 < jittered.max() <= 140


def test_alexnets_crops_come_from_the_central_square():
    random = np.random.default_rng(0)
    boxes = np.array([random_box("square", (1024, 512), (224, 224), random) for _ in range(500)])
    np.testing.assert_allclose([*boxes.min(axis=0)[:2], *boxes.max(axis=0)[2:]], [256, 0, 768, 512], atol=1)


def test_each_image_is_mirrored_in_every_second_epoch():
    indices = batch_indices(50, 8, seed=3, start=0, count=25)
    flips = alternating_flips(indices, 50, seed=3, start=0)
    by_image = np.take_along_axis(flips.reshape(4, 50), indices.reshape(4, 50).argsort(axis=1), axis=1)
    assert (by_image[1:] != by_image[:-1]).all() and 15 < by_image[0].sum() < 35
    np.testing.assert_array_equal(alternating_flips(indices[9:], 50, seed=3, start=9), flips[9:])


def test_both_feeds_mirror_the_same_images():
    split, recipe = tiny.dataset().train, Recipe(batch_size=8, flip=True, alternate_flips=True)
    resident = ResidentFeed(split.images, split.labels, recipe, Devices())
    stream = StreamFeed(split, Preprocessing(*split.images.shape[1:]), recipe, Devices())
    [whole] = resident.calls(1, 3, 12, 12)
    steps = [call.mirrored for call in stream.calls(1, 3, 12, 1)]
    stream.close()
    np.testing.assert_array_equal(np.concatenate(steps, axis=1), whole.mirrored)


def test_six_views_are_diagonal_moves_and_mirrors_of_which_the_unmoved_weigh_half():
    images = IMAGES.astype(np.uint8)
    [(views, _)] = evaluation_batches(ArraySplit(images, np.zeros(16, int)), Preprocessing(8, 8), 16, crops=6)
    np.testing.assert_array_equal(views[:, 0], images)
    np.testing.assert_array_equal(views[:, 1, 1:, 1:], images[:, :-1, :-1])
    np.testing.assert_array_equal(views[:, 2, :-1, :-1], images[:, 1:, 1:])
    np.testing.assert_array_equal(views[:, 3:], views[:, :3, :, ::-1])
    assert join_views(np.float32([8, 0, 0, 4, 0, 16]).reshape(1, 6, 1)).item() == 5


def test_the_cosine_follows_the_warm_up():
    rates = create_schedule(Recipe(schedule="cosine", learning_rate=2, warmup=0.1), 100)(np.arange(100))
    np.testing.assert_allclose(rates[:10], 2 * np.arange(1, 11) / 11, rtol=1e-6)
    np.testing.assert_allclose(rates[10:], 1 + np.cos(np.pi * np.arange(90) / 90), atol=1e-6)


def weights(seed):
    shapes = {"conv": {"kernel": (3, 3, 4, 8)}, "norm": {"bias": (8,)}, "whiten": {"bias": (4,)}}
    shapes["head"] = {"kernel": (8, 3)}
    random = np.random.default_rng(seed)
    return {
        layer: {name: random.standard_normal(shape, np.float32) for name, shape in own.items()}
        for layer, own in shapes.items()
    }


def after_steps(recipe, steps):
    optimizer, params = create_optimizer(recipe, steps), weights(0)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for step in range(steps):
        moves, state = update(weights(step + 1), state, params)
        params = optax.apply_updates(params, moves)
    return params


@pytest.mark.parametrize("decay", ["kernels", "all"])
def test_decay_acts_on_kernels_or_on_all(decay):
    plain = Recipe(optimizer="sgd", schedule="constant", learning_rate=1)
    without, decayed = after_steps(plain, 1), after_steps(plain.override(weight_decay=0.5, decay=decay), 1)
    lost = jax.tree.map(
        lambda a, b, start: round(float(((a - b) / start).mean()), 3), without, decayed, weights(0)
    )
    assert (lost["conv"]["kernel"], lost["norm"]["bias"]) == (0.5, 0.5 if decay == "all" else 0)


def orthogonalised(kernel, steps):
    """Newton-Schulz on the singular values, which is all that it changes."""
    left, values, right = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values @ right).reshape(kernel.shape)


def test_muon_orthogonalises_hidden_kernels_and_leaves_the_rest_to_adam():
    recipe = Recipe(optimizer="muon", schedule="constant", learning_rate=0.1)
    moved, gradients = jax.tree.map(jnp.subtract, weights(0), after_steps(recipe, 1)), weights(1)
    expected = 0.1 * 0.2 * 36**0.5 * orthogonalised(gradients["conv"]["kernel"], 5)
    np.testing.assert_allclose(moved["conv"]["kernel"], expected, atol=1e-5)
    np.testing.assert_allclose(moved["head"]["kernel"], 0.1 * np.sign(gradients["head"]["kernel"]), atol=1e-4)


def test_airbenchs_optimiser_takes_the_published_steps():
    recipe = Recipe(optimizer="airbench", learning_rate=0.24, momentum=0.6, weight_decay=2e-6, warmup=0)
    found, batch = after_steps(recipe.override(batch_size=2000), 8), 2000
    for layer, rate, lasts in ("conv", 0.24, 8), ("norm", 0.053, 8), ("whiten", 0.053, 3), ("head", 0.67, 8):
        [(name, weight)], velocity = weights(0)[layer].items(), 0
        divisor = len(weight) if layer == "head" else 1  # The published head is so many times ours.
        weight = weight * divisor
        for step in range(lasts):
            summed, now = batch * weights(step + 1)[layer][name] / divisor, rate * (1 - step / lasts)
            if layer == "conv":
                velocity = 0.6 * velocity + summed
                weight = weight * 8**0.5 / np.linalg.norm(weight) - now * orthogonalised(
                    summed + 0.6 * velocity, 3
                )
            else:
                summed = summed + 0.004 / rate * weight
                velocity = 0.85 * velocity + summed
                weight = weight - now * (summed + 0.85 * velocity)
        np.testing.assert_allclose(found[layer][name] * divisor, weight, atol=2e-5 * abs(weight).max())
