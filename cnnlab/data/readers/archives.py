"""Zip and tar archives, unpacked once into the cache. Nothing in one can be written or read outside it."""

import functools
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from compression import zstd
from pathlib import Path, PureWindowsPath
from typing import Any

from cnnlab.console import progress_bar
from cnnlab.data.cache import Allowance, derived_folder
from cnnlab.errors import UsageError

ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
BLOCK = 4096  # What even an empty file costs.
MAX_HEADER_BYTES = 2**20
DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    zstd.ZstdError,
    EOFError,
    ValueError,
)
# Names that clash, or that no file can have.
BAD_NAMES = (FileExistsError, NotADirectoryError, IsADirectoryError, KeyError, RecursionError)


class _Member(tarfile.TarInfo):
    """`tarfile` reads an extended header whole, however long it says it is."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if not self.isreg() and self.size > MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header of {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def unpack(archive: Path, cache: Path) -> Path:
    """The folder with the archive's content."""
    return derived_folder(cache, archive, functools.partial(_unpack, archive))


def _unpack(archive: Path, folder: Path) -> None:
    allowance = Allowance(archive, folder)
    try:
        with archive.open("rb") as file:
            is_zip = file.read(2) == b"PK" or archive.suffix.lower() == ".zip"
        links = (_unpack_zip if is_zip else _unpack_tar)(archive, folder, allowance)
        # Links come last, and none lies inside another, so that nothing is ever written through one.
        for name in links:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, target in links.items():
            (folder / name).symlink_to(target)
    except UsageError:
        raise
    except (RuntimeError, NotImplementedError) as error:  # A password, or a rare compression.
        raise UsageError(f"Cannot unpack {archive}: {str(error)[-200:]}. Unpack it yourself.") from None
    except (*DAMAGE, *BAD_NAMES, OSError) as error:
        if getattr(error, "errno", None) and not isinstance(error, BAD_NAMES):
            raise  # It is the disk's. gzip and bz2 report damage without a number.
        cause = " ".join(str(error).split())[:200]
        raise UsageError(f"{archive} is cut off, damaged or no archive ({cause}). Get it again.") from None
    for name in links:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise _leaves(archive, name)
        if (folder / name).is_dir():  # A few such links can stand for any number of files.
            raise UsageError(f"{archive} holds a link to a folder, {name[:200]!r}. Unpack it yourself.")


def _unpack_zip(archive: Path, folder: Path, allowance: Allowance) -> dict[str, str]:
    """Writes the files, and returns the target of each link."""
    links = {}
    with (
        zipfile.ZipFile(archive) as packed,
        progress_bar(f"Unpacking {archive.name}", len(packed.infolist()), unit="file") as bar,
    ):
        for member in packed.infolist():
            _check_name(archive, member.filename)
            allowance.spend(max(member.file_size, BLOCK))
        for member in packed.infolist():
            name = _zip_name(member)
            with packed.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    links[name] = _checked_link(archive, name, os.fsdecode(content.read(BLOCK)))
                elif not name.endswith("/"):
                    _write(content, folder, name)
            bar.update()
    return links


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Old Windows tools write backslashes, and macOS writes UTF-8 without saying so."""
    name = member.filename.replace("\\", "/")
    if member.flag_bits & 0x800:
        return name
    try:
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


def _unpack_tar(archive: Path, folder: Path, allowance: Allowance) -> dict[str, str]:
    """Writes the files, and returns the target of each link."""
    links = {}
    with tarfile.open(archive, tarinfo=_Member) as packed:
        for member in packed:
            _check_name(archive, member.name)
            allowance.spend(max(member.size, BLOCK) + member.offset_data - member.offset)
            if member.issym():
                links[member.name] = _checked_link(archive, member.name, member.linkname)
            elif member.islnk():
                _check_name(archive, member.linkname)
                links[member.name] = os.path.relpath(folder / member.linkname, (folder / member.name).parent)
        # An archive that is cut between two files lacks the empty block at its end.
        assert packed.fileobj is not None
        if packed.fileobj.tell() < packed.offset + tarfile.BLOCKSIZE:
            raise EOFError("its end is missing")
        while rest := packed.fileobj.read(2**20):  # gzip checks its sum only at the very end.
            allowance.spend(len(rest))
        with progress_bar(f"Unpacking {archive.name}", len(packed.getmembers()), unit="file") as bar:
            for member in packed:
                if member.isreg():
                    _write(packed.extractfile(member), folder, member.name)
                bar.update()
    return links


def _write(content: Any, folder: Path, name: str) -> None:
    path = folder / name
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _check_name(archive: Path, name: str) -> None:
    steps = name.replace("\\", "/").split("/")
    if ".." in steps or name.startswith(("/", "\\")) or PureWindowsPath(steps[0]).drive:
        raise _leaves(archive, name)


def _checked_link(archive: Path, name: str, target: str) -> str:
    _check_name(archive, posixpath.normpath(posixpath.join(posixpath.dirname(name), target)))
    return target


def _leaves(archive: Path, name: str) -> UsageError:
    return UsageError(
        f"{archive} holds a path or link that leaves the archive, {name[:200]!r}, and is not unpacked."
    )
