"""The picture is measured from its shapes: what is to scale, what touches, and where the lines lead."""

import collections
import itertools
import pickle
from xml.etree import ElementTree

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

from cnnlab import UsageError, create_model
from cnnlab.cli import main, process
from cnnlab.report.diagram import draw_network
from cnnlab.report.diagram.drawing import Shape, Text
from cnnlab.report.diagram.glyphs import COLOURS, SLANT, TIMES
from cnnlab.report.diagram.panels import WIRE
from cnnlab.report.summary import summarize
from tests.analysis.graphs import Gated, Wired, random_sources
from tests.pages import Page

SHAPE = 32, 32, 3
NAMES = "<script>alert(1)<", '"猫" & $x^$', "a\x00b\x1b"


class Named(nn.Module):
    @nn.compact
    def __call__(self, x):
        for name in NAMES:
            x = nn.Dense(2, name=name)(x)
        return x.mean((1, 2))


def shapes(drawing):
    return [mark for mark in drawing.marks if isinstance(mark, Shape)]


def box(mark):
    """Left, top, right and bottom."""
    if isinstance(mark, Text):
        left = mark.x - (mark.width / 2 if mark.anchor == "middle" else 0)
        return left, mark.y - 0.76 * mark.size, left + mark.width, mark.y + 0.24 * mark.size
    return (*np.min(mark.points, 0), *np.max(mark.points, 0))


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def segments(drawing):
    return [pair for s in shapes(drawing) if s.stroke == WIRE for pair in itertools.pairwise(s.points)]


def test_sides_are_in_proportion_to_pixels_and_depths_to_channels():
    drawing = draw_network(create_model("lenet5"), (32, 32, 1))
    fronts = np.array([box(shape) for shape in shapes(drawing) if shape.fill in COLOURS.values()][:5])
    depths, heights = (fronts[:, 2:] - fronts[:, :2]).T
    np.testing.assert_allclose(heights / heights[0] * 32, [32, 28, 14, 10, 5])
    np.testing.assert_allclose(depths / depths[0], [1, 6, 6, 16, 16])
    words = {mark.words for mark in drawing.marks if isinstance(mark, Text)}
    assert {"lenet5", "c3", f"10{TIMES}10{TIMES}16", f"5{TIMES}5 conv", "84"} <= words


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (create_model("mlp"), (28, 28, 1)),
        (create_model("resnet20"), SHAPE),
        (create_model("resnet50"), (224, 224, 3)),
        (create_model("googlenet"), (224, 224, 3)),
        (create_model("densenet40"), SHAPE),
        (Gated(), (16, 200, 1)),
        *((Wired(random_sources(np.random.default_rng(seed), 30)), SHAPE) for seed in range(3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_all_is_on_the_sheet_and_nothing_covers_a_label(model, shape):
    drawing = draw_network(model, shape)
    boxes = np.array([box(mark) for mark in drawing.marks])
    assert boxes.min() >= 0 and (boxes[:, 2:] <= (drawing.width, drawing.height)).all()
    labels = [box(mark) for mark in drawing.marks if isinstance(mark, Text)]
    fronts = [box(shape) for shape in shapes(drawing) if shape.fill in COLOURS.values()]
    assert not any(overlap(a, b) for a, b in itertools.combinations(labels + fronts, 2))
    lines = [box(Shape(pair)) for pair in segments(drawing)]
    assert not any(overlap(label, line) for label in labels for line in lines)


@pytest.mark.parametrize("seed", range(4))
def test_the_lines_lead_from_each_node_to_its_readers_and_nowhere_else(seed):
    model = Wired(random_sources(np.random.default_rng(seed), 30))  # Wide enough to wrap inside a stage.
    drawing = draw_network(model, SHAPE)

    def place(point):
        return round(point[0], 3), round(point[1], 3)

    onwards = collections.defaultdict(set)
    for shape in shapes(drawing):
        if shape.stroke == WIRE and place(shape.points[0]) != place(shape.points[-1]):
            onwards[place(shape.points[0])].add(place(shape.points[-1]))
    for tip, *base in (shape.points for shape in shapes(drawing) if shape.fill == WIRE):
        onwards[place(np.mean(base, 0).tolist())].add(place(tip))

    # Each node by its middle: a sign's circle, or the right face of a box.
    middles, sums = {}, []
    for mark in drawing.marks:
        if isinstance(mark, Shape) and mark.fill == "#fff" and mark.radius == 9:
            sums.append(np.mean(mark.points, 0))
    fronts = [box(shape) for shape in shapes(drawing) if shape.fill == COLOURS["dense"]][:-1]
    names = [
        mark.words for mark in drawing.marks if isinstance(mark, Text) and mark.words.startswith("layer")
    ]
    for name, (_, top, right, bottom) in zip(names, fronts, strict=True):
        side = bottom - top
        middles[name] = right + SLANT[0] * side / 2, (top + bottom - SLANT[1] * side) / 2

    def layers_reached(point):
        for centre in sums:
            if np.isclose(np.hypot(*(centre - point)), 9, atol=0.01) and place(point) not in onwards:
                return layers_reached((centre[0] + 9, centre[1]))
        if place(point) in onwards:
            return set().union(*map(layers_reached, onwards[place(point)]))
        return {name for name, front in zip(names, fronts, strict=True) if overlap(front, grown(point))}

    def grown(point):
        return point[0] - 1, point[1] - 1, point[0] + 1, point[1] + 1

    assert sums
    for number in range(1, len(model.sources)):
        readers = {f"layer{i}" for i, sources in enumerate(model.sources, 1) if number in sources}
        assert layers_reached(middles[f"layer{number}"]) == readers


def test_a_deeper_resnet_has_no_more_to_draw():
    shallow, deep = (draw_network(create_model(name), SHAPE) for name in ("resnet32", "resnet56"))
    assert len(deep.marks) == len(shallow.marks) and "conv4_2 to conv4_9" in deep.svg()


def test_a_network_without_repeats_wraps_and_grows_in_proportion():
    short, long = (draw_network(create_model("mlp", hidden=range(1, n + 1)), SHAPE) for n in (40, 160))
    assert long.width < 1400 and long.height < 4 * short.height and len(long.svg()) < 4.1 * len(short.svg())


def test_users_names_stay_text(tmp_path):
    summary = summarize(Named(), SHAPE, name='"><script>')
    texts = [element.text for element in ElementTree.fromstring(summary.picture.svg()).iter()]
    assert {*NAMES[:2], "a b ", '"><script>'} <= set(texts)
    assert Page(summary._repr_html_()).text.count(NAMES[0]) == 2  # In the picture and in the table.
    summary.picture.save(tmp_path / "names.png")
    with Image.open(tmp_path / "names.png") as image:
        assert image.width == 2 * summary.picture.width


def test_a_summary_is_still_a_list():
    summary = summarize(create_model("mlp"), SHAPE)
    assert pickle.loads(pickle.dumps(summary)) == summary == summary[:]
    assert "mlp on 32x32x3 images" in str(summary)
    with pytest.raises(UsageError, match=r"\.svg, \.png or \.pdf"):
        summary.picture.save("network.gif")


@pytest.mark.parametrize(("name", "start"), [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_the_command_writes_the_format_of_the_ending(name, start, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(process, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(process, "_cache_compilations", lambda: None)
    main.main(["summary", "--model=mlp", f"--picture={tmp_path / 'new' / name}"])
    assert (tmp_path / "new" / name).read_bytes().startswith(start)
    assert "266,610" in capsys.readouterr().out
