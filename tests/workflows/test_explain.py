import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy

import cnnlab
from cnnlab.cli import main, process
from tests import tiny
from tests.pages import Page

NAMES = ("<script>alert(1)</script>", "$x^$", '"猫" & co')


def test_the_page_of_a_users_module_whose_classes_have_hostile_names(tmp_path):
    data = cnnlab.Dataset.from_arrays(*tiny.pictures(60), *tiny.pictures(21, seed=1), class_names=NAMES)
    run = cnnlab.train(tiny.Small(), data, steps=1, batch_size=8, verbose=False)
    explanation = cnnlab.explain(run, data, output=tmp_path / "new" / "page.html")
    page = Page((tmp_path / "new" / "page.html").read_text(encoding="utf-8"))
    assert all(name in page.text for name in NAMES)
    assert "<svg" in explanation.page and "Conv_0" in page.text.partition("Learning curves")[0]
    assert f"{run.result['top1_error']:.2f}%" in page.text
    charts = "Error", "Loss", "Confusion matrix", "Error by class", "Activation sparsity", "Gradient size"
    assert {*charts, "Saliency", "4 filters of 3x3x3", "BatchNorm_0\n4 maps of 4x4"} <= set(page.pictures)

    errors = explanation.findings.errors
    assert len(errors.images) > 0
    np.testing.assert_array_equal(errors.images, data.test.images[errors.mistakes.positions])
    assert f"Image {errors.mistakes.positions[0]}" in page.text
    wrong = round(run.result["top1_error"] * 21 / 100)
    assert f"(95% interval: {100 * scipy.stats.beta.ppf(0.025, wrong, 22 - wrong):.1f} to" in page.text
    assert "<script" not in explanation._repr_html_()

    alone = Page(cnnlab.explain(run.classifier).page)
    assert (
        "Grace Hopper" in alone.text
        and "Saliency" in alone.pictures
        and "Confusion matrix" not in alone.pictures
    )
    with pytest.raises(cnnlab.UsageError, match="a run, its folder or a classifier"):
        cnnlab.explain(tiny.Small())


def test_the_command_on_a_linear_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(process, "_cache_compilations", lambda: None)
    tiny.write_folder(tmp_path / "pictures")
    cnnlab.train("softmax", "pictures", steps=30, batch_size=8, workdir="run", verbose=False)
    Path("mine.txt").write_text("mine")
    Path("run/explain.html").symlink_to("../mine.txt")
    main.main(["explain", "--run=run", "--dataset=pictures", "--image=pictures/red/0.png"])
    assert Path("mine.txt").read_text() == "mine"
    page = Page(Path("run/explain.html").read_text(encoding="utf-8"))
    assert {"red", "green", "blue"} <= set(page.pictures)
    assert "The image is 0.png" in page.text and "no Grad-CAM" in page.text and "It made none." in page.text
    with pytest.raises(SystemExit):
        main.main(["explain", "--run=run", "--image=missing.png"])
    assert "missing.png" in capsys.readouterr().err
    Path("pictures").rename("moved")
    main.main(["explain", "--run=run"])
    assert "own data was not found" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "layer"),
    [
        ("mlp", {}, None),
        ("net2", {}, None),
        ("net3", {}, "h2"),
        ("lenet5", {}, "input of c5"),
        ("lenet5_modern", {}, "s4"),
        ("alexnet", {"width": 0.125}, "input of pool5"),
        ("vgg11", {"width": 0.125}, "input of pool4"),
        ("googlenet", {"width": 0.125}, "inception_4e"),
        ("resnet8", {"width": 0.25, "remat": True}, "conv4_1"),
        ("densenet40", {"width": 0.25, "blocks": (2, 2)}, "input of pool"),
    ],
)
def test_every_family(name, options, layer):
    data = cnnlab.Dataset.from_arrays(*tiny.pictures(30, size=32))
    run = cnnlab.train(name, data, model_options=options, steps=2, batch_size=4, verbose=False)
    explanation = cnnlab.explain(run, data)
    findings = explanation.findings
    assert findings.grad_cam_layer == layer
    assert findings.errors.scores.top1_error == run.result["top1_error"]
    assert findings.first_filters is not None and findings.class_templates is None
    assert (findings.depth_profile.gradient > 0).all()
    assert "Saliency" in Page(explanation.page).pictures


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "last_file"),
    [("softmax_baseline.py", [], "record.json"), ("anatomy.py", ["--epochs=0.1"], "shifts.png")],
)
def test_the_demonstrations_run(script, flags, last_file, tmp_path):
    path = Path(__file__).parents[2] / "experiments" / script
    subprocess.run([sys.executable, path, *flags], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob(f"runs/*/{last_file}"))) == 1


def test_images_may_have_four_channels():
    images = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 4), np.uint8)
    data = cnnlab.Dataset.from_arrays(images[:30], np.arange(30) % 2, images[30:], np.arange(10) % 2)
    run = cnnlab.train(tiny.Small(), data, steps=2, batch_size=4, validation_size=0, verbose=False)
    assert Page(cnnlab.explain(run, data).page).pictures
