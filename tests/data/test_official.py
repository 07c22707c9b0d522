import gzip
import pickle

import numpy as np
import pytest

from cnnlab.data import load_dataset
from cnnlab.errors import UsageError
from tests.data.files import cifar10_files, mnist_files, noise, tar_gz, write


def test_embedded_digits_are_balanced_and_distinct():
    data = load_dataset("mnist_5k")
    assert np.bincount(data.train.labels).tolist() == [400] * 10
    assert np.bincount(data.test.labels).tolist() == [100] * 10
    assert len({image.tobytes() for image in [*data.train.images, *data.test.images]}) == 5000
    assert (data.image_shape, data.mirrorable, data.light_on_dark) == ((28, 28, 1), False, True)


def test_embedded_labels_belong_to_their_images():
    data = load_dataset("mnist_5k")
    means = np.stack([data.train.images[data.train.labels == digit].mean(0) for digit in range(10)])
    nearest = ((data.test.images[:, None] - means) ** 2).sum((2, 3, 4)).argmin(1)
    assert (nearest == data.test.labels).mean() > 0.75


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda name, content: (name, content),
        lambda name, content: (name, gzip.decompress(content)),
        lambda name, content: (name[:-3], gzip.decompress(content)),
        lambda name, content: (name[:-3].replace("-idx", ".idx"), gzip.decompress(content)),
    ],
)
@pytest.mark.parametrize("folder", ["fashion_mnist", "fashion_mnist/FashionMNIST/raw"])
def test_idx_files_zipped_or_not(tmp_path, monkeypatch, as_saved, folder):
    files, images = mnist_files()
    write(tmp_path / folder, dict(as_saved(*file) for file in files.items()))
    monkeypatch.setenv("CNNLAB_DATA_DIR", str(tmp_path))
    data = load_dataset("fashion_mnist")
    np.testing.assert_array_equal(data.train.images, images)
    assert data.class_names[9] == "Ankle boot"


@pytest.mark.parametrize("cut", [lambda c: c[:-20], lambda c: gzip.decompress(c)[:-1], lambda c: b""])
def test_cut_off_idx_file_is_named(tmp_path, cut):
    files, _ = mnist_files()
    files["t10k-images-idx3-ubyte.gz"] = cut(files["t10k-images-idx3-ubyte.gz"])
    write(tmp_path / "mnist", files)
    with pytest.raises(UsageError, match=r"t10k-images-idx3-ubyte\.gz is cut off"):
        load_dataset("mnist", tmp_path)


def test_label_ten_of_ten_classes_is_refused_with_its_file(tmp_path):
    write(tmp_path / "mnist", mnist_files(labels=range(1, 11))[0])
    with pytest.raises(UsageError, match=r"Label 10 \(example 9 of .*train-labels.*out of range"):
        load_dataset("mnist", tmp_path)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("version", "protocol"), [("binary", 0), ("python", 2), ("python", 5)])
def test_every_version_of_cifar_gives_the_same_images(tmp_path, version, protocol, packed):
    files, images = cifar10_files(version, protocol)
    if packed:
        write(tmp_path / "cifar10", {f"cifar-10-{version}.tar.gz": tar_gz(files)})
    else:
        write(tmp_path / "cifar10" / "batches", files)
    data = load_dataset("cifar10", tmp_path)
    np.testing.assert_array_equal(np.concatenate([data.train.images, data.test.images]), images)
    assert data.train.labels.tolist() == list(range(10)) * 5
    assert data.class_names == tuple(f"thing {number}" for number in range(10))


def test_cifar100_has_fine_and_coarse_labels(tmp_path):
    records = np.c_[np.uint8([[19, 99], [3, 42]]), noise(2, 3072)].tobytes()
    names = {
        f"{kind}_label_names.txt": "\r\n".join(f"{kind}{n}" for n in range(count)).encode("utf-8-sig")
        for kind, count in [("fine", 100), ("coarse", 20)]
    }
    write(tmp_path / "cifar100", {"train.bin": records, "test.bin": records, **names})
    assert load_dataset("cifar100", tmp_path).train.labels.tolist() == [99, 42]
    coarse = load_dataset("cifar100", tmp_path, labels="coarse")
    assert (coarse.train.labels.tolist(), coarse.class_names[0], coarse.num_classes) == (
        [19, 3],
        "coarse0",
        20,
    )


@pytest.mark.parametrize(
    ("version", "name", "kept"),
    [
        ("binary", "data_batch_3.bin", -1),
        ("binary", "data_batch_3.bin", -3073),  # Cut between two records.
        ("binary", "batches.meta.txt", 20),
        ("python", "test_batch", -9),
    ],
)
def test_cut_off_cifar_file_is_named(tmp_path, version, name, kept):
    files, _ = cifar10_files(version)
    write(tmp_path / "cifar10", {**files, name: files[name][:kept]})
    with pytest.raises(UsageError, match=f"{name} is cut off"):
        load_dataset("cifar10", tmp_path)


@pytest.mark.parametrize("kept", [5, 50_000, -4])
def test_cut_off_archive_is_named(tmp_path, kept):
    write(tmp_path / "cifar10", {"cifar-10-binary.tar.gz": tar_gz(cifar10_files("binary")[0])[:kept]})
    with pytest.raises(UsageError, match=r"binary\.tar\.gz is cut off"):
        load_dataset("cifar10", tmp_path)


def test_pickles_may_build_only_arrays(tmp_path):
    files, _ = cifar10_files("python")
    write(tmp_path / "cifar10", {**files, "test_batch": pickle.dumps({b"data": tmp_path})})
    with pytest.raises(UsageError, match="asks for pathlib"):
        load_dataset("cifar10", tmp_path)


def test_unknown_sources_are_explained():
    with pytest.raises(UsageError, match="Did you mean 'cifar10'"):
        load_dataset("CIFAR-10")
    with pytest.raises(UsageError, match="no file or folder 'photos/cats'"):
        load_dataset("photos/cats")
    with pytest.raises(UsageError, match=r"no effect on mnist_5k\. It is for cifar100"):
        load_dataset("mnist_5k", labels="coarse")
