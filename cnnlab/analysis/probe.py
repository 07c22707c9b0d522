"""One image's way through any linen module, and a gradient's way back.

A *signal* is an array that enters or leaves a layer. The output of "c1" is called "c1". An activation
function is not a layer, so its result is known as, say, "input of s2". What happens inside `nn.remat`,
`nn.scan` or another lifted transform cannot be seen, only what the layers around it give and take.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from cnnlab.errors import UsageError
from cnnlab.inference import Classifier
from cnnlab.models.parts import Network

SAME_PROBABILITY = 0.01  # A softmax in bfloat16 is about that exact.


@dataclasses.dataclass(frozen=True, eq=False)
class Signal:
    """An array of one image, without the batch axis, and the gradient with respect to it.

    Attributes:
        path: the layer that it enters or leaves.
        is_learned: whether a layer with parameters has run before it.
        reads: for the output of a layer that has a "kernel", the name of that layer's input.
    """

    name: str
    path: tuple[str, ...]
    is_input: bool
    is_learned: bool
    reads: str | None
    value: np.ndarray = dataclasses.field(repr=False)
    gradient: np.ndarray = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    """`pixel_gradient` is per grey level of the 0-255 image. `signals` are in the order of computation."""

    logits: np.ndarray
    target: int
    pixel_gradient: np.ndarray
    signals: Mapping[str, Signal]


def probe(classifier: Classifier, pixels: np.ndarray, target: int | None = None, loss: bool = False) -> Pass:
    """Runs one image forward and back, in evaluation mode.

    A class's score is its logit, where a layer with a kernel gives the logits. Other logits, such as the
    negated distances of LeNet-5, can share a large term that moves no probability and would swamp the
    gradient. There the score is the logit less the mean of all logits.

    Args:
        pixels: 0-255, [height, width, channels] at the network's size, as `preprocessing.fit` gives them.
        target: a class index; by default the predicted class.
        loss: whether to differentiate the target's cross-entropy, in place of its score.
    """
    shape, classes = classifier.preprocessing.shape, len(classifier.class_names)
    if np.shape(pixels) != shape:
        raise UsageError(
            f"Expected the pixels of one image, of shape {shape}, not {np.shape(pixels)}. "
            "classifier.preprocessing.fit(picture) makes them."
        )
    if target is not None and target not in range(classes):
        raise UsageError(f"The target must be a class index from 0 to {classes - 1}, not {target!r}.")
    run, places = _compile(classifier)
    arguments = np.asarray(pixels, np.float32), np.int32(-1 if target is None else target), np.bool_(loss)
    logits, chosen, pixel_gradient, values, gradients = jax.device_get(run(*arguments))
    signals = {
        name: Signal(name, *place, *(np.asarray(tree[name][0], np.float32) for tree in (values, gradients)))
        for name, place in places.items()
    }
    return Pass(logits, int(chosen), pixel_gradient, signals)


_Place = tuple[tuple[str, ...], bool, bool, str | None]


@functools.lru_cache(maxsize=1)  # All explanations of a classifier share one compiled program.
def _compile(classifier: Classifier) -> tuple[Callable[..., Any], dict[str, _Place]]:
    if isinstance(classifier.model, Network) and getattr(classifier.model, "remat", False):
        classifier = dataclasses.replace(classifier, model=classifier.model.clone(remat=False))
    places: dict[str, _Place] = {}

    def forward(variables: Any, pixels: jax.Array, nudges: Mapping[str, jax.Array]) -> tuple[Any, Any]:
        taps = _Taps(nudges, places)
        with nn.intercept_methods(taps):
            logits = classifier.apply(variables, pixels[None])[0]
        scores = logits - logits.mean()
        linear = [value for name, value in taps.values.items() if places[name][-1] is not None]
        if linear and linear[-1].size == logits.size:
            head = classifier.adjust(linear[-1].ravel().astype(logits.dtype))
            is_head = jnp.allclose(jax.nn.softmax(head), jax.nn.softmax(logits), atol=SAME_PROBABILITY)
            scores = jnp.where(is_head, head, scores)
        return scores, (logits, taps.values)

    pixels = jax.ShapeDtypeStruct(classifier.preprocessing.shape, jnp.float32)
    _, (_, shapes) = jax.eval_shape(forward, classifier.variables, pixels, {})

    def there_and_back(variables: Any, pixels: jax.Array, target: jax.Array, loss: jax.Array) -> Any:
        # The gradient with respect to a zero that is added to a signal is that with respect to the signal.
        zeros = jax.tree.map(jnp.zeros_like, shapes)
        _, back, (logits, values) = jax.vjp(
            functools.partial(forward, variables), pixels, zeros, has_aux=True
        )
        target = jnp.where(target < 0, logits.argmax(), target)
        one_hot = jax.nn.one_hot(target, len(logits))
        pixel_gradient, gradients = back(jnp.where(loss, jax.nn.softmax(logits) - one_hot, one_hot))
        return logits, target, pixel_gradient, values, gradients

    return functools.partial(jax.jit(there_and_back), jax.device_put(classifier.variables)), places


class _Taps:
    """A Flax interceptor that records the signals, and adds its nudge to each."""

    def __init__(self, nudges: Mapping[str, jax.Array], places: dict[str, _Place]) -> None:
        self.values: dict[str, jax.Array] = {}
        self._nudges, self._places = nudges, places
        self._has_learned = False
        self._level = get_opaque_trace_state()
        self._running: list[tuple[str, ...]] = []
        self._calls: dict[tuple[str, ...], int] = {}

    def __call__(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        is_layer = context.method_name == "__call__" and layer.scope is not None and layer.path
        if not is_layer or isinstance(layer, nn.Dropout) or layer.path in self._running:
            return call(*args, **kwargs)
        if get_opaque_trace_state() != self._level:  # Inside a lifted transform.
            self._has_learned |= bool(layer.variables.get("params"))
            return call(*args, **kwargs)

        count = self._calls[layer.path] = self._calls.get(layer.path, 0) + 1
        name = "/".join(layer.path) + (f" (call {count})" if count > 1 else "")
        source = None
        if args and _is_signal(args[0]):
            source = next((known for known, value in reversed(self.values.items()) if value is args[0]), None)
            if source is None:
                source = f"input of {name}"
                args = (self._tap(source, args[0], (layer.path, True, self._has_learned, None)), *args[1:])
        self._running.append(layer.path)
        output = call(*args, **kwargs)
        self._running.pop()
        self._has_learned |= bool(layer.variables.get("params"))
        reads = (
            source if any(layer.has_variable(kind, "kernel") for kind in ("params", "from_data")) else None
        )
        place = layer.path, False, self._has_learned, reads
        return self._tap(name, output, place) if _is_signal(output) else output

    def _tap(self, name: str, value: jax.Array, place: _Place) -> jax.Array:
        self.values[name], self._places[name] = value + self._nudges.get(name, 0), place
        return self.values[name]


def _is_signal(value: Any) -> bool:
    is_batch = isinstance(value, jax.Array) and value.ndim > 1 and len(value) == 1
    return is_batch and jnp.issubdtype(value.dtype, jnp.floating)
