import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnlab.data import find_images
from cnnlab.data.images import as_picture, flatten
from cnnlab.errors import UsageError
from tests.data.files import noise, save

BLOCKS = np.uint8([[[200, 30, 30], [30, 200, 30], [30, 30, 200]], [[0, 0, 0], [128] * 3, [255] * 3]])
PHOTO = BLOCKS.repeat(16, 0).repeat(16, 1)


def read_image(path):
    return flatten(as_picture(path), "RGB")


def block_colors(path):
    image = read_image(path)
    assert (image.mode, image.size) == ("RGB", (48, 32))
    return np.asarray(image)[8::16, 8::16].astype(int)


@pytest.mark.parametrize(
    ("name", "mode", "file_format"),
    [
        ("cmyk.jpg", "CMYK", "JPEG"),
        ("cmyk.tif", "CMYK", "TIFF"),
        ("alpha.png", "RGBA", "PNG"),
        ("palette.gif", "P", "GIF"),
        ("really a png.JPEG", "RGB", "PNG"),
        ("猫 é.webp", "RGB", "WEBP"),
        ("a.bmp", "RGB", "BMP"),
    ],
)
def test_colour_forms_give_the_same_picture(tmp_path, name, mode, file_format):
    image = Image.fromarray(PHOTO).convert(mode, palette=Image.Palette.ADAPTIVE)
    path = save(tmp_path / name, image, format=file_format)
    np.testing.assert_allclose(block_colors(path), BLOCKS, atol=6)


@pytest.mark.parametrize(("name", "scale"), [("8.png", 1), ("16.png", 257), ("16.tif", 257), ("16.pgm", 257)])
def test_grey_is_scaled_not_clipped(tmp_path, name, scale):
    grey = PHOTO[..., 0] if scale == 1 else PHOTO[..., 0].astype(np.uint16) * scale
    np.testing.assert_array_equal(block_colors(save(tmp_path / name, grey)), BLOCKS[..., [0, 0, 0]])


def test_transparency_shows_white(tmp_path):
    rgba = save(tmp_path / "a.png", np.uint8([[[9, 9, 9, 255], [0, 0, 0, 0], [0, 0, 0, 128]]]))
    assert np.asarray(read_image(rgba))[0, :, 0].tolist() == [9, 255, 127]
    keyed = save(tmp_path / "b.png", np.uint16([[257, 1000]]), transparency=1000)
    assert np.asarray(read_image(keyed))[0, :, 0].tolist() == [1, 255]


@pytest.mark.parametrize("ending", ["jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotated_photographs_come_out_upright(tmp_path, orientation, ending):
    turned = PHOTO.transpose(1, 0, 2)
    stored = [PHOTO, PHOTO[:, ::-1], PHOTO[::-1, ::-1], PHOTO[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / f"a.{ending}", stored[orientation - 1], exif=exif)
    np.testing.assert_allclose(block_colors(path), BLOCKS, atol=6)


def test_a_phones_heic_comes_out_upright(tmp_path):
    """The file is PHOTO, stored on its side by pillow-heif with the orientation 6."""
    path = Path(__file__).with_name("sideways.heic")
    np.testing.assert_allclose(block_colors(path), BLOCKS, atol=8)
    (tmp_path / "cut.heic").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UsageError, match=r"cut\.heic is .*damaged"):
        read_image(tmp_path / "cut.heic")


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "bmp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_cut_off_file_is_named(tmp_path, ending, share):
    path = save(tmp_path / f"broken.{ending}", noise(40, 40, 3))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UsageError, match=f"broken.{ending} is .*damaged"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_huge_image_is_refused_from_its_header(tmp_path, side):
    encoded = io.BytesIO()
    Image.new("L", (1, 1)).save(encoded, "PNG")
    content = encoded.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "a.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(UsageError, match="more than 150,000,000 pixels"):
        read_image(tmp_path / "a.png")


def test_images_are_found_among_litter(tmp_path):
    images = ["A.JPG", "deep/er/b c.png", "no_ending"]
    for name in [*images, "._A.JPG", ".thumbnails/a.png", "__MACOSX/a.png"]:
        save(tmp_path / name, PHOTO, format="PNG")
    for name in ".DS_Store", "Thumbs.db", "notes.txt", "phone.HEIC":
        (tmp_path / name).write_text("not an image")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert find_images([tmp_path]) == [tmp_path / name for name in [*images, "phone.HEIC"]]
    with pytest.raises(UsageError, match="no file or folder"):
        find_images([tmp_path / "absent.png"])
