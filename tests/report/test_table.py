import csv
import dataclasses

import numpy as np
import pytest

from cnnlab.analysis.comparison import Row
from cnnlab.analysis.statistics import Difference
from cnnlab.report.table import OUTPUTS, Table
from cnnlab.report.tables import comparison_csv, format_interval, format_result
from tests.pages import Page
from tests.report.rows import row, row_of

BASELINE = row("a", 10, 10.2, 9.9)


def table(*rows, **options):
    return Table("data", rows, rows[0].label, **options)


def cells(*rows):
    grid = table(*rows).grid
    return dict(zip(grid.header, grid.rows[-1], strict=True))


def judged(*rows):
    return cells(*rows)["Against baseline"].partition("), ")[2]


def notes(*rows):
    return table(*rows).notes(rows[-1])


def test_differences_are_judged():
    assert judged(BASELINE, row("b", 5, 5.1, 5.2)) == "better"
    assert judged(BASELINE, row("b", 15, 15.1, 15.2)) == "worse"
    assert judged(BASELINE, row("b", 10.5, 9.4, 10.1)) == "within noise"


def test_half_an_image_of_eighteen_is_within_noise():
    rows = row("a", *[100 / 18] * 8, images=18), row("b", *[0, 100 / 18] * 4, images=18)
    assert cells(*rows)["Against baseline"].startswith("-2.78")
    assert (judged(*rows), notes(*rows)) == ("within noise", ["more test images would help"])


def test_unsteady_seeds_call_for_more_seeds():
    assert notes(BASELINE, row("b", 5, 8, 11)) == ["more seeds would help"]


def test_very_short_runs_call_for_more_steps_first():
    assert notes(BASELINE, row("b", 5, 8, 11, steps=29)) == ["longer runs would help"]


def test_a_row_is_found_by_its_label():
    found = table(BASELINE, row("b", 5, 5, 5))
    assert found.difference("b").mean == pytest.approx(5 - 30.1 / 3)
    with pytest.raises(KeyError, match="The rows are: a, b"):
        found.difference("c")


def test_identical_rows_are_said_to_be_so():
    twin = dataclasses.replace(BASELINE, label="b")
    assert (judged(BASELINE, twin), notes(BASELINE, twin)) == (
        "within noise",
        ["the very same mistakes as a"],
    )


def test_a_seed_at_chance_counts():
    found = cells(row("a", 3, 3, 3), row("b", 5, 2, chance=[0]))
    assert (found["Seeds"], found["Test error %"]) == ("2", "3.50 ± 2.12")
    assert found["Against baseline"].startswith("+0.50")
    assert found["Notes"].startswith("1 of 2 at chance;")


def test_one_seed_gives_no_verdict_that_another_could_change():
    rows = row("a", 10), row("b", 4)
    assert (cells(*rows)["Test error %"], judged(*rows)) == ("4.00 (1 seed)", "no verdict (1 seed)")
    assert table(*rows).difference(rows[1]).is_within_noise is None
    assert "leaves out the noise between seeds" in table(*rows).grid.caption
    assert judged(row("a", 10), row("b", 10.1)) == "within noise"


def test_survivors_can_only_show_that_their_row_loses():
    steady = row("steady", 10, 10.2, 9.9, 10)
    lucky, poor = row("lucky", 5, None, 5.1, 5), row("poor", 20, None, 20.1, 20)
    assert judged(steady, lucky) == judged(lucky, steady) == "no verdict (seeds diverged)"
    assert (judged(steady, poor), judged(poor, steady)) == ("worse", "better")
    assert notes(steady, lucky) == ["1 of 4 diverged, left out"]
    assert table(steady, row("lost", None)).difference(row("lost", None)) is None


def test_older_runs_say_what_their_interval_covers():
    far, near = row("far", 2, 2.1, 2, kept=False), row("near", 9, 9.2, 8.9, kept=False)
    assert (judged(BASELINE, far), judged(BASELINE, near)) == ("better", "no verdict (older runs)")
    assert "older runs kept no predictions" in table(BASELINE, far).grid.caption
    mixed = cells(BASELINE, row("b", 5, 5, 5), row("c", 5, 5, 5), far)
    assert "older runs kept no predictions" in mixed["Notes"]


