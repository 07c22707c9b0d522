"""A setting acts or is refused, by one rule of precedence, and the record says what ran."""

import dataclasses
import functools
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cnnlab
from cnnlab import Entry, UsageError
from cnnlab.models import CifarResNet, ResNet
from cnnlab.plans.fitting import create_loop
from cnnlab.plans.lineup import lineup
from cnnlab.plans.rows import plan_rows
from cnnlab.training.recipe import RECIPE_OPTIONS
from tests import tiny

DATA = tiny.dataset()
DIGITS = cnnlab.load_dataset("mnist_5k").subset(train=100, test=20)

VALUES = {
    "epochs": [1, 3],
    "steps": [7, 9],
    "compute": [1e6, 1e7],
    "train_size": [12, 0.5],
    "batch_size": [8, 16],
    "accumulate": [2],
    "validation_size": [0, 0.2],
    "optimizer": ["sgd", "nesterov", "muon", "airbench", "levenberg_marquardt", optax.sgd(0.1), optax.lion],
    "learning_rate": [0.07],
    "schedule": ["constant", "cosine", "steps"],
    "warmup": [0.4],
    "milestones": [(0.5,)],
    "factors": [(0.5,)],
    "momentum": [0.5],
    "weight_decay": [0.3],
    "clip_norm": [0.5],
    "averaging": [0.9],
    "frozen_body": [True],
    "loss": ["hinge", cnnlab.training.squared_error],
    "label_smoothing": [0.2],
    "auxiliary_weight": [0.5],
    "init": ["paper"],
    "scaling": ["unit"],
    "image_size": [12],
    "order": ["fixed"],
    "crop": ["area"],
    "shift": [3],
    "flip": [True],
    "distortion": [1.0],
    "color": [0.1],
    "test_crops": [2],
    "decay": ["all"],
    "padding": ["mean", "mirror"],
    "alternate_flips": [True],
    "jitter": [0.4],
    "cutout": [4],
    "mixup": [0.5],
    "cutmix": [1.0],
}
SETTING = st.sampled_from([(key, value) for key, values in VALUES.items() for value in values])


def what_runs(plan):
    """What the plan's very objects do. The recipe gives only what the feed and the loop read."""
    logits, labels = np.linspace(-2, 2, 12, dtype=np.float32).reshape(4, 3), np.array([0, 1, 2, 0])
    params = {"kernel": np.float32([1, -2, 3, 5]).reshape(1, 2, 2), "bias": np.float32([3])}
    state, moves = plan.optimizer.init(params), []
    with jax.disable_jit():
        for size in 1, 10, -3, 1:
            move, state = plan.optimizer.update(
                jax.tree.map(lambda x, s=size: s * x * x, params), state, params
            )
            moves.append(move)
        images = plan.augment(jax.random.key(0), jnp.asarray(DATA.train.images[:8], jnp.float32))
        if plan.mix:
            images, _ = plan.mix(jax.random.key(0), images)
        arrays = jax.tree.leaves([moves, state, plan.loss(logits, labels), images])
    read_later = ("batch_size", "accumulate", "order", "crop", "alternate_flips", "test_crops")
    return (
        [np.asarray(array).tobytes() for array in arrays],
        [getattr(plan.recipe, name) for name in read_later],
        (plan.model, plan.steps, plan.preprocessing, plan.dataset.fingerprint()),
    )


def test_the_drawn_settings_cover_the_recipe():
    assert sorted(VALUES) == sorted(RECIPE_OPTIONS)


@settings(max_examples=60)
@given(st.sampled_from(["softmax", "mlp", tiny.Linear()]), st.lists(SETTING, max_size=2), SETTING)
def test_each_setting_changes_what_runs_or_is_refused_and_the_record_is_the_plan(model, others, setting):
    key, value = setting
    before = {"recipe": cnnlab.Recipe(steps=8, batch_size=4 * 8)} | {k: v for k, v in others if k != key}
    try:
        plain = tiny.plan(model, DATA, recipe_options=before)
        changed = tiny.plan(model, DATA, recipe_options=before | {key: value})
    except UsageError as error:
        assert any(
            word in str(error) for word in ("no effect", "not both", "pretrained", "milestones", "one step")
        )
        return
    assume(plain.steps >= 5)  # In fewer, two warm-ups can round to the same number of steps.
    assert what_runs(changed) != what_runs(plain)
    assert changed.digest() != plain.digest()

    recorded = json.loads(json.dumps(changed.settings))["recipe"]
    is_code = callable(value) or isinstance(value, optax.GradientTransformation)
    assert recorded[key] == ("own" if is_code else json.loads(json.dumps(value)))
    for name, held in dataclasses.asdict(changed.recipe).items():
        if name in changed.idle:
            assert recorded[name] is None
        elif name not in changed.own:
            assert recorded[name] == json.loads(json.dumps(held))


