"""Starting from one of the user's own runs."""

import json
import shutil
import tarfile
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import cnnlab
from cnnlab import UsageError
from cnnlab.records import RunFolder
from cnnlab.training.loop import Loop
from tests import tiny

FORMAT_1 = Path(__file__).parents[1] / "format1"
SHORT = {"steps": 3, "batch_size": 8, "verbose": False}
MLP = cnnlab.Entry("mlp", options={"hidden": 5})


class Own(nn.Module):
    """Its last layer is not named head, and a softmax follows it."""

    num_classes: int = 10
    units: int = 4

    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Dense(self.units)(x.mean((1, 2))))
        return nn.softmax(nn.Dense(self.num_classes, use_bias=False)(x))


def two_classes(seed=2):
    """Other images than those of `tiny.dataset`, in other classes."""
    (train, labels), (test, test_labels) = tiny.pictures(40, seed=seed), tiny.pictures(12, seed=seed + 1)
    return cnnlab.Dataset.from_arrays(train, labels % 2, test, test_labels % 2, ("odd", "even"))


def overlapping(copies, fresh=9):
    """A data set whose test split starts with so many training images of `tiny.dataset`."""
    images, labels = (
        np.concatenate([a[:copies], b])
        for a, b in zip(tiny.pictures(60), tiny.pictures(fresh, seed=5), strict=True)
    )
    return cnnlab.Dataset.from_arrays(*tiny.pictures(30, seed=4), images, labels, tiny.NAMES)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "source"
    cnnlab.train(MLP, tiny.dataset(), workdir=folder, **SHORT)
    return folder


