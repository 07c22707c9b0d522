import shutil
import unicodedata
from unittest import mock

import numpy as np
import pytest

from cnnlab.data import Dataset, Preprocessing, load_dataset, load_test_split, prepare, survey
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


def test_leading_zeros_do_not_make_another_class(tmp_path):
    class_folders(tmp_path, {"00010": 1, "00000": 1})
    assert load_test_split(tmp_path, None, ["0", "1", "10"])[0].labels.tolist() == [0, 2]


def test_a_list_of_the_test_split_is_named_as_unread(tmp_path):
    class_folders(tmp_path / "images", {"pie": 3, "soup": 3})
    (tmp_path / "test.txt").write_text("pie/0\nsoup/0\n")
    assert "in a form that is not read (test.txt)" in load_dataset(tmp_path).describe()


def test_numbered_folders_are_not_matched_by_position(tmp_path):
    with pytest.raises(UsageError, match="matched by name"):
        load_test_split(class_folders(tmp_path, {"0": 1, "1": 1}), None, ["cat", "dog"])


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(8, 12)] * 3, (8, 12, 3)),
        ([(8, 12), (8, 12), (200, 300)], (8, 12, 3)),
        ([(30, 33), (41, 39), (50, 48)], (40, 40, 3)),
        ([(20, 58), (21, 60), (22, 62)], (21, 60, 3)),
        ([(100, 130), (140, 150), (200, 300)], None),
    ],
)
def test_small_images_get_a_size_near_their_own(tmp_path, sizes, shape):
    for seed, size in enumerate(sizes):
        class_folders(tmp_path, {f"cat/{seed}": 2, f"dog/{seed + 3}": 2}, size, seed)
    class_folders(tmp_path / "test", {"cat": 1}, seed=9)
    (tmp_path / "train").mkdir()
    for name in "cat", "dog":
        shutil.move(tmp_path / name, tmp_path / "train")
    assert load_dataset(tmp_path).image_shape == shape


def test_a_few_broken_files_are_left_out_and_more_are_refused(tmp_path, caplog):
    class_folders(tmp_path, {"cat": 100, "dog": 100}, size=(2, 2))
    clean = load_dataset(tmp_path).fingerprint()
    (tmp_path / "cat" / "empty.jpg").touch()
    cut = save(tmp_path / "dog" / "cut.jpg", noise(64, 64, 3))
    cut.write_bytes(cut.read_bytes()[:-900])
    data = load_dataset(tmp_path)
    assert data.fingerprint() == clean
    assert "Left out: 2 that cannot be read (cat/empty.jpg, dog/cut.jpg)" in data.describe()
    assert data.record()["left_out"] == [
        {"cause": "that cannot be read", "count": 2, "names": ["cat/empty.jpg", "dog/cut.jpg"]}
    ]
    assert len(load_test_split(tmp_path, None, data.class_names)[0]) == 200
    assert "dog/cut.jpg" in caplog.text
    (tmp_path / "dog" / "gone.png").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"3 of the 203 .*cat/empty\.jpg, dog/cut\.jpg, dog/gone\.png"):
        load_dataset(tmp_path)


def test_a_small_set_may_have_one_broken_file(tmp_path):
    class_folders(tmp_path, {"cat": 10, "dog": 10})
    (tmp_path / "cat" / "404.jpg").write_text("<html>Not found</html>")
    assert "Left out: 1 that cannot be read (cat/404.jpg)" in load_dataset(tmp_path).describe()
    (tmp_path / "dog" / "empty.jpg").touch()
    with pytest.raises(UsageError, match="2 of the 22"):
        load_dataset(tmp_path)


def test_each_small_file_is_decoded_once(tmp_path, monkeypatch):
    class_folders(tmp_path, {"cat": 10, "dog": 10})
    monkeypatch.setattr(survey, "read", reads := mock.Mock(wraps=survey.read))
    data = load_dataset(tmp_path).hold_out(0.2)
    preprocessing = Preprocessing.for_dataset(data)
    for split in data.train, data.validation, data.test:
        np.testing.assert_array_equal(
            prepare(split, preprocessing).images[0], preprocessing.fit(split.describe(0))
        )
    assert (len(data.seen()), reads.call_count) == (16, 20)


def test_a_streamed_set_is_decoded_again_only_after_a_change(tmp_path, monkeypatch):
    root = class_folders(tmp_path / "pets", {"cat": 3, "dog": 3}, size=(4, 130))
    monkeypatch.setattr(survey, "CACHED_BYTES", 0)
    monkeypatch.setattr(survey, "read", reads := mock.Mock(wraps=survey.read))
    first, second = (set(load_dataset(root).seen()) for _ in range(2))
    assert (first, reads.call_count) == (second, 6)
    class_folders(root, {"cat": 3, "dog": 3}, size=(4, 130), seed=1)
    assert first.isdisjoint(load_dataset(root).seen())


