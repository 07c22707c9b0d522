"""Weights as torchvision and timm name and lay them out, turned into the variables of our networks."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from cnnlab.errors import UsageError
from cnnlab.inference.packing import aligned_copy
from cnnlab.models import ResNet, SEResNet, describe
from cnnlab.models.googlenet import MODULES
from cnnlab.models.vgg import CONFIGURATIONS

Shapes = Mapping[str, tuple[int, ...]]

# The networks whose weights can be read, with the options that make them torchvision's.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "alexnet_torchvision": {},
    **{f"vgg{depth}{suffix}": {} for suffix in ("", "_bn") for depth in (11, 13, 16, 19)},
    "googlenet_torchvision": {"auxiliary": False},
    **{f"resnet{depth}": {"version": "v1.5"} for depth in (18, 34, 50, 101, 152)},
    "resnext50": {},
    **{f"densenet{depth}": {} for depth in (121, 161, 169, 201)},
    "se_resnet50": {"version": "v1.5"},
}
# Where torchvision or timm has another name for one of these.
OUR_NAMES = {
    "alexnet": "alexnet_torchvision",
    "googlenet": "googlenet_torchvision",
    "resnext50_32x4d": "resnext50",
    "seresnet50": "se_resnet50",
}
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def standard_names(names: Collection[str]) -> dict[str, str]:
    """From today's torchvision name of each tensor that inference needs to its name in the file."""
    standard = {}
    for name in names:
        plain = re.sub(r"^(module\.|_orig_mod\.)+", "", name)  # Left by DataParallel and torch.compile.
        plain = re.sub(r"(denselayer\d+\.(?:norm|conv))\.", r"\1", plain)  # The official DenseNet files.
        if not re.search(r"^aux[12]\.|\.num_batches_tracked$", plain):
            standard[plain] = name
    return standard


def recognise(shapes: Shapes) -> str | None:
    """The architecture with the most similar set of layers, so that a damaged file is still recognised."""
    present = {name.rpartition(".")[0] for name in shapes}

    def similarity(architecture: str) -> float:
        expected = set(layer_names(architecture, shapes).values())
        return len(expected & present) / len(expected | present)

    best = max(ARCHITECTURES, key=similarity)
    # A ResNeXt's layers have a ResNet's names, but its 3x3 kernels read fewer maps than they make.
    kernel = shapes.get("layer1.0.conv2.weight", ())
    if best == "resnet50" and len(kernel) == 4 and kernel[1] < kernel[0]:
        best = "resnext50"
    return best if similarity(best) > 0.5 else None


