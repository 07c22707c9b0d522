"""Every form of a set gives what the clean folder gives."""

import json

import numpy as np
import pytest
import scipy.io

from cnnlab.data import Preprocessing, load_dataset, load_test_split, prepare
from cnnlab.errors import UsageError
from tests.data import forms
from tests.data.files import class_folders, noise, save


def content(data):
    """All that training depends on."""
    preprocessing = Preprocessing.for_dataset(data)
    splits = [prepare(split, preprocessing) for split in (data.train, data.test)]
    examples = [(split.images.tobytes(), split.labels.tolist(), split.hashes.tolist()) for split in splits]
    return data.class_names, data.mirrorable, preprocessing, examples


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_dataset(forms.folders(tmp_path_factory.mktemp("clean")))


@pytest.mark.parametrize("form", forms.FORMS)
def test_a_form_gives_the_images_and_labels_of_the_clean_folder(tmp_path, clean, form):
    source = forms.FORMS[form](tmp_path / "set")
    data = load_dataset(source)
    assert content(data) == content(clean)
    assert str(tmp_path.parent) not in json.dumps({**data.record(), "source": None})
    test, left_out = load_test_split(source, None, data.class_names, seen=data.seen())
    assert (test.fingerprint, left_out) == (data.test.fingerprint, 0)


@pytest.mark.parametrize(
    ("write", "file"),
    [
        (forms.pixel_tables, "digits_train.csv"),
        (forms.idx_files, "train-images-idx3-ubyte.gz"),
        (forms.svhn, "train_32x32.mat"),
        (forms.a_table_for_each_split, "train.csv"),
    ],
)
def test_one_file_is_carved_as_a_folder_is(tmp_path, write, file):
    expected = load_dataset(forms.folders(tmp_path / "clean") / "train")
    assert content(load_dataset(write(tmp_path / "set") / file)) == content(expected)


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: text.replace(",", " , ").upper().replace("\n", ",\r"), "utf-8"),
        (lambda text: f"sep=,\nExported today, by me\n\n{text},,\n  \n```", "utf-8"),
        (lambda text: text.replace(",1,", ",1.0,").replace(",2,", ',"2e0",'), "utf-8"),
        (lambda text: text.replace(",1,", ",01,", 2), "utf-8"),
        (lambda text: text.replace("\nt", "\nC:\\Users\\me\\images\\t"), "utf-8"),
        (lambda text: text.partition("\n")[2], "utf-8"),
        (lambda text: text + text.splitlines()[1], "utf-8"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, clean, change, encoding):
    path = forms.table_with_splits(tmp_path)
    path.write_bytes(change(path.read_text()).encode(encoding))
    assert content(load_dataset(path)) == content(clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("te05.png,2", "te05.png,2.5"), "Line 2 .* '2.5'"),
        (lambda text: text.replace("te05.png,2", "te05.png,#REF!"), "Line 2 .* '#REF!'"),
        (lambda text: text.replace("2,test", "2,tset"), "Line 2 .* the split 'tset'"),
        (lambda text: text.replace("te0", "gone"), "'gone5.png' in line 2"),
        (lambda text: text + "te05.png,1,test", "the labels '2' and '1'"),
        (lambda text: "", "needs a column that names images"),
    ],
)
def test_a_wrong_table_is_refused_with_its_line(tmp_path, change, message):
    path = forms.table_with_splits(tmp_path)
    path.write_text(change(path.read_text()))
    with pytest.raises(UsageError, match=message):
        load_dataset(path)


@pytest.mark.parametrize(("name", "encoding"), [("猫 👨‍🔬", "utf-8"), ("Käfer", "cp1252")])
def test_class_names_keep_their_letters(tmp_path, name, encoding):
    path = forms.table_with_splits(tmp_path)
    path.write_bytes(path.read_text().replace(",2,", f",{name},").encode(encoding))
    assert load_dataset(path).class_names == ("0", "1", name)


def test_of_two_label_columns_the_user_chooses(tmp_path):
    forms.table(forms.flat(tmp_path) / "a.csv", "image,dx,site", "{name},{label},{part[1]}{label}")
    with pytest.raises(UsageError, match=r"site, dx.*label_column=site"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, label_column="DX").class_names == ("0", "1", "2")


def test_a_table_that_contradicts_the_folders_needs_a_choice(tmp_path, clean):
    root = forms.flat(tmp_path / "parts", "part_1", "part_2")
    forms.table(root / "labels.csv", "image,label", "{name},{label}")
    with pytest.raises(
        UsageError, match=r"part_1, part_2.*'label' of labels.csv.*layout=classes.*layout=table"
    ):
        load_dataset(root)
    assert load_dataset(root, layout="table").class_names == ("0", "1", "2")
    assert load_dataset(root, layout="classes").class_names == ("part_1", "part_2")
    root = forms.folders(tmp_path / "agreeing")
    forms.table(root / "labels.csv", "image,label", "{name},number {label}")
    assert load_dataset(root).fingerprint() == clean.fingerprint()


