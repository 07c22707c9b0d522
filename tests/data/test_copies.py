"""No training image is scored."""

import dataclasses
import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from cnnlab.data import ArraySplit, Dataset, load_dataset, load_format_1, load_test_split, splits
from cnnlab.data.hashes import pixel_hash
from cnnlab.data.unseen import MNIST_TEST_FINGERPRINT
from cnnlab.errors import UsageError
from tests.data.files import class_folders, noise, save

PETS = ["cat", "dog"]


def test_the_hash_is_frozen():
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3)
    expected = hashlib.sha256(b"2,3,1:" + bytes(range(6))).digest()[:8]
    assert pixel_hash(pixels) == int.from_bytes(expected, "little")


def test_a_picture_has_one_hash_in_every_form(tmp_path):
    grey = noise(6, 5)
    rgb = np.dstack([grey] * 3)
    opaque = np.dstack([rgb, np.full_like(grey, 255)])
    for name, pixels in {"a.png": grey, "b.bmp": grey, "c.png": rgb, "d.png": opaque}.items():
        save(tmp_path / "cat" / name, pixels)
    hashes = load_test_split(tmp_path, None, PETS)[0].hashes
    forms = [rgb, rgb / 255, (grey / 255).astype(np.float16), grey.astype(int), grey * np.uint16(257)]
    assert hashes.dtype == np.uint64
    assert {*hashes.tolist(), *map(pixel_hash, forms)} == {pixel_hash(grey)}
    others = [grey, grey.reshape(5, 6), grey ^ 1, grey * np.uint16(16), grey / 1e9, grey / 2e9]
    assert len(set(map(pixel_hash, others))) == len(others)


def test_hashes_are_computed_once(monkeypatch):
    split = ArraySplit(noise(5, 4, 4, 3), np.arange(5))
    hashes = split.hashes
    monkeypatch.setattr(splits, "pixel_hashes", lambda _: pytest.fail("hashed again"))
    np.testing.assert_array_equal(split.take([3, 1]).relabel(np.arange(2)).hashes, hashes[[3, 1]])


def test_copies_stay_on_one_side():
    images, labels = noise(100, 4, 4, 3).repeat(3, axis=0), (np.arange(100) % 2).repeat(3)
    data = Dataset.from_arrays(images, labels).hold_out(0.1)
    sides = [
        {image.tobytes() for image in split.images} for split in (data.train, data.validation, data.test)
    ]
    assert [len(side) for side in sides] == [72, 8, 20]
    assert len(set.union(*sides)) == 100
    assert (data.carved, data.official, len(data.seen())) == (True, False, 80)


def test_a_class_made_of_copies_keeps_a_training_image():
    images = noise(10, 4, 4, 3)
    for copied in range(10):
        data = Dataset.from_arrays([*images, images[copied]], [0, 1] * 5 + [2])
        assert set(data.train.labels) == {0, 1, 2}


