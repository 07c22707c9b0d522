"""The training step over all devices, compiled once for any seed and any number of steps."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import lax

from cnnlab.devices import Devices, is_key, unreplicate
from cnnlab.errors import UsageError
from cnnlab.inference import predict_logits
from cnnlab.models.lenet import LeNet5
from cnnlab.ops import is_slow_in_loops
from cnnlab.training.feeds import Call, Feed
from cnnlab.training.levenberg_marquardt import CURVATURE_EXAMPLES, estimate_curvature
from cnnlab.training.losses import LOSSES, Loss, cross_entropy
from cnnlab.training.optimizers import create_optimizer
from cnnlab.training.recipe import Recipe
from cnnlab.training.step import Augment, TrainState, create_state, train_step

MOST_STEPS_PER_CALL = 4096


@struct.dataclass
class Carry:
    """The state, and the metrics summed since they were last logged."""

    state: TrainState
    sums: dict[str, Any]


def _no_sums() -> dict[str, Any]:
    return {"loss": np.zeros((), np.float32), "error": np.zeros((), np.float32)}


def devices_for(recipe: Recipe) -> Devices:
    """All devices, which must divide the batch. One example a step, as in 1998, runs on one."""
    devices = Devices(single=recipe.batch_size == 1 and jax.process_count() == 1)
    parts = devices.count * recipe.accumulate
    if recipe.batch_size % parts:
        times = f" times {recipe.accumulate} accumulated parts" if recipe.accumulate > 1 else ""
        raise UsageError(
            f"The batch size {recipe.batch_size} cannot be divided among {devices.count} devices{times}. "
            f"Use a multiple of {parts}, such as {-(-recipe.batch_size // parts) * parts}."
        )
    return devices


class Trainer:
    """Advances a `Carry` by any number of steps. The result does not depend on how steps fall into calls.

    Args:
        normalize: maps the feed's inputs, as float32, to the model's.
        augment: changes those inputs first.
        optimizer, loss: take the place of the recipe's.
    """

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        feed: Feed,
        normalize: Callable[[Any], jax.Array] = jnp.asarray,
        augment: Augment | None = None,
        optimizer: optax.GradientTransformation | None = None,
        loss: Loss | None = None,
    ) -> None:
        self.recipe, self.feed, self.devices = recipe, feed, devices_for(recipe)
        self.steps = recipe.total_steps(feed.examples)
        self.needs_curvature = optimizer is None and recipe.optimizer == "levenberg_marquardt"
        self._averages = optimizer is None and recipe.averaging > 0
        self._model, self._normalize, self._augment = model, normalize, augment
        self._optimizer = optimizer or create_optimizer(recipe, self.steps)
        temperature = model.temperature if isinstance(model, LeNet5) else 1.0
        smoothed = functools.partial(cross_entropy, smoothing=recipe.label_smoothing, temperature=temperature)
        self._loss = loss or (smoothed if recipe.loss == "cross_entropy" else LOSSES[recipe.loss])
        part = recipe.batch_size // self.devices.count // recipe.accumulate
        self._input = jax.ShapeDtypeStruct((part, *feed.sample(1).shape[1:]), jnp.float32)
        # This runs once a seed, so its time is all compilation.
        self._create = jax.jit(self._create_state, compiler_options={"xla_backend_optimization_level": 0})
        self._curvature = jax.jit(functools.partial(estimate_curvature, model=model))
        self.call, self.has_compiled = self.devices.map(self.take_steps, donate=0), False

    def start(self, seed: int, begin: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> Carry:
        """The carry before the first step, on the host. `begin` may change its variables."""
        state = jax.device_get(self._create(np.uint32(seed)))
        collections = begin(state.variables)
        params = collections.pop("params")
        # Some optimisers keep a copy of the weights.
        optimizer_state = (
            state.optimizer_state if params is state.params else jax.jit(self._optimizer.init)(params)
        )
        return Carry(TrainState(state.step, state.key, params, collections, optimizer_state), _no_sums())

    def pack(self, carry: Carry) -> dict[str, Any]:
        """The carry as plain arrays, for a checkpoint."""
        leaves = [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(carry)]
        return {str(number): leaf for number, leaf in enumerate(leaves)}

    def unpack(self, arrays: dict[str, Any]) -> Carry:
        shapes, structure = jax.tree.flatten(Carry(self._shapes, _no_sums()))
        leaves = [arrays[str(number)] for number in range(len(arrays))]
        for number, shape in enumerate(shapes[: len(leaves)]):
            leaves[number] = jax.random.wrap_key_data(leaves[number]) if is_key(shape) else leaves[number]
        if [leaf.shape for leaf in leaves] != [shape.shape for shape in shapes]:
            raise UsageError("The checkpoint does not fit this model and optimiser. Use another --workdir.")
        return jax.tree.unflatten(structure, leaves)

    def advance(self, carry: Carry, seed: int, start: int, count: int) -> Carry:
        """Takes `count` steps from step `start`. From here on a carry is replicated, and is used up."""
        for call in self.calls(seed, start, count):
            carry, self.has_compiled = self.call(carry, call), True
        return carry

    def calls(self, seed: int, start: int, count: int) -> Iterator[Call]:
        return self.feed.calls(seed, start, count, MOST_STEPS_PER_CALL if self._loops else 1)

    def with_new_curvature(self, carry: Carry) -> Carry:
        """Hands Levenberg-Marquardt its curvature."""
        state = unreplicate(carry.state)
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), ~np.uint32(int(state.step)))
        curvature = self._curvature(
            key, state.variables, self._normalize(self.feed.sample(CURVATURE_EXAMPLES))
        )
        state = dataclasses.replace(
            state, optimizer_state=optax.tree.set(state.optimizer_state, curvature=curvature)
        )
        return Carry(self.devices.replicate(state), carry.sums)

    def with_sums_cleared(self, carry: Carry) -> Carry:
        return Carry(carry.state, self.devices.replicate(_no_sums()))

    def variables(self, state: TrainState) -> dict[str, Any]:
        """The variables to score: with Polyak averaging, the averaged weights."""
        if self._averages:
            return state.variables | {"params": optax.tree.get(state.optimizer_state, "polyak_average")}
        return state.variables

    def mean_metrics(self, carry: Carry, steps: int) -> dict[str, float]:
        """The means over the steps since the sums were cleared. Waits for the devices."""
        return {name: float(total) / steps for name, total in unreplicate(carry.sums).items()}

    @functools.cached_property
    def _loops(self) -> bool:
        """Whether a call may hold many steps. Only a user's model can bypass `cnnlab.ops`."""
        if type(self._model).__module__.startswith("cnnlab."):
            return True
        forward = functools.partial(predict_logits, self._model)
        return not is_slow_in_loops(forward, self._shapes.variables, self._input)

    @functools.cached_property
    def _shapes(self) -> TrainState:
        return self._create.eval_shape(np.uint32(0))

    def _create_state(self, seed: jax.Array) -> TrainState:
        images = jnp.zeros(self._input.shape)
        return create_state(jax.random.key(seed), images, model=self._model, optimizer=self._optimizer)

    def _inputs(self, key: jax.Array, images: jax.Array) -> jax.Array:
        images = images.astype(jnp.float32)
        return self._normalize(self._augment(key, images) if self._augment else images)

    def take_steps(self, carry: Carry, call: Call) -> Carry:
        """One call, as a pure function on one device."""

        def step(number: Any, carry: Carry) -> Carry:
            batch = call.indices[number]
            state, metrics = train_step(
                carry.state,
                call.images[batch],
                call.labels[batch],
                model=self._model,
                optimizer=self._optimizer,
                loss=self._loss,
                augment=self._inputs,
                auxiliary_weight=self.recipe.auxiliary_weight,
                accumulate=self.recipe.accumulate,
                unroll=not self._loops,
            )
            return Carry(state, optax.tree.add(carry.sums, metrics))

        return step(0, carry) if len(call.indices) == 1 else lax.fori_loop(0, call.steps, step, carry)
