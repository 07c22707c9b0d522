"""Weights in PyTorch's layout against NumPy references. Nothing here reaches the hub."""

import json
import shutil

import huggingface_hub
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from cnnlab.errors import UsageError
from cnnlab.inference import torch_layout
from cnnlab.inference.pretrained import load_pretrained, pretrained_architecture
from cnnlab.models import activations, create_model
from tests.inference.torch_reference import Reference

TIMM_CONFIG = {
    "architecture": "resnet18",
    "pretrained_cfg": {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95},
}


def run_reference(name, size, **options):
    images = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype(np.float32)
    reference = Reference(**options)
    return (
        images,
        reference,
        getattr(reference, name.removesuffix("_torchvision"))(images.transpose(0, 3, 1, 2)),
    )


def convert_narrow(name, tensors, images):
    names = torch_layout.standard_names(tensors)
    shapes = {standard: tensors[stored].shape for standard, stored in names.items()}
    assert torch_layout.recognise(shapes) == name
    narrower = {"cardinality": 4, "path_width": 32} if name == "resnext50" else {}
    model = create_model(name, 5, width=1 / 8, **torch_layout.ARCHITECTURES[name], **narrower)
    return model, torch_layout.convert(name, model, images.shape[1:], shapes, lambda key: tensors[names[key]])


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet18", 64),
        ("vgg11_bn", 64),
        ("alexnet_torchvision", 224),
        *(
            pytest.param(name, 64, marks=pytest.mark.slow)
            for name in ("resnet50", "resnext50", "se_resnet50", "densenet121", "googlenet_torchvision")
        ),
    ],
)
def test_every_stage_agrees_with_pytorchs_padding_and_flattening(name, size):
    """SAME padding would shift the strided layers, and last maps past 1x1 show the order of flattening."""
    images, reference, logits = run_reference(name, size, divisor=8)
    model, variables = convert_narrow(name, reference.tensors, images)
    named = jax.jit(lambda variables, x: activations(model, variables, x))(variables, images)
    for stage, expected in (reference.stages | {"head": logits}).items():
        assert_allclose(named[stage], expected, atol=1e-4 * np.abs(expected).max(), err_msg=stage)


def test_timms_vgg_stores_its_dense_layers_as_convolutions():
    images, reference, _ = run_reference("vgg11_bn", 64, divisor=8)
    timm = dict(reference.tensors)
    for old, new, shape in (
        (0, "pre_logits.fc1", (64, 2, 2)),
        (3, "pre_logits.fc2", (512, 1, 1)),
        (6, "head.fc", (512,)),
    ):
        timm[f"{new}.weight"] = timm.pop(f"classifier.{old}.weight").reshape(-1, *shape)
        timm[f"{new}.bias"] = timm.pop(f"classifier.{old}.bias")
    converted = [convert_narrow("vgg11_bn", tensors, images)[1] for tensors in (timm, reference.tensors)]
    jax.tree.map(np.testing.assert_array_equal, *converted)


def test_older_and_wrapped_names_are_understood():
    stored = [
        "module.features.denseblock1.denselayer2.norm.1.bias",
        "aux1.fc1.bias",
        "bn1.num_batches_tracked",
    ]
    assert torch_layout.standard_names(stored) == {"features.denseblock1.denselayer2.norm1.bias": stored[0]}


@pytest.fixture(scope="module")
def tensors():
    return run_reference("resnet18", 8, classes=1000)[1].tensors


@pytest.fixture(scope="module")
def weights(tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "my weights.safetensors"
    save_file(tensors, path)
    return path


@pytest.fixture
def hub(weights, tmp_path, monkeypatch):
    """A stand-in for the hub that holds one repository, and the list of the files asked of it."""
    shutil.copy(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TIMM_CONFIG))
    asked = []

    def download(repository, file):
        asked.append(file)
        if repository != "someone/network":
            raise ConnectionError("No route.\nA long explanation.")
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repository, file: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def test_a_local_file_gets_torchvisions_preprocessing_and_imagenets_classes(weights, tensors):
    classifier = load_pretrained(weights)
    assert (classifier.preprocessing.resize, classifier.preprocessing.interpolation) == (256, "bilinear")
    assert len(classifier.class_names) == len(classifier.class_ids) == 1000
    assert (classifier.class_ids[0], classifier.class_names[0]) == ("n01440764", "tench, Tinca tinca")
    assert (classifier.class_ids[340], classifier.class_names[340]) == ("n02391049", "zebra")
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(classifier.variables))
    assert np.array_equal(classifier.variables["params"]["head"]["kernel"], tensors["fc.weight"].T)
    name, options = pretrained_architecture(weights)
    assert create_model(name, image_size=32, **json.loads(json.dumps(options))) == classifier.model


