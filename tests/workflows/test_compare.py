import csv
import dataclasses
import functools

import flax.linen as nn
import optax
import pytest

import cnnlab
from cnnlab import Entry, UsageError
from cnnlab.report import table as table_module
from cnnlab.training.loop import Loop
from tests import tiny

DATA = tiny.dataset()
SHORT = {"steps": 12, "batch_size": 8, "learning_rate": 0.05, "verbose": False}


class Broken(nn.Module):
    def __call__(self, x):
        raise KeyError("oops")


def test_rows_survive_failures_rebuild_from_records_and_are_not_trained_twice(tmp_path, monkeypatch):
    rows = ["softmax", Broken(), Entry(tiny.Linear(), "a/b <i>", optimizer=optax.sgd(float("nan")))]
    with monkeypatch.context() as patch:
        patch.setattr(table_module, "write_comparison_report", lambda *_: None)  # The slow part, done below.
        first = cnnlab.compare(rows, DATA, seeds=1, workdir=tmp_path, **SHORT)
    assert "(1 seed)" in str(first)
    assert "under 100 steps" in first.grid.caption

    trained, run = [], Loop.run
    monkeypatch.setattr(
        Loop, "run", lambda loop, seeds, *rest: trained.extend(seeds) or run(loop, seeds, *rest)
    )
    table = cnnlab.compare(rows, DATA, seeds=2, workdir=tmp_path, **SHORT)
    assert trained == [1, 1]
    assert str(cnnlab.load_comparison(tmp_path)) == str(table)
    assert all((tmp_path / name).stat().st_size for name in table_module.OUTPUTS)

    softmax, broken, diverged = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (softmax["seeds"], softmax["parameters"], softmax["top1_error"]) == ("2", "579", "0.0")
    assert "test_compare.py, line" in broken["notes"]
    assert "KeyError" in broken["notes"]
    assert (diverged["top1_error"], diverged["notes"]) == (
        "",
        "2 of 2 diverged; recipe differs (optimizer=own)",
    )

    with pytest.raises(UsageError, match="steps was 12 and is now 13"):
        cnnlab.compare(rows, DATA, workdir=tmp_path, **SHORT | {"steps": 13})
    with pytest.raises(UsageError, match="on other data"):
        cnnlab.compare(["mlp"], tiny.dataset(train=61), workdir=tmp_path, **SHORT)
    assert trained == [1, 1]


def test_a_sweep_is_ranked_by_validation_error():
    # The test labels are wrong, so a ranking by test error would come out the other way round.
    data = dataclasses.replace(DATA, test=DATA.test.relabel((DATA.test.labels + 1) % 3))
    table = cnnlab.compare(tiny.Linear(), data, seeds=1, sweep={"learning_rate": [1e-9, 0.5]}, **SHORT)
    assert [row.label for row in table.rows] == ["Linear learning_rate=0.5", "Linear learning_rate=1e-09"]


def test_boosting_trains_later_members_on_fewer_images_for_as_many_steps():
    data = cnnlab.load_dataset("mnist_5k").subset(train=200, test=100)
    boosted = cnnlab.boost(
        Entry("softmax", recipe_options={"epochs": 2}), data, copies=1, batch_size=20, verbose=False
    )
    first, second, third = (run.result for run in boosted.runs)
    assert first["steps"] == second["steps"] == third["steps"] == 20
    assert second["train_examples"] % 2 == 0
    assert max(second["train_examples"], third["train_examples"]) < 400
    total = sum(run.classifier.logits(data.test.images) for run in boosted.runs)
    assert boosted.scores.top1_error == (total.argmax(-1) != data.test.labels).sum()


def test_a_row_with_a_users_block_is_named_for_it():
    mine = cnnlab.create_model("resnet20", block=functools.partial(cnnlab.models.SEBasicBlock, reduction=4))
    assert cnnlab.Entry(mine).label == "resnet20 block=SEBasicBlock"


def test_a_model_option_among_the_keywords_is_pointed_to_its_place():
    with pytest.raises(cnnlab.UsageError, match=r"width is an option of the model.*`model_options`"):
        cnnlab.compare(["resnet8"], tiny.dataset(), width=0.25)
