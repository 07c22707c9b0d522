"""Images and labels as people hold them in arrays, brought to one form or refused."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from cnnlab.errors import UsageError

CHANNEL_COUNTS = (1, 3, 4)


def as_images(values: Any, what: str) -> np.ndarray:
    """A batch as NHWC, from NHW, NHWC or NCHW."""
    try:
        images = np.asarray(values)
    except ValueError:
        raise UsageError(f"{what} differ in size. Resize them, or save them in class folders.") from None
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[-1] not in CHANNEL_COUNTS and shape[1] in CHANNEL_COUNTS:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[-1] not in CHANNEL_COUNTS or images.size == 0:
        raise UsageError(
            f"{what} have shape {shape}. Give [count, height, width], or [count, height, width, channels] "
            "with 1, 3 or 4 channels."
        )
    if images.dtype.kind not in "biuf":
        raise UsageError(f"{what} must be one array of numbers, not of {images.dtype}.")
    return np.ascontiguousarray(images)


def check_fits_in_memory(size: int, what: str) -> None:
    """Refuses, before it is read, an array of more bytes than the machine has."""
    if size > (memory := psutil.virtual_memory().total):
        raise UsageError(
            f"{what} takes {size / 2**30:,.1f} GiB, and the limit is this machine's {memory / 2**30:.1f} GiB "
            "of memory. Save the images as files in class folders, which are streamed."
        )


def as_labels(values: Any, count: int, what: str) -> np.ndarray:
    """One whole number or name per image, from a vector, a column or one-hot rows."""
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise UsageError(f"{what} have shape {labels.shape}, but {count} images need one label each.")
    if labels.dtype.kind in "OSU":
        return np.array(as_names(labels))
    fractions = labels[~np.isfinite(labels) | (labels != np.floor(labels))]
    if len(fractions):
        raise UsageError(f"{what} must be whole numbers or names, but one is {fractions[0]}.")
    return labels.astype(np.int64)


def as_names(values: Sequence[Any] | np.ndarray) -> tuple[str, ...]:
    """Class names as plain strings."""
    return tuple(
        value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values
    )


def check_labels(labels: np.ndarray, num_classes: int, what: str) -> np.ndarray:
    """Labels as int32. One out of range is refused here, as compiled code would turn it into a NaN."""
    wrong = np.flatnonzero((labels < 0) | (labels >= num_classes))
    if len(wrong):
        raise UsageError(
            f"Label {labels[wrong[0]]} (example {wrong[0]} of {what}) is out of range: "
            f"{num_classes} classes have the labels 0 to {num_classes - 1}."
        )
    return labels.astype(np.int32)


def name_classes(labels: np.ndarray, what: str) -> tuple[str, ...]:
    """Names for classes that came without: the distinct labels, so 1 to 10 make ten classes."""
    values, counts = np.unique(labels, return_counts=True)
    if labels.dtype.kind == "i" and len(values) > 1:
        lone_outlier = counts[-1] == 1 and values[-1] > values[-2] + 1
        if values[0] < 0 or lone_outlier:
            stray = values[0] if values[0] < 0 else values[-1]
            raise UsageError(
                f"Label {stray} (example {np.argmax(labels == stray)} of {what}) is out of range. "
                "Number the classes from 0 without gaps, or give class_names."
            )
    return as_names(values)


def look_up_labels(labels: np.ndarray, class_names: Sequence[str], what: str) -> np.ndarray:
    """The position in `class_names` of each label, read as a name."""
    values, inverse = np.unique(labels, return_inverse=True)
    positions = {name: position for position, name in enumerate(class_names)}
    for name in as_names(values):
        if name not in positions:
            raise UsageError(
                f"Label {name} of {what} is out of range: it is none of the {len(class_names)} classes "
                f"({class_names[0]} to {class_names[-1]})."
            )
    return np.array([positions[name] for name in as_names(values)], np.int32)[inverse]
