"""The one output of a long call in a notebook: a progress bar over a folded log.

It is plain HTML that is replaced in place. So it needs no ipywidgets, and a saved notebook keeps only its
last state.
"""

import collections
import html
import sys
import time
import warnings
from typing import Any, Self

from tqdm import TqdmWarning, tqdm

SECONDS_BETWEEN_UPDATES = 0.25
MOST_LOG_LINES = 200
BAR_FORMAT = "{desc}: {percentage:.0f}%, {remaining} left{postfix}"
COUNTER_FORMAT = "{desc}: {n_fmt}{unit}{postfix}"


def is_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Panel:
    """Shows the outermost of its `bars` as a bar, and the others as text. It appears when first drawn."""

    def __init__(self) -> None:
        self.bars: list[PanelBar] = []
        self.notes = 0
        self._lines: collections.deque[str] = collections.deque(maxlen=MOST_LOG_LINES)
        self._started = time.monotonic()
        self._share: float | None = None
        self._handle: Any = None

    def __enter__(self) -> Self:
        # TFDS and the hub's client import this module, which asks for ipywidgets when it is first imported.
        with warnings.catch_warnings(action="ignore", category=TqdmWarning):
            import tqdm.auto  # noqa: F401
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._handle is None and not self._lines:
            return
        elapsed = tqdm.format_interval(time.monotonic() - self._started)
        if kind is None:
            self._show(1.0, [f"Done in {elapsed}"])
        else:
            self._show(self._share or 0.0, [f"Stopped after {elapsed}"])

    def log(self, text: str) -> None:
        """Adds to the log, which shows at the next drawing."""
        self._lines.append(text)
        if self._handle is None:
            self.draw()

    def draw(self) -> None:
        self._share = self.bars[0].share if self.bars else None
        self._show(self._share, [str(bar) for bar in self.bars] or ["Preparing"])

    def _show(self, share: float | None, texts: list[str]) -> None:
        from IPython.display import display

        value = "" if share is None else f' value="{share:.4f}"'
        page = f'<progress{value} style="width: 16em; vertical-align: middle"></progress> '
        page += "<br>".join(map(html.escape, texts))
        if self._lines:
            lines = html.escape("\n".join(self._lines))
            page += f'<details><summary style="opacity: .7">Log</summary><pre>{lines}</pre></details>'
        page = f'<div class="tex2jax_ignore mathjax_ignore">{page}</div>'
        bundle = {"text/html": page, "text/plain": "\n".join(texts)}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


class PanelBar(tqdm):
    """A tqdm bar that draws into a panel. Its `bar_format` is the text beside the bar."""

    def __init__(self, panel: Panel, total: float | None, **options: Any) -> None:
        self._panel = panel
        options.setdefault("bar_format", COUNTER_FORMAT if total is None else BAR_FORMAT)
        super().__init__(total=total, gui=True, miniters=0, mininterval=SECONDS_BETWEEN_UPDATES, **options)
        self.ncols = None  # A kernel reports the width of the terminal that started it.
        if not self.delay:
            self.display()

    @property
    def share(self) -> float | None:
        return self.n / self.total if self.total else None

    def display(self, *_: Any, **__: Any) -> None:
        if not any(bar is self for bar in self._panel.bars):
            self._panel.bars.append(self)
        self._panel.draw()

    def clear(self, *_: Any, **__: Any) -> None:
        """Printed lines do not overwrite a panel, so there is nothing to clear for them."""

    def close(self) -> None:
        self._panel.bars = [bar for bar in self._panel.bars if bar is not self]
        super().close()