def test_copies_in_a_users_own_splits_are_left_out_and_counted(tmp_path):
    for seed, part in enumerate(["train", "val", "test"]):
        class_folders(tmp_path / part, {"cat": 3, "dog": 3}, seed=seed)
    for original, copy in ("train", "val"), ("train", "test"), ("val", "test"):
        shutil.copy(tmp_path / original / "cat/0.png", tmp_path / copy / f"dog/{original}.png")
    data = load_dataset(tmp_path)
    assert (len(data.train), len(data.validation), len(data.test)) == (6, 6, 6)
    split, left_out = load_test_split(tmp_path, None, PETS, seen=data.seen())
    assert (split.fingerprint, left_out) == (data.test.fingerprint, 2)
    assert load_test_split(tmp_path, None, PETS, trained_on=[data.fingerprint()])[1] == 2
    with pytest.raises(UsageError, match="trained or validated on all 6"):
        load_test_split(tmp_path / "train", None, PETS, seen=data.seen())
    shutil.rmtree(tmp_path / "test")
    shutil.copytree(tmp_path / "train", tmp_path / "test")
    with pytest.raises(UsageError, match=r"All 6 test images .* are copies"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("folder", ["pets", "train"])
def test_a_folder_that_was_trained_on_gives_its_test_split(tmp_path, folder):
    root = class_folders(tmp_path / folder, {"cat": 10, "dog": 10})
    other = class_folders(tmp_path / "other", {"cat": 10, "dog": 10}, seed=1)
    data = load_dataset(root).hold_out(0.2)
    by_marks = {"trained_on": [load_dataset("mnist_5k").fingerprint(), data.fingerprint()]}
    for known in {"seen": data.seen()}, by_marks:
        split, left_out = load_test_split(root, None, PETS, **known)
        assert (split.fingerprint, left_out) == (data.test.fingerprint, 16)
        assert load_test_split(other, None, PETS, **known)[1] == 0
    class_folders(root / "cat", {"added": 1}, seed=2)
    assert len(load_test_split(root, None, PETS, seen=data.seen(), **by_marks)[0]) == 5
    with pytest.raises(UsageError, match="images that the model was trained on"):
        load_test_split(root, None, PETS, **by_marks)


def test_an_official_test_split_keeps_only_its_own_copies():
    data = load_dataset("mnist_5k")
    names, hashes = data.class_names, data.test.hashes
    leaky = dataclasses.replace(data, validation=data.test.take(np.arange(3)))
    assert load_test_split(leaky, None, names, seen=leaky.seen())[1] == 0
    assert load_test_split(leaky, None, names, seen=hashes[:10])[1] == 10
    for known in {"seen": hashes}, {"trained_on": [f"a-b-c-d-{MNIST_TEST_FINGERPRINT}"]}:
        with pytest.raises(UsageError, match="trained or validated on all 1,000 images that mnist_5k"):
            load_test_split("mnist_5k", None, names, **known)


def test_fingerprints_are_those_that_stored_runs_have(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "format1/runs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for run, source in ("colours", tmp_path / "colours"), ("lenet5", "mnist_5k"):
        settings = json.loads((tmp_path / "finished" / run / "config.json").read_text())["settings"]
        data = load_dataset(source).hold_out(settings["recipe"]["validation_size"])
        assert data.fingerprint() == settings["data_fingerprint"]


def test_a_run_of_format_1_gets_its_splits_back_despite_copies_and_new_refusals(tmp_path):
    """The fingerprint is the one that cnnlab 0.1.0 gives for this folder, with a fifth held out."""
    stored = "f7157e10e3bae17c-5c9c8194da-6f074d83d9-177f5a9498-d72c87b283329730"
    for name in "Cat/day", "Cat/night", "cat/day", "cat/night":
        for index, pixels in enumerate(np.arange(5 * 16, dtype=np.uint8).reshape(5, 4, 4)):
            save(tmp_path / name / f"{index}.pgm", pixels)
    assert load_format_1(tmp_path, None, stored, 0.2).fingerprint() == stored
    assert load_format_1(tmp_path, None, stored, 0.4) is None


def test_train_sizes_are_stratified_and_nested():
    data = Dataset.from_arrays(
        noise(100, 4, 4, 3), [0] * 80 + [1] * 18 + [2] * 2, noise(1, 4, 4, 3, seed=1), [0]
    )
    small, half, whole = (data.with_train_size(size) for size in (3, 0.5, 1.0))
    assert (np.bincount(small.train.labels).tolist(), np.bincount(half.train.labels).tolist()) == (
        [1, 1, 1],
        [40, 9, 1],
    )
    assert set(small.seen()) < set(half.seen()) < set(whole.seen())
    assert half.test is data.test
    for size in 2, 101, 1.5, 0:
        with pytest.raises(UsageError, match="train_size"):
            data.with_train_size(size)


def test_options_are_kept_and_must_have_an_effect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "pets", {"cat": 5, "dog": 5})
    data = load_dataset("./pets/", seed=3)
    assert (data.source, data.options) == ("./pets/", {"seed": 3})
    assert str(tmp_path) not in json.dumps(data.record())
    with pytest.raises(UsageError, match="--data_option seed=3 has no effect on mnist_5k"):
        load_dataset("mnist_5k", seed=3)
    with pytest.raises(UsageError, match="Did you mean 'seed'"):
        load_dataset("pets", sed=3)
