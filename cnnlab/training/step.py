"""The pure training step, from which the loop is built and which researchers can call themselves."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from flax.traverse_util import flatten_dict
from jax import lax

from cnnlab.devices import quick_to_compile
from cnnlab.layers.stock import adapt_stock_layers
from cnnlab.models.calling import in_mode, with_batch_axis
from cnnlab.ops import BATCH_AXIS, batch_is_split, fused, only_native
from cnnlab.training.losses import Loss, cross_entropy
from cnnlab.training.mixing import Mix, partners
from cnnlab.training.optimizers import update

Augment = Callable[[jax.Array, jax.Array], jax.Array]

TRANSIENT = ("auxiliary", "intermediates", "perturbations")
FROM_DATA = "from_data"


@struct.dataclass
class TrainState:
    """All that changes in training. The random numbers of a step follow from `key` and `step`.

    Attributes:
        step: how many updates have been made.
        key: the raw data of a random key.
        params: the weights that are trained.
        collections: the model's other variables, such as "batch_stats".
        optimizer_state: what optax keeps between steps.

    Example:
        >>> parts = {"model": nn.Dense(3), "optimizer": optax.sgd(0.1)}
        >>> inputs, labels = jnp.eye(3), jnp.arange(3)
        >>> state = create_state(jax.random.key(0), inputs, **parts)
        >>> list(state.variables)
        ['params']
    """

    step: jax.Array
    key: jax.Array
    params: Any
    collections: dict[str, Any]
    optimizer_state: optax.OptState

    @property
    def variables(self) -> dict[str, Any]:
        """What `model.apply` takes."""
        return {"params": self.params, **self.collections}


def create_state(
    key: jax.Array, images: jax.Array, *, model: nn.Module, optimizer: optax.GradientTransformation
) -> TrainState:
    """The state before the first step. `jax.jit` makes this faster.

    Args:
        key: sets the first weights, and the random numbers of all steps.
        images: a batch of inputs. Only its shape matters, but for a model that fits itself to it.
        model: any linen module from images to logits.
        optimizer: any optax transformation.

    Example:
        >>> parts = {"model": nn.Dense(3), "optimizer": optax.sgd(0.1)}
        >>> inputs, labels = jnp.eye(3), jnp.arange(3)
        >>> state = create_state(jax.random.key(0), inputs, **parts)
        >>> state.params["kernel"].shape
        (3, 3)
    """
    init_key, train_key = jax.random.split(key)
    model, mode = in_mode(model, train=True)
    with adapt_stock_layers(), only_native():  # Only the shapes of the outputs matter here.
        variables = model.init({"params": init_key, "dropout": train_key}, images, **mode)
    variables = nn.unbox(variables)  # Partitioning metadata means nothing under `pmap`.
    collections = {
        name: tree for name, tree in variables.items() if name != "params" and not _is_sown(name, tree)
    }
    params = variables["params"]
    return TrainState(
        jnp.int32(0), jax.random.key_data(train_key), params, collections, optimizer.init(params)
    )


def _is_sown(name: str, tree: Any) -> bool:
    """Whether a collection is written anew in each call, and so is no state. `sow` fills it with tuples."""
    return name in TRANSIENT or all(type(value) is tuple for value in flatten_dict(tree).values())


def first_state(model: nn.Module, input_shape: tuple[int, ...]) -> Any:
    """The compiled function from a seed to the state before the first step, without an optimiser's state."""

    def create(seed: jax.Array) -> TrainState:
        inputs = jnp.zeros((2, *input_shape), jnp.float32)
        return create_state(jax.random.key(seed), inputs, model=model, optimizer=optax.identity())

    return jax.jit(fused(create), compiler_options=quick_to_compile())


def fitted_to_data(model: nn.Module, inputs: np.ndarray | jax.Array) -> dict[str, Any]:
    """The collection "from_data", which a model fills from the inputs that `init` is given."""

    def collection(inputs: jax.Array) -> dict[str, Any]:
        state = create_state(jax.random.key(0), inputs, model=model, optimizer=optax.identity())
        return {FROM_DATA: state.collections[FROM_DATA]}

    return jax.device_get(jax.jit(collection)(inputs))


def variable_shapes(model: nn.Module, image_shape: tuple[int, ...]) -> dict[str, Any]:
    """The shapes and types of what `model.apply` takes. Nothing is computed."""
    return first_state(model, image_shape).eval_shape(np.uint32(0)).variables


