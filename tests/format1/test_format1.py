"""What cnnlab 0.1.0 stored opens, scores as recorded and continues. make.py wrote the folders."""

import json
import shutil
import tarfile
from pathlib import Path

import optax
import pytest

import cnnlab
from cnnlab import UsageError
from cnnlab.records import RunFolder
from tests import tiny

HERE = Path(__file__).parent
OWN = "nets.py:Net"
SHORT = {"steps": 24, "batch_size": 16, "verbose": False}
CODE = {
    "resnet8": {},
    "colours": {},
    "own": {"model": OWN},
    "own_optimizer": {"model": OWN, "optimizer": optax.sgd(0.02, 0.9)},
}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(HERE / "runs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(HERE / "nets.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def recorded(name):
    return json.loads(Path("finished", name, "result.json").read_text())


def edit(old, new):
    Path("nets.py").write_text(Path("nets.py").read_text().replace(old, new))


@pytest.mark.parametrize("name", [*CODE, "lenet5"])
def test_a_finished_run_scores_as_recorded(name):
    classifier = cnnlab.load_run(f"finished/{name}", CODE.get(name, {}).get("model"))
    scores, result = cnnlab.evaluate(classifier, recorded(name)["dataset"]), recorded(name)
    assert (scores.test_examples, scores.top1_error) == (result["test_examples"], result["top1_error"])
    if name == "lenet5":
        assert classifier.temperature == 16  # Its recorded loss is that of the undivided distances.
    else:
        assert scores.loss == pytest.approx(result["loss"], rel=1e-5)


@pytest.mark.parametrize("name", CODE)
def test_an_unfinished_run_ends_where_it_would_have(name, capsys):
    run = cnnlab.train(**CODE[name], workdir=f"unfinished/{name}", verbose=False)
    assert "continuing from step" in capsys.readouterr().err
    tiny.assert_trees_equal(run.classifier.variables, RunFolder(f"finished/{name}").weights(), 2e-4)
    assert run.result["loss"] == pytest.approx(recorded(name)["loss"], rel=1e-3)
    assert cnnlab.load_run(run.workdir, CODE[name].get("model")).seen is not None


def test_the_command_that_began_a_run_finds_it(capsys):
    [folder] = Path("runs").iterdir()
    assert cnnlab.train("net5", runs_dir="runs", **SHORT).workdir == folder
    cnnlab.train(OWN, model_options={"maps": 6}, workdir="unfinished/own", **SHORT)
    printed = capsys.readouterr().err
    assert "reusing 1 finished run" in printed
    assert "continuing from step" in printed


@pytest.mark.parametrize("change", [("nn.relu(", "nn.tanh("), ("Dropout(0.1", "Dropout(0.3")])
def test_an_edited_model_does_not_continue(change):
    edit(*change)
    with pytest.raises(UsageError, match="your model has changed"):
        cnnlab.train(OWN, workdir="unfinished/own")


def test_an_edited_optimiser_does_not_continue_and_an_edited_model_does_not_open():
    with pytest.raises(UsageError, match="optimizer has changed"):
        cnnlab.train(OWN, optimizer=optax.sgd(0.03, 0.9), workdir="unfinished/own_optimizer")
    edit("nn.relu(", "nn.tanh(")
    with pytest.raises(UsageError, match="code has changed"):
        cnnlab.load_run("finished/own", OWN)


def test_a_run_with_nothing_to_check_against_opens_and_says_why_it_stays():
    Path("unfinished/own/metrics.jsonl").write_text("")
    assert cnnlab.load_run("unfinished/own", OWN).model.maps == 6
    with pytest.raises(UsageError, match="recorded no loss that can be reproduced"):
        cnnlab.train(OWN, workdir="unfinished/own")


def test_a_comparison_opens_and_takes_another_seed():
    before = cnnlab.load_comparison("comparison")
    assert [len(row.results) for row in before.rows] == [2, 2]
    assert before.difference(before["Net"]).pairs == 2
    after = cnnlab.compare(["net5", OWN], seeds=3, workdir="comparison", **SHORT)
    assert [row.results[:2] for row in after.rows] == [row.results for row in before.rows]
    assert [len(row.results) for row in after.rows] == [3, 3]