@pytest.fixture
def source(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "source")
    return "./source"


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    with tarfile.open(FORMAT_1 / "runs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(FORMAT_1 / "nets.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_new_classes_get_a_new_head_and_the_run_opens_without_its_source(source):
    old, data = cnnlab.load_pretrained("source"), two_classes()
    run = cnnlab.train(data=data, pretrained="source", workdir="new", **SHORT)
    shutil.rmtree("source")
    new = cnnlab.load_run("new")
    assert (new.class_names, new.preprocessing) == (("odd", "even"), old.preprocessing)
    tiny.assert_trees_equal(new.variables["params"]["hidden1"], old.variables["params"]["hidden1"])
    assert cnnlab.evaluate(new, data).loss == pytest.approx(run.result["loss"], rel=1e-4)
    with pytest.raises(UsageError, match=r"started from the run \./source, which is gone"):
        cnnlab.train(data=data, workdir="new")


@pytest.mark.parametrize("recipe", ["head", "finetune"])
def test_the_same_classes_keep_their_head(source, recipe):
    run = cnnlab.train(source, tiny.dataset(), recipe=recipe, learning_rate=1e-9, **SHORT)
    tiny.assert_trees_equal(run.classifier.variables, cnnlab.load_run(source).variables, 1e-6)
    assert run.result["test_examples"] == 21 and run.result["validation_error"] is not None


def test_weights_go_by_their_content_and_not_by_their_folder(source, capsys):
    data = two_classes()
    cnnlab.train(source, data, workdir="new", **SHORT)
    shutil.move("source", "moved at 10:30")
    cnnlab.train(Path("moved at 10:30"), data, workdir="new", **SHORT)
    assert "reusing 1 finished run" in capsys.readouterr().err
    cnnlab.train(MLP, tiny.dataset(), workdir="source", seed=1, **SHORT)
    for arguments in {"model": source, **SHORT}, {}:
        with pytest.raises(UsageError, match="the pretrained weights have changed"):
            cnnlab.train(data=data, workdir="new", **arguments)


def test_a_run_of_the_users_module_takes_that_module_again(tmp_path, monkeypatch):
    old = cnnlab.train(Own, tiny.dataset(), model_options={"units": 6}, workdir=tmp_path / "old", **SHORT)
    data, new = two_classes(), tmp_path / "new"
    with pytest.raises(UsageError, match="holds no code"):
        cnnlab.train(data=data, pretrained=old.workdir, **SHORT)

    def save_and_stop(loop, run, save=Loop._save):
        save(loop, run)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_save", save_and_stop)
        cnnlab.train(Own, data, pretrained=old.workdir, workdir=new, checkpoint_every=1, **SHORT)
    run = cnnlab.train(Own, data, workdir=new, verbose=False)
    shutil.rmtree(old.workdir)

    opened = cnnlab.load_run(new, Own)
    params = opened.variables["params"]
    tiny.assert_trees_equal(params["Dense_0"], old.classifier.variables["params"]["Dense_0"])
    assert params["Dense_1"].keys() == {"kernel"} and params["Dense_1"]["kernel"].shape == (6, 2)
    assert cnnlab.evaluate(opened, data).loss == pytest.approx(run.result["loss"], rel=1e-4)


def test_code_that_a_folder_names_is_not_run(source):
    Path("stranger.py").write_text("open('ran', 'w').close()")
    cnnlab.train(source, two_classes(), workdir="new", **SHORT)
    config = json.loads(Path("new/config.json").read_text())
    config["origin"]["arguments"]["model"] = "stranger.py:Net"
    Path("new/config.json").write_text(json.dumps(config))
    cnnlab.train(data=two_classes(), workdir="new", verbose=False)
    assert not Path("ran").exists()


def test_the_sources_training_images_are_left_out_for_every_row_and_for_later_runs(source):
    data = overlapping(copies=12)
    table = cnnlab.compare([source, "softmax"], data, seeds=1, workdir="table", **SHORT)
    assert [row.results[0]["test_examples"] for row in table.rows] == [9, 9]
    [second] = [path.parent for path in Path("table").glob("*source*/seed0/config.json")]
    assert RunFolder(second).config()["data"]["left_out"][-1]["count"] == 12

    shutil.rmtree("source")
    assert cnnlab.evaluate(second, data).left_out == 12
    assert len(tiny.plan(second, overlapping(copies=20)).dataset.test) == 9


def test_a_run_with_images_left_out_finds_its_folder_of_data_again(source):
    folder = tiny.write_folder(Path("pictures"), count=120)  # Its first 60 are the source's training images.
    run = cnnlab.train(source, folder, workdir="new", **SHORT)
    assert 0 < run.result["test_examples"] < 24
    assert cnnlab.evaluate("new").test_examples == run.result["test_examples"]


def test_images_that_the_source_knows_can_neither_score_nor_choose(source):
    with pytest.raises(UsageError, match=r"cannot be scored .* all 12 images"):
        tiny.plan(source, overlapping(copies=12, fresh=0))
    known = cnnlab.Dataset.from_arrays(*tiny.pictures(45), *tiny.pictures(9, seed=5), tiny.NAMES)
    assert tiny.plan(source, known).dataset.validation is None
    with pytest.raises(UsageError, match="all validation images"):
        tiny.plans([source], known, sweep={"learning_rate": [0.1, 0.2]})


def test_format_1_starts_a_run_and_its_images_are_found_in_its_data(format_1):
    old = cnnlab.load_run("finished/lenet5")
    digits = cnnlab.load_dataset("mnist_5k")
    train, known, new = digits.test.images[:40], digits.train.images[:7], digits.test.images[40:45]
    data = cnnlab.Dataset.from_arrays(
        train, np.arange(40) % 2, np.concatenate([known, new]), np.arange(12) % 2
    )
    run = cnnlab.train("finished/lenet5", data, **SHORT)
    assert run.result["test_examples"] == 5 and run.classifier.model.output == "linear"
    tiny.assert_trees_equal(run.classifier.variables["params"]["c3"], old.variables["params"]["c3"])

    plan = tiny.plan("finished/own", data, options={"finished/own.model": "nets.py:Net"})
    assert (plan.transfer.head, plan.recipe.name, len(plan.dataset.test)) == (("Dense_0",), "head", 5)


def test_format_1_without_its_data_is_refused_where_its_images_show(format_1):
    copies = Path(shutil.move(RunFolder("finished/colours").config()["dataset"], "elsewhere"))
    same = tiny.plan("finished/colours", cnnlab.load_dataset(copies))  # The very test split of that run.
    assert len(same.dataset.test) == RunFolder("finished/colours").result()["test_examples"]
    with pytest.raises(UsageError, match="does not record which"):
        tiny.plan("finished/colours", cnnlab.load_dataset(copies, seed=1))


@pytest.mark.slow
def test_a_head_that_is_no_dense_layer_learns_with_the_body(tmp_path):
    cnnlab.train(
        "nin", tiny.dataset(), model_options={"width": 0.02}, workdir=tmp_path, **SHORT | {"steps": 1}
    )
    assert tiny.plan(tmp_path, two_classes()).recipe.name == "finetune"
    with pytest.raises(UsageError, match="does not end in a dense layer"):
        tiny.plan(tmp_path, two_classes(), recipe="head")


def test_an_exported_file_is_told_apart_from_its_run(source):
    exported = cnnlab.export(source, "source/model.safetensors")
    assert cnnlab.load_pretrained(source).class_names == tiny.NAMES
    with pytest.raises(UsageError, match="Give the run folder"):
        cnnlab.load_pretrained(shutil.move(exported, "elsewhere.safetensors"))


def test_options_that_change_the_body_are_refused(source):
    with pytest.raises(UsageError, match="do not fit params/hidden1"):
        tiny.plan(source, two_classes(), options={"hidden": 7})


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["head", "finetune"])
@pytest.mark.parametrize("name", ["googlenet", "airbench94", "preact_resnet8"])
def test_auxiliary_heads_whitening_and_batch_norm_go_along(name, recipe, tmp_path):
    def data(classes, seed):
        images, _ = tiny.pictures(40, size=28, seed=seed)
        return cnnlab.Dataset.from_arrays(images, np.arange(40) % classes)

    cnnlab.train(name, data(3, 0), model_options={"width": 1 / 16}, workdir=tmp_path / "old", **SHORT)
    run = cnnlab.train(tmp_path / "old", data(2, 1), recipe=recipe, workdir=tmp_path / "new", **SHORT)
    assert cnnlab.evaluate(tmp_path / "new", data(2, 1)).loss == pytest.approx(run.result["loss"], rel=1e-3)