def training_pass(
    model: nn.Module, variables: dict[str, Any], inputs: jax.Array, keys: jax.Array, step: jax.Array
) -> tuple[list[jax.Array], dict[str, Any]]:
    """The float32 logits, then those of any auxiliary heads; and the model's collections after the pass."""
    model, mode = in_mode(model, train=True)
    kept = [name for name in variables if name != "params"]
    rngs = {"dropout": keys[0], "params": keys[1]}  # Flax serves any other stream from "params".
    with adapt_stock_layers(step):
        logits, updated = model.apply(variables, inputs, **mode, rngs=rngs, mutable=[*kept, "auxiliary"])
    heads = [logits, *jax.tree.leaves(updated.get("auxiliary"))]
    return [with_batch_axis(head).astype(jnp.float32) for head in heads], {
        name: updated[name] for name in kept
    }


def _is_wrong(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return (logits.argmax(axis=-1) != labels).astype(jnp.float32)


def train_step(
    state: TrainState,
    images: jax.Array,
    labels: jax.Array,
    *,
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    loss: Loss = cross_entropy,
    augment: Augment | None = None,
    mix: Mix | None = None,
    auxiliary_weight: float = 0.3,
    accumulate: int = 1,
    unroll: bool = False,
) -> tuple[TrainState, dict[str, jax.Array]]:
    """One update, and the batch's mean `loss` and `error` (in percent), both without auxiliary heads.

    It works under `jax.jit`, and under `jax.pmap(..., axis_name="batch")`, where gradients and
    BatchNorm statistics cover all devices and each device draws its own random numbers.

    Args:
        state: what `create_state` or the step before gave.
        images, labels: a batch. Without `augment`, the images are the network's input.
        model, optimizer: those that the state was made for.
        loss: maps logits and labels to a number for each example.
        augment: maps a key and the images to the network's input.
        mix: such as `functools.partial(mixup, alpha=0.2)`. Loss and error then weigh both labels.
        auxiliary_weight: weighs the loss of each array that the model sows in "auxiliary".
        accumulate: splits the batch into so many parts, which pass through the network in turn.
        unroll: compiles those parts one after the other and not as a loop.

    Example:
        >>> parts = {"model": nn.Dense(3), "optimizer": optax.sgd(0.1)}
        >>> inputs, labels = jnp.eye(3), jnp.arange(3)
        >>> state = create_state(jax.random.key(0), inputs, **parts)
        >>> state, metrics = train_step(state, inputs, labels, **parts)
        >>> int(state.step), sorted(metrics)
        (1, ['error', 'loss'])
    """
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
    if batch_is_split():
        key = jax.random.fold_in(key, lax.axis_index(BATCH_AXIS))

    @functools.partial(jax.grad, has_aux=True)
    def gradient(params: Any, collections: Any, key: jax.Array, images: jax.Array, labels: jax.Array) -> Any:
        keys = jax.random.split(key, 3)
        inputs = augment(keys[0], images) if augment else images
        shares = None
        if mix:
            inputs, shares = mix(jax.random.fold_in(key, len(keys)), inputs)

        def mean_of(measure: Loss, logits: jax.Array) -> jax.Array:
            if shares is None:
                return measure(logits, labels).mean()
            return (
                shares * measure(logits, labels) + (1 - shares) * measure(logits, partners(labels))
            ).mean()

        variables = {"params": params, **collections}
        heads, collections = training_pass(model, variables, inputs, keys[1:], state.step)
        main, *auxiliary = (mean_of(loss, head) for head in heads)
        metrics = {"loss": main.astype(jnp.float32), "error": 100 * mean_of(_is_wrong, heads[0])}
        return main + auxiliary_weight * sum(auxiliary), (collections, metrics)

    if isinstance(state.step, jax.core.Tracer):  # Outside `jit`, the loss may look at its numbers.
        gradient = fused(gradient)

    def add_part(carry: Any, part: Any) -> Any:
        total, collections = carry
        gradients, (collections, metrics) = gradient(state.params, collections, *part)
        return (optax.tree.add_scale(total, 1 / accumulate, gradients), collections), metrics

    if accumulate == 1:
        gradients, (collections, metrics) = gradient(state.params, state.collections, key, images, labels)
    else:
        parts = [
            jax.random.split(key, accumulate),
            *(x.reshape(accumulate, -1, *x.shape[1:]) for x in (images, labels)),
        ]
        start = optax.tree.zeros_like(state.params), state.collections
        (gradients, collections), metrics = lax.scan(add_part, start, parts, unroll=unroll)
        metrics = jax.tree.map(jnp.mean, metrics)
    if batch_is_split():
        gradients, metrics = lax.pmean((gradients, metrics), BATCH_AXIS)
    updates, optimizer_state = update(
        optimizer, gradients, state.optimizer_state, state.params, metrics["loss"]
    )
    params = optax.apply_updates(state.params, updates)
    return TrainState(state.step + 1, state.key, params, collections, optimizer_state), metrics
