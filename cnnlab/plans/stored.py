"""From a run folder back to its settings, its data and its classifier. Nothing that it names is imported."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
from flax.serialization import from_state_dict, to_state_dict
from flax.traverse_util import flatten_dict

from cnnlab.console import note
from cnnlab.data import Dataset, Preprocessing, load_dataset
from cnnlab.data.loading import is_named, is_tfds, load_format_1
from cnnlab.errors import UsageError, blaming, check_choice
from cnnlab.files import Location, as_stored
from cnnlab.inference import Classifier
from cnnlab.models import create_model, describe
from cnnlab.models.softmax import without_softmax
from cnnlab.plans import fingerprints, format1, networks, probes
from cnnlab.plans.entries import Entry, Model
from cnnlab.plans.settings import of_model
from cnnlab.records import RunFolder
from cnnlab.training import Recipe
from cnnlab.training.recipe import RECIPE_OPTIONS
from cnnlab.training.step import variable_shapes


def stored_entry(path: Path, config: Mapping[str, Any], model: Any) -> Entry:
    """The entry that goes on with a run. Its settings are `defaults`, so none is refused as idle."""
    settings, weights = config["settings"], config["origin"].get("pretrained")
    arguments = stored_arguments(config, model)
    if model is None and config["architecture"] is None:
        raise holds_no_code(path, config)
    if config["origin"].get("starts_from_run"):
        if not networks.is_run(str(weights)):
            raise UsageError(
                f"{path} started from the run {weights}, which is gone. It still opens for evaluation and "
                "prediction. To continue it, give the command that began it, with that run's present folder."
            )
        model, arguments = weights, arguments | {"model": model}
    elif model is None and weights and networks.is_pretrained(weights):
        if networks.is_run(weights):
            raise UsageError(f"{weights} is now a run folder, and not the weights that {path} started from.")
        model = weights
    elif model is None:
        model, arguments = describe(settings["model"]).name, settings["options"]
    stored = {key: value for key, value in settings["recipe"].items() if key in ("name", *RECIPE_OPTIONS)}
    recipe = Recipe(**{key: value for key, value in stored.items() if value not in (None, "own")})
    defaults = {"recipe": recipe, **of_model(arguments)}
    if settings["dtype"] in networks.DTYPES:
        defaults["dtype"] = settings["dtype"]
    return Entry(model, defaults=defaults)


def stored_dataset(
    config: Mapping[str, Any], data_dir: Location | None = None, source: Location | Dataset | None = None
) -> Dataset | None:
    """The run's data, read as it was read then. None if it has gone, or has another test split.

    `source` is where it is now; by default where the user said it was.
    """
    settings, source = config["settings"], source or config["origin"].get("data")
    if source is None:
        return None
    if config["format_version"] == 1 and not is_named(source):
        fingerprint, validation_size = settings["data_fingerprint"], settings["recipe"]["validation_size"]
        return load_format_1(source, data_dir, fingerprint, validation_size)
    if isinstance(source, Dataset):
        return source
    options = config["origin"]["data_options"] | ({"data_dir": os.fspath(data_dir)} if data_dir else {})
    if _is_download(source):
        return load_dataset(source, **options)
    with contextlib.suppress(UsageError):
        dataset = load_dataset(source, **options)
        test_hash = config["origin"].get("whole_test") or settings["data_fingerprint"].rpartition("-")[2]
        if dataset.test.fingerprint.startswith(test_hash):
            return dataset
    return None


def stored_classifier(folder: RunFolder, model: Model | None, dtype: str | None) -> Classifier:
    """The run's classifier. Refuses a model that no longer computes what it did in training."""
    config = folder.config()
    settings, preprocessing = config["settings"], Preprocessing(**config["preprocessing"])
    if dtype is not None:
        check_choice("dtype", dtype, networks.DTYPES)
    if model is None and config["architecture"] is None:
        raise holds_no_code(folder.path, config)
    with blaming(settings["model"]):
        network = stored_network(config, model, dtype or settings["dtype"], preprocessing)
        module = network if networks.catalog_name(network) else without_softmax(network, preprocessing.shape)
        shapes = variable_shapes(module, preprocessing.shape)
    variables = fitted_variables(folder.weights(), shapes, folder.path)
    if config["fingerprints"]:
        stored = config["fingerprints"]["probes"]["evaluation"]
        if not fingerprints.computes_the_same(
            stored, probes.of_evaluation(module, shapes, preprocessing.shape)
        ):
            raise _has_changed(folder)
    elif model is not None:
        _check_format1(folder, module)
    return Classifier(
        module,
        variables,
        preprocessing,
        tuple(config["class_names"]),
        trained_on=settings["data_fingerprint"],
        temperature=networks.temperature_of(network)
        if settings["recipe"]["loss"] == "cross_entropy"
        else 1.0,
        prior=tuple(config["prior"]) if config["prior"] else None,
        seen=folder.seen(),
    )


