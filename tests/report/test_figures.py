import matplotlib
import numpy as np
import pytest

from cnnlab.analysis.comparison import Row
from cnnlab.analysis.mistakes import class_errors
from cnnlab.report import classifier_figures, figures, pictures
from cnnlab.report.comparison_page import write_comparison_report
from cnnlab.report.table import Table
from tests.pages import Page
from tests.report.rows import row as scored_row

HOSTILE = '_<script>"$x^$ 猫'


def row(label, *errors, year=None):
    """None stands for a run that diverged."""
    shared = {
        "year": year,
        "parameters": 500,
        "multiply_adds": 0,
        "epochs": 2,
        "train_seconds": 1,
        "classes": 3,
    }
    shared |= {"test_examples": 9, "settings": {"recipe": {"name": "default"}, "code": {}}}
    results = [
        {"seed": seed, "top1_error": error, "status": "diverged" if error is None else "ok", **shared}
        for seed, error in enumerate(errors)
    ]
    histories = [
        [{"epoch": epoch, "train_error": (error or 90) / epoch} for epoch in (1, 2)] for error in errors
    ]
    return Row(label, tuple(results), tuple(histories))


def test_the_page_of_a_comparison_with_every_kind_of_row(tmp_path):
    rows = (
        row(HOSTILE, 5.0),
        row("diverged", None),
        Row("failed", (), (), "<b>no</b>"),
        row("good", 2.0, 4.0, year=1998),
    )
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "validation_error.png").write_text("of an earlier comparison")
    settings = dict(matplotlib.rcParams.copy().find_all("^(?!backend)"))
    write_comparison_report(Table("<i>data", rows, "good"), tmp_path)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert list(page.pictures) == [
        "Test error against year",
        "Test error against parameters",
        "Training error",
    ]
    for words in f"Without a year: {HOSTILE}.", "Without a score: diverged, failed.", "<b>no</b>", "<i>data":
        assert words in page.text
    names = "error_against_year", "error_against_parameters", "train_error"
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        f"{n}.{k}" for n in names for k in ("png", "pdf")
    }
    assert settings == dict(matplotlib.rcParams.copy().find_all("^(?!backend)"))


def test_a_comparison_in_which_all_failed_still_has_its_table(tmp_path):
    write_comparison_report(Table("data", (Row("failed", (), (), "the reason"),)), tmp_path)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "the reason" in page.text and not page.pictures


def test_marks_and_curves_are_means_of_the_runs_that_count():
    comparison = Table("data", (row("a", 2.0, None, 4.0, year=1998),))
    [(mark, _, [bar])] = figures.error_against(comparison, "year").axes[0].containers
    assert mark.get_xydata().tolist() == [[1998, 3]]
    np.testing.assert_allclose(bar.get_segments()[0][:, 1], [3 - 2**0.5, 3 + 2**0.5])
    training, validation = figures.learning_curves(comparison).axes
    assert training.lines[0].get_xydata().tolist() == [[1, 3], [2, 1.5]]
    assert validation.texts[0].get_text() == "No validation error was logged."


def test_a_legend_of_thirty_rows_stays_inside_the_figure_and_off_the_chart():
    rows = tuple(row(f"resnet20 learning_rate=0.{number}", 1.0 + number) for number in range(30))
    figure = figures.learning_curves(Table("data", rows), ["train_error"])
    assert figure._repr_png_().startswith(b"\x89PNG")
    legend = figure.legends[0].get_window_extent()
    assert len(figure.legends[0].texts) == 30
    assert legend.x0 >= 0 and legend.y1 < figure.axes[0].get_tightbbox().y0


@pytest.mark.parametrize("classes", [3, 1000])
def test_a_confusion_is_drawn_in_the_row_of_its_true_class(classes):
    confusion, names = np.zeros((classes, classes), int), [f"class {index}" for index in range(classes)]
    confusion[0, 0], confusion[0, 2], confusion[1, 1] = 3, 1, 4
    [cells] = classifier_figures.confusion_figure(confusion, names).axes[0].collections
    assert cells.get_offsets().tolist() == [[0, 0], [2, 0], [1, 1]]
    close_up = classifier_figures.confusion_figure(confusion, names, [2, 0]).axes[0]
    assert [(text.get_position(), text.get_text()) for text in close_up.texts] == [
        ((0, 1), "1"),
        ((1, 1), "3"),
    ]
    bars = classifier_figures.class_error_figure(class_errors(confusion), names).axes[0].patches
    assert [bar.get_width() for bar in bars] == [25, 0]


def test_tiles_keep_signs_and_a_gallery_keeps_text():
    tile = pictures.weight_tile(np.array([[[-2.0], [0.0], [2.0]]]), HOSTILE)
    (red, _, blue), zero, positive = tile.pixels[0].astype(int)
    assert blue > red and zero.min() > 240 and positive[0] > positive[2]
    assert pictures.heat_tile(np.zeros((2, 2)), "").pixels.max() < 5
    assert pictures.gallery([tile], HOSTILE)._repr_png_().startswith(b"\x89PNG")


def test_of_very_many_rows_all_are_drawn_and_a_few_are_named():
    table = Table("data", tuple(row(str(number), 1.0 + number) for number in range(50)), baseline="40")
    curves, marks = (
        figures.learning_curves(table, ["train_error"]),
        figures.error_against(table, "parameters"),
    )
    for figure in curves, marks:
        assert [text.get_text().strip() for text in figure.legends[0].texts] == [
            *"012345678",
            "40",
            "40 more",
        ]
        assert figure.axes[0].get_ylim()[1] > 50
    assert len(curves.axes[0].collections[0].get_segments()) == 40


def test_a_sweep_of_the_training_size_draws_error_against_images(tmp_path):
    def swept(model, share, error):
        label, recipe = f"{model} train_size={share}", {"train_size": share}
        return scored_row(label, error, error, recipe=recipe, train_examples=int(4000 * share))

    points = ("a", 1, 5), ("a", 0.1, 20), ("b", 0.1, 30), ("b", 1, 2)
    table = Table("data", [swept(*point) for point in points], ranked=True, sweep="train_size")
    figure = figures.error_against_sweep(table)
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["b", "a"]
    drawn = [line.get_xydata().tolist() for line, *_ in figure.axes[0].containers]
    assert drawn == [[[400, 30], [4000, 2]], [[400, 20], [4000, 5]]]
    table.save(tmp_path)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Test error against training images" in page.pictures