def test_the_files_of_a_run_hold_its_plans_settings(tmp_path):
    asked = {"steps": 3, "batch_size": 8, "schedule": "constant"}
    cnnlab.train("softmax", DATA, optimizer=optax.lion, workdir=tmp_path, verbose=False, **asked)
    wanted = tiny.plan("softmax", DATA, optimizer=optax.lion, recipe_options=asked).settings | {"seed": 0}
    for name in "config.json", "result.json":
        assert json.loads((tmp_path / name).read_text())["settings"] == wanted
    assert [wanted["recipe"][key] for key in ("optimizer", "momentum", "warmup")] == ["own", None, None]


class Same(CifarResNet):
    blocks: tuple[int, ...] = (1, 1, 1)


def test_one_network_passed_in_four_ways_gives_the_same_bits(tmp_path):
    ways = "resnet8", cnnlab.create_model("resnet8"), Same(), f"{tmp_path}/net.py:Net"
    options = {"model_options": {"width": 0.25}, "steps": 3, "batch_size": 8, "verbose": False}
    (tmp_path / "net.py").write_text(
        "import cnnlab\ndef Net(width):\n    return cnnlab.create_model('resnet8', width=width)"
    )
    by_name, *others = (cnnlab.train(way, DATA, **options) for way in ways)
    for other in others:
        tiny.assert_trees_equal(other.classifier.variables, by_name.classifier.variables)
        assert other.result["settings"]["recipe"] == by_name.result["settings"]["recipe"]


def test_a_subclass_keeps_its_familys_recipe_in_any_table():
    plans = tiny.plans(["softmax", "resnet8", Same()])
    assert plans["Same"].recipe == plans["resnet8"].recipe != plans["softmax"].recipe


@pytest.mark.parametrize(
    ("name", "recipe"), [("resnet20", "default"), ("lenet5", "paper"), ("resnet18", "paper")]
)
def test_an_instance_of_the_catalog_is_the_same_run_as_its_name(name, recipe):
    asked = {"recipe": recipe, "recipe_options": {"dtype": "bfloat16"}}
    by_name, instance = (tiny.plan(model, DIGITS, **asked) for model in (name, cnnlab.create_model(name)))
    assert instance.model == by_name.model
    assert instance.model.dtype == jnp.bfloat16
    assert (instance.digest(), instance.facts) == (by_name.digest(), by_name.facts)
    assert instance.facts["year"]


def test_the_recorded_precision_is_the_modules():
    assert tiny.plan(cnnlab.create_model("mlp", 3, dtype="bfloat16")).dtype == "bfloat16"
    with pytest.raises(UsageError, match="dtype has no effect on Linear"):
        tiny.plan(tiny.Linear(), recipe_options={"dtype": "bfloat16"})


def test_a_module_of_no_family_borrows_a_recipe_that_suits_it():
    lender = Entry("resnet8", recipe_options={"learning_rate": 0.2})
    plans = tiny.plans(["softmax", tiny.Small(), lender, "densenet7", tiny.Linear()])
    assert plans["Small"].recipe == plans["resnet8"].recipe
    assert plans["Linear"].recipe == plans["softmax"].recipe
    assert tiny.plans(["softmax", tiny.Small()])["Small"].recipe == tiny.plan(tiny.Small()).recipe


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Entry("mlp", optimizer=optax.adam(0.1)), {"sweep": {"learning_rate": [0.005, 1]}}, "its own rate"),
        ("mlp", {"sweep": {"width": [0.5, 1]}}, "width has no effect on mlp"),
        ("lenet5", {"sweep": {"printed_init": [False, True]}}, "printed_init has no effect"),
        ("softmax", {"options": {"init": "paper"}}, "the network is the same without it"),
        ("mlp", {"recipe_options": {"schedule": "constant", "warmup": 0.5}}, "warmup has no effect"),
        (Entry("mlp", recipe_options={"epochs": 1}), {"recipe_options": {"steps": 5}}, "takes its place"),
        ("mlp", {"recipe_options": {"mpl.epochs": 1}}, "Did you mean 'mlp'"),
        ("mlp", {"options": {"hiden": 5}}, "Did you mean 'hidden'"),
    ],
)
def test_a_setting_without_effect_is_refused(model, arguments, message):
    with pytest.raises(UsageError, match=message):
        tiny.plans([model], DIGITS, **arguments)


