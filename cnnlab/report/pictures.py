"""Images, weights and maps as captioned tiles. A page shows them as they are; `gallery` makes a figure."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from cnnlab.analysis.explanations import Morph
from cnnlab.analysis.mistakes import Mistakes
from cnnlab.report.canvas import blank, evenly, place, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_FILTERS, MOST_MAPS = 64, 16
MOSAIC_SIDE = 400
TILE_INCHES = 1.5


class Tile(NamedTuple):
    """A uint8 RGB picture and its caption."""

    pixels: np.ndarray
    caption: str

    def png(self) -> bytes:
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, "png")
        return file.getvalue()


def image_tile(pixels: np.ndarray, caption: str) -> Tile:
    """A 0-255 image with one channel or three. A fourth is left out."""
    return Tile(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)).astype(np.uint8), caption)


def weight_tile(weights: np.ndarray, caption: str) -> Tile:
    """Signed [height, width, channels]: one channel from blue through white to red, three around grey."""
    shares = 0.5 + _relative(weights[..., :3]) / 2
    return Tile(_colors(shares[..., 0], "RdBu_r") if weights.shape[-1] == 1 else _bytes(shares), caption)


def heat_tile(
    heat: np.ndarray, caption: str, under: np.ndarray | None = None, extent: tuple[int, int] | None = None
) -> Tile:
    """[height, width] from black for zero to yellow for the largest, stretched over the image `under` it.

    With an `extent`, as `explanations.map_extent` gives it, only over a box of that size in the middle.
    """
    if under is None:
        return Tile(_colors(_relative(heat), "inferno"), caption)
    height, width = extent or under.shape[:2]
    stretched = Image.new("F", under.shape[1::-1])
    corner = (stretched.width - width) // 2, (stretched.height - height) // 2
    stretched.paste(
        Image.fromarray(_relative(heat)).resize((width, height), Image.Resampling.BILINEAR), corner
    )
    return image_tile(0.6 * _colors(np.asarray(stretched), "inferno") + 0.4 * under[..., :3], caption)


def filter_tile(filters: np.ndarray, caption: str = "") -> Tile:
    """[filters, height, width, channels] side by side, each at its own scale."""
    shown = [weight_tile(weights, "").pixels for weights in filters[:MOST_FILTERS]]
    size = "x".join(map(str, filters.shape[1:]))
    return Tile(_mosaic(shown, ground=60), caption or f"{_some(len(shown), len(filters))} filters of {size}")


def feature_map_tiles(maps: Mapping[str, np.ndarray]) -> list[Tile]:
    """For each layer its most varied maps, from black for the lowest value among them to white."""
    tiles = []
    for name, layer in maps.items():
        chosen = np.sort(np.argsort(-layer.std(axis=(0, 1)), kind="stable")[:MOST_MAPS])
        shown = np.moveaxis(layer[..., chosen], -1, 0)
        caption = f"{name}\n{_some(len(shown), layer.shape[2])} maps of {layer.shape[0]}x{layer.shape[1]}"
        tiles.append(Tile(_mosaic(list(_colors(_relative(shown - shown.min()), "gray"))), caption))
    return tiles


def mistake_tiles(
    mistakes: Mistakes, images: Sequence[np.ndarray], class_names: Sequence[str], names: Sequence[str] = ()
) -> list[Tile]:
    """`images` are those at the mistakes' positions. Their `names`, if given, end the captions."""
    captions = [
        f"{class_names[label]}\nread as {class_names[read]} ({probability:.1%})"
        for _, label, read, probability in zip(*mistakes, strict=True)
    ]
    if names:
        captions = [f"{caption}\n{name}" for caption, name in zip(captions, names, strict=True)]
    return list(map(image_tile, images, captions, strict=True))


def morph_tiles(morph: Morph, class_names: Sequence[str], count: int = 4) -> list[Tile]:
    """The first image, the last, some between them, and the whole change."""
    tiles = []
    for step in evenly(len(morph.images), count):
        read = morph.probabilities[step].argmax()
        caption = f"step {step}\nread as {class_names[read]} ({morph.probabilities[step, read]:.0%})"
        tiles.append(image_tile(morph.images[step], caption))
    change = morph.images[-1].astype(int) - morph.images[0]
    return [*tiles, weight_tile(change, f"the change\nup to {np.abs(change).max()} of 255")]


def gallery(tiles: Sequence[Tile], title: str = "", columns: int = 5) -> Figure:
    """Tiles in rows, each over its caption."""
    columns = max(1, min(columns, len(tiles)))
    side = TILE_INCHES * max(1, 3 / columns)
    lines = max((len(tile.caption.splitlines()) for tile in tiles), default=0)
    across, down = side + 0.15, side + 0.15 + 0.17 * lines
    rows = math.ceil(len(tiles) / columns)
    figure = blank(columns * across + 0.15, rows * down + (0.45 if title else 0.15))
    figure.suptitle(plain(title, round(12 * columns * side)), y=1 - 0.1 / figure.get_figheight(), fontsize=11)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        axes = place(figure, 0.15 + column * across, (rows - row) * down - side, side, side)
        axes.imshow(tile.pixels, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_color("0.8")
        caption = "\n".join(plain(line, round(16 * side)) for line in tile.caption.splitlines())
        axes.set_xlabel(caption, fontsize=8.5)
    return figure


def _mosaic(pictures: Sequence[np.ndarray], ground: int = 255) -> np.ndarray:
    """Pictures of one size in a grid. Small ones are enlarged first, so that the gaps stay thin."""
    columns = math.ceil(math.sqrt(len(pictures)))
    zoom = max(1, MOSAIC_SIDE // (columns * pictures[0].shape[1]))
    height, width = (zoom * side for side in pictures[0].shape[:2])
    gap = max(2, width // 10)
    down, across = height + gap, width + gap
    sheet = np.full(
        (math.ceil(len(pictures) / columns) * down + gap, columns * across + gap, 3), ground, np.uint8
    )
    for number, picture in enumerate(pictures):
        top, left = gap + number // columns * down, gap + number % columns * across
        sheet[top : top + height, left : left + width] = picture.repeat(zoom, 0).repeat(zoom, 1)
    return sheet


def _relative(values: np.ndarray) -> np.ndarray:
    """As shares of the largest in size."""
    values = np.nan_to_num(values).astype(np.float32)
    return values / (np.abs(values).max() or 1)


def _colors(shares: np.ndarray, palette: str) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[palette](shares, bytes=True)[..., :3]


def _bytes(shares: np.ndarray) -> np.ndarray:
    return (255 * shares).round().astype(np.uint8)


def _some(shown: int, total: int) -> str:
    return f"{total:,}" if shown == total else f"{shown} of {total:,}"
