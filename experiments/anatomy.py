"""What makes a network convolutional: local fields, shared weights, the activation, pooling and wiring.

python experiments/anatomy.py                    # 4,000 digits
python experiments/anatomy.py --dataset=mnist    # or cifar10
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from absl import flags

import cnnlab
from cnnlab import cli, files
from cnnlab.analysis import anatomy, explanations
from cnnlab.devices import default_dtype, describe_devices
from cnnlab.layers import Conv, LocalConv
from cnnlab.models.lenet import LENET5_TABLE
from cnnlab.report import figures, pictures

SHIFTS = range(-4, 5)

cli.define_data_flags(flags.FLAGS)
EPOCHS = flags.DEFINE_float("epochs", 3, "The training of each of the five small networks.")
WORKDIR = flags.DEFINE_string("workdir", None, "The folder to write. By default one under runs/.")


def show(header: Sequence[str], rows: Sequence[Sequence[Any]], caption: str) -> None:
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    print(f"\n{cnnlab.Grid(header, cells, caption)}")


def geometry(pixels: np.ndarray, folder: Path) -> None:
    rows, tiles = [], []
    for size, count, stride, padding in (3, 4, 1, 0), (9, 4, 1, 0), (3, 9, 1, 0), (3, 4, 2, 0), (3, 4, 1, 1):
        filters = np.random.default_rng(0).standard_normal((count, size, size, pixels.shape[2]))
        maps = anatomy.filter_responses(pixels, filters, stride, padding)
        rows.append([size, count, stride, padding, "x".join(map(str, maps.shape)), filters.size + count])
        tiles += pictures.feature_map_tiles({f"{size}x{size}, stride {stride}, pad {padding}": maps})
    header = "Kernel", "Filters", "Stride", "Padding", "Output", "Parameters"
    show(header, rows, "A side of n pixels becomes (n + 2 padding - kernel) // stride + 1.")
    pictures.gallery(tiles, "One image under random filters").savefig(folder / "geometry.png")


def sharing() -> None:
    layers = {
        "dense": nn.Sequential([lambda x: jax.lax.collapse(x, 1), nn.Dense(6 * 28 * 28)]),
        "local, unshared": LocalConv(6, 5, padding=0),
        "local, shared": Conv(6, 5, padding=0),
    }
    counted = {name: cnnlab.summarize(layer, (32, 32, 1))[-1] for name, layer in layers.items()}
    rows = [[name, layer.units, layer.parameters, layer.connections] for name, layer in counted.items()]
    caption = "Three ways to make LeNet-5's C1. Published, for the last: 156 and 122,304."
    show(("Layer", "Units", "Parameters", "Links"), rows, caption)


def wiring() -> None:
    matrix = anatomy.connection_matrix(LENET5_TABLE)
    rows = [[source, *np.where(links, "X", ".")] for source, links in enumerate(matrix)]
    caption = (
        f"LeNet-5: each map of C3 (column) reads some of S2 (rows), {matrix.sum()} kernels of {matrix.size}."
    )
    show(["", *map(str, range(matrix.shape[1]))], rows, caption)


def receptive_fields(classifier: cnnlab.Classifier, folder: Path) -> None:
    shape = 32, 32, classifier.preprocessing.channels
    computed = {layer.name: layer.receptive_field for layer in cnnlab.summarize(classifier.model, shape)}
    fields = anatomy.measured_receptive_fields(classifier.model, classifier.variables, shape)
    rows = [[name, computed[name], anatomy.extent(field)] for name, field in fields.items()]
    show(
        ("Layer", "Computed", "Measured"),
        rows,
        "Receptive fields, from the layers' sizes and from the gradient.",
    )
    tiles = [pictures.heat_tile(field, f"{name}: {anatomy.extent(field)}") for name, field in fields.items()]
    pictures.gallery(tiles, "The pixels that move a unit").savefig(folder / "receptive_fields.png")


def beside_sobel(classifier: cnnlab.Classifier, pixels: np.ndarray, folder: Path) -> None:
    tiles = []
    sobel = anatomy.SOBEL_FILTERS.repeat(pixels.shape[2], axis=-1)
    for name, filters in {"Sobel's": sobel, "learned": explanations.first_filters(classifier)}.items():
        tiles.append(pictures.filter_tile(filters, f"{name} filters"))
        tiles += pictures.feature_map_tiles({"their maps": anatomy.filter_responses(pixels, filters)})
    pictures.gallery(tiles, "Designed and learned filters", columns=2).savefig(folder / "filters.png")


def sparsity(classifiers: dict[str, cnnlab.Classifier], images: np.ndarray, folder: Path) -> None:
    rows, series = [], {}
    for name, classifier in classifiers.items():
        profile = explanations.depth_profile(classifier, images)
        layers, series[name] = profile.layers[1:], 100 * profile.near_zero[1:]  # The first reads the image.
        rows.append([name, f"{100 * profile.zero[1:].mean():.1f}", f"{series[name].mean():.1f}"])
    show(
        ("Activation", "Exactly zero %", "Near zero %"),
        rows,
        "The inputs of the later layers, as a mean over them.",
    )
    figure = figures.lines(series, layers, title="Inputs within 1% of zero", xlabel="Layer", ylabel="%")
    figure.savefig(folder / "sparsity.png")


def shifts(classifiers: dict[str, cnnlab.Classifier], test: cnnlab.data.Split, folder: Path) -> None:
    series = {name: 100 - anatomy.errors_under_shifts(one, test, SHIFTS) for name, one in classifiers.items()}
    rows = [[name, *(f"{accuracy:.1f}" for accuracy in accuracies)] for name, accuracies in series.items()]
    caption = (
        "Test accuracy in percent with images moved sideways; one seed. 'none' keeps every second pixel."
    )
    show(["Pooling", *(f"{shift:+d}" for shift in SHIFTS)], rows, caption)
    figure = figures.lines(
        series, SHIFTS, title="Pooling and shifts", xlabel="Shift in pixels", ylabel="Accuracy %"
    )
    figure.savefig(folder / "shifts.png")


def main() -> None:
    print(describe_devices(default_dtype()))
    data = cnnlab.load_dataset(flags.FLAGS.dataset, flags.FLAGS.data_dir, **cli.data_options(flags.FLAGS))
    folder = Path(WORKDIR.value or f"runs/anatomy-{data.name.replace(':', '_')}").expanduser()
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)

    def trained(**options: str) -> cnnlab.Classifier:
        # No shifts in training, so that any tolerance for them is the network's own.
        recipe = {"epochs": EPOCHS.value, "shift": 0, "validation_size": 0}
        return cnnlab.train("lenet5_modern", data, model_options=options, verbose=False, **recipe).classifier

    sharing()
    wiring()
    usual = trained()  # ReLU and max-pooling.
    images = usual.preprocessing.sample(data.test.spread(64))
    geometry(images[0], folder)
    receptive_fields(usual, folder)
    beside_sobel(usual, images[0], folder)
    sparsity(
        {"relu": usual} | {name: trained(activation=name) for name in ("softplus", "sigmoid")}, images, folder
    )
    shifts({"max": usual} | {name: trained(pooling=name) for name in ("mean", "none")}, data.test, folder)
    print(f"\nThe figures are in {folder}")


if __name__ == "__main__":
    cli.run(main)
