"""cnnlab as users run it, and the same network on stock Flax's operations.

The modes "cnnlab" and "import" differ in the allocator's settings alone. "seeds" trains several at once.
"stock" trains a ResNet-20 of stock layers. "flax" runs with cnnlab's kernels switched off.
"""

import functools
import math

import flax.linen as nn
import jax
import numpy as np
import optax
from serving import SEEDS, Case, Round, serve, timed
from stock_resnet import StockResNet20

import cnnlab
from cnnlab.cli.process import keep_freed_memory
from cnnlab.inference.packing import aligned_copy
from cnnlab.ops.kernels import host
from cnnlab.plans.fitting import create_loop
from cnnlab.plans.rows import plan_rows
from cnnlab.records import RunInMemory

MOST_DATA_BYTES = 150e6  # About the size of CIFAR.


def prepare(mode: str, case: Case) -> Round:
    if mode != "import":
        keep_freed_memory()
    if case.only_avx2:
        host.supported = lambda: (host.AVX2,)
    shape = case.size, case.size, 3
    count = max(min(case.batch * case.steps, int(MOST_DATA_BYTES / np.prod(shape))), case.batch, 10)
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    labels, names = np.arange(count, dtype=np.int32) % 10, [str(i) for i in range(case.classes)]
    data = cnnlab.Dataset.from_arrays(images, labels, 255 - images[:10], labels[:10], names)
    # The first step of a run is not timed. The optimiser is the peers'; all else is the default recipe.
    recipe = {"steps": case.steps + 1, "batch_size": case.batch, "validation_size": 0, "optimizer": "sgd"}
    recipe |= {"learning_rate": 1e-4, "weight_decay": 0, "clip_norm": 0}
    entry = cnnlab.Entry(case.name, defaults={"width": case.width, "dtype": case.dtype, **recipe})
    if mode == "stock":
        entry = cnnlab.Entry(StockResNet20(), defaults=recipe)
    rows, label, _ = plan_rows([entry], cnnlab.Entry("all"), data)
    [plan], batch = rows[label], slice(case.batch)
    if not case.trains:
        classifier = plan.classifier(random_variables(plan.model, images[:1]))
        return timed(lambda: classifier.logits(images[batch]), case.steps)
    if mode == "flax":
        return plain_steps(plan.model, images[batch] / np.float32(255), labels[batch], case.steps)

    loop, _ = create_loop(plan, verbose=False)

    def run() -> float:
        stores = {seed: RunInMemory() for seed in range(SEEDS if mode == "seeds" else 1)}
        return loop.run(stores, case.name, verbose=False)[0].clock.seconds_per_step

    run()
    return run


def random_variables(model: nn.Module, images: np.ndarray) -> dict:
    """As if from a file, so that no initialiser is compiled."""

    def draw(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key != "kernel":
            return np.ones(leaf.shape, np.float32)
        kernel = np.random.default_rng(0).standard_normal(leaf.shape, np.float32)
        kernel /= math.prod(leaf.shape[:-1]) ** 0.5
        return aligned_copy(kernel)

    return jax.tree.map_with_path(draw, jax.eval_shape(model.init, jax.random.key(0), images))


def plain_steps(model: nn.Module, images: np.ndarray, labels: np.ndarray, steps: int) -> Round:
    """A jitted step on a batch that is already on the device."""
    parts = {"model": model, "optimizer": optax.sgd(1e-4, 0.9)}
    state = [jax.jit(functools.partial(cnnlab.create_state, **parts))(jax.random.key(0), images)]
    train_step = jax.jit(functools.partial(cnnlab.train_step, **parts), donate_argnums=0)
    batch = jax.device_put((images, labels))
    return timed(
        lambda: state.append(train_step(state.pop(), *batch)[0]), steps, lambda: jax.block_until_ready(state)
    )


if __name__ == "__main__":
    serve(prepare, jax.__version__, lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"))
