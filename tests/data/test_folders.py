import shutil
import unicodedata

import numpy as np
import pytest

from cnnlab.data import Preprocessing, load_dataset, load_test_split, prepare
from cnnlab.errors import UsageError
from tests.data.files import class_folders, noise, save


def files(split):
    return [split.describe(index) for index in range(len(split))]


def test_classes_keep_their_indices_when_a_split_lacks_one(tmp_path):
    class_folders(tmp_path / "Train", {"1": 2, "2": 2, "10": 2, ".hidden": 1})
    (tmp_path / "Train" / "0").mkdir()
    class_folders(tmp_path / "VAL", {"1": 1, "10": 1}, seed=1)
    class_folders(tmp_path / "test", {"10": 1, "2": 1}, seed=2)
    data = load_dataset(tmp_path)
    assert data.class_names == ("1", "2", "10")
    assert (data.validation.labels.tolist(), data.test.labels.tolist()) == ([0, 2], [1, 2])
    assert data.hold_out(0.5).validation is data.validation
    assert load_test_split(tmp_path / "VAL", None, data.class_names)[0].labels.tolist() == [0, 2]


def test_validation_is_scored_if_there_is_no_test_split(tmp_path):
    class_folders(tmp_path / "train", {"café": 3, "dog": 3})
    class_folders(tmp_path / "val", {unicodedata.normalize("NFD", "café"): 1, "Dog": 2}, seed=1)
    save(tmp_path / "test" / "unlabelled.png", noise(8, 8, 3))
    data = load_dataset(tmp_path)
    assert (len(data.train), data.test.labels.tolist(), data.validation) == (6, [1, 1, 0], None)


def test_class_that_training_lacks_is_refused(tmp_path):
    class_folders(tmp_path / "train", {"cat": 1, "dog": 1})
    class_folders(tmp_path / "test", {"cat": 1, "dogs": 1})
    with pytest.raises(UsageError, match=r"'dogs' is not among.*Did you mean 'dog'"):
        load_dataset(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    class_folders(tmp_path, {"bus": 2, "train": 2, "train/steam": 1})
    assert load_dataset(tmp_path).class_names == ("bus", "train")


def test_test_split_is_carved_by_class_and_stays_put(tmp_path):
    root = class_folders(tmp_path / "pets", {"cat": 20, "dog": 10, "eel": 1})
    data = load_dataset(root)
    assert np.bincount(data.test.labels).tolist() in ([5, 2], [4, 3])
    assert len({*files(data.train), *files(data.test)}) == len(data.train) + len(data.test) == 31
    assert files(load_dataset(root).test) == files(data.test) != files(load_dataset(root, seed=1).test)


def test_fingerprint_follows_content_not_location(tmp_path):
    root = class_folders(tmp_path / "a", {"cat": 3, "dog": 3})
    seen = [load_dataset(root).fingerprint()]
    root = shutil.move(root, tmp_path / "b")
    assert load_dataset(root).fingerprint() == seen[0]
    save(root / "cat" / "0.png", noise(8, 8, 3, seed=9))
    seen.append(load_dataset(root).fingerprint())
    (root / "dog").rename(root / "fox")
    assert len({*seen, load_dataset(root).fingerprint()}) == 3


def test_classes_match_by_id_name_or_synonym(tmp_path):
    names, ids = ["tench, Tinca tinca", "crane", "crane", "sea lion"], ["n1", "n2", "n3", "n4"]
    class_folders(tmp_path, {"Sea_lion": 1, "n3": 1, "tench": 1})
    assert load_test_split(tmp_path, None, names, ids)[0].labels.tolist() == [3, 2, 0]
    class_folders(tmp_path, {"crane": 1})
    with pytest.raises(UsageError, match="Name it 'n2' or 'n3'"):
        load_test_split(tmp_path, None, names, ids)


def test_numbered_folders_are_not_matched_by_position(tmp_path):
    with pytest.raises(UsageError, match="matched by name"):
        load_test_split(class_folders(tmp_path, {"0": 1, "1": 1}), None, ["cat", "dog"])


def test_image_shape_is_that_of_small_uniform_images_only(tmp_path):
    root = class_folders(tmp_path, {"cat": 3, "dog": 3}, size=(8, 12))
    assert (load_dataset(root).image_shape, load_dataset(root).mirrorable) == ((8, 12, 3), True)
    assert load_dataset(class_folders(root, {"eel": 3}, size=(9, 12))).image_shape is None


def test_broken_file_is_named_not_skipped(tmp_path):
    class_folders(tmp_path, {"cat": 3, "dog": 3})
    (tmp_path / "dog" / "empty.jpg").touch()
    with pytest.raises(UsageError, match=r"empty\.jpg is damaged"):
        prepare(load_test_split(tmp_path, None, ["cat", "dog"])[0], Preprocessing(8, 8))


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "no class folders"),
        ({".": 2}, "no class folders"),
        ({"train": 2, "test": 2}, "no class folders"),
        ({"cat": 5}, "only the class"),
        ({"cat": 1, "dog": 1}, "test split .* is empty"),
        ({"val/cat": 1, "val/dog": 1}, "no train split"),
        ({"train/cat": 1, "val/cat": 1, "validation/cat": 1}, "same split"),
        ({"train/cat": 1, "eval/cat": 1}, "looks like a split"),
    ],
)
def test_unusable_layouts_are_explained(tmp_path, counts, message):
    with pytest.raises(UsageError, match=message):
        load_dataset(class_folders(tmp_path, counts))
