"""What cnnlab says while it works. With several hosts, only the one that writes the files speaks.

A terminal gets lines and bars, a pipe only lines, and a notebook one `Panel` for each call.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from cnnlab.devices import is_writer
from cnnlab.panel import Panel, PanelBar, is_notebook

QUIET_SECONDS = 2.0  # Work that ends sooner gets no bar.
MOST_NOTES_IN_A_NOTEBOOK = 5

_panel: contextvars.ContextVar[Panel | None] = contextvars.ContextVar("panel", default=None)
_is_silent = contextvars.ContextVar("is_silent", default=False)


def say(text: str) -> None:
    """Prints a result. If its reader has gone, as in `cnnlab compare | head`, the work goes on."""
    if is_writer():
        with contextlib.suppress(BrokenPipeError):
            print(text, flush=True)


def note(text: str) -> None:
    """Prints a remark to stderr, above any progress bar. A notebook prints only a call's first few."""
    if panel := _panel.get():
        panel.notes += 1
        if panel.notes > MOST_NOTES_IN_A_NOTEBOOK:
            panel.log(text)
            if panel.notes > MOST_NOTES_IN_A_NOTEBOOK + 1:
                return
            text = "Further remarks are in the log under the progress bar."
    if is_writer():
        with contextlib.suppress(BrokenPipeError):
            tqdm.write(text, sys.stderr)


def log(text: str, write: Callable[[str], None] = note) -> None:
    """Writes a routine line. A notebook folds such lines away under its progress bar."""
    if panel := _panel.get():
        panel.log(text)
    else:
        write(text)


@contextlib.contextmanager
def long_call(verbose: bool = True) -> Iterator[None]:
    """In a notebook, gives all the bars and routine lines inside it one output. Also a decorator.

    Unless `verbose`, there are no bars inside it, in a terminal either.
    """
    with contextlib.ExitStack() as stack:
        if not verbose:
            stack.enter_context(_is_silent.set(True))
        elif is_notebook() and not _is_silent.get() and _panel.get() is None:
            stack.enter_context(_panel.set(stack.enter_context(Panel())))
        yield


def verbose_call[**Arguments, Result](call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a `long_call` of a function that has the keyword `verbose`, which is true by default."""

    @functools.wraps(call)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with long_call(bool(keywords.get("verbose", True))):
            return call(*arguments, **keywords)

    return wrapped


@contextlib.contextmanager
def progress_bar(title: str, total: float | None, verbose: bool = True, **options: Any) -> Iterator[tqdm]:
    """A tqdm bar with the time left, which appears after two seconds. `options` are tqdm's."""
    options = {"desc": title, "total": total, "delay": QUIET_SECONDS, "leave": False} | options
    with long_call():
        if not verbose or _is_silent.get():
            bar = tqdm(disable=True, **options)
        elif panel := _panel.get():
            bar = PanelBar(panel, **options)
        else:
            bar = tqdm(disable=None, **options)
        with bar:
            yield bar


def abbreviate(count: int | None) -> str:
    """Three digits and a unit.

    >>> abbreviate(40_551_040), abbreviate(7_840)
    ('40.6M', '7.84K')
    """
    if count is None:
        return ""
    rounded = float(f"{count:.3g}")
    unit, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "K")) if rounded >= pair[0]), (1, "")
    )
    return f"{rounded / unit:g}{suffix}"


def counted(number: int, thing: str) -> str:
    """A number with its noun.

    >>> counted(1, "seed"), counted(2000, "image")
    ('1 seed', '2,000 images')
    """
    return f"1 {thing}" if number == 1 else f"{number:,} {thing}s"