def test_an_optimiser_factory_takes_the_rate():
    plans = tiny.plans(
        ["mlp"],
        optimizer=optax.lion,
        sweep={"learning_rate": [0.1, 0.3]},
        recipe_options={"schedule": "constant"},
    )
    params = {"w": jnp.zeros(1)}
    moves = [
        plan.optimizer.update({"w": jnp.ones(1)}, plan.optimizer.init(params), params)[0]["w"][0]
        for plan in plans.values()
    ]
    assert moves == pytest.approx([-0.1, -0.3])


def test_a_setting_for_all_rows_goes_to_those_that_have_it():
    plans = tiny.plans(["mlp", "resnet8"], options={"hidden": 5}, sweep={"width": [0.25, 0.5]})
    assert list(plans) == ["mlp", "resnet8 width=0.25", "resnet8 width=0.5"]
    assert plans["mlp"].model.hidden == (5,)


def test_each_layer_of_settings_wins_over_those_before_it():
    def batch(entry=None, sweep=None, **asked):
        entry = Entry("mlp", defaults={"batch_size": 4}, recipe_options=entry or {})
        plans = tiny.plans([entry, "softmax"], sweep=sweep, recipe_options=asked)
        return [plan.recipe.batch_size for plan in plans.values()]

    assert batch() == [4, 128]
    assert batch(batch_size=8) == [8, 8]
    assert batch({"batch_size": 12}, batch_size=8) == [12, 8]
    assert batch({"batch_size": 12}, {"batch_size": [16]}) == [16, 16]
    assert batch({"batch_size": 12}, {"batch_size": [16]}, **{"mlp.batch_size": 20}) == [20, 16]


def test_an_option_for_one_row_is_not_lent_to_another():
    plans = tiny.plans(
        ["resnet8", tiny.Small()], options={"resnet8.width": 0.5}, recipe_options={"resnet8.steps": 3}
    )
    assert (plans["resnet8"].steps, plans["resnet8"].model.width) == (3, 0.5)
    assert plans["Small"].recipe.steps is None


def test_the_line_ups_own_settings_give_way_to_flags():
    plans = tiny.plans(lineup()[:4], DIGITS, options={"width": 0.5}, recipe_options={"batch_size": 8})
    assert {plan.recipe.batch_size for plan in plans.values()} == {8}
    assert (plans["alexnet"].model.width, plans["alexnet"].recipe.epochs) == (0.5, 6)


def test_a_default_that_is_spelt_out_is_the_same_run():
    spelt_out = {"options": {"bias": True, "width": 1}, "recipe_options": {"image_size": 8, "milestones": ()}}
    assert tiny.plan("softmax", **spelt_out).digest() == tiny.plan("softmax").digest()
    assert tiny.plan(tiny.Small, options={"dropout": 0.3}).digest() == tiny.plan(tiny.Small()).digest()


def test_own_augmentation_follows_the_recipes():
    def cutout(key, images):
        return images.at[:, :2].set(0)

    images, key = jnp.asarray(DATA.train.images, jnp.float32), jax.random.key(0)
    asked = {"recipe_options": {"shift": 1, "flip": True}}
    usual, both = (tiny.plan("mlp", **asked, augment=own).augment(key, images) for own in (None, cutout))
    np.testing.assert_array_equal(both, cutout(key, usual))
    assert (usual != images).any()


def test_all_rows_share_one_validation_slice():
    plans = tiny.plans(["mlp", Entry("mlp", recipe="paper")])
    assert {label: len(plan.dataset.validation) for label, plan in plans.items()} == {"mlp": 6, "mlp (2)": 6}
    with pytest.raises(UsageError, match="share their splits"):
        tiny.plans(["mlp", Entry("softmax", recipe_options={"validation_size": 5})])


def test_compute_gives_all_rows_the_same_multiply_adds():
    plans = tiny.plans(["softmax", "mlp"], recipe_options={"compute": 1e9, "batch_size": 8})
    costs = {"softmax": 192 * 3, "mlp": 192 * 300 + 300 * 100 + 100 * 3}
    for name, plan in plans.items():
        assert plan.steps * 8 * costs[name] == pytest.approx(1e9, rel=1e-3)


