import jax
import numpy as np
import pytest

import cnnlab
from cnnlab.plans import pretraining
from tests import tiny


@pytest.fixture(scope="module")
def pretrained():
    model = cnnlab.create_model("resnet8", 7, width=0.25)
    variables = jax.device_get(jax.jit(model.init)(jax.random.key(0), np.zeros((1, 8, 8, 3))))
    variables["batch_stats"] = jax.tree.map(lambda x: x + 0.1, variables["batch_stats"])
    return cnnlab.Classifier(
        model, variables, cnnlab.Preprocessing(8, 8, mean=(0.5,), std=(0.2,)), tuple("abcdefg")
    )


@pytest.fixture(autouse=True)
def hub(pretrained, monkeypatch):
    monkeypatch.setattr(pretraining, "load_pretrained", lambda *_, **__: pretrained)
    monkeypatch.setattr(pretraining, "pretrained_architecture", lambda *_: ("resnet8", {"width": 0.25}))


def body(variables):
    return {
        name: {key: tree for key, tree in layers.items() if key != "head"}
        for name, layers in variables.items()
    }


def test_the_head_learns_on_a_body_that_is_frozen_batch_norm_and_all(pretrained, tmp_path):
    folder = tiny.write_folder(tmp_path / "pictures")
    run = cnnlab.train(
        "maker/weights", folder, steps=200, learning_rate=0.1, workdir=tmp_path / "run", verbose=False
    )
    classifier = cnnlab.load_run(tmp_path / "run")
    tiny.assert_trees_equal(body(classifier.variables), body(pretrained.variables))
    assert classifier.predict(folder / "green" / "1.png")[0][0].name == "green"

    # The whole network, as it is scored later, gives the logits that the head gave on its features.
    scores = cnnlab.evaluate(classifier, folder)
    assert scores.test_examples == run.result["test_examples"] == 6
    assert scores.loss == pytest.approx(run.result["loss"], rel=1e-3)


@pytest.mark.slow
def test_fine_tuning_everything_starts_from_the_weights(pretrained):
    run = cnnlab.train("maker/weights", tiny.dataset(), recipe="finetune", steps=1, verbose=False)
    ours, theirs = (body(each.variables)["params"] for each in (run.classifier, pretrained))
    moves = [np.abs(a - b).max() for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)]
    assert 0 < min(moves) <= max(moves) < 1e-3
