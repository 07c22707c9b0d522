"""From a run to a file that other libraries use with nothing but its metadata."""

import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors
from flax.traverse_util import unflatten_dict
from numpy.testing import assert_allclose
from PIL import ExifTags, Image

import cnnlab
from tests import tiny

PIXELS = tiny.pictures(7, seed=2)[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "mlp"
    return cnnlab.train("mlp", tiny.dataset(), workdir=folder, steps=5, model_options={"hidden": [6]})


def test_an_onnx_file_describes_itself(run, tmp_path):
    session = onnxruntime.InferenceSession(cnnlab.export(run.workdir, tmp_path / "new" / "Model.ONNX"))
    [images], [logits] = session.get_inputs(), session.get_outputs()
    assert (images.name, images.type, images.shape) == ("images", "tensor(uint8)", ["batch", 8, 8, 3])
    assert (logits.name, logits.type, logits.shape) == ("logits", "tensor(float)", ["batch", 3])
    assert_allclose(session.run(None, {"images": PIXELS})[0], run.classifier.logits(PIXELS), atol=1e-4)

    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["class_names"] == list(tiny.NAMES)
    assert not {"mean", "std"} & set(metadata["preprocessing"])
    photograph = tiny.pictures(1, 30)[0][0, :, :20]
    fitted = cnnlab.Preprocessing(**metadata["preprocessing"]).fit(photograph)
    assert np.array_equal(fitted, run.classifier.preprocessing.fit(photograph))


def test_a_safetensors_file_rebuilds_the_network(run, tmp_path):
    with safetensors.safe_open(cnnlab.export(run, tmp_path / "model.safetensors"), "numpy") as file:
        variables = unflatten_dict({name: file.get_tensor(name) for name in file.offset_keys()}, sep="/")
        metadata = file.metadata()
    tiny.assert_trees_equal(variables, jax.device_get(run.classifier.variables))
    model = cnnlab.create_model(**json.loads(metadata["architecture"]))
    scaling = json.loads(metadata["preprocessing"])
    inputs = (PIXELS / 255 - scaling["mean"]) / scaling["std"]
    assert_allclose(model.apply(variables, inputs), run.classifier.logits(PIXELS), atol=1e-5)


@pytest.mark.parametrize(("size", "orientation"), [((500, 333), 1), ((335, 500), 6), ((90, 61), 3)])
def test_the_manual_prepares_a_photograph_as_cnnlab_does(size, orientation, tmp_path):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    [code] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "prepare(" in block]
    exec(code, names := {})
    exif, path = Image.Exif(), tmp_path / "photo.jpg"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)).save(path, exif=exif)
    preprocessing = cnnlab.Preprocessing(224, 224, resize=235, interpolation="bicubic")
    np.testing.assert_array_equal(names["prepare"](path, **vars(preprocessing)), preprocessing.fit(path))


def test_a_file_reveals_no_path(run, tmp_path):
    for name in "model.onnx", "model.safetensors":
        assert bytes(run.workdir.parent) not in cnnlab.export(run.workdir, tmp_path / name).read_bytes()


def test_mistakes_are_refused_before_the_run_is_opened(run, tmp_path, monkeypatch):
    with pytest.raises(cnnlab.UsageError, match=r"must end in \.onnx or \.safetensors"):
        cnnlab.export("no_such_run", tmp_path / "model.pt")
    with pytest.raises(cnnlab.UsageError, match="not a dict"):
        cnnlab.export(run.result, tmp_path / "model.onnx")
    with pytest.raises(cnnlab.UsageError, match="already holds its model"):
        cnnlab.export(run, tmp_path / "model.onnx", model=tiny.Linear)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(cnnlab.UsageError, match="needs the extra `onnx`"):
        cnnlab.export("no_such_run", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
