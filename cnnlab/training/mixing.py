"""Mixup and CutMix: each training image takes in a part of another, and its target does too."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cnnlab.data.augment import random_boxes

# Maps a key and images to mixed images, and the share of each that is still its own.
type Mix = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

QUANTILES = 1024


def partners(batch: jax.Array) -> jax.Array:
    """What each image or label is mixed with: the one before it. Batches come in a random order."""
    return jnp.roll(batch, 1, axis=0)


def mixup(key: jax.Array, images: jax.Array, alpha: float) -> tuple[jax.Array, jax.Array]:
    """Blends each image with its partner (Zhang et al., 2018).

    Args:
        key: a random key.
        images: float NHWC.
        alpha: each image keeps a share that is drawn from Beta(alpha, alpha).

    Returns:
        The mixed images, and those shares.

    Example:
        >>> images = jnp.stack([jnp.ones((4, 4, 1)), jnp.zeros((4, 4, 1))])
        >>> mixed, shares = mixup(jax.random.key(0), images, alpha=1.0)
        >>> bool(jnp.isclose(mixed[0].mean(), shares[0]))
        True
    """
    shares = _beta(key, alpha, len(images))
    own = shares[:, None, None, None]
    return own * images + (1 - own) * partners(images), shares


def cutmix(key: jax.Array, images: jax.Array, alpha: float) -> tuple[jax.Array, jax.Array]:
    """Pastes a box of its partner into each image (Yun et al., 2019).

    Args:
        key: a random key.
        images: float NHWC.
        alpha: the box's share of the area is drawn from Beta(alpha, alpha). It may reach past the edge.

    Returns:
        The mixed images, and the share of its own pixels that each has kept.

    Example:
        >>> images = jnp.stack([jnp.ones((8, 8, 1)), jnp.zeros((8, 8, 1))])
        >>> mixed, shares = cutmix(jax.random.key(0), images, alpha=1.0)
        >>> bool(jnp.isclose(mixed[0].mean(), shares[0]))
        True
    """
    size_key, place_key = jax.random.split(key)
    sides = jnp.sqrt(_beta(size_key, alpha, len(images)))[:, None] * np.array(images.shape[1:3])
    pasted = random_boxes(place_key, images.shape, sides)
    return jnp.where(pasted, partners(images), images), 1 - pasted.mean(axis=(1, 2, 3), dtype=jnp.float32)


def create_mix(mixup_alpha: float, cutmix_alpha: float) -> Mix | None:
    """The mixing of a recipe. With both kinds, each image gets one of them at random."""
    if not (mixup_alpha or cutmix_alpha):
        return None

    def mix(key: jax.Array, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        if not cutmix_alpha:
            return mixup(key, images, mixup_alpha)
        if not mixup_alpha:
            return cutmix(key, images, cutmix_alpha)
        keys = jax.random.split(key, 3)
        blended, blended_shares = mixup(keys[0], images, mixup_alpha)
        pasted, pasted_shares = cutmix(keys[1], images, cutmix_alpha)
        blends = jax.random.bernoulli(keys[2], shape=(len(images),))
        shares = jnp.where(blends, blended_shares, pasted_shares)
        return jnp.where(blends[:, None, None, None], blended, pasted), shares

    return mix


def _beta(key: jax.Array, alpha: float, count: int) -> jax.Array:
    """Draws from a table of quantiles. `jax.random.beta` would put a loop of unknown length in each step."""
    table = scipy.special.betaincinv(alpha, alpha, (np.arange(QUANTILES) + 0.5) / QUANTILES)
    return jax.random.choice(key, table.astype(np.float32), (count,))
