import dataclasses
import errno
import json
import os
import shutil
import signal

import numpy as np
import optax
import pytest

import cnnlab
from cnnlab import UsageError, files
from cnnlab.records import RunFolder, checkpoints
from tests import tiny

DATA = tiny.dataset()


def train(workdir, model=None, data=DATA, **options):
    options = {"steps": 20, "batch_size": 8, "learning_rate": 0.1, "checkpoint_every": 7} | options
    if "optimizer" in options:
        del options["learning_rate"]
    return cnnlab.train(model or tiny.Linear(), data, workdir=workdir, verbose=False, **options)


def interrupted(monkeypatch, workdir, model=None, at=14, number=signal.SIGINT, **options):
    save = RunFolder.save

    def save_and_signal(folder, step, checkpoint):
        save(folder, step, checkpoint)
        if step == at - 7:
            os.kill(os.getpid(), number)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)):
        patch.setattr(RunFolder, "save", save_and_signal)
        train(workdir, model, **options)
    assert not (workdir / "result.json").exists()


def steps_saved(workdir):
    return checkpoints.steps(workdir / "checkpoints")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), tensorboard=True)


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unfinished")
    interrupted(pytest.MonkeyPatch(), workdir, number=signal.SIGTERM)
    return workdir


def test_a_run_leaves_its_records(finished):
    result, config = (
        json.loads((finished.workdir / name).read_text()) for name in ("result.json", "config.json")
    )
    assert (
        result.items()
        >= {"model": "Linear", "seed": 0, "steps": 20, "parameters": 12, "test_examples": 21}.items()
    )
    assert (result["top1_error"], result["validation_error"], result["status"]) == (0, 0, "ok")
    assert result["train_seconds"] * result["images_per_second"] == pytest.approx(20 * 8)
    assert (config["format_version"], config["hardware"]["devices"]) == (2, 4)
    assert config["settings"]["data_fingerprint"] == DATA.hold_out(0.1).fingerprint()
    assert [
        json.loads(line) for line in (finished.workdir / "metrics.jsonl").read_text().splitlines()
    ] == finished.history
    assert b"validation_error" in next((finished.workdir / "events").iterdir()).read_bytes()


def test_an_interrupted_run_ends_with_the_same_bits(tmp_path, monkeypatch):
    """With shuffling, augmentation, dropout, BatchNorm, and an optimiser that keeps a random key."""
    optimizer = optax.chain(optax.add_noise(1e-4, 0.5, 0), optax.sgd(0.1, 0.9))
    whole = train(None, tiny.Small(), optimizer=optimizer)
    interrupted(monkeypatch, tmp_path, tiny.Small(), optimizer=optimizer)
    resumed = train(tmp_path, tiny.Small(), optimizer=optimizer)
    tiny.assert_trees_equal(resumed.classifier.variables, whole.classifier.variables)
    assert resumed.history == whole.history


@pytest.mark.parametrize("path", ["runs/a", "../a", "a path/with spaces"])
def test_a_moved_folder_opens_by_a_relative_path(finished, tmp_path, monkeypatch, path):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    shutil.copytree(finished.workdir, path)
    again = train(path)
    assert again.result["train_seconds"] == finished.result["train_seconds"]  # Read, not trained.
    tiny.assert_trees_equal(again.classifier.variables, finished.classifier.variables)
    checkpoints.save(type(tmp_path)(path) / "checkpoints", 21, {"a": np.ones(2)})
    assert steps_saved(tmp_path / "here" / path) == [20, 21]


def test_the_test_labels_change_nothing_but_the_score(finished):
    scrambled = dataclasses.replace(DATA, test=DATA.test.relabel(np.roll(DATA.test.labels, 1)))
    run = train(None, data=scrambled)
    tiny.assert_trees_equal(run.classifier.variables, finished.classifier.variables)
    assert (run.result["top1_error"], run.result["status"]) == (100, "chance")


class Linear(tiny.Linear):
    def __call__(self, x):
        return super().__call__(2 * x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.2}, "learning_rate was 0.1 and is now 0.2"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"data": tiny.dataset(train=61)}, "the data has changed"),
        ({"data": dataclasses.replace(DATA, light_on_dark=True), "shift": 1}, "light_on_dark was False"),
        ({"model": Linear()}, "your model has changed"),
        ({"optimizer": optax.sgd(0.1)}, "optimizer was 'adamw' and is now 'own'"),
    ],
)
def test_another_run_in_a_used_folder_is_refused(finished, change, message):
    with pytest.raises(UsageError, match=message):
        train(finished.workdir, **change)