def test_more_rows_and_more_choices_widen_an_interval():
    ours, others = row("b", 7, 8.5, 7.4), [row(label, 10, 10, 10) for label in "cde"]
    tuned = dataclasses.replace(ours, tuned={"learning_rate": {"value": 2, "values": [1, 2, 3]}})
    tables = table(BASELINE, ours), table(BASELINE, tuned), table(BASELINE, ours, *others)
    highs = [each.difference(ours).high for each in tables]
    assert highs[0] < min(highs[1:])
    assert "all 4 hold together" in tables[2].grid.caption


def test_the_best_of_a_sweep_of_equal_rows_is_no_finding():
    random, false = np.random.default_rng(0), 0
    for _ in range(200):
        mistakes = np.arange(2000) < random.normal(400, 60, (6, 3, 1))
        rows = [row_of(str(number), wrong) for number, wrong in enumerate(mistakes)]
        best = min(rows, key=lambda row: row.estimate("validation_error"))
        found = Table("data", rows, best.label, ranked=True).differences.values()
        false += not all(difference.is_within_noise for difference in found)
    assert false <= 14


def test_an_end_near_zero_keeps_its_sign():
    assert format_interval(Difference(-1, -1.996, -0.004, 3, "better")) == "-1.000 (-1.996 to -0.004)"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"recipe": {"flip": True, "image_size": 64}}, ["recipe differs (image_size=64, flip=true)"]),
        ({"recipe": {"optimizer": "sgd", "momentum": 0.9}}, ["recipe differs (optimizer=sgd)"]),
        ({"recipe": {"milestones": [0.5], "mixup": 0.0, "name": "other"}}, []),
        ({"recipe": {"mixup": 0.2}}, ["recipe differs (mixup=0.2)"]),
        ({"settings": {"code": {"model": "x", "loss": "y"}}}, ["recipe differs (loss=own)"]),
        ({"settings": {"dtype": "bfloat16"}}, ["precision differs (bfloat16)"]),
        ({"recipe": {"epochs": 9}, "epochs": 9, "steps": 450}, ["budget differs (9 epochs)"]),
        ({"recipe": {"epochs": None, "steps": 250}}, []),
        ({"recipe": {"train_size": 0.1}, "train_examples": 500}, ["training size differs (500 images)"]),
        ({"settings": {"pretrained_fingerprint": "abc"}}, ["start differs (pretrained weights abc)"]),
    ],
)
@pytest.mark.parametrize("baseline", ["a", None])
def test_a_table_says_in_what_its_rows_differ(changes, said, baseline):
    ours = row("b", 5, 5.1, 5.2, **changes)
    both = Table("data", (BASELINE, ours), baseline)
    assert (both.notes(BASELINE), both.notes(ours)) == ([], said)
    assert ("Training is compared with that of a: " in both.grid.caption) == bool(said)


def test_two_functions_of_the_users_are_told_apart():
    rows = [row(c, 5, recipe={"optimizer": "own"}, settings={"code": {"optimizer": c}}) for c in "ab"]
    assert notes(*rows)[-1] == "recipe differs (another optimizer of its own)"


def test_equal_compute_is_an_equal_budget():
    def given(label, compute, epochs):
        return row(label, 5, recipe={"epochs": None, "compute": compute}, epochs=epochs, steps=50 * epochs)

    assert "budget" not in str(table(given("a", 1e9, 2), given("b", 1e9, 30)))
    assert notes(given("a", 1e9, 2), given("b", 2e9, 2))[-1] == "budget differs (2e+09 multiply-adds)"


@pytest.mark.parametrize(
    ("value", "values", "cell"),
    [(0.1, [0.3, 0.1, 0.03], "x=0.1"), (0.3, [0.03, 0.3, 0.1], "x=0.3 (edge)"), ("a", ["a", "b"], "x=a")],
)
def test_a_tuned_value_is_shown_and_flagged_at_the_edge(value, values, cell):
    found = cells(BASELINE, row("b", 5, 5, 5, tuned={"x": {"value": value, "values": values}}))
    assert found["Tuned"] == cell
    assert ("edge of its list (0.03, 0.1, 0.3)" in found["Notes"]) == cell.endswith("(edge)")


