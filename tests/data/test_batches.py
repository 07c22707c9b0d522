import contextlib
import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnnlab.data import (
    ArraySplit,
    LazySplit,
    Preprocessing,
    batch_indices,
    batches,
    evaluation_batches,
    load_dataset,
    load_test_split,
    prepare,
    training_batches,
)
from cnnlab.errors import UsageError
from tests.data.files import class_folders, noise

IMAGES = noise(11, 16, 16, 3)
SPLIT = ArraySplit(IMAGES, np.arange(11, dtype=np.int32))
LAZY = LazySplit.over(SPLIT, SPLIT.labels)
NATIVE, CROPPING = Preprocessing(16, 16), Preprocessing(14, 14, resize=16)


def first(count, stream):
    with contextlib.closing(stream):
        return [np.stack(part) for part in zip(*itertools.islice(stream, count), strict=True)]


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 2**40), st.integers(0, 9))
def test_every_epoch_has_every_example_and_any_step_can_start(size, batch_size, seed, start):
    indices = batch_indices(size, batch_size, seed, 0, size + 9)
    epochs = indices[:size].reshape(batch_size, size)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(size), (batch_size, 1)))
    np.testing.assert_array_equal(batch_indices(size, batch_size, seed, start, 1)[0], indices[start])


def test_order_changes_with_seed_and_epoch_unless_fixed():
    orders = [*batch_indices(30, 30, 0, 0, 2), *batch_indices(30, 30, 1, 0, 2)]
    assert len({order.tobytes() for order in orders}) == 4
    np.testing.assert_array_equal(batch_indices(30, 30, 0, 0, 3, "fixed"), [orders[0]] * 3)


@pytest.mark.parametrize("split", [SPLIT, LAZY])
def test_training_batches_follow_batch_indices(split):
    images, labels = first(5, training_batches(split, NATIVE, 4, seed=3, start=2))
    np.testing.assert_array_equal(labels, batch_indices(11, 4, 3, 2, 5))
    np.testing.assert_array_equal(images, IMAGES[labels])


@pytest.mark.parametrize("crop", ["random", "scale", "area"])
def test_stream_resumes_exactly_with_other_workers_and_hosts(crop):
    images, labels = first(7, training_batches(LAZY, CROPPING, 4, 5, crop=crop, workers=0))
    hosts = [
        first(4, training_batches(LAZY, CROPPING, 4, 5, 3, crop=crop, shard=(h, 2), workers=3))
        for h in (0, 1)
    ]
    np.testing.assert_array_equal(np.concatenate([host[0] for host in hosts], axis=1), images[3:])
    np.testing.assert_array_equal(np.concatenate([host[1] for host in hosts], axis=1), labels[3:])
    assert len({image.tobytes() for image in images.reshape(28, -1)}) > 20  # A new crop in each epoch.


@pytest.mark.parametrize("split", [SPLIT, LAZY])
@pytest.mark.parametrize(("batch_size", "hosts"), [(1, 1), (4, 2), (8, 2), (32, 4)])
def test_evaluation_has_every_example_once_and_pads_with_minus_one(split, batch_size, hosts):
    parts = [first(99, evaluation_batches(split, NATIVE, batch_size, shard=(h, hosts))) for h in range(hosts)]
    images, labels = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
    assert labels.ravel().tolist() == [*range(11), *[-1] * (-11 % batch_size)]
    np.testing.assert_array_equal(images[labels >= 0][:, 0], IMAGES)


def test_ten_crops_are_centre_corners_and_mirrors_even_after_prepare():
    images, _ = first(1, evaluation_batches(prepare(LAZY, CROPPING), CROPPING, 11, crops=10))
    views = [IMAGES[:, y : y + 14, x : x + 14] for y, x in [(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)]]
    np.testing.assert_array_equal(images[0], np.stack([*views, *(view[:, :, ::-1] for view in views)], 1))


def test_images_without_a_margin_are_shifted_or_mirrored():
    ten, two = (first(1, evaluation_batches(SPLIT, NATIVE, 11, crops=crops))[0][0] for crops in (10, 2))
    np.testing.assert_array_equal(ten[:, 4], np.pad(IMAGES[:, 2:, 2:], [(0, 0), (0, 2), (0, 2), (0, 0)]))
    np.testing.assert_array_equal(two, np.stack([IMAGES, IMAGES[:, :, ::-1]], 1))


def test_small_folders_are_decoded_once(tmp_path, monkeypatch):
    split, _ = load_test_split(class_folders(tmp_path / "a", {"x": 3}, size=(20, 30)), None, ["x"])
    decoded = prepare(split, CROPPING)
    assert isinstance(prepare(decoded, CROPPING, "random"), LazySplit)
    (tmp_path / "a").rename(tmp_path / "b")
    assert prepare(decoded, CROPPING) is decoded
    assert prepare(split.take([0, 1, 2]), CROPPING).images is decoded.images
    assert first(2, training_batches(decoded.take([0, 2]), CROPPING, 2, 0))[0].shape == (2, 2, 14, 14, 3)
    monkeypatch.setattr(batches, "DECODE_ONCE_BYTES", 1000)
    assert isinstance(prepare(split, CROPPING), LazySplit)


def test_a_file_that_breaks_in_a_stream_is_named(tmp_path):
    split, _ = load_test_split(class_folders(tmp_path, {"x": 3}, size=(130, 16)), None, ["x"])
    (tmp_path / "x" / "1.png").write_bytes(b"")
    with pytest.raises(UsageError, match=r"^\S+1\.png is damaged"):
        first(3, training_batches(split, CROPPING, 2, 0, crop="area"))


def test_batch_must_divide_among_hosts():
    with pytest.raises(UsageError, match=r"10 .* 4 host"):
        training_batches(SPLIT, NATIVE, 10, 0, shard=(0, 4))


@pytest.mark.slow
def test_script_without_a_main_guard_streams_and_exits(tmp_path):
    class_folders(tmp_path / "pets", {"cat": 3, "dog": 3})
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "from cnnlab.data import *\n"
        "data = load_dataset('pets')\n"
        "print({'grain', 'tensorflow_datasets'} & set(sys.modules))\n"
        "stream = training_batches(data.train, Preprocessing(4, 4), 2, 0, crop='area', workers=2)\n"
        "print(next(stream)[0].shape)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["set()", "(2, 4, 4, 3)"]


@pytest.mark.parametrize("crops", [1, 10])
def test_a_set_of_digits_keeps_its_odd_images_but_an_inverted_set_is_turned(crops):
    data = load_dataset("mnist_5k").subset(train=100, test=20)
    preprocessing, images = Preprocessing.for_dataset(data), data.test.images

    def first_views(images):
        split = prepare(ArraySplit(images, data.test.labels), preprocessing)
        [(views, _)] = evaluation_batches(split, preprocessing, 20, crops=crops)
        return views[:, 0]

    foggy = np.maximum(images, 40)
    foggy[5] = np.random.default_rng(0).integers(0, 256, (28, 28, 1))
    np.testing.assert_array_equal(first_views(foggy), foggy)
    assert np.abs(first_views(255 - images).astype(int) - images).mean() < 5
