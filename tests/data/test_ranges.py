"""One pixel range for a whole set."""

import dataclasses
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from cnnlab.data import ArraySplit, Dataset, Preprocessing, load_dataset, load_test_split, prepare
from cnnlab.errors import UsageError
from tests.data.files import noise, save

GREYS = noise(8, 6, 6)
GREYS[0] //= 64  # On its own, this dark image would get another range.
GREYS[1, 0, 0] = 255
LABELS = np.arange(8) // 4
FORMS = {
    "8 in 16.png": (GREYS.astype(np.uint16), (0, 255)),
    "10 in 16.png": (np.rint(GREYS * (1023 / 255)).astype(np.uint16), (0, 1023)),
    "12 in 16.tif": (np.rint(GREYS * (4095 / 255)).astype(np.uint16), (0, 4095)),
    "16.png": (GREYS * np.uint16(257), (0, 65535)),
    "int32.tif": (np.rint(GREYS * (16383 / 255)).astype(np.int32), (0, 16383)),
    "signed.tif": (GREYS.astype(np.int32) * 10 - 1000, (-1000, 1550)),
    "unit.tif": (GREYS / np.float32(255), (0, 1)),
    "float.tif": (GREYS.astype(np.float32), (0, 255)),
    "faint.tif": (GREYS / np.float32(255 * 1024), (0, 1 / 1024)),
}


def as_folder(root, images, name):
    for index, image in enumerate(images):
        for part in "train", "test":
            save(
                root / part / str(LABELS[index]) / f"{index} {name}",
                image if part == "train" else image[::-1],
            )
    return root


def restored(preprocessing):
    return Preprocessing(**json.loads(json.dumps(dataclasses.asdict(preprocessing))))


@pytest.mark.parametrize("name", FORMS)
def test_deep_images_give_the_8_bit_ones_in_training_evaluation_and_prediction(tmp_path, name):
    images, expected = FORMS[name]
    from_files = load_dataset(as_folder(tmp_path / "all", images, name))
    for data in from_files, Dataset.from_arrays(images, LABELS, images[:, ::-1], LABELS):
        preprocessing = restored(Preprocessing.for_dataset(data))
        assert data.pixel_range == preprocessing.pixel_range == expected
        np.testing.assert_array_equal(prepare(data.train, preprocessing).images[..., 0], GREYS)
    dark = save(tmp_path / "dark" / "0" / name, images[0])
    for item in dark, images[0], Image.fromarray(images[0]):
        np.testing.assert_array_equal(preprocessing.fit(item)[..., 0], GREYS[0])
    alone, _ = load_test_split(tmp_path / "dark", None, ["0", "1"], pixel_range=preprocessing.pixel_range)
    np.testing.assert_array_equal(alone.picture(0), GREYS[0])


def test_a_models_range_applies_to_a_dataset_that_has_another():
    deep = FORMS["12 in 16.tif"][0]
    preprocessing = Preprocessing.for_dataset(Dataset.from_arrays(deep, LABELS))
    darker = Dataset.from_arrays(deep // 8, LABELS, deep[:, ::-1] // 8, LABELS)
    assert darker.pixel_range == (0, 1023)
    np.testing.assert_allclose(prepare(darker.train, preprocessing).images[..., 0], GREYS / 8, atol=0.6)
    for item in GREYS[1], GREYS[1] / 255:
        np.testing.assert_array_equal(preprocessing.fit(item)[..., 0], GREYS[1])


def test_a_run_of_format_1_keeps_its_pixels_and_its_fingerprint(tmp_path):
    deep = FORMS["12 in 16.tif"][0]
    then = np.rint(deep / 257).astype(np.uint8)[..., None]
    stored = Preprocessing(height=6, width=6, channels=1)
    from_arrays = Dataset.from_arrays(deep, LABELS, deep[:, ::-1], LABELS)
    for data in from_arrays, load_dataset(as_folder(tmp_path, deep, "a.png")):
        np.testing.assert_array_equal(prepare(data.train, stored).images, then)
    np.testing.assert_array_equal(stored.fit(deep[1]), then[1])
    assert from_arrays.train.fingerprint == ArraySplit(then, LABELS).fingerprint


def test_one_overshooting_or_hot_pixel_changes_no_other():
    test = GREYS[:, ::-1] / 255
    test[0, 0, 0] = 1.01
    data = Dataset.from_arrays(GREYS / 255, LABELS, test, LABELS)
    np.testing.assert_array_equal(data.test.images[1:, ..., 0], GREYS[1:, ::-1])
    many = noise(200, 6, 6) * np.uint16(16)
    many[5, 0, 0] = 65535
    assert Dataset.from_arrays(many, np.arange(200) % 2).pixel_range == (0, 4095)


def test_16_bit_colour_keeps_its_low_byte(tmp_path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    colors = noise(6, 6, 3)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.rint(colors * (4095 / 255)))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 6, 6, 16, 2, 0, 0, 0))
    path = tmp_path / "a.png"
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    np.testing.assert_array_equal(Preprocessing(6, 6, pixel_range=(0, 4095)).fit(path), colors)
    with Image.open(path) as high_bytes:
        np.testing.assert_array_equal(Preprocessing(6, 6).fit(path), high_bytes)


def test_the_user_may_give_the_range():
    signed = GREYS / 127.5 - 1
    with pytest.raises(UsageError, match="value_range=-1,1"):
        Dataset.from_arrays(signed, LABELS)
    data = Dataset.from_arrays(signed, LABELS, signed[:, ::-1], LABELS, value_range=(-1, 1))
    np.testing.assert_array_equal(data.train.images[..., 0], GREYS)
    assert "pixels from -1 to 1" in data.describe()
    with pytest.raises(UsageError, match="has no effect"):
        Dataset.from_arrays(GREYS, LABELS, value_range=(0, 100))
