"""No result is lost, and nothing is written where the user did not ask."""

import dataclasses
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import optax
import pytest

import cnnlab
from cnnlab import UsageError
from cnnlab.plans.fitting import create_loop
from cnnlab.records import RunInMemory
from cnnlab.report import table as table_module
from cnnlab.training import pacing
from cnnlab.training.loop import Loop
from cnnlab.training.pacing import Clock
from cnnlab.training.trainer import Trainer
from tests import tiny

DATA = tiny.dataset()
SHORT = {"steps": 6, "batch_size": 8, "verbose": False}
TINY_MLP = cnnlab.Entry("mlp", options={"hidden": 4})


@pytest.fixture
def trained(monkeypatch):
    """Lists the label and seed of each run that is trained. The slow figures are left out."""
    found, run = [], Loop.run

    def watched(loop, stores, label, verbose):
        found.extend((label, seed) for seed in stores)
        return run(loop, stores, label, verbose)

    monkeypatch.setattr(Loop, "run", watched)
    monkeypatch.setattr(table_module, "write_comparison_report", lambda *_: None)
    return found


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    cnnlab.train("softmax", DATA, checkpoint_every=3, workdir=workdir, **SHORT)
    return workdir


def test_a_second_comparison_leaves_the_first_and_shares_its_runs(tmp_path, trained):
    first = cnnlab.compare(["softmax"], DATA, seeds=1, runs_dir=tmp_path, **SHORT)
    text = (first.workdir / "table.csv").read_text()
    second = cnnlab.compare([TINY_MLP, "softmax"], DATA, seeds=1, runs_dir=tmp_path, **SHORT)
    assert trained == [("softmax", 0), ("mlp", 0)]
    assert (first.workdir / "table.csv").read_text() == text
    shutil.rmtree(first.workdir)
    assert str(cnnlab.load_comparison(second.workdir)) == str(second)


def test_in_a_workdir_the_earlier_table_moves_aside(tmp_path, trained):
    first = cnnlab.compare(["softmax"], DATA, seeds=1, workdir=tmp_path, **SHORT)
    text = (tmp_path / "table.md").read_text()
    for _ in range(2):
        cnnlab.compare([TINY_MLP], DATA, seeds=1, workdir=tmp_path, **SHORT)
    assert [path.name for path in tmp_path.glob("earlier*")] == ["earlier-1"]
    assert (tmp_path / "earlier-1" / "table.md").read_text() == text
    assert str(cnnlab.load_comparison(tmp_path / "earlier-1")) == str(first)


def test_the_order_of_options_does_not_matter(tmp_path, trained):
    for options in {"momentum": 0.8, "warmup": 0.1}, {"warmup": 0.1, "momentum": 0.8}:
        cnnlab.compare(["softmax"], DATA, seeds=1, runs_dir=tmp_path, **SHORT, **options)
    assert len(trained) == len(list(tmp_path.iterdir())) == 1


def test_an_interrupted_call_without_a_folder_continues(trained, monkeypatch, capsys):
    def call():
        return cnnlab.compare(["softmax", TINY_MLP], DATA, seeds=1, checkpoint_every=2, **SHORT)

    save = RunInMemory.save

    def save_and_interrupt(store, step, checkpoint):
        save(store, step, checkpoint)
        if (len(trained), step) == (2, 2):
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunInMemory, "save", save_and_interrupt)
        call()
    continued = call()
    assert trained == [("softmax", 0), ("mlp", 0), ("mlp", 0)]
    assert "mlp, seed 0: continuing from step" in capsys.readouterr().err
    assert continued["mlp"].histories == call()["mlp"].histories
    assert len(trained) == 5  # A call that has returned keeps nothing.


def test_a_run_from_a_faster_machine_still_pauses_often(monkeypatch):
    """It can only save, or obey a signal, between two calls of the trainer."""
    entry = cnnlab.Entry("softmax", defaults={"steps": 400, "batch_size": 8})
    loop, _ = create_loop(tiny.plan(entry), verbose=False)
    store, advance, counts = RunInMemory(), Trainer.advance, []
    trainer = loop.trainer
    carry = trainer.pack(trainer.devices.replicate(trainer.start(0, dict)))
    clock = Clock(step=390, timed_steps=389, timed_seconds=1e-3)
    store.save(clock.step, {"carry": carry, "clock": dataclasses.asdict(clock)})

    def slowly(trainer, carries, seeds, step, count):
        counts.append(count)
        time.sleep(0.01 * count)
        return advance(trainer, carries, seeds, step, count)

    monkeypatch.setattr(Trainer, "advance", slowly)
    monkeypatch.setattr(pacing, "SECONDS_PER_ROUND", 0.01)
    loop.run({0: store}, "softmax", verbose=False)
    assert counts == [1] * 10


