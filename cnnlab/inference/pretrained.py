"""Pretrained weights from the Hugging Face hub or a safetensors file, read without PyTorch."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import safetensors
from flax.typing import Dtype

from cnnlab.console import long_call
from cnnlab.data import Preprocessing
from cnnlab.errors import UsageError, check_choice
from cnnlab.inference import torch_layout
from cnnlab.inference.classifier import Classifier
from cnnlab.inference.imagenet_classes import imagenet_classes
from cnnlab.inference.torch_layout import ARCHITECTURES
from cnnlab.models import create_model

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
EXAMPLE_ID = "timm/resnet18.a1_in1k"
TORCHVISION = Preprocessing(
    224, 224, 3, 256, "bilinear", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), pixel_range="auto"
)
_PICKLE_ENDINGS = (".pth", ".pt", ".bin", ".ckpt")


def load_pretrained(
    source: str | os.PathLike,
    *,
    model: str | None = None,
    dtype: Dtype = jnp.float32,
    for_training: bool = False,
) -> Classifier:
    """The classifier of a hub id, a folder in timm's layout or a file; see `cnnlab.load_pretrained`."""
    weights = _find(source, model)
    head = weights.shapes.get(
        f"{torch_layout.layer_names(weights.architecture, weights.shapes)['head']}.weight"
    )
    num_classes = head[0] if head else 1000  # A missing head is named in the conversion.
    network = create_model(weights.architecture, num_classes, dtype=dtype, **_options(weights.architecture))
    preprocessing = _preprocessing(weights, for_training)
    with safetensors.safe_open(weights.path, "numpy") as file:
        variables = torch_layout.convert(
            weights.architecture,
            network,
            preprocessing.shape,
            weights.shapes,
            lambda name: file.get_tensor(weights.names[name]),
        )
    return Classifier(network, variables, preprocessing, *_classes(weights.config, num_classes))


def pretrained_architecture(
    source: str | os.PathLike, model: str | None = None
) -> tuple[str, dict[str, Any]]:
    """The name and options with which `create_model` builds these weights' network, for any `num_classes`."""
    architecture = _find(source, model).architecture
    return architecture, _options(architecture)


def _options(architecture: str) -> dict[str, Any]:
    return {"form": "paper", **ARCHITECTURES[architecture]}


@dataclasses.dataclass(frozen=True)
class _Weights:
    """`names` and `shapes` are by standard tensor name. `config` is timm's, flattened, or empty."""

    path: Path
    architecture: str
    names: dict[str, str]
    shapes: torch_layout.Shapes
    config: dict[str, Any]


def _find(source: str | os.PathLike, model: str | None) -> _Weights:
    if model is not None:
        model = _our_name(model)
    path, config = _locate(source)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("format") == "flax":
                raise UsageError(
                    f"{path} holds Flax variables, as `cnnlab export` writes them for other programs. "
                    "Give the run folder or the hub id that it came from."
                )
            names = torch_layout.standard_names(file.keys())
            shapes = {name: tuple(file.get_slice(stored).get_shape()) for name, stored in names.items()}
    except (safetensors.SafetensorError, OSError) as error:
        raise UsageError(
            f"{path} is not a whole safetensors file ({error}). Get or save it again."
        ) from error
    architecture = model or config.get("architecture") or torch_layout.recognise(shapes)
    if architecture is None:
        raise UsageError(
            f"The tensors of {path} are not those of an AlexNet, VGG, GoogLeNet, ResNet, ResNeXt, DenseNet "
            f"or SE-ResNet in the layout of torchvision or timm. "
            f"They start with: {', '.join(list(shapes)[:3]) or 'nothing'}."
        )
    return _Weights(path, architecture, names, shapes, config)


def _our_name(architecture: str) -> str:
    name = torch_layout.OUR_NAMES.get(architecture, architecture)
    check_choice("pretrained architecture", name, ARCHITECTURES)
    return name