def test_train_size_takes_a_stratified_part_and_leaves_the_other_splits():
    whole, part = tiny.plan("softmax"), tiny.plan("softmax", recipe_options={"train_size": 12})
    assert create_loop(part, verbose=False)[0].trainer.feed.examples == 12
    assert np.bincount(part.dataset.train.labels).tolist() == [4, 4, 4]
    assert part.dataset.validation.fingerprint == whole.dataset.validation.fingerprint


def test_calls_take_what_a_user_would_pass(tmp_path):
    short = {"steps": 2, "batch_size": 8, "verbose": False}
    run = cnnlab.train(Entry("softmax", loss="hinge"), DATA, workdir=tmp_path, **short)
    assert run.result["settings"]["recipe"]["loss"] == "hinge"
    for trained in run, tmp_path, [run.classifier, str(tmp_path)]:
        assert cnnlab.evaluate(trained, DATA).top1_error == run.result["top1_error"]
    assert cnnlab.boost("softmax", "mnist_5k", copies=0, **short).scores.test_examples == 1000
    assert tiny.plan(functools.partial(tiny.Small, dropout=0.1)).model == tiny.Small(dropout=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"hidden": 10**7}, "recipe_options": {"image_size": 64}}, "GiB of memory"),
        ({"recipe_options": {"image_size": 100_000}}, "the limit is 4,096"),
        ({"recipe_options": {"image_size": 4096}}, "GiB of memory"),
        ({"recipe_options": {"batch_size": 10**8}}, "the limit is"),
        ({"recipe_options": {"steps": 3 * 10**9}}, "the limit is"),
        ({"recipe_options": {"epochs": 1e300}}, "the limit is"),
        ({"sweep": dict.fromkeys(("momentum", "warmup", "weight_decay"), range(10**4))}, "from 1 to 1,000"),
    ],
)
def test_what_is_too_large_is_refused_before_any_work(arguments, message, monkeypatch):
    monkeypatch.setattr(cnnlab.devices, "host_memory", lambda: 2**34)
    with pytest.raises(UsageError, match=message):
        tiny.plans(["mlp"], **arguments)


def test_a_step_that_turns_out_too_large_is_refused_and_leaves_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr("cnnlab.plans.checks.check_size", lambda *_: None)
    monkeypatch.setattr(cnnlab.devices, "host_memory", lambda: 2**20)
    with pytest.raises(UsageError, match="A training step needs"):
        cnnlab.train("mlp", DATA, workdir=tmp_path, verbose=False)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_label_wins_over_the_model_of_an_earlier_row():
    entries = [Entry("softmax", "mine", loss="hinge"), Entry("softmax"), Entry("mlp", "model.safetensors")]
    asked = Entry(
        "all", recipe_options={"softmax.learning_rate": 0.5, "model.safetensors.learning_rate": 0.7}
    )
    rows, baseline, _ = plan_rows(entries, asked, DATA, baseline="softmax")
    assert baseline == "softmax"
    assert [plan.recipe.learning_rate for [plan] in rows.values()] == [0.002, 0.5, 0.7]


def test_the_small_form_goes_to_a_network_however_it_is_passed_unless_its_form_was_stated():
    class Sub(ResNet):
        num_classes: int = 3

    narrow = {"options": {"width": 0.125}}
    for model in "resnet18", cnnlab.create_model("resnet18", 3), Sub(), Sub:
        assert tiny.plan(model, **narrow).model.form == "small"
    for model in Sub(form="paper"), cnnlab.create_model("resnet18", 3, image_size=224):
        assert tiny.plan(model, **narrow).model.form == "paper"


def test_a_sweep_reaches_a_required_field_and_labels_only_the_rows_that_have_it():
    class Deep(nn.Module):
        width: int
        training: bool

        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(nn.Dense(self.width)(x.mean((1, 2))))

    assert list(tiny.plans(["mlp", Deep], sweep={"width": [1, 2]})) == ["mlp", "Deep width=1", "Deep width=2"]


def test_decay_is_refused_where_there_is_no_kernel():
    class Bare(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x.mean((1, 2)) @ self.param("w", nn.initializers.ones, (3, 3))

    with pytest.raises(UsageError, match="weight_decay has no effect"):
        tiny.plan(Bare(), recipe_options={"weight_decay": 10})
