"""The ladder: one change a rung, a rate that is tuned without the test split, and gains with intervals."""

import dataclasses
import itertools
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnlab
from cnnlab import Rung, UsageError, climb, load_ladder
from cnnlab.analysis.statistics import paired_difference
from cnnlab.workflows.climb import entries_of
from tests import tiny

SCRIPT = Path(__file__).parents[2] / "experiments" / "ladder.py"
LINEAR = Rung(
    "Softmax", 1958, "Cox", {"batch_size": 12, "steps": 3, "weight_decay": 1}, model="softmax", rate=0.1
)
SMOOTH = Rung("<b>$Smooth$", 2016, "Szegedy et al.", {"label_smoothing": 0.1})


def test_neighbouring_rungs_of_the_script_differ_in_their_named_change_alone():
    data = dataclasses.replace(
        cnnlab.Dataset.from_arrays(*tiny.pictures(60, 16), *tiny.pictures(9, 16, 1)), mirrorable=True
    )
    rungs = runpy.run_path(str(SCRIPT))["rungs"](data)
    plans = tiny.plans(
        entries_of(rungs, data), data, recipe_options={"steps": 5, "batch_size": 8}, options={"width": 0.1}
    )
    assert len(rungs) >= 12

    def what_runs(rung):
        plan = plans[rung.name]
        fields = {name: getattr(plan.model, name) for name in plan.model.__dataclass_fields__}
        return fields | vars(plan.recipe) | {"network": type(plan.model), "data": plan.dataset.fingerprint()}

    for below, rung in itertools.pairwise(rungs):
        old, new = what_runs(below), what_runs(rung)
        changed = {key: value for key, value in new.items() if old.get(key) != value}
        changed.pop("learning_rate", None)
        if rung is rungs[1]:  # Softmax regression has no width.
            del changed["width"]
        if rung.model is None:
            assert changed == rung.change
        else:  # A new network brings its own recipe, within the same budget.
            assert "network" in changed and not changed.keys() & {"steps", "batch_size", "data", "width"}


@pytest.fixture(scope="module")
def ladder(tmp_path_factory):
    return climb([LINEAR, SMOOTH], tiny.dataset(), seeds=2, workdir=tmp_path_factory.mktemp("ladder"))


def test_the_runs_differ_in_the_change_and_the_tuned_rate(ladder):
    below, above = (row.recipe for row in ladder.table.rows)
    assert {key for key in above if above[key] != below[key]} - {"learning_rate"} == {"label_smoothing"}
    for row in ladder.table.rows:
        choice = row.tuned["learning_rate"]
        assert min(choice["values"]) < row.recipe["learning_rate"] == choice["value"] < max(choice["values"])


def test_a_searched_rate_trains_as_a_run_at_that_rate_does(ladder):
    choice = ladder.table["Softmax"].tuned["learning_rate"]
    rate = choice["values"][0]
    run = cnnlab.train("softmax", tiny.dataset(), seed=choice["seed"], learning_rate=rate, **LINEAR.change)
    found = [json.loads(path.read_text()) for path in ladder.table.workdir.glob("rates/Softmax*/result.json")]
    losses = {each["settings"]["recipe"]["learning_rate"]: each["validation_loss"] for each in found}
    assert losses[rate] == run.result["validation_loss"] and len(set(losses.values())) > 2


def test_a_quick_search_has_short_trials_and_the_caption_says_so(ladder, tmp_path):
    long = dataclasses.replace(LINEAR, change=LINEAR.change | {"steps": 500})
    quick = climb([long], tiny.dataset(), tune_rates="quick", seeds=1, workdir=tmp_path)
    assert {json.loads(path.read_text())["steps"] for path in tmp_path.glob("rates/*/result.json")} == {250}
    assert "as short as 50% of a run" in quick.grid.caption and "as short as" not in ladder.grid.caption


def test_a_gain_is_the_paired_fall_of_the_error(ladder):
    below, above = (np.stack(ladder.table[rung.name].mistakes) for rung in (LINEAR, SMOOTH))
    assert ladder.gains[SMOOTH.name][:3] == pytest.approx(paired_difference(below, above)[:3])


