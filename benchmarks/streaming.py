"""Streaming from a folder: decoding speed beside a PyTorch DataLoader, and peak memory by folder size.

    python benchmarks/streaming.py --torch_python=PATH

PATH is a Python with torch and torchvision. The folders are hard links to 100 generated JPEGs, or to
copies of those under --photographs. Both loaders give batches of uint8 crops of 224x224 pixels, and every
measurement has a fresh process. This file uses argparse because it also runs under PATH, without absl.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BATCH_SIZE = 50
WARM_UP_BATCHES = 4


def cnnlab_batches(folder: str, crop: str, workers: int) -> Iterator[Any]:
    from cnnlab import data

    split, _ = data.load_test_split(folder, None, list("0123456789"))
    preprocessing = data.Preprocessing(224, 224, resize=256)
    return data.training_batches(split, preprocessing, BATCH_SIZE, seed=0, crop=crop, workers=workers)


def torch_batches(folder: str, crop: str, workers: int) -> Iterator[Any]:
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    steps = {
        "center": [transforms.Resize(256), transforms.CenterCrop(224)],
        "area": [transforms.RandomResizedCrop(224)],
    }[crop]
    images = datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.PILToTensor()]))
    return iter(DataLoader(images, BATCH_SIZE, shuffle=True, num_workers=workers))


def measure(library: str, folder: str, crop: str, workers: int, count: int) -> dict[str, float]:
    """Streams `count` images in this process. The speed leaves out start-up and the first batches."""
    batches = {"cnnlab": cnnlab_batches, "torch": torch_batches}[library](folder, crop, workers)
    for _ in range(WARM_UP_BATCHES):
        next(batches)
    start = time.perf_counter()
    timed = count // BATCH_SIZE - WARM_UP_BATCHES
    for _ in range(timed):
        next(batches)
    speed = timed * BATCH_SIZE / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Bytes on macOS, else KiB.
    return {"speed": speed, "mebibytes": peak / (2**20 if sys.platform == "darwin" else 2**10)}


def measure_apart(python: str, *arguments: Any) -> dict[str, float]:
    command = [python, __file__, "--measure", json.dumps(arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def make_originals(folder: Path, width: int, photographs: Path | None) -> list[Path]:
    if photographs:
        found = sorted(path for path in photographs.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        return [Path(shutil.copy(path, folder / f"{number}.jpg")) for number, path in enumerate(found[:100])]
    random = np.random.default_rng(0)
    for number in range(100):  # Enlarged noise, which compresses about as well as a photograph.
        small = Image.fromarray(random.integers(0, 256, (width // 8, width // 6, 3), np.uint8))
        small.resize((width, width * 3 // 4)).save(folder / f"{number}.jpg", quality=92)
    return sorted(folder.glob("*.jpg"))


def link_folder(originals: list[Path], count: int) -> str:
    folder = Path(tempfile.mkdtemp(dir=originals[0].parent))
    for number in range(count):
        link = folder / str(number % 10) / f"{number}.jpg"
        link.parent.mkdir(exist_ok=True)
        link.hardlink_to(originals[number % len(originals)])
    return str(folder)


def compare_speed(originals: list[Path], flags: argparse.Namespace) -> None:
    folder = link_folder(originals, flags.images)
    pythons = {"cnnlab": sys.executable, **({"torch": flags.torch_python} if flags.torch_python else {})}
    for crop in flags.crops:
        speeds: dict[str, list[float]] = {library: [] for library in pythons}
        for _ in range(flags.repeats):
            for library, python in pythons.items():
                result = measure_apart(python, library, folder, crop, flags.workers, flags.images)
                speeds[library].append(result["speed"])
        for library, runs in speeds.items():
            spread = f"{min(runs):.0f} to {max(runs):.0f}"
            print(
                f"{crop:6} crop, {library:6}: {statistics.median(runs):.0f} images/s ({spread})", flush=True
            )


def compare_memory(originals: list[Path], flags: argparse.Namespace) -> None:
    for count in 5_000, 50_000:
        folder = link_folder(originals, count)
        result = measure_apart(sys.executable, "cnnlab", folder, "area", flags.workers, count)
        print(f"one pass over {count:6,} photographs: peak memory {result['mebibytes']:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--torch_python", help="without it, cnnlab is measured alone")
    parser.add_argument("--parts", nargs="+", choices=["speed", "memory"], default=["speed", "memory"])
    parser.add_argument("--crops", nargs="+", choices=["area", "center"], default=["area", "center"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--images", type=int, default=2000, help="per measurement of speed")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--width", type=int, default=500, help="of the generated 4:3 JPEGs")
    parser.add_argument("--photographs", type=Path, help="a folder of JPEGs to use instead")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.measure:
        print(json.dumps(measure(*json.loads(flags.measure))))
        return
    with tempfile.TemporaryDirectory() as scratch:
        originals = make_originals(Path(scratch), flags.width, flags.photographs)
        for part in flags.parts:
            {"speed": compare_speed, "memory": compare_memory}[part](originals, flags)


if __name__ == "__main__":
    main()
