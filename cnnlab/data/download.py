"""Fetches official files: checksummed, and each complete or not at all."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cnnlab.console import progress_bar
from cnnlab.errors import UsageError

CONNECT_SECONDS = 7.0
STALL_SECONDS = 60.0


class Remote(NamedTuple):
    """An official file, with the checksum that TFDS has registered for it."""

    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def damaged(path: Path, cause: object) -> UsageError:
    """The error for a file of a standard format that cannot be read."""
    return UsageError(
        f"{path} is cut off or damaged ({cause}). Replace it. If cnnlab downloaded it, deleting it will do."
    )


def download(files: Collection[Remote], folder: Path) -> None:
    """Puts the files in the folder, or says how to do that without a network."""
    import pooch

    for file in files:
        try:
            # Pooch sets the total, but takes a bar without one for no bar.
            with progress_bar(f"Downloading {file.name}", 1, unit="B", unit_scale=True) as bar:
                downloader = pooch.HTTPDownloader(
                    progressbar=bar, chunk_size=2**16, timeout=(CONNECT_SECONDS, STALL_SECONDS)
                )
                pooch.retrieve(file.url, f"sha256:{file.sha256}", file.name, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = error if isinstance(error, OSError) else f"{file.name} has the wrong checksum"
            raise UsageError(
                f"{folder.name} is not in {folder.parent} and could not be downloaded ({cause}).\n"
                f"Put {', '.join(file.name for file in files)} from {file.url.removesuffix(file.name)} "
                f"in {folder}, or point data_dir at the folder that holds {folder.name}/."
            ) from None
