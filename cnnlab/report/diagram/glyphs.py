"""How one node looks: a box of maps, a bar of units or a sign, with its labels. Its centre is at (0, 0)."""

import dataclasses
import math
from collections.abc import Sequence

from cnnlab.analysis.nodes import Kind, Node
from cnnlab.report.diagram.drawing import GREY, INK, Mark, Shape, Text, rectangle

TIMES = "\N{MULTIPLICATION SIGN}"
COLOURS: dict[Kind, str] = {
    "image": "#aab4c0",
    "convolution": "#5b9be0",
    "pool": "#f0935c",
    "dense": "#5dbb86",
    "concatenate": "#a98be0",
    "other": "#e3c455",
}
SIGNS = "add", "multiply"
SIGN_RADIUS = 9
SLANT = 0.42, 0.28  # A map's width runs so far to the right, and up.
LINE = 13
LONGEST_NAME = 22
THINNEST = 1.5
SHEET = 4  # Maps that are this thick are drawn one by one.
BAR = 9
SMALLEST_WINDOW = 8
FEW_NODES = 10


@dataclasses.dataclass(frozen=True)
class Scale:
    """The length of a pixel's side, of a channel, and of a vector's unit. Each holds for a whole picture."""

    pixel: float
    channel: float
    unit: float

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> Scale:
        maps = [node.shape for node in nodes if node.has_maps]
        side = max((max(height, width) for height, width, _ in maps), default=1)
        channels = max((channels for *_, channels in maps), default=1)
        units = max((node.shape[-1] for node in nodes if node.pixels == 1), default=1)
        # Few layers leave room for larger maps. Large or deep maps need it, since others are far smaller.
        tallest, deepest, longest = (128, 64, 150) if len(nodes) <= FEW_NODES else (80, 48, 100)
        if side > 64:
            tallest = 224
        if channels > 128:
            deepest = 96
        return cls(tallest / side, min(SHEET, deepest / channels), min(1.5, longest / units))


@dataclasses.dataclass(frozen=True)
class Glyph:
    """`inlet` and `outlet` are the x at which lines end and start. The rest is its extent, with labels."""

    marks: list[Mark]
    inlet: float
    outlet: float
    width: float
    above: float
    below: float


def glyph(node: Node, last: Node, block: tuple[str, ...], scale: Scale) -> Glyph:
    """Draws a node whose frame is titled `block`. `last` is the same node in the last of its repeats."""
    if node.kind in SIGNS:
        return sign(node.kind)
    if node.has_maps:
        body = _box(last, scale)
    elif node.pixels == 1:
        body = _card(BAR, max(BAR, node.shape[-1] * scale.unit), COLOURS[node.kind])
    else:  # A sequence, or some other array. It has no scale.
        body = _card(3 * BAR, 3 * BAR, COLOURS[node.kind])
    size = _times(node.shape) + (f"…{last.shape[-1]}" if last.shape != node.shape else "")
    labels = [
        Text(size, 0, body.below + LINE + 1),
        Text(_operation(node), 0, body.below + 2 * LINE + 1, 10, GREY),
    ]
    above = body.above
    if node.name:
        name = shorten("/".join([*node.block[len(block) :], node.name]), LONGEST_NAME)
        labels.append(Text(name, 0, -above - 6, is_bold=True, hint=node.path if name != node.path else ""))
        above += LINE + 3
    width = max(body.width, *(label.width for label in labels))
    return Glyph([*body.marks, *labels], body.inlet, body.outlet, width, above, body.below + 2 * LINE + 4)


def sign(kind: Kind, radius: float = SIGN_RADIUS) -> Glyph:
    """A circle around a plus or a cross."""
    marks: list[Mark] = [Shape(rectangle(-radius, -radius, radius, radius), INK, "#fff", radius, 1.2)]
    for quarter in 0, 1:
        angle = math.pi * (quarter / 2 + (0.25 if kind == "multiply" else 0))
        x, y = 0.58 * radius * math.cos(angle), 0.58 * radius * math.sin(angle)
        marks.append(Shape([(-x, -y), (x, y)], INK, width=1.4))
    return Glyph(marks, -radius, radius, 2 * radius, radius, radius)


