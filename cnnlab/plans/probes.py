"""Small computations on fixed numbers that stand for a model, an optimiser, a loss or an augmentation.

They use the plain `lax` operations and float32 wherever the code allows, so neither cnnlab's kernels nor
the hardware bear on more than their rounding.
"""

import contextlib
import dataclasses
import functools
import hashlib
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import Literal

from cnnlab import ops
from cnnlab.devices import is_key, quick_to_compile
from cnnlab.inference import predict_logits
from cnnlab.models.softmax import WithoutSoftmax
from cnnlab.training.losses import Loss
from cnnlab.training.optimizers import update
from cnnlab.training.step import Augment, training_pass

SEED = np.uint32(0)
PROJECTIONS = 6
# The least relative change that counts. One ReLU that rounding switches moves a gradient by about 1e-3.
TOLERANCE, GRADIENT_TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-4, 1e-2, 5e-2
NUDGE, NOISE_MARGIN = 1e-6, 20
OPTIMIZER_STEPS = 12

# NumPy keeps this stream frozen. The length is prime, so the numbers do not repeat with any layer's shape.
_NUMBERS = np.random.RandomState(0).uniform(-1, 1, 10_007).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Probe:
    """A function that returns named groups of arrays, and the shapes of its arguments.

    Attributes:
        compiled: a compiled function that training uses too. It is then what is traced and run, on the
            seed, and `function` makes the groups from its result.
    """

    function: Any
    shapes: tuple[Any, ...]
    compiled: Any = None

    @functools.cached_property
    def _traced(self) -> Any:
        if self.compiled:
            return self.compiled.trace(SEED)
        with _plainly():
            return jax.jit(self.function).trace(*self.shapes)

    @functools.cached_property
    def _program(self) -> Future[Any]:
        """It is traced on this thread, under the caller's settings, and then compiled on another."""
        with _plainly():
            lowered = self._traced.lower()
        thread = ThreadPoolExecutor(1)
        program = thread.submit(lowered.compile, quick_to_compile())
        thread.shutdown(wait=False)
        return program

    def start_compiling(self) -> None:
        """Lets `measurements` find the program ready, while the caller does other work."""
        if not self.compiled:
            _ = self._program

    @functools.cached_property
    def _text(self) -> str:
        return re.sub(r"0x[0-9a-f]+| at \S+:\d+|name=\S+", "", str(self._traced.jaxpr))

    @functools.cached_property
    def trace_hash(self) -> str:
        """A hash of the operations and constants. It changes with the versions of the libraries."""
        digest = hashlib.sha256(self._text.encode())
        for constant in _constants(self._traced.jaxpr):
            digest.update(
                np.asarray(jax.random.key_data(constant) if _is_key(constant) else constant).tobytes()
            )
        if re.search(r"\b(pure|io)_callback\[", self._text):  # What Python does in there is in no trace.
            digest.update(repr(self.measurements).encode())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def measurements(self) -> dict[str, dict[str, Any]]:
        """For each group a few `numbers`, and the relative `tolerance` within which they are the same.

        The probe runs twice, the second time on nudged inputs, to see how far it magnifies rounding.
        """
        if self.compiled:
            first = nudged = self.function(self.compiled(SEED))
        else:
            run = self._program.result()
            first, nudged = (run(*_fill(self.shapes, nudge)) for nudge in (0, NUDGE))
        found = {}
        for group in first:
            numbers = _project(first[group])
            floor = GRADIENT_TOLERANCE if group == "gradient" else TOLERANCE
            if re.search(r"\bb?f16\[", self._text):
                floor = HALF_PRECISION_TOLERANCE
            noise = distance(numbers, _project(nudged[group]))
            found[group] = {"numbers": numbers, "tolerance": min(1.0, max(floor, NOISE_MARGIN * noise))}
        return found


def distance(stored: Sequence[float] | None, new: Sequence[float] | None) -> float:
    """The relative distance of two lists of numbers. None stands for numbers that were not finite."""
    if stored is None or new is None or len(stored) != len(new):
        return 0.0 if stored == new else math.inf
    return math.dist(stored, new) / max(math.hypot(*stored), 1e-30)


def of_evaluation(model: nn.Module, variables: Any, image_shape: tuple[int, ...]) -> Probe:
    model = _in_float32(model)

    def evaluate(variables: Any, images: jax.Array) -> dict[str, Any]:
        logits = predict_logits(model, variables, _faint_and_strong(images))
        return {"faint": logits[0], "strong": logits[1]}

    return Probe(evaluate, (variables, _floats(2, *image_shape)))


def of_training(model: nn.Module, variables: Any, image_shape: tuple[int, ...]) -> Probe:
    model = _in_float32(model)

    def train(variables: Any, images: jax.Array) -> dict[str, Any]:
        def forward(params: Any) -> tuple[jax.Array, Any]:
            keys, step = jax.random.split(_key()), jnp.int32(10_000)
            heads, kept = training_pass(model, variables | {"params": params}, images, keys, step)
            return jnp.sum(jnp.stack([jnp.vdot(head, _pattern(head.shape, 1)) for head in heads])), (
                heads,
                kept,
            )

        gradient, (heads, kept) = jax.grad(forward, has_aux=True)(variables["params"])
        return {"outputs": heads, "statistics": kept, "gradient": gradient}

    return Probe(train, (variables, _floats(4, *image_shape)))