def test_boosting_spares_a_runs_folder(finished):
    with pytest.raises(UsageError, match="no boosted run"):
        cnnlab.boost(tiny.Linear(), DATA, workdir=finished.workdir)


def test_a_run_whose_checkpoints_were_deleted_says_how_to_train_again(finished, tmp_path):
    workdir = shutil.copytree(finished.workdir, tmp_path / "run", ignore=lambda *_: ["checkpoints"])
    with pytest.raises(UsageError, match=r"Delete its result\.json"):
        train(workdir)
    (workdir / "result.json").unlink()
    tiny.assert_trees_equal(train(workdir).classifier.variables, finished.classifier.variables)


def test_a_channel_first_array_is_one_picture(finished):
    image = DATA.test.images[0]
    assert finished.classifier.predict(image.transpose(2, 0, 1)) == finished.classifier.predict(image)


def test_a_runs_folder_of_images_is_found_again_and_not_taken_for_its_namesake(tmp_path):
    run = train(tmp_path / "run", data=tiny.write_folder(tmp_path / "cifar10"), steps=1)
    assert run.result["dataset"] == "./cifar10"
    assert cnnlab.evaluate(run).test_examples == 6
    tiny.write_folder(tmp_path / "cifar10", size=9)
    with pytest.raises(UsageError, match="Name the images"):
        cnnlab.evaluate(run)


def test_writing_goes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    files.write_output(tmp_path / "link", "new")
    assert (tmp_path / "target").read_text() == "new"


def test_a_folder_in_use_or_with_other_files_is_refused(tmp_path):
    with files.exclusive(tmp_path), pytest.raises(UsageError, match="Another process"):
        train(tmp_path)
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(UsageError, match=r"holds metrics\.jsonl"):
        train(tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_a_nan_stops_the_run_and_spares_the_last_good_checkpoint(tmp_path):
    optimizer = optax.sgd(optax.join_schedules([lambda _: 0.1, lambda _: np.nan], [13]))
    with pytest.raises(cnnlab.DivergedError, match="weights stopped being finite by step 14"):
        train(tmp_path, optimizer=optimizer, validation_size=0)
    assert steps_saved(tmp_path) == [7]
    assert np.isfinite(
        cnnlab.load_run(tmp_path, tiny.Linear()).variables["params"]["Dense_0"]["kernel"]
    ).all()
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "diverged"


def test_a_damaged_checkpoint_gives_way_to_the_one_before(unfinished, finished, tmp_path, capsys):
    workdir = shutil.copytree(unfinished, tmp_path / "run")
    earlier, newest = steps_saved(workdir)
    for file in (workdir / "checkpoints" / str(newest)).rglob("d/*"):
        file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(UsageError, match="is damaged"):
        cnnlab.load_run(workdir, tiny.Linear())
    tiny.assert_trees_equal(train(workdir).classifier.variables, finished.classifier.variables)
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert earlier == 7


def test_a_full_disk_keeps_the_earlier_checkpoints(unfinished, tmp_path, monkeypatch):
    import orbax.checkpoint as ocp

    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    workdir = shutil.copytree(unfinished, tmp_path / "run")
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", fail)
    with pytest.raises(UsageError, match=r"No space left on device\. Earlier checkpoints are kept"):
        train(workdir)
    assert sorted(int(path.name) for path in (workdir / "checkpoints").iterdir()) == steps_saved(unfinished)


def test_a_folder_never_runs_the_code_that_it_names(finished, tmp_path):
    workdir = shutil.copytree(finished.workdir, tmp_path / "run")
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((workdir / "config.json").read_text())
    config["settings"]["model"] = f"{tmp_path}/net.py:Net"
    for architecture in None, {"name": f"{tmp_path}/net.py:Net"}:
        (workdir / "config.json").write_text(json.dumps(config | {"architecture": architecture}))
        with pytest.raises(UsageError, match=r"Pass the model again|Unknown model"):
            cnnlab.load_run(workdir)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UsageError, match="not the model that"):
        cnnlab.load_run(workdir, tiny.Small())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("lenet5", "too small"),
        ("resnet_20", "resnet20"),
        (tiny.Linear(4), "has 3 classes"),
        ("none.py:Net", "no file"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, model, message):
    with pytest.raises(UsageError, match=message):
        train(tmp_path / "run", model)
    assert not (tmp_path / "run").exists()


def test_a_run_that_fails_before_saving_does_not_block_its_folder(tmp_path, monkeypatch):
    def fail(*arguments):
        raise UsageError("a broken file")

    monkeypatch.setattr(RunFolder, "resume", fail)
    with pytest.raises(UsageError, match="a broken file"):
        train(tmp_path)
    assert not list(tmp_path.glob("[!.]*"))
