import importlib.machinery
import io
import json
import resource
import sys
from unittest import mock

import numpy as np
import psutil
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from cnnlab.data import Preprocessing, load_dataset, load_test_split, prepare
from cnnlab.data.readers import shards
from cnnlab.data.readers import tfds as reader
from cnnlab.errors import UsageError
from tests.data.files import noise

IMAGES = noise(12, 8, 8, 3)
NAMES = ["ant", "bee", "cat"]


class CnnlabInsects(tfds.core.GeneratorBasedBuilder):
    """Like ImageNet, its test split has no labels."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"photo": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=NAMES)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {
            "train": self._generate_examples(range(9)),
            "validation": self._generate_examples(range(9, 12)),
            "test": self._generate_examples(range(2), labelled=False),
        }

    def _generate_examples(self, indices, labelled=True):
        for index in indices:
            encoded = io.BytesIO()
            Image.fromarray(IMAGES[index]).save(encoded, "PNG")
            yield index, {"photo": encoded.getvalue(), "kind": index % 3 if labelled else -1}


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """TFDS's look-ups in cloud storage stall for minutes offline, so none may happen."""
    for helper in "exists", "gcs_listdir", "is_dataset_on_gcs", "download_gcs_dataset":
        monkeypatch.setattr(gcs_utils, helper, lambda *_, name=helper, **__: pytest.fail(f"called {name}"))
    with tfds.core.visibility.set_availables_tmp([tfds.core.visibility.DatasetType.TFDS_PUBLIC]):
        yield


def prepared(folder, file_format="array_record"):
    builder = CnnlabInsects(data_dir=folder, file_format=file_format)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def as_tfrecord(builder):
    """Rewrites the files in TFDS's default format, which only TensorFlow writes."""
    for name in builder.info.splits:
        records = builder.as_data_source(name, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        content = b"".join(len(r).to_bytes(8, "little") + bytes(4) + r + bytes(4) for r in records)
        (builder.data_path / f"cnnlab_insects-{name}.tfrecord-00000-of-00001").write_bytes(content)
    info = builder.data_path / "dataset_info.json"
    info.write_text(json.dumps({**json.loads(info.read_text()), "fileFormat": "tfrecord"}))


@pytest.mark.parametrize("file_format", ["array_record", "parquet", "tfrecord"])
def test_prepared_set_is_read_without_tensorflow(tmp_path, file_format):
    if file_format == "tfrecord":
        as_tfrecord(prepared(tmp_path))
    else:
        prepared(tmp_path, file_format)
    data = load_dataset("tfds:cnnlab_insects", tmp_path)
    assert (data.class_names, data.image_shape, data.mirrorable) == (tuple(NAMES), (8, 8, 3), False)
    for split, indices in (data.train, range(9)), (data.test, range(9, 12)):
        decoded = prepare(split, Preprocessing(8, 8))
        found = {image.tobytes(): label for image, label in zip(decoded.images, decoded.labels, strict=True)}
        assert found == {IMAGES[index].tobytes(): index % 3 for index in indices}
    reversed_labels = load_test_split("tfds:cnnlab_insects", tmp_path, NAMES[::-1])[0].labels
    np.testing.assert_array_equal(reversed_labels, 2 - data.test.labels)
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_cut_off_shard_is_reported(tmp_path, file_format):
    builder = prepared(tmp_path)
    if file_format == "tfrecord":
        as_tfrecord(builder)
    (shard,) = tmp_path.rglob(f"*-train.{file_format}-*")
    shard.write_bytes(shard.read_bytes()[:700])
    with pytest.raises(UsageError, match=r"cnnlab_insects.* is cut off"):
        load_dataset("tfds:cnnlab_insects", tmp_path)


def test_large_splits_are_indexed_once(tmp_path, monkeypatch):
    prepared(tmp_path)
    monkeypatch.setattr(reader, "CACHED_INDEX_BYTES", 0)
    first = load_dataset("tfds:cnnlab_insects", tmp_path).fingerprint()
    monkeypatch.setattr(reader, "progress_bar", lambda *_, **__: pytest.fail("indexed again"))
    assert load_dataset("tfds:cnnlab_insects", tmp_path).fingerprint() == first


def test_tensorflow_is_kept_off_the_gpu(tmp_path, monkeypatch):
    prepared(tmp_path)
    tensorflow = mock.Mock(__spec__=importlib.machinery.ModuleSpec("tensorflow", None))
    monkeypatch.setitem(sys.modules, "tensorflow", tensorflow)
    load_dataset("tfds:cnnlab_insects", tmp_path)
    tensorflow.config.set_visible_devices.assert_called_with([], "GPU")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cnnlab_insects", r"\.\[prepare\]"),
        ("cnnlab_insect", "Did you mean 'cnnlab_insects'"),
        ("somebody:insects", "not of the form"),
        ("", "not of the form"),
    ],
)
def test_sets_that_are_not_there_are_explained(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=message):
        load_dataset(f"tfds:{name}", tmp_path)


def test_emnist_comes_upright(tmp_path, monkeypatch):
    prepared(tmp_path)
    stored = load_dataset("tfds:cnnlab_insects", tmp_path)
    assert (tfds.image_classification.EMNIST.name,) == reader.TRANSPOSED
    monkeypatch.setattr(reader, "TRANSPOSED", ("cnnlab_insects",))
    upright = load_dataset("tfds:cnnlab_insects", tmp_path)
    np.testing.assert_array_equal(upright.test.picture(0), np.asarray(stored.test.picture(0)).swapaxes(0, 1))
    assert upright.fingerprint() != stored.fingerprint()
    assert (
        load_dataset("tfds:cnnlab_insects", tmp_path, transpose=False).fingerprint() == stored.fingerprint()
    )


def test_a_split_may_have_more_shards_than_files_may_be_open(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "IMAGES", noise(120, 8, 8, 3))
    monkeypatch.setattr(
        CnnlabInsects, "_split_generators", lambda self, _: {"train": self._generate_examples(range(120))}
    )
    builder = CnnlabInsects(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=120)
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 2 * shards.MAX_OPEN_SHARDS, limits[1])
    )
    try:
        data = load_dataset("tfds:cnnlab_insects", tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(data.train), len(data.test), data.carved, data.official) == (96, 24, True, False)


def test_a_file_that_the_system_refuses_is_not_called_damaged(tmp_path):
    prepared(tmp_path)
    (shard,) = tmp_path.rglob("*-train.array_record-*")
    shard.unlink()
    with pytest.raises(UsageError, match="No such file") as raised:
        load_dataset("tfds:cnnlab_insects", tmp_path)
    assert "delete" not in str(raised.value)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (tfds.download.download_manager.NonMatchingChecksumError("a.zip"), r"wrong checksum.*a\.zip"),
        (ModuleNotFoundError("No module named 'pydub'"), "needs another package.*pydub"),
    ],
)
def test_failures_in_preparing_are_explained(tmp_path, monkeypatch, error, message):
    monkeypatch.setattr(reader, "find_spec", lambda name: True)
    monkeypatch.setattr(reader, "importlib", mock.Mock())
    monkeypatch.setattr(CnnlabInsects, "download_and_prepare", mock.Mock(side_effect=error))
    with pytest.raises(UsageError, match=message):
        load_dataset("tfds:cnnlab_insects", tmp_path)