def test_numbered_files_are_told_from_labels_and_row_numbers(tmp_path):
    class_folders(tmp_path, {"train": 21, "test": 21})
    rows = [f"{row},{20 - row},{row // 10}" for row in range(20)]
    (tmp_path / "trainLabels.csv").write_text("\n".join([",id,label", *rows]))
    split, _ = load_test_split(tmp_path, None, ["0", "1"])
    labels = {split.describe(index): label for index, label in enumerate(split.labels)}
    assert labels == {f"{tmp_path}/train/{20 - row}.png": row // 10 for row in range(20)}


def test_a_list_of_classes_is_no_label_table(tmp_path):
    clean = load_dataset(class_folders(tmp_path, {"cat": 5, "dog": 5})).fingerprint()
    (tmp_path / "classes.csv").write_text("id,class\n0,cat\n1,dog\n")
    assert load_dataset(tmp_path).fingerprint() == clean


def test_one_hot_columns_are_labels(tmp_path):
    rows = [f"{name},{int(label == 0)},{int(label > 0)}" for _, name, _, label in forms.EXAMPLES]
    (forms.flat(tmp_path) / "truth.csv").write_text("\n".join(["image,healthy,rust", *rows]))
    split, _ = load_test_split(tmp_path, None, ["healthy", "rust"])
    assert np.bincount(split.labels).tolist() == [6, 12]


def test_kaggles_unlabelled_test_table_is_left_out(tmp_path):
    root = forms.pixel_tables(tmp_path / "digits")
    lines = (root / "digits_test.csv").read_text().splitlines()
    (root / "digits_test.csv").write_text("\n".join(line.partition(",")[2] for line in lines))
    (root / "sample_submission.csv").write_text("ImageId,Label\n1,0\n2,0\n")
    assert "Left out: 6 rows of digits_test.csv, without labels" in load_dataset(root).describe()


def test_colour_pixel_tables_need_their_order(tmp_path):
    images, path = noise(4, 5, 5, 3), tmp_path / "a.csv"
    np.savetxt(path, np.c_[[0, 0, 1, 1], images.transpose(0, 3, 1, 2).reshape(4, -1)], "%d", ",")
    with pytest.raises(UsageError, match=r"shape=5,5,3 or .*shape=3,5,5"):
        load_dataset(path)
    np.testing.assert_array_equal(load_test_split(path, None, "01", shape=(3, 5, 5))[0].images, images)


def test_of_several_sets_in_a_folder_the_user_chooses(tmp_path, clean):
    for prefix in "emnist-digits-", "emnist-letters-":
        forms.idx_files(tmp_path, prefix)
    with pytest.raises(UsageError, match=r"emnist-digits.* and emnist-letters.*files="):
        load_dataset(tmp_path)
    assert content(load_dataset(tmp_path, files="emnist-letters-*")) == content(clean)


def test_what_is_not_read_is_named_and_not_called_damaged(tmp_path):
    (tmp_path / "a.h5").write_bytes(b"\x89HDF")
    scipy.io.savemat(tmp_path / "imagelabels.mat", {"labels": np.arange(3)})
    (forms.idx_files(tmp_path) / "train-labels.idx1-ubyte").unlink()
    save(tmp_path / "a.png", noise(4, 4))
    for name, message in {
        "a.h5": "in a format that is not read",
        "imagelabels.mat": "holds labels",
        "train-images-idx3-ubyte.gz": "half of a pair",
        "a.png": "one image",
    }.items():
        with pytest.raises(UsageError, match=message):
            load_dataset(tmp_path / name)


@pytest.mark.parametrize("form", ["zip", "tar", "svhn", "parquet", "idx"])
def test_cut_off_files_are_named(tmp_path, form):
    source = forms.FORMS[form](tmp_path / "set")
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UsageError, match="cut off"):
        load_dataset(source)


def test_a_table_of_pixels_that_is_sorted_by_split_keeps_its_splits(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 64))
    lines = [["label", "type", *(f"pixel{number}" for number in range(64))]]
    lines += [[number % 2, "train" if number < 50 else "test", *row] for number, row in enumerate(pixels)]
    (tmp_path / "all.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    data = load_dataset(tmp_path / "all.csv")
    assert sorted(data.test.images.reshape(10, -1).tolist()) == sorted(pixels[50:].tolist())