def test_a_published_figure_comes_with_its_source_and_protocol(tmp_path):
    recorded = row("plain18", 30, published_error=27.94, published_source="He", published_protocol="10 crops")
    older = row("resnet18", 30, published_error=30.242, model="resnet18")
    both = Table("data", (recorded, older))
    both.save(tmp_path)
    for text in str(both), *((tmp_path / name).read_text("utf-8") for name in OUTPUTS[1:4]):
        assert "published: He, 10 crops" in text and "published: torchvision, one crop" in text
    *_, last = csv.DictReader(comparison_csv(both).splitlines())
    assert (last["published_source"], last["published_protocol"]) == ("torchvision", "one crop")


def test_uneven_classes_and_the_prior_are_said():
    facts = {"calibration_error": 3.0, "images_per_second": 1}
    even = row("a", 5, balanced_error=5.0, **facts)
    uneven = row("a", 5, balanced_error=27.0, prior_corrected=True, **facts)
    assert cells(even)["Balanced %"] == "" and "prior" not in str(table(even))
    assert (cells(uneven)["Balanced %"], cells(uneven)["Calibration"]) == ("27.00 (1 seed)", "3.0")
    assert "corrected for the prior" in table(uneven).grid.caption
    assert "balanced error 27.00%, corrected for the prior" in format_result("a", uneven.results[0])
    [record] = csv.DictReader(comparison_csv(table(even)).splitlines())
    assert (record["balanced_error"], record["calibration_error"]) == ("5.0", "3.0")


def test_the_csv_keeps_its_columns_in_place():
    assert comparison_csv(table(BASELINE)).startswith(
        "model,year,form,width,depth,parameters,multiply_adds,recipe,epochs,seeds,validation_error,"
        "validation_error_std,top1_error,top1_error_std,top5_error,top5_error_std,published_error,"
        "train_seconds,difference,difference_low,difference_high,within_noise,notes,"
    )


def test_a_wide_table_fits_a_terminal_and_loses_nothing():
    facts = {"year": 2015, "depth": 20, "parameters": 269_722, "multiply_adds": 40_551_040, "form": "small"}
    recipe = {"optimizer": "nesterov", "learning_rate": 0.3, "flip": True, "batch_size": 32, "image_size": 64}
    wide = table(BASELINE, row("resnet20 with a long name", 5, 5, 5, recipe=recipe, **facts))
    assert max(map(len, str(wide).splitlines())) <= 110
    assert all(cell in " ".join(str(wide).split()) for cell in wide.grid.rows[1])


def test_the_page_gives_the_verdicts_first(tmp_path):
    table(BASELINE, row("b", 5, 5.1, 5.2), row("c", 10, 10, 10), Row("d", (), (), "no")).save(tmp_path)
    text = " ".join(Page((tmp_path / "report.html").read_text(encoding="utf-8")).text.split())
    assert "Better than a: b Within the noise of a: c No verdict against a: d Model Verdict" in text


def test_saving_replaces_links_and_follows_none(tmp_path):
    folder, outside = tmp_path / "theirs", tmp_path / "outside"
    folder.mkdir()
    outside.mkdir()
    (outside / "train_error.png").write_text("mine")
    for name in OUTPUTS:
        (folder / name).symlink_to(outside if name == "figures" else outside / "train_error.png")
    table(row("a", 5, year=1998)).save(folder)
    assert [path.read_text() for path in outside.iterdir()] == ["mine"]
    assert {path.name for path in folder.iterdir() if not path.is_symlink()} == set(OUTPUTS)


def test_a_row_that_was_scored_with_several_views_also_gives_its_error_with_one():
    rows = row("one", 8.0, 8.2), row("six", 6.0, 6.2, one_view_error=6.85)
    assert [Table("set", rows).notes(each) for each in rows] == [[], ["6.85% with one test view"]]
    result = rows[1].results[0] | {"images_per_second": 100}
    assert "test error 6.00%, 6.85% with one test view" in format_result("six", result)
