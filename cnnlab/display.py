"""How an object from any part of cnnlab shows itself in a notebook, without importing the part that draws.

The package hands the drawing function to `use_view`. Nothing is drawn or loaded until a notebook asks.
"""

from collections.abc import Callable

_view: Callable[[object], str]


def use_view(view: Callable[[object], str]) -> None:
    """Sets the function from a `Displayed` object to its HTML."""
    global _view
    _view = view


class Displayed:
    """A base of the classes that have a view in `cnnlab.report.views`."""

    def _repr_html_(self) -> str:
        return _view(self)