def test_nothing_is_flipped_unless_known_or_asked(tmp_path):
    class_folders(tmp_path, {"keep_left": 3, "keep_right": 3})
    assert not load_dataset(tmp_path).mirrorable
    assert not Dataset.from_arrays(noise(40, 4, 4, 3), np.arange(40) % 10 + 1).mirrorable
    assert load_dataset(tmp_path, flip="true").mirrorable


def test_twin_class_names(tmp_path):
    class_folders(tmp_path, {"café": 3, unicodedata.normalize("NFD", "café"): 3, "A": 3, "a": 3})
    assert load_dataset(tmp_path).class_names == ("A", "a", "café")
    root = class_folders(tmp_path / "pets", {"Cat": 3, "cat": 3, "dog": 3})
    with pytest.raises(UsageError, match=r"'Cat' and 'cat'.*case=merge.*case=keep"):
        load_dataset(root)
    assert load_dataset(root, case="merge").class_names == ("Cat", "dog")
    assert load_dataset(root, case="keep").class_names == ("Cat", "cat", "dog")


def test_runs_are_no_class_and_a_dangling_link_is_named(tmp_path):
    class_folders(tmp_path, {"cat": 3, "dog": 3, "runs/compare-1/figures": 2, "figures": 2})
    for folder in tmp_path, tmp_path / "runs/compare-1":
        (folder / "comparison.json").write_text("{}")
    assert load_dataset(tmp_path).class_names == ("cat", "dog")
    (tmp_path / "eel").symlink_to("unmounted/eel")
    with pytest.raises(UsageError, match="eel is a link to unmounted/eel, which is not there"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "unlabelled", ["test", "test1", "test/unknown", "Test_Images/images", "seg_pred/seg_pred"]
)
def test_unlabelled_folders_are_left_out(tmp_path, unlabelled):
    train = "seg_train" if "seg" in unlabelled else "train"
    data = load_dataset(class_folders(tmp_path, {f"{train}/cat": 5, f"{train}/dog": 5, unlabelled: 4}))
    assert (data.class_names, len(data.train), data.carved) == (("cat", "dog"), 8, True)
    assert f"Left out: 4 without a label or a split ({unlabelled}/0.png" in data.describe()


def test_classes_may_have_the_words_of_splits_in_their_names(tmp_path):
    names = ("bullet_train", "freight_train", "test_tube")
    assert load_dataset(class_folders(tmp_path, dict.fromkeys(names, 3))).class_names == names


def test_two_readings_are_named_and_the_option_chooses(tmp_path):
    class_folders(tmp_path, {"day/cat": 3, "day/dog": 3, "night/cat": 3, "night/dog": 3})
    with pytest.raises(
        UsageError, match=r"such as 'cat'.*If 'day' is a class, give --data_option layout=classes"
    ):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, layout="classes").class_names == ("day", "night")
    root = class_folders(tmp_path / "other", {"train/cat": 3, "train/dog": 3, "extra": 3})
    assert load_dataset(root, layout="splits").class_names == ("cat", "dog")
    assert load_dataset(root, layout="classes").class_names == ("extra", "train")


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "no class folders"),
        ({".": 2}, "no class folders"),
        ({"train": 2, "test": 2}, "no class folders"),
        ({"images": 5, "annotations/trimaps": 5}, "folder of all images"),
        ({"cat": 5}, "only the class"),
        ({"cat": 1, "dog": 1}, "test split .* is empty"),
        ({"val/cat": 1, "val/dog": 1}, "no train split"),
        ({"train/cat": 1, "val/cat": 1, "validation/cat": 1}, "same split"),
        ({"train/cat": 1, "other/cat": 1}, "looks like a split"),
    ],
)
def test_unusable_layouts_are_explained(tmp_path, counts, message):
    with pytest.raises(UsageError, match=message):
        load_dataset(class_folders(tmp_path, counts))


def test_splits_inside_classes_are_kept_or_the_stray_is_named(tmp_path):
    class_folders(tmp_path, {"cat/train": 4, "cat/test": 2, "dog/train": 4, "dog/test": 2, "eel/train": 4})
    data = load_dataset(tmp_path)
    assert len(data.train) == 12 and all("/test/" in name for name in files(data.test))
    save(tmp_path / "cat" / "cover.png", noise(8, 8, 3))
    with pytest.raises(UsageError, match="cat has images that are in none"):
        load_dataset(tmp_path)
