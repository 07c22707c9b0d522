import dataclasses
import json

import pytest

import cnnlab
from cnnlab import Recipe, UsageError, get_recipe
from tests import tiny


@pytest.mark.parametrize("name", ["default", "paper"])
def test_every_model_has_the_recipe_as_plain_data(name):
    for model in cnnlab.list_models():
        recipe = get_recipe(name, model)
        assert Recipe(**json.loads(json.dumps(dataclasses.asdict(recipe)))) == recipe


@pytest.mark.parametrize(
    ("model", "facts"),
    [
        ("lenet5", (1, 5e-4, 0, "levenberg_marquardt")),
        ("alexnet", (128, 0.01, 5e-4, "sgd")),
        ("vgg16", (256, 0.01, 5e-4, "sgd")),
        ("resnet50", (256, 0.1, 1e-4, "sgd")),
        ("resnet20", (128, 0.1, 1e-4, "sgd")),
        ("densenet_bc100", (64, 0.1, 1e-4, "nesterov")),
    ],
)
def test_the_papers_figures(model, facts):
    recipe = get_recipe("paper", model)
    assert (recipe.batch_size, recipe.learning_rate, recipe.weight_decay, recipe.optimizer) == facts
    assert recipe.validation_size == 0


def test_digits_are_not_mirrored_and_small_images_not_cropped():
    digits, colour = (
        get_recipe("paper", "alexnet", data)
        for data in (cnnlab.load_dataset("mnist_5k"), dataclasses.replace(tiny.dataset(), mirrorable=True))
    )
    assert (digits.flip, digits.test_crops, digits.crop, digits.shift) == (False, 1, "center", 2)
    assert (colour.flip, colour.test_crops, colour.crop) == (True, 10, "center")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 0}, "epochs must be a number above 0"),
        ({"batch_size": 1.5}, "whole number"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"momentum": 1}, "below 1"),
        ({"optimizer": "adam"}, "Did you mean 'adamw'"),
        ({"weightdecay": 1}, "Did you mean 'weight_decay'"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"milestones": (0.5,)}, "one more"),
    ],
)
def test_bad_values_are_named(change, message):
    with pytest.raises(UsageError, match=message):
        Recipe().override(**change)


FAMILIES = [
    "softmax",
    "mlp",
    "net5",
    "lenet5",
    "lenet5_modern",
    "alexnet",
    "vgg11",
    "googlenet",
    "resnet8",
    "densenet_bc10",
]


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", FAMILIES)
def test_every_family_overfits_32_images_with_its_default_recipe(model):
    few = cnnlab.load_dataset("mnist_5k").subset(train=32)
    data = dataclasses.replace(few, test=few.train)
    options = {"width": 0.25} if model in ("alexnet", "vgg11", "googlenet") else {}
    run = cnnlab.train(model, data, steps=300, batch_size=32, validation_size=0, model_options=options)
    assert run.result["top1_error"] == 0


NARROW = {"width": 0.25}
SHORT_RUNS = {
    **{
        name: {} for name in ("softmax", "mlp", "net5", "lenet5", "lenet5_modern", "densenet_bc16", "wrn10_1")
    },
    **dict.fromkeys(("alexnet", "zfnet", "nin", "vgg11", "googlenet", "airbench94"), NARROW),
    **dict.fromkeys(("resnet20", "preact_resnet20"), NARROW),
    **dict.fromkeys(("resnext50", "se_resnet50"), NARROW | {"blocks": (1, 1)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", SHORT_RUNS)
def test_every_family_learns_digits_in_100_steps_of_its_default_recipe(model):
    run = cnnlab.train(model, steps=100, model_options=SHORT_RUNS[model])
    assert run.result["validation_error"] < (45 if "blocks" in SHORT_RUNS[model] else 30)  # Chance is 90.
