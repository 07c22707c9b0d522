"""Several seeds of a small network at once, since one alone cannot fill the machine.

An accelerator takes them as one batched program. A CPU runs the program of one seed on several threads.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from cnnlab.training.feeds import Call, ResidentFeed
from cnnlab.training.trainer import Carry, Trainer

MOST_AT_ONCE = 8
# The multiply-adds of one forward pass on one device, up to which seeds gain from each other's company.
MOST_WORK_ON_THREADS = 2e8
MOST_WORK_BATCHED = 1e10


def are_batched() -> bool:
    return jax.default_backend() != "cpu"


def seeds_at_once(trainer: Trainer, multiply_adds: int) -> int:
    """How many seeds to train together, given the multiply-adds for one image."""
    work = multiply_adds * trainer.recipe.batch_size / trainer.devices.count
    if are_batched():
        gains = work <= MOST_WORK_BATCHED
    else:  # Threads could enter the devices' collective operations in different orders.
        gains = work <= MOST_WORK_ON_THREADS and trainer.devices.count == 1
    return MOST_AT_ONCE if gains and isinstance(trainer.feed, ResidentFeed) else 1


class Together:
    """`Trainer.advance` for runs that stand at the same step."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._call = trainer.devices.map(self._take_steps, donate=0)

    def advance(self, carries: list[Carry], seeds: Sequence[int], start: int, count: int) -> list[Carry]:
        trainer = self._trainer
        alone = functools.partial(trainer.advance, start=start, count=count)
        if len(seeds) == 1:
            return [alone(carries[0], seeds[0])]
        if are_batched():
            for calls in zip(*(trainer.calls(seed, start, count) for seed in seeds), strict=True):
                indices = np.stack([call.indices for call in calls], axis=1)
                carries = self._call(carries, calls[0]._replace(indices=indices))
            return carries
        if not trainer.has_compiled:  # Or each thread would compile for itself.
            return [alone(*run) for run in zip(carries, seeds, strict=True)]
        with ThreadPoolExecutor(len(seeds)) as threads:
            return list(threads.map(lambda *run: jax.block_until_ready(alone(*run)), carries, seeds))

    def _take_steps(self, carries: list[Carry], call: Call) -> list[Carry]:
        def take(carry: Carry, indices: np.ndarray) -> Carry:
            return self._trainer.take_steps(carry, call._replace(indices=indices))

        stacked = jax.vmap(take)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *carries), call.indices)
        return [jax.tree.map(lambda leaf, run=run: leaf[run], stacked) for run in range(len(carries))]
