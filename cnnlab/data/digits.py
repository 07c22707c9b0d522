"""Turns a photographed or drawn digit into the form of MNIST's images.

MNIST's digits are light on black, scaled to fit a 20x20 box, and placed in a 28x28 field by their centre
of mass. A network trained on them gives confident nonsense on anything else.
"""

from collections.abc import Iterable

import numpy as np
import scipy  # Loads `scipy.ndimage` on first use.
from PIL import Image, ImageOps

from cnnlab.data.images import flatten
from cnnlab.errors import UsageError

SIDE = 28
DIGIT_BOX = 20
WORKING_SIDE = 400
LEAST_SIDE = 3
STROKE_WIDTH = 0.12  # Of the box, as in MNIST.
FAINTEST_INK = 0.1  # Of the paper's brightness.


def is_solid(box: int) -> bool:
    """Whether the images show objects that fill the field, as in Fashion-MNIST, rather than strokes."""
    return box >= SIDE - 2


def dark_border(images: np.ndarray) -> np.ndarray:
    """The share of each NHW or NHWC image's border that is black."""
    border = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
    return (border < 32).reshape(len(images), -1).mean(axis=1)


def in_mnist_form(images: np.ndarray, box: int) -> bool:
    """Whether all images are 28x28 on black. The least share in MNIST is 95%, in Fashion-MNIST 33%."""
    return images.shape[1:3] == (SIDE, SIDE) and dark_border(images).min() >= (0.3 if is_solid(box) else 0.6)


def look_like_mnist(images: np.ndarray) -> bool:
    """Whether a sample of a data set has the form of MNIST or of Fashion-MNIST."""
    return bool(
        images.any() and dark_border(images).mean() > 0.8 and in_mnist_form(images, usual_box(images))
    )


def are_light_on_dark(pictures: Iterable[Image.Image]) -> bool:
    """Whether the pictures are opaque and 28x28, and on the whole no darker inside than at the border."""
    contrast = 0.0
    for picture in pictures:
        if picture.size != (SIDE, SIDE) or picture.mode == "RGBA":
            return False
        pixels = np.asarray(picture)
        contrast += pixels[1:-1, 1:-1].mean() - pixels.mean()
    return contrast >= 0


def usual_box(images: np.ndarray) -> int:
    """The median side of the square around the ink of 28x28 NHWC images."""
    sides = [max(_cut_out(image, image > 0).shape) for image in images[..., 0] if image.any()]
    return int(np.median(sides or DIGIT_BOX))


def to_mnist_form(picture: Image.Image, box: int, name: str) -> Image.Image:
    """A 28x28 grey image of the one digit or object in a picture. One that has this form is unchanged."""
    grey = _opaque(picture)
    if in_mnist_form(np.asarray(grey)[None], box):
        return grey
    if _is_negative(np.asarray(grey), box):
        return ImageOps.invert(grey)
    grey.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BOX)
    pixels = np.asarray(grey, np.float32)
    try:
        if min(pixels.shape) < LEAST_SIDE:
            raise UsageError(f"is too small or too thin, at {picture.width}x{picture.height} pixels")
        ink = _find_object(pixels) if is_solid(box) else _find_strokes(pixels)
    except UsageError as cause:
        raise UsageError(
            f"{name} {cause}. The model was trained on images like MNIST's: give it one "
            f"{'object' if is_solid(box) else 'digit'} on a plain background."
        ) from None
    return _place(ink, box)


def _opaque(picture: Image.Image) -> Image.Image:
    """The picture in grey. What is transparent turns white, or black if all that is drawn is light."""
    if picture.mode == "RGBA" and np.asarray(flatten(picture, "L")).min() > 200:
        return flatten(picture, "L", "black")
    return flatten(picture, "L").copy()


def _is_negative(pixels: np.ndarray, box: int) -> bool:
    """Whether inverting is all that the picture needs: its ink already fills the box and is centred."""
    ink = 255 - pixels
    if not (in_mnist_form(ink[None], box) and ink.any()):
        return False
    off_centre = np.abs(np.array(scipy.ndimage.center_of_mass(ink)) - SIDE / 2).max()
    return box - 4 <= max(_cut_out(ink, ink > 0).shape) <= box and (is_solid(box) or off_centre <= 0.6)


def _find_object(pixels: np.ndarray) -> np.ndarray:
    """How far each pixel of the object is from the shade of the corners."""
    background = np.median(pixels[[0, 0, -1, -1], [0, -1, 0, -1]])
    ink = np.abs(pixels - background)
    if ink.max() < 255 * FAINTEST_INK:
        raise UsageError("looks blank")
    if dark_border(ink[None]) < 0.3:
        raise UsageError("has no plain background")
    return _cut_out(ink, ink > 0.1 * ink.max())


