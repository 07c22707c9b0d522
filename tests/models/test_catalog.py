"""The networks against the figures of their papers, from shapes alone."""

import json

import jax
import jax.numpy as jnp
import pytest

from cnnlab.errors import UsageError
from cnnlab.models import IMAGENET_WINNERS, count, create_model, describe, form, list_models, model_options
from cnnlab.report.summary import summarize

# Name, parameters, depth, and billions of multiply-adds where a source gives them.
PUBLISHED = [
    ("softmax", 7_850, 1, None),
    ("mlp", 266_610, 3, None),
    ("mlp300", 238_510, 2, None),
    ("net1", 2_570, 1, None),
    ("net2", 3_214, 2, None),
    ("net3", 1_226, 3, None),
    ("net4", 1_132, 3, None),
    ("net5", 1_060, 3, None),
    ("lenet1", 2_578, 3, None),
    ("lenet4", 104 + 16 + 1_216 + 32 + 48_120 + 1_210, 4, None),
    ("lenet5", 60_000, 5, None),
    ("lenet5_modern", 61_706, 5, None),
    ("alexnet", 60_965_224, 8, 0.724),
    ("alexnet_torchvision", 61_100_840, 8, 0.714),
    ("zfnet", 62_357_608, 8, None),
    ("nin", 966_986, 9, None),
    ("vgg11", 132_863_336, 11, 7.609),
    ("vgg11_lrn", 132_863_336, 11, 7.609),
    ("vgg13", 133_047_848, 13, 11.308),
    ("vgg16_c", 133_638_952, 16, None),
    ("vgg16", 138_357_544, 16, 15.470),
    ("vgg19", 143_667_240, 19, 19.632),
    ("vgg11_bn", 132_868_840, 11, 7.609),
    ("vgg13_bn", 133_053_736, 13, 11.308),
    ("vgg16_bn", 138_365_992, 16, 15.470),
    ("vgg19_bn", 143_678_248, 19, 19.632),
    ("googlenet", 6_998_552, 22, 1.583),
    ("googlenet_torchvision", 6_624_904, 22, 1.498),
    ("resnet18", 11_689_512, 18, 1.814),
    ("resnet34", 21_797_672, 34, 3.664),
    ("resnet50", 25_557_032, 50, 3.858),
    ("resnet101", 44_549_160, 101, 7.570),
    ("resnet152", 60_192_808, 152, 11.282),
    ("plain18", 11_689_512 - 173_824, 18, None),  # Less the three projections.
    ("plain34", 21_797_672 - 173_824, 34, None),
    ("resnet20", 269_722, 20, None),
    ("resnet32", 464_154, 32, None),
    ("resnet44", 658_586, 44, None),
    ("resnet56", 853_018, 56, None),
    ("resnet110", 1_727_962, 110, None),
    ("plain20", 269_722, 20, None),
    ("plain56", 853_018, 56, None),
    ("preact_resnet20", 269_722, 20, None),  # Moving the layers adds no weight to resnet20's.
    ("preact_resnet110", 1_727_962, 110, None),
    ("preact_resnet164", 1_703_258, 164, None),
    # The paper gives 2.7, 11.0, 36.5 and 8.9 million. Its depths count two projections.
    ("wrn16_4", 2_748_890, 14, None),
    ("wrn16_8", 10_961_370, 14, None),
    ("wrn28_10", 36_479_194, 26, None),
    ("wrn40_4", 8_949_210, 38, None),
    ("resnext50", 25_028_904, 50, 4.230),
    ("se_resnet50", 28_088_024, 50 + 2 * 16, None),  # Each block's gate has two dense layers.
    ("airbench94", 1_971_352, 8, None),
    ("densenet121", 7_978_856, 121, 2.834),
    ("densenet40", 1_019_722, 40, None),
    ("densenet_bc100", 769_162, 100, None),
]
DEEPEST = [
    ("densenet161", 28_681_000, 161, 7.728),
    ("densenet169", 14_149_480, 169, 3.360),
    ("densenet201", 20_013_928, 201, 4.291),
    ("densenet264", 33_337_704, 2 * (6 + 12 + 64 + 48) + 5, None),  # Its name is one short.
    ("resnet1202", 19_421_274, 1202, None),
    ("preact_resnet1001", 10_327_706, 1001, None),  # The paper says 10.2 million.
]


def logit_shape(model, *image_shape, train=False):
    images = jax.ShapeDtypeStruct((2, *image_shape), jnp.float32)
    logits, _ = jax.eval_shape(lambda x: model.init_with_output(jax.random.key(0), x, train=train), images)
    assert logits.dtype == jnp.float32
    return logits.shape


@pytest.mark.parametrize(
    ("name", "parameters", "depth", "billions"),
    [*PUBLISHED, *(pytest.param(*row, marks=pytest.mark.slow) for row in DEEPEST)],
)
def test_counts_are_the_published_ones(name, parameters, depth, billions):
    counts = count(create_model(name), describe(name).image_shape)
    assert (counts.parameters, counts.depth) == (parameters, depth)
    assert billions in (None, round(counts.multiply_adds / 1e9, 3))
    assert counts.auxiliary_parameters == {"googlenet": 6_379_728, "googlenet_torchvision": 6_379_984}.get(
        name, 0
    )