@pytest.mark.slow
def test_a_closed_pipe_touches_no_record(tmp_path):
    command = [
        sys.executable,
        "-m",
        "cnnlab",
        "compare",
        "--models=softmax",
        "--seeds=2",
        "--steps=2",
        "--workdir=w",
    ]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as job:
        job.stdout.close()
    assert job.returncode == 0
    [row] = cnnlab.load_comparison(tmp_path / "w").rows
    assert (row.failure, len(row.results)) == (None, 2)
    assert (tmp_path / "w" / "table.csv").exists()


def test_a_finished_run_without_its_last_checkpoint_is_refused(finished, tmp_path):
    workdir = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints" / "6")
    with pytest.raises(UsageError, match="lacks the checkpoint of its last step"):
        cnnlab.load_run(workdir)


def test_links_in_someone_elses_folder_are_not_followed(tmp_path):
    folder, outside = tmp_path / "shared", tmp_path / "outside"
    table = cnnlab.compare(["softmax"], DATA, seeds=1, workdir=folder, **SHORT)
    outside.mkdir()
    (outside / "thesis").write_text("mine")
    shutil.rmtree(folder / "figures")
    (folder / "figures").symlink_to(outside)
    for name in "table.md", "report.html", ".table.csv.draft":
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(outside / "thesis")
    table.save(folder)
    (folder / "softmax" / "seed1").symlink_to(outside)
    with pytest.raises(UsageError, match="is a link"):
        cnnlab.compare(["softmax"], DATA, seeds=2, workdir=folder, **SHORT)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"thesis": "mine"}
    assert "softmax" in (folder / "table.md").read_text()


def test_a_config_without_a_key_gets_a_message(finished, tmp_path):
    workdir = shutil.copytree(finished, tmp_path / "run")
    whole = json.loads((workdir / "config.json").read_text())
    optional = {"data", "command", "versions", "hardware"}
    for key in whole.keys() - optional:
        (workdir / "config.json").write_text(json.dumps({name: whole[name] for name in whole if name != key}))
        with pytest.raises(UsageError, match=r"config\.json (is damaged|was not written)"):
            cnnlab.load_run(workdir)


def test_a_run_reveals_no_path_that_the_user_did_not_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "script.py")])
    cnnlab.train("softmax", tiny.write_folder(tmp_path / "pictures").name, workdir="run", **SHORT)
    paths = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert len(paths) > 8
    assert not [path for path in paths if tmp_path.name.encode() in path.read_bytes()]


def test_an_interrupted_comparison_keeps_its_tuned_choices(tmp_path, trained, monkeypatch):
    optimizers = [functools.partial(optax.sgd, momentum=momentum) for momentum in (0.0, 0.9)]
    arguments = {"tune": {"optimizer": optimizers}, "workdir": tmp_path, **SHORT}
    [row] = cnnlab.compare("softmax", DATA, seeds=1, **arguments).rows
    assert row.tuned["optimizer"]["values"] == ["partial", "partial (2)"]
    monkeypatch.setattr(Loop, "run", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        cnnlab.compare("softmax", DATA, seeds=2, **arguments)
    [kept] = cnnlab.load_comparison(tmp_path).rows
    assert (kept.tuned, kept.results) == (row.tuned, row.results)


def test_a_run_goes_on_with_a_default_that_was_asked_for(tmp_path):
    digits = cnnlab.load_dataset("mnist_5k").subset(train=100, test=20)
    letters = dataclasses.replace(digits, class_names=tuple("abcdefghij"))
    cnnlab.train("lenet5", letters, model_options={"codes": "digits"}, workdir=tmp_path, **SHORT)
    assert cnnlab.train(data=letters, workdir=tmp_path, verbose=False).classifier.model.codes == "digits"
