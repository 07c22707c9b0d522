"""What `Classifier.predict` returns."""

from typing import NamedTuple

import numpy as np

from cnnlab.display import Displayed

MOST_SHOWN = 12
MOST_PRINTED = 3


class Prediction(NamedTuple):
    """One class that a picture may show."""

    index: int  # type: ignore[assignment]
    name: str
    probability: float


class ShownPicture(NamedTuple):
    """A picture as the network saw it, the path that it came from if it had one, and its guesses."""

    pixels: np.ndarray
    path: str | None
    guesses: list[Prediction]


class Predictions(list[list[Prediction]], Displayed):
    """A list with the guesses for each picture, best first. A notebook shows the first 12 pictures too."""

    shown: tuple[ShownPicture, ...] = ()

    def add(self, guesses: list[Prediction], pixels: np.ndarray, path: str | None) -> None:
        """Appends a picture's guesses. Only the pixels of the first few pictures are kept."""
        self.append(guesses)
        if len(self.shown) < MOST_SHOWN:
            self.shown += (ShownPicture(pixels.copy(), path, guesses),)

    def __repr__(self) -> str:
        parts = [repr(guesses) for guesses in self[:MOST_PRINTED]]
        if len(self) > MOST_PRINTED:
            parts.append(f"... and {len(self) - MOST_PRINTED:,} more")
        return f"[{', '.join(parts)}]"
