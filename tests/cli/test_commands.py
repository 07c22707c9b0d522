import csv
import json

import pytest

from cnnlab.cli import main as commands
from tests import tiny


def test_train_evaluate_and_predict_on_a_folder(cnnlab, tmp_path):
    tiny.write_folder(tmp_path / "pictures", names=("=1+1", "b", "c"))
    trained = cnnlab("train --model=softmax --dataset=pictures --steps=30 --batch_size=8")
    assert trained.err.startswith("Backend cpu, 4 devices, float32\n")
    assert "\r" not in trained.err
    [run] = (tmp_path / "runs").iterdir()
    cnnlab(f"evaluate --run={run} --dataset=pictures --output=scores.json")
    scores, result = (
        json.loads(path.read_text()) for path in (tmp_path / "scores.json", run / "result.json")
    )
    assert scores.pop("left_out") == 24  # The folder holds the training images too.
    assert {"top1_error", "loss", "balanced_error", "calibration_error"} < scores.keys()
    for key, value in scores.items():
        assert value == pytest.approx(result[key], abs=1e-4)

    rows = list(csv.DictReader(cnnlab(f"predict --run={run} --top_k=2 pictures/=1+1").out.splitlines()))
    assert list(rows[0]) == ["file", "rank", "index", "name", "probability"]
    assert [(row["rank"], row["name"]) for row in rows[::2]] == [("1", "'=1+1")] * 10


def test_summary_of_a_users_file(cnnlab):
    printed = cnnlab(f"summary --model={tiny.__file__}:Small --image_size=8 --model_option dropout=0").out
    assert "166 parameters" in printed  # 3*3*3*4 + 2*4 + 4*10 + 10


def test_a_printed_recipe_can_be_passed_back(cnnlab):
    printed = cnnlab("recipe --model=resnet110 --recipe=paper").out
    assert "steps=64000" in printed.split()
    options = " ".join(f"--recipe_option={line}" for line in printed.split())
    assert cnnlab(f"recipe --model=softmax {options}").out == printed


def test_each_command_has_a_help_of_its_own(cnnlab):
    helps = {name: cnnlab(f"{name} --help").out for name in commands.COMMANDS}
    assert [name for name, text in helps.items() if "  --seeds" in text] == ["compare"]
    assert "densenet_bc100" in cnnlab("models").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --modle=mlp", "Did you mean --model"),
        ("train --model=lenet", "Did you mean 'lenet"),
        ("train --model=mlp --dataset=minst", "Did you mean 'mnist'"),
        ("train --model=mlp --epochs=many", "--epochs"),
        ("train --model=mlp --model_option=hidden", "key=value"),
        ("train --model=mlp --seed=-1", "seed"),
        ("train --model=mlp --recipe=head", "needs pretrained weights"),
        ("compare --models=mlp,softmax --baseline=mpl", "Did you mean 'mlp'"),
        ("compare --models=mlp --batch_size=10", "10 cannot be divided among 4"),
        ("compare --width=0.5", "Use --model_option width=VALUE"),
        ("compare --mixup=0.2", "Use --recipe_option mixup=VALUE"),
        ("compare --recipe_option width=0.5", "width is an option of the model"),
        ("compare --models mlp softmax", "a list as a,b,c"),
        ("predict nowhere new.jpg", "Give one --run"),
        ("evaluate --run=nowhere", "not a run folder"),
        ("predict --run=nowhere", "Name an image"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(cnnlab, capsys, tmp_path, line, message):
    with pytest.raises(SystemExit) as stop:
        cnnlab(line)
    assert stop.value.code in (1, 2)
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())
