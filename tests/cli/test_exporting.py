"""`cnnlab export`."""

from pathlib import Path

import onnxruntime
import pytest
from numpy.testing import assert_allclose

from cnnlab import load_run
from tests import tiny


def test_a_run_of_the_users_module(cnnlab, capsys):
    model = f"{tiny.__file__}:Linear"
    tiny.write_folder(Path("photos"))
    cnnlab(f"train --model={model} --dataset=photos --steps=2 --workdir=run")
    with pytest.raises(SystemExit):
        cnnlab("export --run=run --output=model.onnx")
    assert "Pass the model again" in capsys.readouterr().err

    assert cnnlab(f"export --run=run --model={model} --output=model.onnx").out == "Wrote model.onnx.\n"
    pixels, _ = tiny.pictures(7)
    [logits] = onnxruntime.InferenceSession("model.onnx").run(None, {"images": pixels})
    assert_allclose(logits, load_run("run", model).logits(pixels), atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--run=run", "Name the file to write"),
        ("--output=model.onnx", "Give one --run"),
        ("--run=a --run=b --output=model.onnx", "Give one --run"),
        ("--pretrained=absent.safetensors --output=model.pt", "must end in"),
        ("--pretrained=absent.safetensors --output=model.onnx", "There is no file"),
    ],
)
def test_mistakes(cnnlab, capsys, flags, message):
    with pytest.raises(SystemExit):
        cnnlab(f"export {flags}")
    assert message in capsys.readouterr().err