def test_every_listed_model_has_its_counts_checked():
    assert {row[0] for row in PUBLISHED + DEEPEST} >= set(list_models())
    assert {winner.model for winner in IMAGENET_WINNERS} <= set(list_models())


@pytest.mark.parametrize("size", [224, 227])
def test_alexnet_does_the_same_work_at_both_readings_of_its_input_size(size):
    assert count(create_model("alexnet"), (size, size, 3)).multiply_adds == 724_406_816


def test_version_1_5_has_the_parameters_of_version_1_and_does_more_work():
    counts = count(create_model("resnet50", version="v1.5"), (224, 224, 3))
    assert (counts.parameters, round(counts.multiply_adds / 1e9, 3)) == (25_557_032, 4.089)


def test_shortcuts_a_b_and_c_project_never_where_the_shape_changes_and_always():
    a, b, c = (count(create_model("resnet8", shortcut=kind), (8, 8, 3)).parameters for kind in "ABC")
    assert (b - a, c - b) == ((16 + 2) * 32 + (32 + 2) * 64, (16 + 2) * 16)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_models())
def test_every_model_maps_grey_digits_to_logits(name):
    last = summarize(create_model(name, 7, 28, 0.25), (28, 28, 1))[-1]
    assert (last.name, last.output_shape) == ("head", (7,))


@pytest.mark.slow
@pytest.mark.parametrize("name", {describe(name).network: name for name in reversed(list_models())}.values())
@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 32, 3), (48, 48, 1), (96, 96, 3), (224, 224, 3)])
def test_every_kind_of_network_trains_on_every_usual_size(name, shape):
    assert logit_shape(create_model(name, 7, shape[0], 0.25, "bfloat16"), *shape, train=True) == (2, 7)


@pytest.mark.parametrize(
    "name", ["net5", "lenet1", "lenet4", "lenet5", "alexnet", "zfnet", "nin", "vgg11", "resnet8"]
)
def test_colour_images_need_not_be_square(name):
    assert logit_shape(create_model(name, 7, 33, 0.1, "bfloat16"), 33, 47, 3) == (2, 7)


@pytest.mark.parametrize(
    ("name", "form_size", "size"),
    [("lenet5", 20, 20), ("vgg11", 16, 16), ("alexnet", None, 32), ("densenet10", 2, 2)],
)
def test_too_small_an_image_is_refused(name, form_size, size):
    with pytest.raises(UsageError, match="too small"):
        count(create_model(name, image_size=form_size), (size, size, 3))


def test_the_image_size_selects_the_form_unless_it_is_given():
    assert [form(create_model("vgg11", image_size=size)) for size in (None, 64, 65)] == [
        "paper",
        "small",
        "paper",
    ]
    assert form(create_model("vgg11", image_size=32, form="paper")) == "paper"
    assert form(create_model("resnet20", image_size=32)) == "paper"


def test_other_depths_and_plain_twins_are_built_from_their_names():
    assert create_model("resnet14").blocks == (2, 2, 2)
    assert create_model("densenet_bc22").blocks == (3, 3, 3)
    assert create_model("plain50") == create_model("resnet50", shortcut="none")
    assert create_model("preact_resnet14").blocks == (2, 2, 2)
    assert create_model("wrn22_8") == create_model("wrn16_4", blocks=(3, 3, 3), widening=8)
    assert not describe("plain50").published


@pytest.mark.parametrize("name", list_models())
def test_options_survive_json(name):
    model = create_model(name, **json.loads(json.dumps(model_options(name))))
    assert model == create_model(name)
    assert hash(model) == hash(create_model(name))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet_20", {}, "Did you mean 'resnet20'"),
        ("resnet21", {}, r"6n\+2"),
        ("resnet6000002", {}, "up to 2000"),
        ("resnet20_4", {}, "Did you mean 'resnet20'"),
        ("preact_resnet18", {}, r"6n\+2"),
        ("wrn50_2", {}, r"wrn28_10.*6n\+4"),
        ("wrn28", {}, "as in wrn28_4"),
        ("wrn28_5000", {}, "widening up to 1000"),
        ("resnext50", {"bottleneck": False}, "no basic block"),
        ("lenet3", {}, "No LeNet-2 or LeNet-3"),
        ("mlp", {"hiden": [3]}, "Did you mean 'hidden'"),
        ("mlp", {"hidden": [3, 0]}, "whole number"),
        ("mlp", {"activation": "swoosh"}, "Choices: sigmoid"),
        ("mlp", {"dropout": 1}, "rate from 0"),
        ("mlp", {"init": "he"}, "Choices: default, paper"),
        ("mlp", {"num_classes": 0}, "at least 1"),
        ("mlp", {"dtype": "int8"}, "Unknown dtype"),
        ("lenet5", {"full_c3": "no"}, "true or false"),
        ("vgg11", {"width": float("nan")}, "positive"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UsageError, match=message):
        create_model(name, **options)
