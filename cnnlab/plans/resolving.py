"""From one row's merged settings to its plan. What names and shapes can show to be wrong is refused here."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from cnnlab import models
from cnnlab.data import Dataset, Preprocessing
from cnnlab.errors import UsageError
from cnnlab.inference import Classifier
from cnnlab.models.counting import count_traced
from cnnlab.models.softmax import without_softmax
from cnnlab.models.tracing import trace
from cnnlab.plans import checks, networks, pretraining
from cnnlab.plans.idle import idle_fields, idle_for_network
from cnnlab.plans.plan import CreateOptimizer, Plan
from cnnlab.plans.settings import MODEL, Settings, check_recipe_option, model_arguments
from cnnlab.training import LOSSES, Recipe, create_optimizer, create_schedule, cross_entropy
from cnnlab.training.augmentation import create_augmentation
from cnnlab.training.mixing import create_mix
from cnnlab.training.optimizers import is_optimizer, kernels, on_plain_weights
from cnnlab.training.step import first_state
from cnnlab.training.trainer import devices_for
from cnnlab.training.transfer import Transfer, ends_in_dense_layer, resized

# Classes count as uneven if the largest has more than so many times the images of the smallest.
MOST_EVEN_RATIO = 1.25


def own_parts(settings: Settings) -> set[str]:
    """The parts that are given as code. A finished optimiser brings its "schedule" too."""
    own = {part for part in ("optimizer", "loss", "augment") if not isinstance(settings.get(part, ""), str)}
    if is_optimizer(settings.get("optimizer")):
        own.add("schedule")
    for part in own - {"schedule"}:
        if not (callable(settings[part]) or (part == "optimizer" and "schedule" in own)):
            raise UsageError(f"The {part} must be a name or a function, not {settings[part]!r}.")
    if isinstance(settings.get("augment"), str):
        raise UsageError(
            "augment must be a function of a key and images. The named changes are recipe options."
        )
    return own


def resolve_recipe(named: Recipe, settings: Settings) -> Recipe:
    """The named recipe with the options that were asked for."""
    others = {"recipe", "augment", "dtype", *own_parts(settings) - {"schedule"}}
    keys = [key for key in settings if key not in others and not key.startswith(MODEL)]
    for key in keys:
        check_recipe_option(key)
    return named.override(**{key: settings[key] for key in keys})


def resolve(
    label: str,
    name: str,
    source: networks.Source,
    named: Recipe,
    settings: Settings,
    dataset: Dataset,
    stored: Mapping[str, Any] | None = None,
    whole_test: str | None = None,
) -> Plan:
    """The plan of one row. Model options that the network does not have are passed over.

    Args:
        named: the recipe that the settings change.
        dataset: with its validation slice held out.
        stored: the config of a run that is to go on. What it inferred from the data is not inferred again.
        whole_test: the fingerprint of the test split as it was loaded, if images have been left out since.
    """
    recipe, own = resolve_recipe(named, settings), own_parts(settings)
    devices_for(recipe)
    dataset, recipe = _with_train_size(dataset, recipe)
    weights = source if networks.is_pretrained(source) else None
    starts_from_run = weights is not None and networks.is_run(weights)
    if recipe.frozen_body and not weights:
        raise UsageError("A frozen body needs pretrained weights. Use --pretrained.")
    pretrained = pretraining.load_weights(weights, settings, dataset) if weights else None
    preprocessing, recipe = _preprocessing(dataset, recipe, pretrained, stored)
    # Stored options are complete, and format 1 took the user's networks as they were.
    fit_family = not stored or (stored["format_version"] > 1 and stored["architecture"] is None)
    network, dtype = network_for(source, settings, named, dataset, max(preprocessing.size), fit_family)
    catalog_name, shape = networks.catalog_name(network), preprocessing.shape

    traced = trace(network, shape)
    counts = count_traced(traced)
    model = network if catalog_name else without_softmax(network, shape)
    trained, start = model, first_state(model, shape)
    variables = start.eval_shape(np.uint32(0)).variables
    checks.check_size(recipe, variables, shape, traced)
    has_auxiliary_heads = counts.auxiliary_parameters > 0
    if not catalog_name:
        own.add("model")
        checks.check_logits(model, variables, shape, dataset.num_classes)
        has_auxiliary_heads = checks.check_training_mode(model, variables, shape) > 0
    transfer = None
    if pretrained:
        same_classes = starts_from_run and pretrained.class_names == dataset.class_names
        transfer = Transfer.of(pretrained, model, variables, shape, same_classes)
        if recipe.frozen_body:
            if not ends_in_dense_layer(model, shape):
                raise UsageError(
                    f"The network of {label} does not end in a dense layer, so its head cannot learn alone. "
                    "Use --recipe=finetune."
                )
            trained, features = transfer.lone_head()
            start = first_state(trained, (features,))
    if models.identify(network):
        recipe = recipe.override(init=network.initialization)
    idle = idle_fields(recipe, own) | idle_for_network(network, has_auxiliary_heads, recipe, bool(pretrained))
    if recipe.decay == "kernels" and not any(jax.tree.leaves(kernels(variables["params"]))):
        idle.setdefault("weight_decay", 'it acts on parameters named "kernel", and the model has none')
    own -= {"schedule", *idle}

    steps = recipe.total_steps(len(dataset.train), counts.multiply_adds)
    create = _with_own_optimizer(settings["optimizer"]) if "optimizer" in own else create_optimizer
    if "optimizer" in own:
        optimizer = create(recipe, steps, recipe.learning_rate)
        checks.check_optimizer(label, optimizer, start.eval_shape(np.uint32(0)).params)
    loss, temperature, prior = settings["loss"] if "loss" in own else LOSSES[recipe.loss], 1.0, None
    if loss is cross_entropy and "loss" not in own:
        temperature, prior = networks.temperature_of(network), _prior(dataset, recipe, stored)
        loss = functools.partial(cross_entropy, smoothing=recipe.label_smoothing, temperature=temperature)

    arguments = known_arguments(source, settings)
    options = networks.stored_options(network, source, arguments)
    if starts_from_run:  # With those of the earlier run, so that this one opens without it.
        _, arguments = _source_and_arguments(source, settings, named, dataset)
    return Plan(
        label=label,
        name=pretraining.recorded_name(weights, name) if weights else catalog_name or name,
        options=options,
        architecture={"name": catalog_name, "num_classes": dataset.num_classes, **options}
        if catalog_name
        else None,
        model=model,
        shapes=variables,
        trained=trained,
        first_state=start,
        dtype=dtype,
        transfer=transfer,
        dataset=dataset,
        preprocessing=preprocessing,
        recipe=recipe,
        idle=idle,
        steps=steps,
        create_optimizer=create,
        loss=loss,
        augment=create_augmentation(recipe, dataset.train, preprocessing, settings.get("augment")),
        mix=None if "mixup" in idle else create_mix(recipe.mixup, recipe.cutmix),
        own=frozenset(own),
        temperature=temperature,
        prior=prior,
        facts=_facts(network, counts, dataset, not (pretrained or recipe.distortion or recipe.train_size)),
        origin={
            "pretrained": weights,
            "starts_from_run": starts_from_run,
            "whole_test": whole_test,
            "arguments": arguments,
            "data": dataset.source,
            "data_options": dict(dataset.options),
        },
    )


def network_for(
    source: networks.Source,
    settings: Settings,
    named: Recipe,
    dataset: Dataset,
    image_size: int,
    fit_family: bool = True,
) -> tuple[nn.Module, str]:
    """The network under these settings, and its dtype."""
    source, arguments = _source_and_arguments(source, settings, named, dataset)
    module, dtype = networks.build_network(
        source, arguments, dataset.class_names, image_size, settings.get("dtype"), fit_family
    )
    return networks.with_initialization(module, settings.get("init", named.init), "init" in settings), dtype


def _source_and_arguments(
    source: networks.Source, settings: Settings, named: Recipe, dataset: Dataset
) -> tuple[networks.Source, dict[str, Any]]:
    """What to build, and with which arguments. Pretrained weights bring their own network."""
    arguments = known_arguments(source, settings)
    if not networks.is_pretrained(source):
        return source, arguments
    arguments.pop("model", None)
    is_frozen = settings.get("frozen_body", named.frozen_body)
    network, fixed = pretraining.network_of(source, settings, dataset.num_classes, is_frozen)
    return network, fixed | arguments


def option_names(source: networks.Source, settings: Settings) -> list[str] | None:
    """The model options of a source; None if it takes any. Those of weights include their architecture."""
    if networks.is_pretrained(source):
        names = networks.option_names(pretraining.network_of(source, settings)[0])
        return None if names is None else ["model", *names]
    return networks.option_names(source)


def known_arguments(source: networks.Source, settings: Settings) -> dict[str, Any]:
    names = option_names(source, settings)
    return {key: value for key, value in model_arguments(settings).items() if names is None or key in names}


def _with_train_size(dataset: Dataset, recipe: Recipe) -> tuple[Dataset, Recipe]:
    part = dataset.with_train_size(recipe.train_size) if recipe.train_size else dataset
    return part, recipe.override(train_size=None) if part is dataset else recipe


def _preprocessing(
    dataset: Dataset, recipe: Recipe, pretrained: Classifier | None, stored: Mapping[str, Any] | None
) -> tuple[Preprocessing, Recipe]:
    """An `image_size` that only spells out the usual one is taken out of the recipe."""
    if stored:
        return Preprocessing(**stored["preprocessing"]), recipe
    usual = pretrained.preprocessing if pretrained else Preprocessing.for_dataset(dataset, recipe.scaling)
    if recipe.image_size is None or usual.size == (recipe.image_size, recipe.image_size):
        return usual, recipe.override(image_size=None)
    if pretrained:
        return resized(usual, recipe.image_size), recipe
    checks.check_image_size(recipe, usual.channels)
    return Preprocessing.for_dataset(dataset, recipe.scaling, recipe.image_size), recipe


def _with_own_optimizer(own: Any) -> CreateOptimizer:
    def create(recipe: Recipe, steps: int, rate: float) -> optax.GradientTransformation:
        optimizer = own if is_optimizer(own) else own(create_schedule(recipe, steps, rate))
        if not is_optimizer(optimizer):
            kind = type(optimizer).__name__
            raise UsageError(f"The optimiser's function gives a {kind}, and no optax transformation.")
        return on_plain_weights(optimizer)

    return functools.cache(create)


def _prior(dataset: Dataset, recipe: Recipe, stored: Mapping[str, Any] | None) -> tuple[float, ...] | None:
    """The classes' shares of the training targets, where they are uneven by the chance of a collection.

    Label smoothing is counted in. It lifts a rare class's probability everywhere, and dividing by the bare
    share would then make that class win everywhere.
    """
    if stored:
        return tuple(stored["prior"]) if stored["prior"] else None
    sizes = np.bincount(dataset.train.labels, minlength=dataset.num_classes)
    if not dataset.carved or sizes.max() <= MOST_EVEN_RATIO * sizes.min() + 1:
        return None
    shares = (1 - recipe.label_smoothing) * sizes / sizes.sum() + recipe.label_smoothing / len(sizes)
    return tuple(float(f"{share:.6g}") if size else 0.0 for share, size in zip(shares, sizes, strict=True))


def _facts(network: nn.Module, counts: models.Counts, dataset: Dataset, is_plain_run: bool) -> dict[str, Any]:
    """A year and a published error go with the catalog's own code, and the error with its very network.

    The published errors are those of plain runs: from scratch, on the whole set, without distortions.
    """
    info, is_catalog = models.identify(network), networks.catalog_name(network) is not None
    facts = {
        "year": info.year if info and is_catalog else None,
        "form": models.form(network) if info else None,
        "width": getattr(network, "width", 1.0) if info else None,
        **dataclasses.asdict(counts),
        **dict.fromkeys(("published_error", "published_source", "published_protocol")),
    }
    is_as_published = (
        is_catalog and is_plain_run and models.changed_options(network).keys() <= {"init", "remat"}
    )
    if info and is_as_published and (error := info.published.get(dataset.name.removeprefix("tfds:"))):
        facts |= {
            "published_error": error,
            "published_source": info.source,
            "published_protocol": info.protocol,
        }
    return facts
