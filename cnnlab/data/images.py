"""Image files as people have them, read as upright pixels."""

import functools
import os
import struct
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from cnnlab.data.arrays import as_images
from cnnlab.data.ranges import PixelRange, to_bytes
from cnnlab.errors import UsageError

File = str | os.PathLike[str] | IO[bytes]

MAX_PIXELS = 150_000_000
MOST_WORKERS = 16
# The content decides the format. The list leaves out those that Pillow hands to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
# Pillow keeps the high byte of 16-bit colour. Read in the opposite byte order, a file gives the low one.
OPPOSITE_ORDER = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}


def open_image(file: File) -> ImageFile.ImageFile:
    """Reads the header of a file in one of `FORMATS`."""
    _register_heif()
    return Image.open(file, formats=FORMATS)


def read(file: File, name: str, min_side: int | None = None) -> Image.Image | np.ndarray:
    """The upright image: of mode L, RGB or RGBA if it has 8 bits, else an array of its own values.

    With `min_side`, a large JPEG may come at a half, a quarter or an eighth of its size, which is faster.
    """
    try:
        with open_image(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if min_side:
                image.draft(None, (min_side, min_side))
            if image.tile and _raw_mode(image.tile[0].args) in OPPOSITE_ORDER:
                return _deep_color(image, file)
            ImageOps.exif_transpose(image, in_place=True)
            return _plain(image)
    except Image.DecompressionBombError:
        raise UsageError(
            f"{name} has more than {MAX_PIXELS:,} pixels, which is the limit. Shrink it."
        ) from None
    except UnidentifiedImageError:
        raise UsageError(
            f"{name} is damaged, or is in none of the formats {', '.join(FORMATS)}. Convert or remove it."
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot open {name}: {error.strerror}.") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error) as error:
        cause = str(error).strip()
        raise UsageError(f"{name} is cut off or damaged ({cause}). Replace or remove it.") from None


def default_workers() -> int:
    """How many threads decode images."""
    return min(os.process_cpu_count() or 1, MOST_WORKERS)


def eight_bit(image: Image.Image | np.ndarray, name: str, pixel_range: PixelRange) -> Image.Image:
    """What `read` gave, in mode L, RGB or RGBA."""
    if isinstance(image, Image.Image):
        return image
    return Image.fromarray(to_bytes(image, pixel_range, name, in_file=True))


def as_picture(item: Any, pixel_range: PixelRange = "auto") -> Image.Image:
    """A path, PIL image or array as an upright image of mode L, RGB or RGBA."""
    if isinstance(item, str | os.PathLike):
        return eight_bit(read(item, str(item)), str(item), pixel_range)
    if isinstance(item, Image.Image):
        return eight_bit(_plain(ImageOps.exif_transpose(item)), "the picture", pixel_range)
    pixels = to_bytes(as_images([item], "The pictures")[0], pixel_range, "the picture")
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def flatten(picture: Image.Image, mode: str, background: str = "white") -> Image.Image:
    """The picture in mode L or RGB, laid over a plain background."""
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, background), picture)
    return picture if picture.mode == mode else picture.convert(mode)


@functools.cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener()


def _plain(image: Image.Image) -> Image.Image | np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion would clip them at 255.
        values = np.asarray(image)
        if image.format == "PPM" and image.mode == "I":  # Pillow has scaled them to 16 bits.
            values = values.astype(np.uint16)
        if "transparency" not in image.info:
            return values
        grey = to_bytes(values, (0, 65535), "the picture")
        alpha = np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)
        return Image.fromarray(np.dstack([grey, grey, grey, alpha]))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _raw_mode(arguments: Any) -> Any:
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _deep_color(image: Image.Image, file: File) -> Image.Image | np.ndarray:
    """Both bytes of a 16-bit RGB file."""
    high = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        return _plain(high)
    with open_image(file) as again:
        for number, tile in enumerate(again.tile):
            opposite = OPPOSITE_ORDER[_raw_mode(tile.args)]
            arguments = (opposite, *tile.args[1:]) if isinstance(tile.args, tuple) else opposite
            again.tile[number] = tile._replace(args=arguments)
        return np.asarray(high).astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(again))
