"""A data set, and a user's networks of stock Flax layers, small enough to train in every test."""

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

import cnnlab
from cnnlab.plans.rows import plan_rows


def pictures(count, size=8, seed=0):
    """Noise with one colour channel raised: three classes that are easy to learn."""
    labels = np.arange(count) % 3
    images = (
        np.random.default_rng(seed).integers(0, 128, (count, size, size, 3))
        + 100 * np.eye(3)[labels, None, None]
    )
    return images.astype(np.uint8), labels


NAMES = "red", "green", "blue"


def dataset(train=60, test=21):
    return cnnlab.Dataset.from_arrays(*pictures(train), *pictures(test, seed=1), NAMES)


def plans(models, data=None, sweep=None, baseline=None, **asked):
    """The plan of each row, by its label. `asked` holds the fields of an `Entry`, for all rows."""
    entries = [model if isinstance(model, cnnlab.Entry) else cnnlab.Entry(model) for model in models]
    rows, _, _ = plan_rows(entries, cnnlab.Entry("all", **asked), data or dataset(), sweep, None, baseline)
    for row in rows.values():
        if isinstance(row, Exception):
            raise row
    return {label: plan for label, [plan] in rows.items()}


def plan(model, data=None, **asked):
    [only] = plans([model], data, **asked).values()
    return only


def write_folder(root, count=30, size=8, names=NAMES):
    for number, (image, label) in enumerate(zip(*pictures(count, size), strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{number}.png")
    return root


def assert_trees_equal(got, wanted, tolerance=0.0):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, equal_nan=False)


class Linear(nn.Module):
    num_classes: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_classes)(x.mean((1, 2)))


class Small(nn.Module):
    num_classes: int = 3
    dropout: float = 0.3

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(4, (3, 3), strides=2, use_bias=False)(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.num_classes)(x.mean((1, 2)))
