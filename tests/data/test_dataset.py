import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnnlab.data import Dataset, load_dataset
from cnnlab.data.slices import stratified
from cnnlab.errors import UsageError
from tests.data.files import noise

IMAGES, LABELS = noise(30, 6, 5, 3), np.arange(30) % 10


def rows(split):
    return {image.tobytes() for image in split.images}


@pytest.mark.parametrize(
    "images",
    [IMAGES / 255, IMAGES.astype(float), IMAGES.astype(np.uint16) * 257, IMAGES.transpose(0, 3, 1, 2)],
)
@pytest.mark.parametrize("labels", [LABELS[:, None], np.eye(10)[LABELS], LABELS * 1.0, LABELS.astype(str)])
def test_array_forms_give_the_same_data(images, labels):
    expected = Dataset.from_arrays(IMAGES, LABELS).fingerprint()
    assert Dataset.from_arrays(images, labels).fingerprint() == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_labels": LABELS + 1, "class_names": list("abcdefghij")}, "Label 10 .* out of range"),
        ({"test_images": IMAGES, "test_labels": LABELS + 1}, "Label 10 of the test split"),
        ({"train_labels": LABELS - 1}, "Label -1 .* out of range"),
        ({"train_labels": [*LABELS[1:], 255]}, r"Label 255 \(example 29"),
        ({"train_labels": LABELS / 2}, "whole numbers"),
        ({"train_labels": LABELS[1:]}, "30 images need one label each"),
        ({"train_images": IMAGES / 128 - 1}, "range from -1"),
        ({"train_images": IMAGES * np.nan}, "range from nan"),
        ({"train_images": IMAGES.reshape(30, -1)}, r"shape \(30, 90\)"),
        ({"train_images": [IMAGES[0], IMAGES[0, 1:]]}, "differ in size"),
        ({"test_images": IMAGES}, "test labels"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        Dataset.from_arrays(**{"train_images": IMAGES, "train_labels": LABELS, **changes})


def test_labels_from_one_keep_their_names():
    data = Dataset.from_arrays(IMAGES, LABELS + 1, ~IMAGES, LABELS + 1)
    assert [data.class_names[label] for label in data.test.labels] == [str(n + 1) for n in LABELS]


def test_keras_file_of_digits_is_recognised(tmp_path):
    digits = load_dataset("mnist_5k").subset(100, 20)
    train, test = digits.train, digits.test
    path = tmp_path / "digits.npz"
    np.savez(path, X_train=train.images[..., 0], y_train=train.labels, x_test=test.images, y_test=test.labels)
    data = load_dataset(str(path))
    assert data.fingerprint() == digits.fingerprint()
    assert (data.image_shape, data.mirrorable, data.light_on_dark) == ((28, 28, 1), False, True)


def test_bad_npz_files_are_explained(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, IMAGES, LABELS)
    with pytest.raises(UsageError, match="Name them x_train"):
        load_dataset(path)
    np.savez(path, x_train=IMAGES, y_train=LABELS.astype(object))
    with pytest.raises(UsageError, match="plain arrays"):
        load_dataset(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UsageError, match="cut off"):
        load_dataset(path)


def test_an_npz_file_is_refused_by_the_size_that_it_declares(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x_train.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 224, 224, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UsageError, match=r"declares takes 140,190\.\d GiB"):
        load_dataset(tmp_path / "a.npz")


@given(st.lists(st.integers(4, 60), min_size=2, max_size=6), st.floats(0, 0.5))
def test_stratified_slices_keep_the_proportions(sizes, share):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    count = int(share * len(labels))
    chosen, rest = stratified(labels, count)
    assert (len(chosen), sorted([*chosen, *rest])) == (count, list(range(len(labels))))
    due = np.array(sizes) * count / len(labels)
    assert np.abs(np.bincount(labels[chosen], minlength=len(sizes)) - due).max() < 1.5


def test_validation_comes_out_of_training_only():
    data = load_dataset("mnist_5k")
    held = data.hold_out(0.1)
    assert np.bincount(held.validation.labels).tolist() == [40] * 10
    assert rows(held.train) == rows(data.train) - rows(held.validation)
    assert held.test is data.test
    assert held.fingerprint() == data.hold_out(400).fingerprint()
    assert data.hold_out(0).validation is None
    for size in -1, 1.5, 4000:
        with pytest.raises(UsageError, match="validation_size"):
            data.hold_out(size)


def test_subsets_are_balanced_and_nested():
    data = load_dataset("mnist_5k")
    small, large = data.subset(train=10), data.subset(train=200, test=10**6)
    assert sorted(small.train.labels) == list(range(10))
    assert rows(small.train) < rows(large.train)
    assert len(large.test) == 1000


def test_fingerprint_sees_one_pixel_label_or_name():
    images, labels = IMAGES.copy(), LABELS.copy()
    images[7, 0, 0, 0] ^= 1
    labels[7] = 0
    variants = [(IMAGES, LABELS, None), (images, LABELS, None), (IMAGES, labels, None)]
    variants.append((IMAGES, LABELS, list("abcdefghij")))
    assert (
        len({Dataset.from_arrays(x, y, ~IMAGES, LABELS, names).fingerprint() for x, y, names in variants})
        == 4
    )
