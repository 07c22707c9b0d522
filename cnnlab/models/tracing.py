"""Runs any linen module on shapes alone, and records its layers and operations."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import jaxpr_as_fun

from cnnlab import layers, ops
from cnnlab.errors import UsageError
from cnnlab.models.calling import in_mode
from cnnlab.models.graph import LAYER_TAG, Operation, Value, operations_behind_first_output
from cnnlab.ops.windows import explicit_padding, output_size, pair


@dataclasses.dataclass
class LayerCall:
    """One call of a module. `density` is the share of its kernel that is neither cut nor masked out."""

    path: tuple[str, ...]
    kind: type[nn.Module]
    has_children: bool = False
    has_bias: bool = False
    density: Fraction = Fraction(1)


@dataclasses.dataclass(frozen=True)
class Trace:
    """What one image goes through on its way to the logits. `calls[0]` is the model itself.

    The output of call number i passes through an operation "name" that belongs to layer i.
    `parameters` has, for the path of each module, the number of its own trainable weights.
    """

    calls: list[LayerCall]
    parameters: dict[tuple[str, ...], int]
    image: Value
    operations: list[Operation]

    def has_weights(self, operation: Operation) -> bool:
        """Whether it is a convolution or a product with something that does not come from the image."""
        return self.multiply_adds(operation) > 0 and not all(each.from_image for each in operation.inputs)

    def multiply_adds(self, operation: Operation) -> int:
        """Those of a convolution or matrix product; 0 for anything else."""
        call = self.calls[operation.layer]
        # The convolution within a stock ConvLocal only cuts out patches.
        if operation.primitive == "conv_general_dilated" and not issubclass(call.kind, nn.ConvLocal):
            kernel = operation.inputs[1].shape
            features = kernel[operation.options["dimension_numbers"].rhs_spec[0]]
            terms = Fraction(math.prod(kernel), features * math.prod(operation.options["lhs_dilation"]))
        elif operation.primitive == "dot_general":
            (summed, _), _ = operation.options["dimension_numbers"]
            terms = Fraction(math.prod(operation.inputs[0].shape[axis] for axis in summed))
        else:
            return 0
        return round(terms * math.prod(operation.outputs[0].shape) * call.density)


def trace(model: nn.Module, image_shape: Sequence[int], train: bool = False) -> Trace:
    """Traces the model on one image of shape (height, width, channels)."""
    if len(image_shape) != 3 or min(image_shape) < 1:
        raise UsageError(f"An image shape is (height, width, channels), all positive, not {image_shape}.")
    return _trace(model, image_shape, train, from_data=None)


def _trace(model: nn.Module, image_shape: Sequence[int], train: bool, from_data: Any) -> Trace:
    """`from_data` has the shapes of the collection of that name, once a first trace has found one."""
    recorder = _Recorder()
    model, mode = in_mode(model, train)

    def run(seed: jax.Array, images: jax.Array) -> tuple[jax.Array, Any, Any]:
        with nn.intercept_methods(recorder), ops.only_native():
            key = jax.random.key(seed)
            if from_data is None:
                logits, variables = model.init_with_output(key, images, **mode)
            else:
                given = {"from_data": jax.tree.map(jnp.zeros_like, from_data)}
                logits, variables = model.apply(given, images, **mode, rngs=key, mutable=True)
        if not isinstance(logits, jax.Array):
            raise UsageError(
                f"{type(model).__name__} must return its logits alone, not a {type(logits).__name__}."
            )
        return logits, nn.unbox(variables), recorder.traced_masks

    images = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    jaxpr, (_, variables, masks) = jax.make_jaxpr(run, return_shape=True)(0, images)
    if from_data is None and "from_data" in variables:
        # `init` computes these from its images, which is no part of the way from an image to its logits.
        return _trace(model, image_shape, train, variables["from_data"])
    params = variables.get("params", {})
    if masks:  # Made with jax.numpy, so they have to be computed. The compiler drops all the rest.
        values = jax.jit(lambda: jaxpr_as_fun(jaxpr)(0, jnp.zeros(images.shape))[-len(masks) :])()
        for number, mask in zip(sorted(masks), values, strict=True):
            recorder.calls[number].density = _density(mask)
    image = Value(images.shape, from_image=True)
    operations = operations_behind_first_output(jaxpr.jaxpr, [Value((), from_image=False), image])
    return Trace(recorder.calls, _own_parameters(recorder.calls, params), image, operations)


class _Recorder:
    """A Flax interceptor that tags the operations and the output of each module call."""

    def __init__(self) -> None:
        self.calls: list[LayerCall] = []
        self.traced_masks: dict[int, jax.Array] = {}
        self._running: list[LayerCall] = []

    def __call__(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        for kind, name, plain in _PLAIN_FORMS:
            if isinstance(module, kind) and context.method_name == name:
                method = functools.partial(plain, module)
        if context.method_name != "__call__" or module.scope is None:
            return method(*args, **kwargs)
        if self._running and self._running[-1].path == module.path:  # Through super() or a lifted transform.
            return method(*args, **kwargs)

        number, call = len(self.calls), LayerCall(module.path, type(module))
        if isinstance(module, layers.Conv):
            # Tracing the random draws would take a third of the time. The module is Flax's own bound copy.
            object.__setattr__(module, "kernel_init", nn.initializers.zeros)
        if isinstance(module, layers.TableConv):
            channels = (*args, *kwargs.values())[0].shape[-1]
            call.density = Fraction(sum(map(len, module.table)), channels * module.features)
        elif isinstance(module, nn.Conv | nn.ConvLocal | nn.ConvTranspose) and module.mask is not None:
            if isinstance(module.mask, jax.core.Tracer):
                self.traced_masks[number] = module.mask
            else:
                call.density = _density(module.mask)
        if self._running:
            self._running[-1].has_children = True
        self.calls.append(call)
        self._running.append(call)
        with jax.named_scope(f"{LAYER_TAG}{number}"):
            output = jax.tree.map(_mark, method(*args, **kwargs))
        self._running.pop()
        call.has_bias = module.has_variable("params", "bias")
        return output


def _mark(output: Any) -> Any:
    return checkpoint_name(output, LAYER_TAG) if isinstance(output, jax.Array) else output


def _density(mask: Any) -> Fraction:
    return Fraction(int(np.count_nonzero(mask)), np.size(mask))


def _own_parameters(calls: list[LayerCall], params: Any) -> dict[tuple[str, ...], int]:
    """Gives each leaf to the innermost module on its path that was called."""
    by_path = {call.path: call for call in calls}
    sizes = dict.fromkeys(by_path, 0)
    for path, leaves in flatten_dict(params).items():
        call = next(by_path[path[:n]] for n in reversed(range(len(path))) if path[:n] in by_path)
        size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(leaves))
        masked = path[-1] == "kernel" and not issubclass(
            call.kind, layers.TableConv
        )  # It stores no cut links.
        sizes[call.path] += round(size * call.density) if masked else size
    return sizes


def _plain_conv(layer: layers.Conv, x: jax.Array, kernel: jax.Array) -> jax.Array:
    window, strides = pair(layer.kernel_size), pair(layer.strides)
    padding = explicit_padding(layer.padding, x.shape[1:3], window, strides)
    output_size(x.shape[1:3], window, strides, padding)
    if isinstance(layer, layers.LocalConv):
        kernel = kernel[0, 0]
    layout, groups = ("NHWC", "HWIO", "NHWC"), layer.feature_group_count
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, None, layout, groups)


def _plain_adaptive_pool(layer: layers.AdaptiveMeanPool, x: jax.Array) -> jax.Array:
    for axis in 1, 2:
        windows = [jax.lax.slice_in_dim(x, *window, axis=axis) for window in layer.windows(x.shape[axis])]
        x = jnp.concatenate([window.mean(axis, keepdims=True) for window in windows], axis)
    return x


# Methods are swapped for ones with the same shapes, links and reach, which trace fast and show the textbook's
# operation count whatever `ops` does to save multiplications. Their values are never computed.
_PLAIN_FORMS: tuple[tuple[type[nn.Module], str, Callable[..., jax.Array]], ...] = (
    (layers.Conv, "correlate", _plain_conv),
    (layers.Conv, "add_bias", lambda layer, y, bias: y + bias),
    (layers.AdaptiveMeanPool, "__call__", _plain_adaptive_pool),
    (layers.LocalResponseNorm, "__call__", lambda layer, x: x),
    (layers.RBF, "__call__", lambda layer, x: x @ jnp.ones((x.shape[-1], layer.features))),
)