def _find_strokes(pixels: np.ndarray) -> np.ndarray:
    """The digit alone, from 0 (paper) to 1 (ink), with strokes at least as wide as MNIST's."""
    if _is_light_ink(pixels):
        pixels = 255 - pixels
    paper = _paper(pixels := scipy.ndimage.gaussian_filter(pixels, max(pixels.shape) / 500))
    ink = 1 - (pixels + 1) / (paper + 1)
    ink -= np.percentile(ink, 30)
    grain = -np.percentile(ink, 5)  # About one standard deviation of the paper.
    if ink.max() < max(FAINTEST_INK, 8 * grain):
        raise UsageError("looks blank, or its ink is too faint for its background")
    ink /= np.percentile(ink[ink > ink.max() / 2], 75)
    strokes = _one_digit(ink)
    surroundings = scipy.ndimage.binary_dilation(strokes, iterations=2 + max(ink.shape) // 100)
    if (ink[~surroundings] > 0.2).sum() > 0.1 * ink.size:
        raise UsageError("has no plain background")
    if paper[surroundings].min() < np.percentile(pixels[strokes], 25) + 10:
        raise UsageError("has ink that runs into a dark edge or a deep shadow")
    extent = max(_cut_out(strokes, strokes).shape)
    width = _stroke_width(strokes, extent)
    ink = np.where(scipy.ndimage.binary_dilation(strokes), (ink - 0.15) / 0.75, 0).clip(0, 1)
    if (growth := (STROKE_WIDTH * extent - width) / (2 - 2 * STROKE_WIDTH)) > 0.25:
        margin = int(growth) + 2
        distance = scipy.ndimage.distance_transform_edt(~np.pad(strokes, margin))
        ink = np.maximum(np.pad(ink, margin), (growth + 1 - distance).clip(0, 1))
    return _cut_out(ink, ink > 0.25)


def _paper(pixels: np.ndarray) -> np.ndarray:
    """The picture as it would be without ink."""
    white, black = pixels > 223, pixels < 32
    if white.mean() > 0.2 and black.mean() > 0.2 and (white | black).mean() > 0.7:
        return np.full_like(pixels, 255)  # Bold black on white, perhaps cropped right to the ink.
    # A closing removes what is narrower than its window, and leaves shadows and the table around a sheet.
    window = max(pixels.shape) // 3 + 1
    closed = scipy.ndimage.grey_closing(np.pad(pixels, window, "edge"), size=window)
    return closed[window:-window, window:-window]


def _stroke_width(strokes: np.ndarray, extent: int) -> float:
    """The mean width of the strokes, if they can be those of a digit."""
    if extent < 7:
        raise UsageError("shows only a tiny mark (crop the picture closer)")
    length = np.hypot(*np.gradient(np.pad(strokes, 2).astype(np.float32))).sum() / 2  # Half the outline.
    width = strokes.sum() / length
    spans_picture = strokes[:, [0, -1]].any(axis=0).all() or strokes[[0, -1]].any(axis=1).all()
    if spans_picture and width < 0.05 * extent:
        raise UsageError("has lines that run from edge to edge, as on ruled paper (leave a clear margin)")
    if extent > 2 * strokes.any(axis=1).sum():
        raise UsageError("shows a mark that is too wide for one upright digit")
    if length > 5 * extent:
        raise UsageError("shows more strokes than one digit has")
    return float(width)


def _is_light_ink(pixels: np.ndarray) -> bool:
    """A white or black ground settles it. Otherwise the ink is the side with the outlying pixels."""
    for is_light, ground in (False, 255 - pixels), (True, pixels):
        if dark_border(ground[None]) > 0.5 and (ground < 32).mean() > 0.3 and (ground > 223).mean() < 0.65:
            return is_light
    small = np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BOX))
    return bool(((small - scipy.ndimage.median_filter(small, 17)) ** 3).sum() > 0)


def _one_digit(ink: np.ndarray) -> np.ndarray:
    """The mask of the largest mark and of the pieces near it, without specks or the paper's edges."""
    labels, _ = scipy.ndimage.label(ink > 0.35, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())[1:]
    bounds = np.array([(y.start, x.start, y.stop, x.stop) for y, x in scipy.ndimage.find_objects(labels)])
    starts, stops = bounds[:, :2], bounds[:, 2:]
    # The edge of a sheet or of a table runs along a whole side of the picture.
    sides = labels[0], labels[-1], labels[:, 0], labels[:, -1]
    on_edge = np.isin(1 + np.arange(len(areas)), [side[0] for side in sides if (side == side[0]).all()])
    if areas[~on_edge].sum() > 0.005 * areas.sum():
        areas = np.where(on_edge, 0, areas)
    chosen = np.arange(len(areas)) == areas.argmax()
    sizable = areas > 0.03 * areas.max()
    while True:
        start, stop = starts[chosen].min(axis=0), stops[chosen].max(axis=0)
        gaps = np.maximum(starts - stop, start - stops).max(axis=1)
        if not (near := sizable & ~chosen & (gaps < 0.3 * (stop - start).max())).any():
            break
        chosen |= near
    height = stop[0] - start[0]
    tall = chosen & (stops[:, 0] - starts[:, 0] > 0.6 * height)
    side_by_side = tall.sum() > 1 and np.ptp(starts[tall, 1] + stops[tall, 1]) / 2 > 0.45 * height
    mask = np.isin(labels, 1 + np.flatnonzero(chosen))
    largest = labels == 1 + areas.argmax()
    framed = (mask & ~largest & scipy.ndimage.binary_fill_holes(largest)).sum() > 0.1 * areas.max()
    if side_by_side or framed or areas[sizable & ~chosen].sum() > 0.25 * areas[chosen].sum():
        raise UsageError("shows several separate marks")
    return mask


def _cut_out(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return values[scipy.ndimage.find_objects(mask.astype(np.int8))[0]]


def _place(ink: np.ndarray, box: int) -> Image.Image:
    """Scales the ink to fit the box, and puts its centre of mass in the middle, as far as there is room."""
    size = np.maximum(1, np.rint(np.array(ink.shape) * box / max(ink.shape))).astype(int)
    small = np.asarray(Image.fromarray(ink.astype(np.float32)).resize((size[1], size[0]))).clip(0)
    middle = size / 2 if is_solid(box) else np.array(scipy.ndimage.center_of_mass(small))
    top, left = np.rint(SIDE / 2 - middle).astype(int).clip(0, SIDE - size)
    field = np.zeros((SIDE, SIDE), np.uint8)
    field[top : top + size[0], left : left + size[1]] = np.rint(small * (255 / small.max()))
    return Image.fromarray(field)