def _locate(source: str | os.PathLike) -> tuple[Path, dict[str, Any]]:
    """The weights file and the config that goes with it."""
    path = Path(source).expanduser()
    if path.suffix.lower() in _PICKLE_ENDINGS:
        raise UsageError(
            f"{source} is a PyTorch pickle, and cnnlab reads safetensors. "
            'Convert it with safetensors.torch.save_model(network, "weights.safetensors").'
        )
    if path.is_dir():
        path /= WEIGHTS_FILE
    if path.is_file():
        config_path = path.with_name(CONFIG_FILE)
        has_config = path.name == WEIGHTS_FILE and config_path.is_file()
        return path, _read_config(config_path, source) if has_config else {}
    name = os.fspath(source)
    if path.suffix == ".safetensors" or name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise UsageError(
            f"There is no file {path}. Give a run folder, a weights file or a hub id such as {EXAMPLE_ID}."
        )
    config = _read_config(_download(name, CONFIG_FILE), source)  # Refuses other networks before the big file.
    return _download(name, WEIGHTS_FILE), config


@long_call()
def _download(repository: str, file: str) -> Path:
    """Asks the hub only for what its cache lacks, so a second use is quick and works offline."""
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, file)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # The errors of the hub client and of its HTTP library share no other base.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"Could not get {file} of {repository} from the Hugging Face hub: {cause}\n"
            f"Check the id (such as {EXAMPLE_ID}) and the connection, or give a run folder or a file."
        ) from error


def _read_config(path: Path, source: str | os.PathLike) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
        architecture = config["architecture"]
        # Older configs are flat. In newer ones, what stands outside `pretrained_cfg` wins.
        config = {**config.get("pretrained_cfg", {}), **config}
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"The {CONFIG_FILE} of {source} is not a timm model's. Use an id such as {EXAMPLE_ID}."
        ) from error
    config["architecture"] = _our_name(str(architecture))
    # These change what the same tensors compute, so no check of the tensors would notice them.
    for key, usual in ("model_args", {}), ("global_pool", "avg"), ("crop_mode", "center"):
        if config.get(key) not in (None, usual):
            raise UsageError(f"{source} sets {key} to {config[key]!r}, and cnnlab supports only {usual!r}.")
    return config


def _preprocessing(weights: _Weights, for_training: bool) -> Preprocessing:
    if not weights.config:
        if weights.architecture == "googlenet_torchvision":  # What its `transform_input` comes to.
            return dataclasses.replace(TORCHVISION, mean=(0.5,) * 3, std=(0.5,) * 3)
        return TORCHVISION
    config = weights.config
    size, fraction = config.get("input_size") or (3, 224, 224), config.get("crop_pct") or 0.875
    if not for_training:
        size, fraction = config.get("test_input_size") or size, config.get("test_crop_pct") or fraction
    channels, height, width = size
    return dataclasses.replace(
        TORCHVISION,
        height=height,
        width=width,
        channels=channels,
        resize=math.floor(max(height, width) / fraction),
        interpolation=config.get("interpolation", "bicubic"),
        mean=config.get("mean", TORCHVISION.mean),
        std=config.get("std", TORCHVISION.std),
    )


def _classes(config: dict[str, Any], count: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Names and ids: the config's, else ImageNet's for 1,000 classes, else numbers."""
    labels = config.get("label_names") or config.get("labels")
    if not labels:
        return imagenet_classes() if count == 1000 else (tuple(map(str, range(count))), ())
    if isinstance(labels, dict):
        labels = [labels.get(str(index), str(index)) for index in range(count)]
    if len(labels) != count:
        raise UsageError(
            f"{CONFIG_FILE} has {len(labels)} label_names, but the weights have {count} classes."
        )
    descriptions = config.get("label_descriptions") or {}
    return tuple(descriptions.get(label, label) for label in labels), tuple(labels) if descriptions else ()
