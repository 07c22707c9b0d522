"""The training step over all devices, compiled once for any seed and any number of steps.

A small network cannot fill the machine, so several of its seeds advance at once: on an accelerator as one
batched program, and on a CPU as the program of one seed on several threads.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from cnnlab.devices import Devices, check_memory, is_key, quick_to_compile, unreplicate
from cnnlab.errors import UsageError
from cnnlab.training.feeds import Call, Feed, ResidentFeed
from cnnlab.training.levenberg_marquardt import CURVATURE_EXAMPLES, estimate_curvature
from cnnlab.training.losses import Loss
from cnnlab.training.mixing import Mix
from cnnlab.training.optimizers import evaluation_weights
from cnnlab.training.recipe import Recipe
from cnnlab.training.step import Augment, TrainState, train_step

MOST_STEPS_PER_CALL = 4096
MOST_SEEDS_AT_ONCE = 8
# Seeds run side by side only if a forward pass on one device has at most so many multiply-adds.
MOST_WORK_ON_THREADS = 2e8
MOST_WORK_BATCHED = 1e10


# The state, and the metrics summed since they were last logged.
type Carry = tuple[TrainState, dict[str, Any]]


def _no_sums() -> dict[str, Any]:
    return {"loss": np.zeros((), np.float32), "error": np.zeros((), np.float32)}


def seeds_are_batched() -> bool:
    return jax.default_backend() != "cpu"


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


@dataclasses.dataclass(eq=False)
class Trainer:
    """Advances a carry by any number of steps. The result does not depend on how steps fall into calls.

    Attributes:
        first_state: what `step.first_state` gives.
        optimizer_at: gives the optimiser for a learning rate. The rate is an input of the compiled program,
            so runs that differ in it alone find each other's program in JAX's cache.
        augment: changes the feed's inputs, as float32.
        normalize: maps those to the model's inputs.
        mix: mixes those and their targets.
        loops: whether a call may hold many steps; see `ops.is_slow_in_loops`.
        needs_curvature: whether the optimiser is Levenberg-Marquardt's.
    """

    model: nn.Module
    recipe: Recipe
    steps: int
    feed: Feed
    first_state: Any
    optimizer_at: Callable[[Any], optax.GradientTransformation]
    loss: Loss
    augment: Augment | None = None
    normalize: Callable[[Any], jax.Array] = jnp.asarray
    mix: Mix | None = None
    loops: bool = True
    needs_curvature: bool = False

    def __post_init__(self) -> None:
        self.devices = devices_for(self.recipe)
        self.call = self.devices.map(self._take_steps, donate=0)
        self._batched_call = self.devices.map(self._take_steps_batched, donate=0)
        self._curvature = jax.jit(functools.partial(estimate_curvature, model=self.model))
        self._rate = np.full(self.devices.local, self.recipe.learning_rate, np.float32)
        optimizer = self.optimizer_at(self.recipe.learning_rate)
        self._start_optimizer = jax.jit(optimizer.init, compiler_options=quick_to_compile())
        self._has_compiled = False

    def at_rate(self, rate: float) -> Self:
        """A trainer for another learning rate, which shares this one's compiled programs."""
        trainer = copy.copy(self)
        trainer.recipe, trainer._rate = (
            self.recipe.override(learning_rate=rate),
            np.full_like(self._rate, rate),
        )
        return trainer

    def start(self, seed: int, begin: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> Carry:
        """The carry before the first step, on the host. `begin` may change its variables."""
        state = jax.device_get(self.first_state(np.uint32(seed)))
        collections = begin(state.variables)
        params = collections.pop("params")
        optimizer_state = jax.device_get(self._start_optimizer(params))
        return TrainState(state.step, state.key, params, collections, optimizer_state), _no_sums()

    def pack(self, carry: Carry) -> dict[str, Any]:
        """A replicated carry as plain arrays, for a checkpoint."""
        leaves = [
            jax.random.key_data(leaf) if is_key(leaf) else leaf
            for leaf in jax.tree.leaves(unreplicate(carry))
        ]
        return {str(number): leaf for number, leaf in enumerate(leaves)}

    def unpack(self, arrays: dict[str, Any]) -> Carry:
        shapes, structure = jax.tree.flatten(self._shapes())
        leaves = [arrays[str(number)] for number in range(len(arrays))]
        for number, shape in enumerate(shapes[: len(leaves)]):
            if is_key(shape):
                leaves[number] = jax.random.wrap_key_data(leaves[number])
        if [leaf.shape for leaf in leaves] != [shape.shape for shape in shapes]:
            raise UsageError("The checkpoint does not fit this model and optimiser. Use another --workdir.")
        return jax.tree.unflatten(structure, leaves)

    def seeds_at_once(self, multiply_adds: int) -> int:
        """How many seeds to train side by side, given the multiply-adds for one image."""
        work = multiply_adds * self.recipe.batch_size / self.devices.count
        if seeds_are_batched():
            is_faster = work <= MOST_WORK_BATCHED
        else:  # Threads could enter the devices' collective operations in different orders.
            is_faster = work <= MOST_WORK_ON_THREADS and self.devices.count == 1
        return MOST_SEEDS_AT_ONCE if is_faster and isinstance(self.feed, ResidentFeed) else 1

    def advance(self, carries: list[Carry], seeds: Sequence[int], start: int, count: int) -> list[Carry]:
        """Takes `count` steps from step `start` for each seed. The replicated carries are used up."""

        def alone(carry: Carry, seed: int) -> Carry:
            for call in self._calls(seed, start, count):
                if not self._has_compiled:
                    self._accept(self.call.lower(carry, call, self._rate).compile())
                carry = self.call(carry, call, self._rate)
            return jax.block_until_ready(carry)

        if len(seeds) > 1 and seeds_are_batched():
            for calls in zip(*(self._calls(seed, start, count) for seed in seeds), strict=True):
                own = [(call.indices, call.mirrored) for call in calls]
                indices, mirrored = jax.tree.map(lambda *each: np.stack(each, axis=1), *own)
                joined = calls[0]._replace(indices=indices, mirrored=mirrored)
                carries = self._batched_call(carries, joined, self._rate)
            return carries
        if len(seeds) > 1 and self._has_compiled:  # Before that, each thread would compile for itself.
            with ThreadPoolExecutor(len(seeds)) as threads:
                return list(threads.map(alone, carries, seeds))
        return list(map(alone, carries, seeds, strict=True))

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Compiles the step of one seed on another thread, while the caller does other work."""
        if self._has_compiled:
            yield
            return
        zeros = jax.tree.map(lambda x: (jnp if is_key(x) else np).zeros(x.shape, x.dtype), self._shapes())
        with contextlib.closing(self.feed):
            lowered = self.call.lower(self.devices.replicate(zeros), next(self._calls(0, 0, 1)), self._rate)
        with ThreadPoolExecutor(1) as thread:
            program = thread.submit(lowered.compile)
            yield
        self._accept(program.result())

    def with_new_curvature(self, carry: Carry) -> Carry:
        """Hands Levenberg-Marquardt its curvature."""
        state, sums = unreplicate(carry)
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), ~np.uint32(int(state.step)))
        inputs = self.normalize(self.feed.sample(CURVATURE_EXAMPLES))
        curvature = self._curvature(key, state.variables, inputs)
        optimizer_state = optax.tree.set(state.optimizer_state, curvature=curvature)
        state = dataclasses.replace(state, optimizer_state=optimizer_state)
        return self.devices.replicate((state, sums))

    def with_sums_cleared(self, carry: Carry) -> Carry:
        state, _ = carry
        return state, self.devices.replicate(_no_sums())

    def variables(self, carry: Carry) -> dict[str, Any]:
        """The variables to score, which with some optimisers are an average and not the latest."""
        state = unreplicate(carry[0])
        return state.variables | {"params": evaluation_weights(state.optimizer_state, state.params)}

    def mean_metrics(self, carry: Carry, steps: int) -> dict[str, float]:
        """The means over the steps since the sums were cleared. Waits for the devices."""
        return {name: float(total) / steps for name, total in unreplicate(carry[1]).items()}

    def _calls(self, seed: int, start: int, count: int) -> Iterator[Call]:
        return self.feed.calls(seed, start, count, MOST_STEPS_PER_CALL if self.loops else 1)

    def _shapes(self) -> Carry:
        state = self.first_state.eval_shape(np.uint32(0))
        optimizer_state = self._start_optimizer.eval_shape(state.params)
        return dataclasses.replace(state, optimizer_state=optimizer_state), _no_sums()

    def _accept(self, program: Any) -> None:
        """The call is compiled ahead of its first use, to learn whether it fits in memory."""
        memory = program.memory_analysis()
        check_memory(memory.argument_size_in_bytes + memory.temp_size_in_bytes, "A training step")
        self._has_compiled = True

    def _inputs(self, key: jax.Array, images: jax.Array) -> jax.Array:
        images = images.astype(jnp.float32)
        return self.normalize(self.augment(key, images) if self.augment else images)

    def _take_steps(self, carry: Carry, call: Call, rate: jax.Array) -> Carry:
        """One call, as a pure function on one device."""

        def step(number: Any, carry: Carry) -> Carry:
            (state, sums), batch = carry, call.indices[number]
            images = call.images[batch]
            if call.mirrored is not None:
                images = jnp.where(call.mirrored[number, :, None, None, None], images[:, :, ::-1], images)
            state, metrics = train_step(
                state,
                images,
                call.labels[batch],
                model=self.model,
                optimizer=self.optimizer_at(rate),
                loss=self.loss,
                augment=self._inputs,
                mix=self.mix,
                auxiliary_weight=self.recipe.auxiliary_weight,
                accumulate=self.recipe.accumulate,
                unroll=not self.loops,
            )
            return state, optax.tree.add(sums, metrics)

        return step(0, carry) if len(call.indices) == 1 else lax.fori_loop(0, call.steps, step, carry)

    def _take_steps_batched(self, carries: list[Carry], call: Call, rate: jax.Array) -> list[Carry]:
        def take(carry: Carry, indices: np.ndarray, mirrored: np.ndarray | None) -> Carry:
            return self._take_steps(carry, call._replace(indices=indices, mirrored=mirrored), rate)

        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *carries)
        stacked = jax.vmap(take)(stacked, call.indices, call.mirrored)
        return [jax.tree.map(lambda leaf, run=run: leaf[run], stacked) for run in range(len(carries))]
