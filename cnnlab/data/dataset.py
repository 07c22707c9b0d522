"""A data set: splits, class names, and what is known about its images."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from cnnlab.data import arrays, digits
from cnnlab.data.images import flatten
from cnnlab.data.slices import carve, divide, spare, stratified, without
from cnnlab.data.splits import ArraySplit, Split
from cnnlab.errors import UsageError

MAX_NATIVE_SIDE = 128
SURVEY_SIZE = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images, split for training, tuning and the final score.

    Attributes:
        image_shape: (height, width, channels), or None for photographs of mixed or large sizes.
        mirrorable: whether a left-right flip keeps the label.
        light_on_dark: whether the images are like MNIST's: 28x28, grey, on black.
        official: whether the test split is a published one, which stays whole.
        carved: whether cnnlab took the test split out of the user's images.
        source, options: what `load_dataset` was given, as it was given.
        left_out: how many images were left out, by cause.
    """

    name: str
    class_names: tuple[str, ...] = dataclasses.field(repr=False)
    train: Split
    test: Split
    validation: Split | None = None
    image_shape: tuple[int, int, int] | None = None
    mirrorable: bool = False
    light_on_dark: bool = False
    official: bool = False
    carved: bool = False
    source: str | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.num_classes < 2:
            raise UsageError(f"{self.name} has only the class {self.class_names}. It takes two to classify.")
        for part, split in ("training", self.train), ("validation", self.validation), ("test", self.test):
            if split is not None:
                if not len(split):
                    raise UsageError(f"The {part} split of {self.name} is empty. Add images.")
                arrays.check_labels(split.labels, self.num_classes, f"the {part} split of {self.name}")

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def describe(self) -> str:
        splits = {"training": self.train, "validation": self.validation, "test": self.test}
        counts = ", ".join(f"{len(split):,} {part}" for part, split in splits.items() if split is not None)
        return f"Images of {self.name}, in {self.num_classes:,} classes: {counts}"

    def record(self) -> dict[str, Any]:
        """What was inferred and left out, ready for JSON."""
        return {"official": self.official, "carved": self.carved, "left_out": dict(self.left_out)}

    def seen(self) -> np.ndarray:
        """The sorted, distinct hashes of the training and validation images."""
        splits = [split for split in (self.train, self.validation) if split is not None]
        return np.unique(np.concatenate([split.hashes for split in splits]))

    def fingerprint(self) -> str:
        """A hash of pixels, labels and class names, in parts joined by dashes.

        The first covers everything but the test split, and the last the test split. Those between mark
        three training images, by which the data can be recognised after some of it has changed.
        """
        splits = [split.fingerprint for split in (self.train, self.validation) if split is not None]
        digest = hashlib.sha256(json.dumps([self.class_names, splits]).encode())
        return "-".join([digest.hexdigest()[:16], *self.train.spread(3).marks(), self.test.fingerprint[:16]])

    def hold_out(self, size: int | float) -> Self:
        """Moves a count or a fraction of the training examples to `validation`, unless there is one.

        The slice is stratified and the same in every call, so all runs are tuned on the same images.
        Copies of an image stay on one side, except in an official set, whose slices never change.
        """
        count = _as_count(size, len(self.train), "validation_size")
        if size < 1:
            count = min(count, spare(self.train.labels))
        if self.validation is not None or count == 0:
            return self
        if count > spare(self.train.labels):
            raise UsageError(
                f"Holding out {count:,} of the {len(self.train):,} training images of {self.name} "
                "leaves a class with none. Lower validation_size."
            )
        train, validation = divide(self.train, count, seed=1, by_content=not self.official)
        if not len(validation):  # Each class is one image and its copies.
            return self
        return dataclasses.replace(self, train=train, validation=validation)

    def with_train_size(self, size: int | float) -> Self:
        """Keeps a count or a fraction of the training split, stratified and with every class.

        A smaller size gives a part of a larger one's images. The float 1.0 is the whole split.
        """
        total, classes = len(self.train), len(np.unique(self.train.labels))
        count = total if isinstance(size, float) and size == 1 else _as_count(size, total, "train_size")
        if not classes <= count <= total:
            raise UsageError(
                f"train_size={size} asks for {count:,} of the {total:,} training images of {self.name}. "
                f"Give from {classes:,}, one of each class, to {total:,}."
            )
        if count == total:
            return self
        _, kept = stratified(self.train.labels, total - count, seed=2)
        return dataclasses.replace(self, train=self.train.take(kept))

    def subset(self, train: int | float | None = None, test: int | float | None = None) -> Self:
        """Keeps at most a count or a fraction of each split: stratified, and the same in every call."""

        def shrink(split: Split, size: int | float | None) -> Split:
            if size is None:
                return split
            surplus = max(0, len(split) - _as_count(size, len(split), "A subset's size"))
            _, kept = stratified(split.labels, surplus, seed=2)
            return split.take(kept)

        return dataclasses.replace(self, train=shrink(self.train, train), test=shrink(self.test, test))

    @classmethod
    def from_splits(
        cls,
        name: str,
        class_names: Sequence[str],
        train: Split,
        test: Split | None = None,
        validation: Split | None = None,
        seed: int = 0,
        official: bool = False,
    ) -> Self:
        """Completes a user's splits, and learns from the images what they are like.

        Without a test split the validation split is scored, as is the custom for ImageNet. With
        neither, a fifth of the training split is carved out by `seed`. Unless the splits are
        `official`, copies of training images are left out of the others.
        """
        if test is None:
            test, validation = validation, None
        carved = test is None
        left_out: dict[str, int] = {}
        if test is None:
            train, test = carve(train, seed)
            if not len(test):
                raise UsageError(
                    f"The test split of {name} is empty: no class has two different images. Add images."
                )
        elif not official:
            seen = train.hashes
            if validation is not None:
                validation = _without_copies(validation, seen, "validation", name, left_out)
                seen = np.concatenate([seen, validation.hashes])
            test = _without_copies(test, seen, "test", name, left_out)
        shape, color, light_on_dark = _survey(train)
        # A flip would change writing, which is often grey and has classes such as "7" or "b".
        mirrorable = color and any(len(class_name) > 1 for class_name in class_names)
        return cls(
            name,
            tuple(class_names),
            train,
            test,
            validation,
            shape,
            mirrorable,
            light_on_dark,
            official=official and not carved,
            carved=carved,
            left_out=left_out,
        )

    @classmethod
    def from_arrays(
        cls,
        train_images: Any,
        train_labels: Any,
        test_images: Any = None,
        test_labels: Any = None,
        class_names: Sequence[str] | None = None,
        name: str = "arrays",
    ) -> Self:
        """A data set from arrays. Without test arrays, a fifth of the examples is carved out."""
        parts = {"train": (train_images, train_labels)}
        if test_images is not None or test_labels is not None:
            parts["test"] = (test_images, test_labels)
        names, splits = array_splits(parts, class_names, name)
        return cls.from_splits(name, names, splits["train"], splits.get("test"))


