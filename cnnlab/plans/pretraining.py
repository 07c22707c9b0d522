"""Pretrained weights as the start of a run: from a hub id, a file, or one of the user's own runs."""

import dataclasses
from typing import Any

import flax.linen as nn

from cnnlab import models
from cnnlab.data import Dataset, Preprocessing
from cnnlab.inference import Classifier
from cnnlab.inference.pretrained import load_pretrained, pretrained_architecture
from cnnlab.models.softmax import without_softmax
from cnnlab.plans import networks
from cnnlab.plans.leaks import images_seen_by
from cnnlab.plans.settings import MODEL, Settings
from cnnlab.plans.stored import holds_no_code, stored_arguments, stored_classifier, stored_network
from cnnlab.records import RunFolder
from cnnlab.training.transfer import ends_in_dense_layer

# The option that names the architecture of a file, or gives the code of a run that holds none.
MODEL_OPTION = MODEL + "model"
_PREFIX = "pretrained "


def load_weights(source: str, settings: Settings, dataset: Dataset) -> Classifier:
    """The trained network, with the preprocessing that it keeps on this data set."""
    if not networks.is_run(source):
        classifier = load_pretrained(source, model=settings.get(MODEL_OPTION), for_training=True)
        return dataclasses.replace(classifier, preprocessing=classifier.preprocessing.adapted_to(dataset))
    folder = RunFolder(source)
    classifier = stored_classifier(folder, _code(folder, settings), dtype=None)
    preprocessing = classifier.preprocessing.adapted_to(dataset)
    if not dataset.light_on_dark:  # Bringing pictures to MNIST's form would ruin any but handwriting.
        preprocessing = dataclasses.replace(preprocessing, light_on_dark=False)
    return dataclasses.replace(classifier, preprocessing=preprocessing, seen=images_seen_by(folder, dataset))


def network_of(
    source: str, settings: Settings, num_classes: int | None = None, is_frozen: bool = False
) -> tuple[networks.Source, dict[str, Any]]:
    """The name or the code of the weights' network, and the arguments with which they fit its body."""
    if not networks.is_run(source):
        return pretrained_architecture(source, settings.get(MODEL_OPTION))
    folder = RunFolder(source)
    config, code = folder.config(), _code(folder, settings, num_classes)
    network, _ = _trained_network(folder, settings)
    if config["architecture"] and (name := networks.catalog_name(network)):
        code, arguments = name, models.changed_options(network)
    else:
        arguments = stored_arguments(config, code)
    for key in "num_classes", "init":  # They bear on the new head alone.
        arguments.pop(key, None)

    takes = networks.option_names(code) or ()
    if models.identify(network) and "form" in takes:  # Or another image_size would choose it anew.
        arguments["form"] = models.form(network)
    if isinstance(network, models.LeNet5) and is_frozen and "output" in takes:
        arguments["output"] = "linear"  # Its own head is a fixed code for each class, with nothing to learn.
    return code, arguments


def default_recipe(source: str, settings: Settings) -> str:
    """The recipe "head" if the network's head can learn alone, and otherwise "finetune"."""
    if not networks.is_run(source):
        return "head"
    network, shape = _trained_network(RunFolder(source), settings)
    if isinstance(network, models.LeNet5) or ends_in_dense_layer(without_softmax(network, shape), shape):
        return "head"
    return "finetune"


def recorded_name(source: str, typed_name: str) -> str:
    """What records call the model. A run goes by its network, so that its folder can move."""
    if not networks.is_run(source):
        return typed_name
    return _PREFIX + RunFolder(source).config()["settings"]["model"].removeprefix(_PREFIX)


def _trained_network(folder: RunFolder, settings: Settings) -> tuple[nn.Module, tuple[int, int, int]]:
    config = folder.config()
    preprocessing = Preprocessing(**config["preprocessing"])
    return stored_network(config, _code(folder, settings), "float32", preprocessing), preprocessing.shape


def _code(folder: RunFolder, settings: Settings, num_classes: int | None = None) -> Any:
    """The user's model, if one was given. An instance gets so many classes; by default those of the run."""
    config, code = folder.config(), networks.load_source(settings.get(MODEL_OPTION))
    if code is None and config["architecture"] is None:
        raise holds_no_code(folder.path, config)
    if isinstance(code, nn.Module) and "num_classes" in code.__dataclass_fields__:
        return code.clone(num_classes=num_classes or len(config["class_names"]))
    return code
