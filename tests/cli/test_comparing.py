import csv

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