def test_the_folder_gives_the_same_ladder_and_holds_its_picture(ladder):
    assert str(load_ladder(ladder.table.workdir)) == str(ladder)
    assert (ladder.table.workdir / "staircase.png").read_bytes().startswith(b"\x89PNG")
    assert "<b>" not in ladder.grid.html()


def test_the_picture_says_how_long_the_runs_were(ladder):
    epochs = ladder.table["Softmax"].results[0]["epochs"]
    assert f"(epochs: {epochs:g})" in ladder.staircase().axes[0].get_title("left")


def test_rungs_keep_their_order_where_the_table_ranks_them(ladder):
    upside_down = dataclasses.replace(ladder.table, rows=ladder.table.rows[::-1], ranked=False)
    assert str(dataclasses.replace(ladder, table=upside_down)) == str(ladder)
    assert list(ladder.gains) == [SMOOTH.name]


def test_a_users_module_borrows_no_recipe_from_another_rung():
    own = Rung("Own", 2000, "", model=tiny.Small())
    rungs, data = [own, Rung("ResNet", 2015, "", {"mixup": 0.2}, model="resnet8")], tiny.dataset()
    assert tiny.plans(entries_of(rungs, data))["Own"].recipe == tiny.plan(own.model).recipe


def test_a_used_folder_is_refused_before_any_search(ladder):
    trials = sorted(ladder.table.workdir.glob("rates/*"))
    with pytest.raises(UsageError, match="steps was 3 and is now 4"):
        climb([LINEAR, SMOOTH], tiny.dataset(), seeds=2, steps=4, workdir=ladder.table.workdir)
    assert sorted(ladder.table.workdir.glob("rates/*")) == trials


def test_a_later_table_moves_the_ladder_aside(ladder, tmp_path):
    folder = shutil.copytree(ladder.table.workdir, tmp_path / "copy")
    cnnlab.compare(
        cnnlab.Entry("softmax", "Other"), tiny.dataset(), seeds=1, steps=1, batch_size=12, workdir=folder
    )
    assert str(load_ladder(folder / "earlier-1")) == str(ladder)
    assert (folder / "earlier-1" / "staircase.png").exists() and not (folder / "staircase.png").exists()


def test_the_test_labels_have_no_say_in_the_rate(ladder):
    images, labels = tiny.pictures(21, seed=1)
    scrambled = cnnlab.Dataset.from_arrays(*tiny.pictures(60), images, (labels + 1) % 3, tiny.NAMES)
    assert climb([LINEAR], scrambled, seeds=1).table.rows[0].tuned == ladder.table["Softmax"].tuned


@pytest.mark.parametrize(
    ("rungs", "asked", "message"),
    [
        ([SMOOTH], {}, "first rung"),
        ([LINEAR, SMOOTH, SMOOTH], {}, "name of its own"),
        ([LINEAR], {"learning_rate": 0.1}, "takes no learning_rate"),
        ([LINEAR], {"tune_rates": "fast"}, "tune_rates"),
        ([LINEAR], {"validation_size": 0}, "validation error"),
        ([dataclasses.replace(LINEAR, change={"widht": 2})], {}, "widht"),
        ([LINEAR, Rung("Again", 2000, "", {"batch_size": 12})], {}, "changes nothing"),
        ([LINEAR], {"Softmax.epochs": 1}, "would make two rungs differ"),
        ([LINEAR, SMOOTH], {"label_smoothing": 0.2}, "cannot be set for all rungs"),
        ([LINEAR, Rung("Typo", 2000, "", {"dropuot": 0.5})], {}, "dropuot"),
        ([LINEAR, Rung("Idle", 2000, "", {"padding": "mirror"})], {}, "no effect"),
    ],
)
def test_a_wrong_ladder_is_refused_before_anything_is_trained(rungs, asked, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        climb(rungs, tiny.dataset(), workdir=tmp_path, **asked)
    assert not list(tmp_path.iterdir())