def windows_on(node: Node, scale: Scale) -> list[tuple[float, float]]:
    """The sizes of the kernels and pools that slide over this node's maps, if large enough to see."""
    if node.kind in SIGNS or not node.has_maps:
        return []
    sizes = {
        (
            min(reader.window[0], node.shape[0]) * scale.pixel,
            min(reader.window[1], node.shape[1]) * scale.pixel,
        )
        for reader in node.readers
        if len(reader.window) == 2
    }
    return sorted((size for size in sizes if max(size) >= SMALLEST_WINDOW), reverse=True)


def window(height: float, width: float) -> Shape:
    """The patch of a map that one unit of the next layer reads."""
    x, up = (width * share / 2 for share in SLANT)
    y = height / 2
    return Shape([(-x, up - y), (x, -up - y), (x, y - up), (-x, y + up)], INK, "#fff", width=0.8)


def shorten(words: str, longest: int) -> str:
    """Keeps more of the end, where the names of layers differ.

    >>> shorten("encoder/attention/query", 13)
    'enco…on/query'
    """
    if len(words) <= longest:
        return words
    start = longest // 3
    return f"{words[:start]}…{words[start + 1 - longest :]}"


def shade(colour: str, lightness: float) -> str:
    """The colour moved this share of the way to white or, if negative, to black."""
    goal = 255 if lightness > 0 else 0
    levels = (round(level + (goal - level) * abs(lightness)) for level in bytes.fromhex(colour[1:]))
    return f"#{bytes(levels).hex()}"


def _box(node: Node, scale: Scale) -> Glyph:
    """Maps that stand across the line of flow, seen from the front, the right and above."""
    rows, columns, channels = node.shape
    height, depth = max(THINNEST, rows * scale.pixel), max(THINNEST, channels * scale.channel)
    across, up = (columns * scale.pixel * share for share in SLANT)
    left, top = -(depth + across) / 2, (up - height) / 2
    right, bottom = left + depth, top + height
    colour = COLOURS[node.kind]
    edge = shade(colour, -0.45)
    roof = [(left, top), (left + across, top - up), (right + across, top - up), (right, top)]
    side = [(right, top), (right + across, top - up), (right + across, bottom - up), (right, bottom)]
    marks: list[Mark] = [
        Shape(rectangle(left, top, right, bottom), edge, colour, width=0.8),
        Shape(roof, edge, shade(colour, 0.35), width=0.8),
        Shape(side, edge, shade(colour, 0.62), width=0.8),
    ]
    for seam in _seams(node, scale):
        x = left + seam * scale.channel
        marks.append(Shape([(x, bottom), (x, top), (x + across, top - up)], edge, width=0.6))
    marks += [window(*sides).moved(right + across / 2, 0) for sides in windows_on(node, scale)]
    half = (height + up) / 2
    inlet = left + across * max(0, top) / up  # The centre line meets very wide maps at their roof.
    return Glyph(marks, inlet, right + across / 2, depth + across, half, half)


def _seams(node: Node, scale: Scale) -> list[int]:
    """The channels at which a new map starts or, of a concatenation, a new part."""
    if node.kind != "concatenate":
        return list(range(1, node.shape[-1])) if scale.channel >= SHEET else []
    seams = []
    # A concatenation that extends another shows that one's parts too, while they are thick enough to see.
    while node.kind == "concatenate" and sum(part.shape[-1] for part in node.inputs) == node.shape[-1]:
        end = node.shape[-1]
        for part in reversed(node.inputs[1:]):
            end -= part.shape[-1]
            seams.append(end)
        if (node.shape[-1] - end) * scale.channel < THINNEST:
            break
        node = node.inputs[0]
    return seams


def _card(width: float, height: float, colour: str) -> Glyph:
    x, y = width / 2, height / 2
    return Glyph([Shape(rectangle(-x, -y, x, y), shade(colour, -0.45), colour, 2, 0.8)], -x, x, width, y, y)


def _operation(node: Node) -> str:
    words = "concat" if node.kind == "concatenate" else node.operation
    if node.window:
        words = f"{_times(node.window)} {words.removesuffix(' pool')}"
    if max(node.strides, default=1) > 1:
        words += f" /{node.strides[0] if len(set(node.strides)) == 1 else _times(node.strides)}"
    return words


def _times(shape: Sequence[int]) -> str:
    return TIMES.join(map(str, shape))
