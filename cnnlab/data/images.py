"""Image files as people have them, read as upright 8-bit pictures."""

import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cnnlab.data.arrays import as_bytes, as_images
from cnnlab.errors import UsageError

MAX_PIXELS = 150_000_000
# The content decides the format. The list leaves out those that Pillow hands to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
# HEIC and JPEG XL cannot be read. They are listed so that they are refused by name, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
)
SYSTEM_NAMES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")


def decode(file: str | os.PathLike[str] | IO[bytes], name: str, min_side: int | None = None) -> Image.Image:
    """The file as an upright image of mode L, RGB or RGBA.

    With `min_side`, a large JPEG may come at a half, a quarter or an eighth of its size, which is faster.
    """
    too_large = f"{name} has more than {MAX_PIXELS:,} pixels, which is the limit. Shrink it."
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if min_side:
                image.draft(None, (min_side, min_side))
            ImageOps.exif_transpose(image, in_place=True)
            return _eight_bit(image)
    except Image.DecompressionBombError:
        raise UsageError(too_large) from None
    except UnidentifiedImageError:
        raise UsageError(
            f"{name} is damaged, or is in none of the formats {', '.join(FORMATS)}. Convert or remove it."
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot open {name}: {error.strerror}.") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error) as error:
        raise UsageError(f"{name} is cut off or damaged ({error}). Replace or remove it.") from None


def as_picture(item: Any) -> Image.Image:
    """A path, PIL image or array as an upright image of mode L, RGB or RGBA."""
    if isinstance(item, str | os.PathLike):
        return decode(item, str(item))
    if isinstance(item, Image.Image):
        return _eight_bit(ImageOps.exif_transpose(item))
    pixels = as_images([item], "The pictures")[0]
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def flatten(picture: Image.Image, mode: str, background: str = "white") -> Image.Image:
    """The picture in mode L or RGB, laid over a plain background."""
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, background), picture)
    return picture if picture.mode == mode else picture.convert(mode)


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        return Image.fromarray(as_bytes(np.asarray(image), "its values"))
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255.
        values = np.asarray(image)
        is_deep = image.mode != "I" or image.format == "PPM" or values.max() > 255
        grey = np.rint(values / 257 if is_deep else values).clip(0, 255).astype(np.uint8)
        if "transparency" not in image.info:
            return Image.fromarray(grey)
        alpha = np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)
        return Image.fromarray(np.dstack([grey, grey, grey, alpha]))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The given files, and the images at any depth in the given folders."""
    found = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(path).expanduser()
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}.")
        images = [Path(file) for file in walk_images(path)] if path.is_dir() else [path]
        if not images:
            raise UsageError(f"The folder {path} holds no images.")
        found += images
    return found


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without the hidden ones and those that systems leave behind."""
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if not e.name.startswith(".") and e.name not in SYSTEM_NAMES]
    except OSError as error:
        raise UsageError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)


def walk_images(folder: str | Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The images at any depth. Links are followed, unless they lead back to a folder `above`."""
    real = Path(folder).resolve()
    if real in above:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from walk_images(entry.path, (*above, real))
        elif is_image(entry):
            yield entry.path


def is_image(entry: os.DirEntry[str]) -> bool:
    """Whether a file has an image's ending or, failing that, an image's content."""
    if entry.name.lower().endswith(SUFFIXES):
        return not entry.is_dir()
    if not entry.is_file():
        return False
    try:
        Image.open(entry.path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError:
        return False
    return True
