"""Checks that pretrained weights give the same logits in cnnlab as in timm and torchvision.

    python benchmarks/parity.py --torch_python=PYTHON --images=a.jpg,b.jpg

Each side decodes and preprocesses the same files by itself. PYTHON is an interpreter with timm,
torchvision and safetensors; it runs this same file for the reference, and needs no cnnlab. A name with a
slash is a hub id; any other is a network of torchvision, or else of timm, with random weights. Exits with
1 on a mismatch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = 1e-3
MODELS = (
    "timm/resnet18.a1_in1k,timm/resnet50.a1_in1k,timm/vgg16.tv_in1k,timm/densenet121.tv_in1k,"
    "timm/resnext50_32x4d.a1h_in1k,alexnet,googlenet,vgg11_bn,seresnet50"
)


def random_network(name: str) -> Any:
    """Random weights that keep the signal alive, so that the logits depend on every layer and the image."""
    import timm
    import torch
    import torchvision

    torch.manual_seed(0)
    options = {"transform_input": True, "init_weights": False} if name == "googlenet" else {}
    make = torchvision.models.get_model if name in torchvision.models.list_models() else timm.create_model
    network = make(name, **options)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in layer.weight, layer.running_var:
                torch.nn.init.uniform_(tensor, 0.7, 1.3)
            for tensor in layer.bias, layer.running_mean:
                torch.nn.init.normal_(tensor, std=0.1)
    for path, tensor in network.named_parameters():
        if path.endswith("bn3.weight"):  # Or the sums of a ResNet's 16 blocks grow to logits in the hundreds.
            tensor.data *= 0.5
    return network


def write_reference(name: str, images: list[str], folder: Path) -> None:
    """Runs under PyTorch."""
    import safetensors.torch
    import timm
    import torch
    import torchvision
    from PIL import Image

    if "/" in name:
        network = timm.create_model(f"hf-hub:{name}", pretrained=True)
        transform = timm.data.create_transform(
            **timm.data.resolve_model_data_config(network, use_test_size=True)
        )
    else:
        network = random_network(name)
        transform = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()  # As for all of them.
        safetensors.torch.save_model(network, str(folder / "weights.safetensors"))
    with torch.no_grad():
        logits = network.eval()(torch.stack([transform(Image.open(path).convert("RGB")) for path in images]))
    ids = timm.data.ImageNetInfo().label_names()
    (folder / "reference.json").write_text(json.dumps({"logits": logits.tolist(), "ids": ids}))


def compare(name: str, images: list[str], torch_python: str) -> bool:
    import jax

    from cnnlab.inference.pretrained import load_pretrained

    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--models={name}", f"--images={','.join(images)}", f"--reference_folder={folder}"]
        subprocess.run([torch_python, __file__, *flags], check=True)
        reference = json.loads(Path(folder, "reference.json").read_text())
        classifier = load_pretrained(name if "/" in name else Path(folder, "weights.safetensors"))
    with jax.default_matmul_precision("highest"):  # A GPU would otherwise round its float32 inputs.
        logits = classifier.logits(np.stack([classifier.preprocessing.fit(path) for path in images]))
    difference = np.abs(logits - reference["logits"]).max()
    agrees = bool(difference <= TOLERANCE) and list(classifier.class_ids) == reference["ids"]
    print(
        f"| {name} | {np.abs(logits).max():.1f} | {difference:.1e} | {'yes' if agrees else 'NO'} |",
        flush=True,
    )
    return agrees


def main() -> None:
    # Not absl, which the PyTorch side may lack.
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("--images", required=True, help="image files, separated by commas")
    parser.add_argument("--models", default=MODELS)
    parser.add_argument("--reference_folder", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    images = flags.images.split(",")
    if flags.reference_folder:
        write_reference(flags.models, images, flags.reference_folder)
        return
    print(
        "| Weights | Largest logit | Largest difference | Logits and class order agree |\n|-|-|-|-|",
        flush=True,
    )
    results = [compare(name, images, flags.torch_python) for name in flags.models.split(",")]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