def stored_network(
    config: Mapping[str, Any], model: Model | None, dtype: str, preprocessing: Preprocessing
) -> nn.Module:
    """The run's network: the catalog's, or the user's `model` with the run's options."""
    if model is None:
        return create_model(**config["architecture"], dtype=dtype)
    source, size = networks.load_source(model), max(preprocessing.size)
    asked = dtype if dtype in networks.DTYPES else None
    fit_family = config["format_version"] > 1
    arguments = stored_arguments(config, source)
    return networks.build_network(source, arguments, config["class_names"], size, asked, fit_family)[0]


def stored_arguments(config: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """A run's model options. An instance keeps the values that it was built with."""
    arguments = {key: _with_tuples(value) for key, value in config["origin"]["arguments"].items()}
    if isinstance(model, nn.Module):
        left_open = [key for key in arguments if networks.is_default_field(model, key)]
        return {
            key: arguments[key]
            for key in left_open
            if as_stored(arguments[key]) != as_stored(getattr(model, key))
        }
    return arguments


def _with_tuples(value: Any) -> Any:
    """JSON has turned tuples into lists, which a module cannot hash."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def fitted_variables(stored: dict[str, Any], shapes: dict[str, Any], path: Path | None) -> dict[str, Any]:
    """The stored variables in the model's own containers."""
    wanted, found = (
        {name: leaf.shape for name, leaf in flatten_dict(to_state_dict(tree), sep="/").items()}
        for tree in (shapes, stored)
    )
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise UsageError(
                f"This is not the model that {path} trained: {name} is {wanted.get(name, 'absent')} "
                f"in the model and {found.get(name, 'absent')} in the checkpoint."
            )
    return from_state_dict(shapes, to_state_dict(stored))


def _check_format1(folder: RunFolder, module: nn.Module) -> None:
    """Format 1 can be checked only with its data, which is not downloaded for the purpose."""
    config = folder.config()
    source, is_same = config["origin"]["data"], None
    if source == "mnist_5k" or not _is_download(source):
        is_same = is_recorded_model(folder, module, stored_dataset(config))
    if is_same is None:
        note(f"{folder.path} was made by cnnlab 0.1. Your model can be checked only on its own data.")


def is_recorded_model(folder: RunFolder, module: nn.Module, dataset: Dataset | None) -> bool | None:
    """Refuses a module that is shown not to be that of a format-1 run. None if this data cannot show it."""
    settings = folder.config()["settings"]
    held_out = dataset and dataset.hold_out(settings["recipe"]["validation_size"])
    if held_out is None or held_out.fingerprint() != settings["data_fingerprint"]:
        return None
    is_same = format1.gives_recorded_loss(module, held_out, folder)
    if is_same is False:
        raise _has_changed(folder)
    return is_same


def _is_download(source: object) -> bool:
    return is_named(source) or is_tfds(source)


def _has_changed(folder: RunFolder) -> UsageError:
    return UsageError(
        f"The model's code has changed since {folder.path} was trained, so its weights would give wrong "
        "answers. Restore the code, or train again."
    )


def holds_no_code(path: Path, config: Mapping[str, Any]) -> UsageError:
    """The refusal to open a run of the user's module without that module."""
    return UsageError(
        f"{path} is a run of your own model {config['settings']['model']!r}, and holds no code. "
        "Pass the model again: --model=file.py:Name, or in Python as `model`."
    )
