"""Classifiers with random weights, under which every layer matters to the logits."""

import jax
import numpy as np

import cnnlab
from cnnlab.models import describe
from cnnlab.training.step import variable_shapes


def classifier_of(model, shape=(8, 8, 3), classes=3, **fields):
    random = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            values = random.uniform(0.5, 1.0, leaf.shape)
        elif path[-1].key == "kernel":
            values = random.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape) * 1.3
        else:
            values = random.normal(0, 0.1, leaf.shape)
        return values.astype(np.float32)

    variables = jax.tree.map_with_path(draw, variable_shapes(model, shape))
    mean, std = (0.4, 0.5, 0.6)[: shape[2]], (0.2, 0.25, 0.3)[: shape[2]]
    preprocessing = cnnlab.Preprocessing(*shape, mean=mean, std=std)
    return cnnlab.Classifier(model, variables, preprocessing, tuple(map(str, range(classes))), **fields)


def narrow(name, size=32, **options):
    """A network of the catalog at a small width."""
    model = cnnlab.create_model(name, 3, size, **{"width": 1 / 8} | options)
    return classifier_of(model, (size, size, 3), temperature=getattr(model, "temperature", 1.0))


def first_of_each_class():
    """A name for each class of network and each family in the catalog."""
    names = {}
    for info in map(describe, cnnlab.list_models()):
        names.setdefault((info.family, info.network), info.name)
    return list(names.values())


def noise(classifier, count):
    return np.random.default_rng(count).integers(0, 256, (count, *classifier.preprocessing.shape), np.uint8)