def layer_names(architecture: str, shapes: Shapes) -> dict[str, str]:
    """From the path of each of our layers to the file's name for it."""
    info = describe(architecture)
    if issubclass(info.network, ResNet):
        return _resnet(info.fields["blocks"], info.fields.get("bottleneck", False), info.network is SEResNet)
    if info.family == "densenet":
        return _densenet(info.fields["blocks"])
    if info.family == "googlenet":
        return _googlenet()
    if info.family == "alexnet":
        convolutions = {f"conv{i}": f"features.{index}" for i, index in enumerate((0, 3, 6, 8, 10), 1)}
        return convolutions | {"fc6": "classifier.1", "fc7": "classifier.4", "head": "classifier.6"}
    features = _vgg_features(info.fields["configuration"], "normalization" in info.fields)
    if any(name.startswith("pre_logits.") for name in shapes):
        return features | {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2", "head": "head.fc"}
    return features | {"fc6": "classifier.0", "fc7": "classifier.3", "head": "classifier.6"}


def convert(
    architecture: str,
    model: nn.Module,
    image_shape: tuple[int, int, int],
    shapes: Shapes,
    read: Callable[[str], np.ndarray],
) -> dict[str, Any]:
    """The model's variables as float32 NumPy arrays. Every tensor is checked before any is read."""
    images = jax.ShapeDtypeStruct((1, *image_shape), np.float32)
    targets = flatten_dict(jax.eval_shape(lambda x: model.init(jax.random.key(0), x), images))
    layers = layer_names(architecture, shapes)
    names = {path: f"{layers['/'.join(path[1:-1])]}.{_LEAVES[path[-1]]}" for path in targets}
    last_maps = [leaf.shape[-1] for _, leaf in sorted(targets.items()) if leaf.ndim == 4][-1]

    # Each weight, seen as a convolution's. fc6 covers the last maps, which PyTorch flattens channel first.
    kernels, expected = {}, {}
    for path, name in names.items():
        shape = targets[path].shape
        if len(shape) == 2:
            side = math.isqrt(shape[0] // last_maps) if path[1] == "fc6" else 1
            kernels[path] = shape[1], shape[0] // side**2, side, side
            is_stored_as_convolution = name.startswith("pre_logits.") or ".se." in name
            expected[name] = kernels[path] if is_stored_as_convolution else shape[::-1]
        elif len(shape) == 4:
            kernels[path] = expected[name] = shape[3], shape[2], shape[0], shape[1]
        else:
            expected[name] = shape
    _check(architecture, expected, shapes)

    variables = {}
    for path, name in names.items():
        tensor = read(name)
        if path in kernels:
            tensor = tensor.reshape(kernels[path]).transpose(2, 3, 1, 0)
        variables[path] = aligned_copy(tensor).reshape(targets[path].shape)
    return unflatten_dict(variables)


def _check(architecture: str, expected: Shapes, found: Shapes) -> None:
    faults = {
        "missing": [name for name in expected if name not in found],
        "extra": [name for name in found if name not in expected],
        "misshapen": [
            f"{name} is {list(found[name])}, not {list(shape)}"
            for name, shape in expected.items()
            if found.get(name, shape) != shape
        ],
    }
    lists = [
        f"{kind}: {', '.join(items[:3])}" + (f" and {len(items) - 3} more" if len(items) > 3 else "")
        for kind, items in faults.items()
        if items
    ]
    if lists:
        raise UsageError(
            f"The tensors do not fit {architecture}; {'; '.join(lists)}. "
            "Save the whole state_dict of an unchanged torchvision or timm network."
        )


def _resnet(blocks: tuple[int, ...], bottleneck: bool, has_gates: bool) -> dict[str, str]:
    names = {"conv1": "conv1", "conv1_norm": "bn1", "head": "fc"}
    for stage, count in enumerate(blocks, 1):
        for block in range(count):
            ours, theirs = f"conv{stage + 1}_{block + 1}", f"layer{stage}.{block}"
            for i in (1, 2, 3) if bottleneck else (1, 2):
                names |= {f"{ours}/conv{i}": f"{theirs}.conv{i}", f"{ours}/conv{i}_norm": f"{theirs}.bn{i}"}
            if has_gates:
                names |= {f"{ours}/se/{layer}": f"{theirs}.se.{layer}" for layer in ("fc1", "fc2")}
            if block == 0 and (stage > 1 or bottleneck):
                names[f"{ours}/projection"] = f"{theirs}.downsample.0"
                names[f"{ours}/projection_norm"] = f"{theirs}.downsample.1"
    return names


def _densenet(blocks: tuple[int, ...]) -> dict[str, str]:
    names = {"conv1": "conv0", "conv1_norm": "norm0", "norm": "norm5"}
    for block, count in enumerate(blocks, 1):
        for layer in range(1, count + 1):
            for part in "norm1", "conv1", "norm2", "conv2":
                names[f"block{block}/layer{layer}/{part}"] = f"denseblock{block}.denselayer{layer}.{part}"
        if block < len(blocks):
            names |= {f"transition{block}/{part}": f"transition{block}.{part}" for part in ("norm", "conv")}
    return {ours: f"features.{theirs}" for ours, theirs in names.items()} | {"head": "classifier"}


def _googlenet() -> dict[str, str]:
    units = {"conv1": "conv1", "reduce2": "conv2", "conv2": "conv3"}
    branches = {
        "conv1": "1",
        "reduce3": "2.0",
        "conv3": "2.1",
        "reduce5": "3.0",
        "conv5": "3.1",
        "projection": "4.1",
    }
    for label in MODULES:
        units |= {f"inception_{label}/{ours}": f"inception{label}.branch{n}" for ours, n in branches.items()}
    names = {"head": "fc"}
    for ours, theirs in units.items():
        names |= {ours: f"{theirs}.conv", f"{ours}_norm": f"{theirs}.bn"}
    return names


def _vgg_features(configuration: str, batch_norm: bool) -> dict[str, str]:
    """PyTorch numbers the layers in one sequence, activations and pools included."""
    names, index = {}, 0
    for stage, sizes in enumerate(CONFIGURATIONS[configuration], 1):
        for i in range(1, len(sizes) + 1):
            names[f"conv{stage}_{i}"] = f"features.{index}"
            if batch_norm:
                names[f"conv{stage}_{i}_norm"] = f"features.{index + 1}"
            index += 3 if batch_norm else 2
        index += 1
    return names
