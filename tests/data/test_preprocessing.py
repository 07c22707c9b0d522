import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image

from cnnlab.data import ArraySplit, Dataset, Preprocessing, evaluation_batches, load_test_split, prepare
from cnnlab.data.crops import random_box
from cnnlab.errors import UsageError
from tests.data.files import noise, save


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(  # The sizes and corners that torchvision's Resize(256) and CenterCrop(224) take.
    ("size", "scaled", "corner"),
    [
        ((500, 375), (341, 256), (58, 16)),
        ((333, 500), (256, 384), (16, 80)),
        ((403, 300), (343, 256), (60, 16)),
    ],
)
def test_fine_stripes_shrink_as_in_pillow(size, scaled, corner, interpolation):
    stripes = np.indices(size[::-1]).sum(0) % 2 * 200 + noise(*size[::-1]) // 8
    picture = Image.fromarray(stripes.astype(np.uint8)).convert("RGB")
    expected = np.asarray(picture.resize(scaled, Image.Resampling[interpolation.upper()]))
    fitted = Preprocessing(224, 224, 3, 256, interpolation).fit(picture)
    np.testing.assert_array_equal(fitted, expected[corner[1] :, corner[0] :][:224, :224])
    assert fitted.std() < 30  # Without antialiasing the stripes would survive, at 100.


@pytest.mark.parametrize("size", [(30, 41), (14, 14)])
def test_evaluation_and_prediction_see_the_same_pixels(tmp_path, size):
    preprocessing = Preprocessing(14, 14, 3, 16, "bicubic")
    pixels = noise(*size, 3)
    path = save(tmp_path / "cat" / "a.png", pixels)
    expected = preprocessing.fit(path)
    for item in str(path), Image.fromarray(pixels), pixels, pixels / 255, pixels.transpose(2, 0, 1):
        np.testing.assert_array_equal(preprocessing.fit(item), expected)
    for split in load_test_split(tmp_path, None, ["cat"])[0], ArraySplit(pixels[None], np.int32([0])):
        for form in (
            split,
            prepare(split, preprocessing),
            prepare(prepare(split, Preprocessing(5, 5)), preprocessing),
        ):
            [(images, _)] = evaluation_batches(form, preprocessing, 1)
            np.testing.assert_array_equal(images[0, 0], expected)


def test_a_thin_strip_is_not_scaled_whole():
    strip = np.zeros((1, 1_000_000), np.uint8)
    strip[:, 400_000:600_000] = 77
    assert (Preprocessing(224, 224, 1, 256).fit(strip) == 77).all()


def test_scalings():
    images = noise(20, 4, 4, 3) // np.uint8([1, 2, 4])
    data = Dataset.from_arrays(images, np.arange(20) % 2, 255 - images, np.arange(20) % 2)
    mean, std = images.mean((0, 1, 2)), images.std((0, 1, 2))
    expected = {
        "standard": (images - mean) / std,
        "unit": images / 255,
        "lenet": images / 255 * 1.275 - 0.1,
        "symmetric": images / 127.5 - 1,
        "mean": images - mean,
    }
    scalings = {name: Preprocessing.for_dataset(data, name) for name in expected}
    found = jax.jit(lambda pixels: {name: s.normalize(pixels) for name, s in scalings.items()})(images)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=3e-4)
        stored = json.loads(json.dumps(dataclasses.asdict(scalings[name])))
        assert hash(Preprocessing(**stored)) == hash(scalings[name])


def test_photographs_get_224_out_of_256():
    data = Dataset.from_arrays(noise(4, 130, 140, 3), [0, 0, 1, 1])
    assert dataclasses.astuple(Preprocessing.for_dataset(data, "unit"))[:4] == (224, 224, 3, 256)
    assert dataclasses.astuple(Preprocessing.for_dataset(data, "unit", 56))[:4] == (56, 56, 3, 64)


def test_training_crops_span_the_papers_ranges():
    random = np.random.default_rng(0)
    sides = {}
    for crop in "random", "scale", "area":
        boxes = np.array([random_box(crop, (600, 512), (224, 224), random) for _ in range(1000)])
        assert boxes.min() >= 0 and (boxes[:, 2:] <= (600, 512)).all() and boxes[:, :2].std(0).min() > 15
        sides[crop] = (boxes[:, 2:] - boxes[:, :2]).T
    np.testing.assert_allclose(sides["random"], 448)
    short_sides = 224 * 512 / sides["scale"][0]
    np.testing.assert_allclose([short_sides.min(), short_sides.max()], [256, 480], atol=2)
    areas, aspects = sides["area"].prod(0) / (600 * 512), np.divide(*sides["area"])
    assert 0.08 <= areas.min() < 0.09 and areas.max() > 0.9
    np.testing.assert_allclose([aspects.min(), aspects.max()], [3 / 4, 4 / 3], atol=0.01)


def test_an_image_size_past_the_limit_is_refused():
    data = Dataset.from_arrays(noise(4, 4, 4, 3), [0, 0, 1, 1])
    with pytest.raises(UsageError, match="100,000 is past the limit of 4,096"):
        Preprocessing.for_dataset(data, image_size=100_000)


def test_a_fourth_channel_is_a_channel():
    images = noise(10, 8, 8, 4)
    images[:, :4, :, 3] = 0
    data = Dataset.from_arrays(images, np.arange(10) % 2)
    preprocessing = Preprocessing.for_dataset(data)
    assert data.image_shape == preprocessing.shape == (8, 8, 4)
    np.testing.assert_allclose(preprocessing.mean, data.train.images.mean((0, 1, 2)) / 255, atol=1e-6)
    np.testing.assert_array_equal(preprocessing.fit(images[0]), images[0])
    halved = [
        Image.fromarray(plane).resize((4, 4), Image.Resampling.BILINEAR)
        for plane in images[0].transpose(2, 0, 1)
    ]
    np.testing.assert_array_equal(
        Preprocessing.for_dataset(data, image_size=4).fit(images[0]), np.dstack(halved)
    )
    with pytest.raises(UsageError, match="lacks the fourth channel"):
        preprocessing.fit(images[0, ..., :3])
    with pytest.raises(UsageError, match="have 4 channels, and these weights take 3"):
        Preprocessing(8, 8).adapted_to(data)
