"""The plan: all that one row's runs will use, and the source of all that is recorded about them."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax.linen as nn
import numpy as np
import optax

from cnnlab.data import Dataset, Preprocessing
from cnnlab.files import as_stored
from cnnlab.inference import Classifier
from cnnlab.plans import fingerprints, probes
from cnnlab.plans.probes import Probe
from cnnlab.records.provenance import command, environment
from cnnlab.training import Recipe
from cnnlab.training.losses import Loss
from cnnlab.training.mixing import Mix
from cnnlab.training.step import Augment
from cnnlab.training.transfer import Transfer

type CreateOptimizer = Callable[[Recipe, int, Any], optax.GradientTransformation]


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a run but its seed. `resolve` makes it, and nothing overrides it later.

    Attributes:
        name, options: the network, as records give it.
        architecture: the arguments of `create_model`, or None if the network holds the user's code.
        shapes: those of the model's variables.
        trained: the module that learns: the model, or under a frozen body its head.
        first_state: the compiled function from a seed to that module's first weights.
        transfer: the pretrained weights from which the network starts, if any.
        idle: the fields of the recipe that have no effect, each with the reason.
        create_optimizer: takes a recipe, a run's steps and a learning rate. A finished optimiser of the
            user's keeps the rate that it has.
        own: which of "model", "optimizer", "loss" and "augment" are the user's code.
        temperature, prior: see `Classifier`.
        facts: what a table says of the network, whatever its training gives.
        origin: where the data and weights came from, and the model's arguments, as the user gave them.
        pinned: the settings that were asked of this row alone, which no tuning changes.
        tuned: the values that set this plan apart from the other candidates of its row.
    """

    label: str
    name: str
    options: Mapping[str, Any]
    architecture: Mapping[str, Any] | None
    model: nn.Module
    shapes: dict[str, Any]
    trained: nn.Module
    first_state: Any
    dtype: str
    transfer: Transfer | None
    dataset: Dataset
    preprocessing: Preprocessing
    recipe: Recipe
    idle: Mapping[str, str]
    steps: int
    create_optimizer: CreateOptimizer
    loss: Loss
    augment: Augment
    mix: Mix | None
    own: frozenset[str]
    temperature: float
    prior: tuple[float, ...] | None
    facts: Mapping[str, Any]
    origin: Mapping[str, Any]
    pinned: frozenset[str] = frozenset()
    tuned: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def optimizer_at(self, rate: Any) -> optax.GradientTransformation:
        return self.create_optimizer(self.recipe, self.steps, rate)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return self.optimizer_at(self.recipe.learning_rate)

    def relabelled(self, label: str, tuned: Mapping[str, Any]) -> Self:
        """The same plan under another label. It keeps what has been traced and hashed so far."""
        plan = copy.copy(self)
        vars(plan).update(label=label, tuned=tuned)
        return plan

    def at_rate(self, rate: float) -> Self:
        """The same plan with another learning rate."""
        return self._rescheduled(self.recipe.override(learning_rate=rate), self.steps)

    def shortened(self, steps: int) -> Self:
        """The same plan with at most so many steps, into which the whole schedule is fitted."""
        if steps >= self.steps:
            return self
        budget = self.recipe.budget
        length = getattr(self.recipe, budget) * steps / self.steps
        return self._rescheduled(self.recipe.override(**{budget: length}), steps)

    def _rescheduled(self, recipe: Recipe, steps: int) -> Self:
        """It keeps what has been traced of the network."""
        plan = dataclasses.replace(self, recipe=recipe, steps=steps)
        vars(plan)["_network_probes"] = self._network_probes
        return plan

    @functools.cached_property
    def probes(self) -> dict[str, Probe]:
        """Small computations that stand for the plan's code; see `fingerprints`."""
        params = self.first_state.eval_shape(probes.SEED).params if "optimizer" in self.own else None
        return self._network_probes | {
            "optimizer": probes.of_optimizer(self.optimizer, params, self.steps),
            "loss": probes.of_loss(self.loss, self.dataset.num_classes),
        }

    @functools.cached_property
    def _network_probes(self) -> dict[str, Probe]:
        shape, variables = self.preprocessing.shape, self.shapes
        found = {"evaluation": probes.of_evaluation(self.model, variables, shape)}
        if not self.recipe.frozen_body:
            found["start"] = probes.of_start(self.first_state)
            found["training"] = probes.of_training(self.model, variables, shape)
            found["augment"] = probes.of_augment(self.augment, shape)
        return found

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """What makes two runs the same run, beside the seed, the preprocessing and the fingerprints."""
        recipe = {name: None if name in self.idle else value for name, value in vars(self.recipe).items()}
        recipe |= dict.fromkeys(self.own & {"optimizer", "loss"}, "own")
        return {
            "model": self.name,
            "options": dict(self.options),
            "recipe": as_stored(recipe),
            "dtype": self.dtype,
            "data_fingerprint": self.dataset.fingerprint(),
            "pretrained_fingerprint": self.transfer
            and fingerprints.of_arrays(self.transfer.source.variables),
            "code": {part: fingerprints.of_part(self.probes, part) for part in sorted(self.own)},
        }

    def digest(self, with_code: bool = True) -> str:
        """A hash of the settings. With the user's code in it, it holds for this version of JAX alone."""
        code = self.settings["code"] if with_code else sorted(self.own)
        return fingerprints.of_settings(
            [self.settings | {"code": code}, vars(self.preprocessing), self.prior]
        )

    def config(self, seed: int) -> dict[str, Any]:
        """What config.json holds."""
        return {
            "settings": self.settings | {"seed": seed},
            "dataset": self.dataset.name,
            "data": self.dataset.record(),
            "architecture": as_stored(self.architecture),
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "class_names": self.dataset.class_names,
            "prior": self.prior,
            "origin": as_stored(self.origin),
            "command": command(),
            **environment(),
            "fingerprints": fingerprints.record(self.probes),
        }

    def seen(self) -> np.ndarray:
        """The hashes of the run's training and validation images, and those of a run that it starts from."""
        inherited = self.transfer.source.seen if self.transfer else None
        return self.dataset.seen() if inherited is None else np.union1d(self.dataset.seen(), inherited)

    def classifier(self, variables: Mapping[str, Any]) -> Classifier:
        return Classifier(
            self.model,
            variables,
            self.preprocessing,
            self.dataset.class_names,
            trained_on=self.settings["data_fingerprint"],
            temperature=self.temperature,
            prior=self.prior,
            seen=self.seen(),
        )