def of_start(first_state: Any) -> Probe:
    def by_rank(state: Any) -> dict[str, Any]:
        leaves = jax.tree.leaves(state.variables)
        return {f"{rank} axes": [x for x in leaves if x.ndim == rank] for rank in {x.ndim for x in leaves}}

    return Probe(by_rank, (), first_state)


def of_optimizer(optimizer: optax.GradientTransformation, params: Any, steps: int) -> Probe:
    """Updates at steps all along the run, from small, usual and large gradients. `params` may be None."""
    places = np.linspace(0, steps - 1, OPTIMIZER_STEPS).astype(np.int32)
    sizes = np.resize(np.float32([1e-7, 1e-2, 30]), OPTIMIZER_STEPS)

    def optimize(params: Any) -> dict[str, Any]:
        def step(state: Any, inputs: Any) -> tuple[Any, jax.Array]:
            def at_place(path: Any, leaf: jax.Array) -> jax.Array:
                return (
                    jnp.full_like(leaf, place) if path[-1:] == (jax.tree_util.GetAttrKey("count"),) else leaf
                )

            place, size, number = inputs
            gradients = jax.tree.map(
                lambda weight: (size * jnp.sin(9 * weight + number)).astype(weight.dtype), params
            )
            updates, state = update(
                optimizer, gradients, jax.tree.map_with_path(at_place, state), params, size
            )
            return state, jnp.stack([jnp.abs(leaf).mean() for leaf in jax.tree.leaves(updates)])

        numbers = jnp.arange(OPTIMIZER_STEPS, dtype=jnp.float32)
        _, moves = jax.lax.scan(step, optimizer.init(params), (places, sizes, numbers))
        return {f"step {number}": move for number, move in enumerate(moves)}

    return Probe(optimize, (params or {"kernel": _floats(8, 8), "bias": _floats(8)},))


def of_loss(loss: Loss, classes: int) -> Probe:
    """Every class is a label once, since a loss may weigh them."""
    count = min(max(classes, 16), 2048)

    def measure(logits: jax.Array) -> dict[str, Any]:
        labels = jnp.arange(count, dtype=jnp.int32) % classes
        losses, backward = jax.vjp(lambda logits: loss(4 * logits, labels), logits)
        return {"losses": losses, "slopes": backward(jnp.ones_like(losses))}

    return Probe(measure, (_floats(count, classes),))


def of_augment(augment: Augment, image_shape: tuple[int, ...]) -> Probe:
    def change(images: jax.Array) -> dict[str, Any]:
        return {"pixels": augment(_key(), 127.5 * (images + 1)) - 127.5}

    return Probe(change, (_floats(16, *image_shape),))


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    with ops.only_native(), jax.default_matmul_precision("highest"), jax.threefry_partitionable(True):
        yield


def _in_float32(model: nn.Module) -> nn.Module:
    if isinstance(model, WithoutSoftmax):
        network = _in_float32(model.network())
        return model.clone(network=lambda: network)
    return model.clone(dtype=jnp.float32) if "dtype" in model.__dataclass_fields__ else model


def _key() -> jax.Array:
    return jax.random.key(SEED, impl="threefry2x32")


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and is_key(value)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _faint_and_strong(images: jax.Array) -> jax.Array:
    """So that both the curved and the clipped part of an activation are reached."""
    return images * np.float32([1, 10]).reshape(2, 1, 1, 1)


def _pattern(shape: Sequence[int], start: int) -> np.ndarray:
    return np.resize(np.roll(_NUMBERS, start % len(_NUMBERS)), shape)


def _fill(shapes: tuple[Any, ...], nudge: float) -> Any:
    """Arguments of these shapes: bare arrays from -1 to 1, and named variables of a size that suits them."""

    def fill(path: Any, leaf: Any) -> Any:
        if _is_key(leaf):
            return jax.random.split(_key(), leaf.shape)
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return np.zeros(leaf.shape, leaf.dtype)
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        values = _pattern(leaf.shape, zlib.crc32(name.encode()))
        if len(path) > 1 and leaf.ndim > 1:
            values = values * np.float32(math.sqrt(6 / max(1, math.prod(leaf.shape[:-1]))))
        elif len(path) > 1:
            values = values / 4 if name.endswith(("bias", "mean")) else 1 + values / 4
        return (values * (1 + nudge * _pattern(leaf.shape, 7)) if nudge else values).astype(leaf.dtype)

    return jax.tree.map_with_path(fill, shapes)


def _project(group: Any) -> list[float] | None:
    """A few sums of all the group's numbers, each with fixed weights of its own."""
    sums = np.zeros(PROJECTIONS)
    for number, leaf in enumerate(jax.tree.leaves(group)):
        values = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf).ravel()
        with np.errstate(all="ignore"):
            rows = np.pad(values, (0, -len(values) % 1009)).reshape(-1, 1009)
            folded = rows.sum(axis=0, dtype=np.float64)
            sums += _pattern((PROJECTIONS, 1009), 31 * number) @ folded
    return [float(f"{value:.8g}") for value in sums] if np.isfinite(sums).all() else None


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays of a trace, which its text leaves out. An inner `jit` or loop has its own."""
    yield from getattr(traced, "consts", ())
    for equation in getattr(traced, "eqns", ()):
        yield from (x.val for x in equation.invars if isinstance(x, Literal) and np.ndim(x.val))
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from _constants(inner)
