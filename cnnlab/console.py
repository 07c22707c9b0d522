"""What cnnlab says while it works. With several hosts, only the one that writes the files speaks."""

import contextlib
import sys

from tqdm import tqdm

from cnnlab.devices import is_writer


def say(text: str) -> None:
    """Prints a result. If its reader has gone, as in `cnnlab compare | head`, the work goes on."""
    if is_writer():
        with contextlib.suppress(BrokenPipeError):
            print(text, flush=True)


def note(text: str) -> None:
    """Prints progress or a remark to stderr, above any progress bar."""
    if is_writer():
        with contextlib.suppress(BrokenPipeError):
            tqdm.write(text, sys.stderr)


def counted(number: int, thing: str) -> str:
    """A number with its noun.

    >>> counted(1, "seed"), counted(2000, "image")
    ('1 seed', '2,000 images')
    """
    return f"1 {thing}" if number == 1 else f"{number:,} {thing}s"
