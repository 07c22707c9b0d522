"""An archive is unpacked once, within a limit, and only inside the cache."""

import io
import stat
import tarfile
import zipfile

import numpy as np
import pytest

from cnnlab.data import cache, load_dataset
from cnnlab.data.readers import archives
from cnnlab.errors import UsageError
from tests.data import forms


def write_tar(path, members):
    """A member is a name and its bytes, or a name and the target of its link."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFLNK if isinstance(content, str) else stat.S_IFREG) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)


@pytest.fixture(params=[("a.tar.gz", write_tar), ("a.zip", write_zip)], ids=["tar", "zip"])
def refusal(request, tmp_path):
    """Gives the message with which these members are refused, and checks that nothing was left."""
    name, write = request.param

    def load(members):
        write(tmp_path / name, members)
        with pytest.raises(UsageError) as raised:
            load_dataset(tmp_path / name, tmp_path / "data")
        assert {path.name for path in tmp_path.rglob("*")} == {name, "data", ".cache", "unpacked"}
        return str(raised.value)

    return load


@pytest.mark.parametrize(
    "members",
    [
        [("../../../../outside.png", b"x")],
        [("cat\\..\\..\\outside.png", b"x")],
        [("cat", "../../../.."), ("cat/outside.png", b"x")],
        [("a/b/top", "../.."), ("out", "a/b/top/..")],
    ],
)
def test_paths_and_links_that_leave_are_refused(refusal, members):
    message = refusal(members)
    assert "leaves the archive" in message or "link to a folder" in message


def test_absolute_paths_and_links_are_refused(refusal, tmp_path):
    assert "leaves the archive" in refusal([(f"{tmp_path}/outside.png", b"x")])
    assert "leaves the archive" in refusal([("cat/0.png", f"{tmp_path}/outside.png")])


def test_expansion_past_the_limit_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(cache, "EXPANSION_ALLOWANCE", 2**20)
    assert "expands past the limit" in refusal([(f"{n}.png", bytes(2**19)) for n in range(8)])


def test_an_overlong_header_is_not_read(tmp_path):
    write_tar(tmp_path / "a.tgz", [("a" * 2**21, b"")])
    with pytest.raises(UsageError, match="a header of"):
        load_dataset(tmp_path / "a.tgz")


def test_a_tar_file_that_is_cut_between_two_files_is_refused(tmp_path):
    path = forms.packed(forms.folders, "tar")(tmp_path / "set")
    with tarfile.open(path) as archive:
        end = archive.getmembers()[-1].offset
    with (tmp_path / "set.tar").open("r+b") as file:
        file.truncate(end)
    with pytest.raises(UsageError, match="its end is missing"):
        load_dataset(path)


def test_an_archive_is_unpacked_once_and_messages_name_it(tmp_path, monkeypatch):
    path = forms.packed(forms.folders, "zip")(tmp_path / "set")
    first = load_dataset(path).fingerprint()
    with monkeypatch.context() as patch:
        patch.setattr(archives, "_unpack", lambda *_: pytest.fail("unpacked again"))
        assert load_dataset(path).fingerprint() == first
    write_zip(path, [("train.zip", b"PK")])
    with pytest.raises(UsageError, match=r"set\.zip holds no images, but the archives train\.zip"):
        load_dataset(path)


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_damage_deep_in_a_compressed_file_is_named(tmp_path, compression):
    path, content = (
        tmp_path / f"set.tar.{compression}",
        np.random.default_rng(0).integers(0, 16, 2**21, np.uint8),
    )
    content.tofile(tmp_path / "large")
    with tarfile.open(path, f"w:{compression}") as archive:
        archive.add(tmp_path / "large", "large")
    packed = bytearray(path.read_bytes())
    packed[-300_000:-100_000] = b"\xff" * 200_000
    path.write_bytes(packed)
    with pytest.raises(UsageError, match="damaged"):
        load_dataset(path)
