"""What a reader hands on: labelled images as they are stored, and what it had to leave out."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from cnnlab.data import arrays
from cnnlab.data.classes import natural_order
from cnnlab.data.survey import Store
from cnnlab.errors import UsageError

MAX_BROKEN = 0.01  # The share of a set's files that may be broken or missing.
RECORDED_NAMES = 100
PRINTED_NAMES = 3


@dataclasses.dataclass(frozen=True)
class LeftOut:
    """Images or files that are not used. `cause` follows the count in a sentence."""

    cause: str
    count: int
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, cause: str, names: Sequence[str]) -> Self:
        return cls(cause, len(names), tuple(names[:RECORDED_NAMES]))

    def __str__(self) -> str:
        names = f" ({some(self.names, total=self.count)})" if self.names else ""
        return f"{self.count:,} {self.cause}{names}"


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """The images of one split: an NHWC array of any type, or a store. `labels` index `class_names`.

    With `listed`, the source declares its classes, and one stays even if it has no image.
    """

    class_names: tuple[str, ...]
    images: np.ndarray | Store
    labels: np.ndarray
    listed: bool = False
    transposed: bool = False


@dataclasses.dataclass(eq=False)
class Found:
    """A source's `parts`, under "train", "validation" and "test". A source without splits is all "train".

    `reading` says where the labels came from, if there was a choice.
    """

    parts: dict[str, Part] = dataclasses.field(default_factory=dict)
    left_out: list[LeftOut] = dataclasses.field(default_factory=list)
    reading: list[str] = dataclasses.field(default_factory=list)

    def leave_out(self, cause: str, names: Sequence[str]) -> None:
        if names:
            self.left_out.append(LeftOut.of(cause, names))


def some(names: Sequence[str], count: int = PRINTED_NAMES, total: int | None = None) -> str:
    """The first names of a list, short and safe to print."""
    shown = [name if name.isprintable() else repr(name) for name in names[:count]]
    text = ", ".join(name if len(name) <= 80 else f"{name[:38]}...{name[-38:]}" for name in shown)
    more = (len(names) if total is None else total) - len(shown)
    return f"{text} and {more:,} more" if more else text


def by_class(labels: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The class names, the order that class folders would give the examples, and their labels in it."""
    names = tuple(sorted(set(labels), key=natural_order))
    positions = {name: position for position, name in enumerate(names)}
    numbers = np.array([positions[label] for label in labels], np.int32)
    order = np.argsort(numbers, kind="stable")
    return names, order, numbers[order]


def sorted_part(images: np.ndarray, labels: Sequence[str], name: str) -> Part:
    """An array's images as class folders would give them, so that both train alike."""
    images = arrays.as_images(images, f"The images of {name}")
    if images.shape[-1] == 3 and (images == images[..., :1]).all():
        images = images[..., :1]
    names, order, numbers = by_class(labels)
    return Part(names, images[order], numbers)


def array_parts(pairs: dict[str, tuple[Any, Any]], class_names: Any, name: str) -> dict[str, Part]:
    """Parts from (images, labels) pairs, in their order. Without names, the first pair sets the classes."""
    names = () if class_names is None else arrays.as_names(class_names)
    parts = {}
    for part, (raw_images, raw_labels) in pairs.items():
        images = arrays.as_images(raw_images, f"The {part} images of {name}")
        labels = arrays.as_labels(raw_labels, len(images), f"The {part} labels of {name}")
        what = f"the {part} split of {name}"
        if class_names is not None and labels.dtype.kind == "i":
            labels = arrays.check_labels(labels, len(names), what)
        else:
            names = names or arrays.name_classes(labels, what)
            labels = arrays.look_up_labels(labels, names, what)
        parts[part] = Part(names, images, labels, listed=class_names is not None)
    return parts


def check_losses(lost: int, total: int, cause: str, details: Callable[[], str]) -> None:
    """Refuses a set of which too much would be left out. `cause` follows "3 of the 80" in a sentence."""
    if lost > max(1, MAX_BROKEN * total) or 0 < lost == total:
        raise UsageError(
            f"{lost:,} of the {total:,} {cause}. That is too many to leave out: the limit is one, or "
            f"{MAX_BROKEN:.0%}. They are {details()}"
        )