@pytest.mark.parametrize(
    ("timm_name", "name"), [("resnext50_32x4d", "resnext50"), ("seresnet50", "se_resnet50")]
)
def test_timms_names_lead_to_the_catalogs(hub, tmp_path, timm_name, name):
    (tmp_path / "config.json").write_text(json.dumps(TIMM_CONFIG | {"architecture": timm_name}))
    assert pretrained_architecture("someone/network")[0] == name


def test_a_hub_id_brings_its_own_preprocessing_and_labels(hub, tmp_path):
    labels = {"label_names": [f"id{i}" for i in range(1000)], "label_descriptions": {"id1": "one"}}
    (tmp_path / "config.json").write_text(json.dumps(TIMM_CONFIG | labels))
    classifier = load_pretrained("someone/network")
    assert (classifier.preprocessing.resize, classifier.preprocessing.interpolation) == (235, "bicubic")
    assert (classifier.class_names[:2], classifier.class_ids[:2]) == (("id0", "one"), ("id0", "id1"))
    assert classifier.model.version == "v1.5"


@pytest.mark.parametrize("is_flat", [False, True])
def test_timms_test_size_and_inner_labels_are_read_from_either_config(hub, tmp_path, is_flat):
    inputs = {"input_size": [3, 176, 176], "crop_pct": 0.875}
    inputs |= {"test_input_size": [3, 224, 224], "test_crop_pct": 0.965}
    names = [f"thing {i}" for i in range(1000)]
    config = inputs | {"labels": names} if is_flat else {"pretrained_cfg": inputs | {"label_names": names}}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", **config}))
    tested, trained = (load_pretrained("someone/network", for_training=choice) for choice in (False, True))
    assert (tested.preprocessing.height, tested.preprocessing.resize) == (224, 232)
    assert (trained.preprocessing.height, trained.preprocessing.resize) == (176, 201)
    assert tested.class_names == tuple(names)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (TIMM_CONFIG | {"architecture": "resnet50d"}, "Unknown pretrained architecture 'resnet50d'"),
        (TIMM_CONFIG | {"model_args": {"act_layer": "silu"}}, "sets model_args"),
        ({"architectures": ["BertModel"]}, "not a timm model's"),
    ],
)
def test_other_networks_are_refused_before_their_weights_are_fetched(hub, tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UsageError, match=message):
        load_pretrained("someone/network")
    assert hub == ["config.json"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("someone/else", r"config.json of someone/else .*No route.\nCheck the id"),
        ("resnet18", "hub id such as timm/"),
        ("folder/absent.safetensors", "There is no file"),
        ("folder/resnet18.pth", "PyTorch pickle"),
    ],
)
def test_a_source_that_cannot_be_had_is_explained(hub, source, message):
    with pytest.raises(UsageError, match=message):
        load_pretrained(source)


def test_missing_extra_and_misshapen_tensors_are_named(tensors, tmp_path):
    damaged = tensors | {"layer1.0.gate.weight": np.ones(3), "bn1.bias": np.ones(63)}
    del damaged["layer3.1.conv2.weight"]
    save_file(damaged, tmp_path / "w.safetensors")
    message = (
        r"missing: layer3.1.conv2.weight; extra: layer1.0.gate.weight; "
        r"misshapen: bn1.bias is \[63\], not \[64\]"
    )
    with pytest.raises(UsageError, match=message):
        load_pretrained(tmp_path / "w.safetensors")


def test_half_precision_weights_with_another_head_load(tensors, tmp_path):
    halved = {name: tensor.astype(jax.numpy.bfloat16) for name, tensor in tensors.items()}
    save_file(
        halved | {name: halved[name][:3] for name in ("fc.weight", "fc.bias")}, tmp_path / "w.safetensors"
    )
    classifier = load_pretrained(tmp_path / "w.safetensors")
    assert classifier.class_names == ("0", "1", "2")
    assert_allclose(classifier.variables["params"]["head"]["bias"], tensors["fc.bias"][:3], rtol=0.01)


def test_a_cpu_uses_loaded_weights_where_they_are(weights):
    for array in jax.tree.leaves(load_pretrained(weights).variables):
        assert array.flags.writeable
        assert jax.device_put(array, jax.devices("cpu")[0]).unsafe_buffer_pointer() == array.ctypes.data


def test_a_cut_off_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "w.safetensors"
    save_file({"encoder.weight": np.ones(100)}, path)
    with pytest.raises(UsageError, match=r"start with: encoder\.weight"):
        load_pretrained(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UsageError, match="not a whole safetensors file"):
        load_pretrained(path)
