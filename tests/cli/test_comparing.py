import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from tests import tiny

FAMILIES = ["softmax", "mlp", "lenet5", "alexnet", "vgg11_bn", "googlenet", "resnet20", "densenet_bc16"]


def rows(folder):
    return {row["model"]: row for row in csv.DictReader((folder / "table.csv").read_text().splitlines())}


def test_compare_saves_the_table_that_it_prints_and_report_builds_it_again(cnnlab, tmp_path):
    tiny.write_folder(tmp_path / "pictures")
    models = f"softmax,{tiny.__file__}:Linear"
    printed = cnnlab(f"compare --models={models} --dataset=pictures --seeds=2 --steps=20 --workdir=w").out
    saved = rows(tmp_path / "w")
    assert [(row["model"], row["seeds"], row["parameters"]) for row in saved.values()] == [
        ("softmax", "2", "579"),
        ("Linear", "2", "12"),
    ]
    for name in "table.csv", "report.html":
        (tmp_path / "w" / name).unlink()
    assert cnnlab("report --workdir=w").out in printed
    assert rows(tmp_path / "w") == saved
    assert "Linear" in (tmp_path / "w" / "report.html").read_text()

    cnnlab("report --workdir=w --baseline=Linear")
    assert float(rows(tmp_path / "w")["softmax"]["difference"]) == -float(saved["Linear"]["difference"])


@pytest.mark.slow
def test_the_default_line_up_learns(cnnlab, tmp_path):
    cnnlab("compare --seeds=1 --workdir=w")
    errors = {name: float(row["top1_error"]) for name, row in rows(tmp_path / "w").items()}
    assert list(errors) == FAMILIES
    assert max(errors[name] for name in FAMILIES[2:]) < errors["softmax"] < 15


@pytest.mark.slow
def test_flags_join_a_repeated_sweep_and_reach_single_rows(cnnlab, tmp_path):
    tiny.write_folder(tmp_path / "pictures")
    flags = "--sweep=learning_rate=0.1 --sweep=learning_rate=0.2 --model_option=mlp.hidden=4"
    flags += " --recipe_option=softmax.learning_rate=0.3"
    cnnlab(f"compare --models=mlp,softmax --dataset=pictures --seeds=1 --steps=2 {flags} --workdir=w")
    parameters = {label: row["parameters"] for label, row in rows(tmp_path / "w").items()}
    assert parameters == {"mlp learning_rate=0.1": "787", "mlp learning_rate=0.2": "787", "softmax": "579"}


@pytest.mark.slow
def test_the_manuals_se_resnet_is_compared_by_its_command(cnnlab, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "blocks.md").read_text(encoding="utf-8")
    (tmp_path / "se_resnet.py").write_text(
        re.search(r"```python\n(# se_resnet.py.*?)```", page, re.DOTALL)[1]
    )
    command = re.search(r"^cnnlab (compare .*)", page, re.MULTILINE)[1]
    tiny.write_folder(tmp_path / "pictures")
    small = "--model_option=blocks=1,1 --model_option=width=0.25"
    cnnlab(f"{command} {small} --dataset=pictures --seeds=1 --steps=2 --batch_size=8 --workdir=w")
    plain, gated = rows(tmp_path / "w").values()
    assert (plain["model"], gated["model"]) == ("resnet20", "SEResNet")
    assert int(gated["parameters"]) - int(plain["parameters"]) == (5 + 8) + (18 + 24)
    assert "differs" not in gated["notes"]


def test_a_workdir_alone_continues_its_run(cnnlab, tmp_path):
    tiny.write_folder(tmp_path / "pictures")
    settings = "--model_option=hidden=5,4 --steps=8 --batch_size=8 --seed=3 --recipe_option=flip=true"
    cnnlab(f"train --model=mlp --dataset=pictures {settings} --checkpoint_every=4 --workdir=w")
    whole = json.loads((tmp_path / "w" / "result.json").read_text())
    (tmp_path / "w" / "result.json").unlink()
    shutil.rmtree(tmp_path / "w" / "checkpoints" / "8")
    assert "continuing from step 4" in cnnlab("train --workdir=w").err
    continued = json.loads((tmp_path / "w" / "result.json").read_text())
    assert (continued["loss"], continued["settings"]) == (whole["loss"], whole["settings"])