def _without_copies(split: Split, seen: np.ndarray, part: str, name: str, left_out: dict[str, int]) -> Split:
    kept = without(split, seen)
    if len(kept) < len(split):
        if not len(kept):
            raise UsageError(
                f"All {len(split):,} {part} images of {name} are copies of training or validation images. "
                f"Give other images, or no {part} split."
            )
        left_out[f"copies in the {part} split"] = len(split) - len(kept)
    return kept


def array_splits(
    parts: dict[str, tuple[Any, Any]], class_names: Any, name: str
) -> tuple[tuple[str, ...], dict[str, Split]]:
    """Class names and splits from (images, labels) pairs. Without names, the first pair sets the classes."""
    names = () if class_names is None else arrays.as_names(class_names)
    splits: dict[str, Split] = {}
    for part, (raw_images, raw_labels) in parts.items():
        images = arrays.as_images(raw_images, f"The {part} images of {name}")
        labels = arrays.as_labels(raw_labels, len(images), f"The {part} labels of {name}")
        what = f"the {part} split of {name}"
        if class_names is not None and labels.dtype.kind == "i":
            labels = arrays.check_labels(labels, len(names), what)
        else:
            names = names or arrays.name_classes(labels, what)
            labels = arrays.look_up_labels(labels, names, what)
        splits[part] = ArraySplit(images, labels)
    return names, splits


def _as_count(size: int | float, total: int, what: str) -> int:
    if 0 < size < 1:
        return max(1, round(size * total))
    if not (size >= 0 and float(size).is_integer()):
        raise UsageError(f"{what} must be a count, or a fraction below 1, not {size}.")
    return int(size)


def _survey(split: Split) -> tuple[tuple[int, int, int] | None, bool, bool]:
    """The shape of a sample of the images, whether they have colour, and whether they are like MNIST's."""
    sample = split.spread(SURVEY_SIZE)
    images: list[np.ndarray] = []
    for index in range(len(sample)):
        images.append(_rgb(sample, index))
        if max(images[-1].shape) > MAX_NATIVE_SIDE or images[-1].shape != images[0].shape:
            few = sample.spread(16)
            return None, any(_has_color(_rgb(few, i)) for i in range(len(few))), False
    pixels = np.stack(images)
    color = _has_color(pixels)
    stored_as_color = isinstance(split, ArraySplit) and split.images.shape[-1] == 3
    shape = (pixels.shape[1], pixels.shape[2], 3 if color or stored_as_color else 1)
    return shape, color, shape == (digits.SIDE, digits.SIDE, 1) and digits.look_like_mnist(pixels)


def _rgb(split: Split, index: int) -> np.ndarray:
    return np.asarray(flatten(split.picture(index), "RGB"))


def _has_color(pixels: np.ndarray) -> bool:
    return bool((pixels != pixels[..., :1]).any())
