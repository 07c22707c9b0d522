"""The frame around a block or a repeat, and its heading."""

from cnnlab.analysis.stages import Stage, block_of
from cnnlab.report.diagram.drawing import GREY, Point, Shape, Text
from cnnlab.report.diagram.glyphs import TIMES, shorten

PADDING = 8  # Between a frame and what it holds.
HEADING = 18
PILE = 6  # How far a repeat's frames stick out behind the first.
LONGEST_TITLE = 30


def heading(stage: Stage, is_continued: bool) -> list[Text]:
    """Placed from the frame's top left corner. A stage that is no block and no repeat has none."""
    texts, x = [], float(PADDING)
    if stage.times > 1:
        texts.append(Text(f"{stage.times}{TIMES}", x, HEADING, 14, is_bold=True, anchor="start"))
        x += texts[0].width + 5
    if words := _title(stage):
        if is_continued:
            words += ", continued"
        texts.append(Text(words, x, HEADING - 1, 11.5, GREY, is_bold=True, anchor="start"))
    return texts


def frame(stage: Stage, corners: list[Point]) -> list[Shape]:
    """A repeat is a pile of frames."""
    if stage.times == 1:
        return [Shape(corners, "#d0d7de", "#f6f8fa", radius=8)]
    front = Shape(corners, "#aeb8c2", "#f6f8fa", radius=8)
    return [front.moved(offset, offset) for offset in (PILE, PILE / 2, 0)]


def _title(stage: Stage) -> str:
    """A block's name. For a repeat, its first and last block or, within one block, layer."""
    first, last = ("/".join(block_of(nodes)) for nodes in (stage.nodes, stage.last))
    first_layers, last_layers = (
        [node.path for node in nodes if node.name] for nodes in (stage.nodes, stage.last)
    )
    if first == last and first_layers and last_layers and first_layers != last_layers:
        first, last = first_layers[0], last_layers[-1]
    if first == last:
        return shorten(first, LONGEST_TITLE)
    shared = first.rpartition("/")[0] + "/"
    return f"{shorten(first, LONGEST_TITLE)} to {shorten(last.removeprefix(shared), LONGEST_TITLE)}"
