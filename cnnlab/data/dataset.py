"""A data set: splits, class names, and what is known about its images."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cnnlab.data import appearance, arrays, description
from cnnlab.data.classes import match_classes
from cnnlab.data.found import Found, LeftOut, array_parts
from cnnlab.data.options import Options
from cnnlab.data.ranges import PixelRange
from cnnlab.data.settling import settle
from cnnlab.data.slices import carve, divide, spare, stratified, without
from cnnlab.data.splits import Split
from cnnlab.display import Displayed
from cnnlab.errors import UsageError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset(Displayed):
    """Labelled images, split for training, tuning and the final score.

    Make one with `load_dataset` or `Dataset.from_arrays`. A notebook shows its classes with sample images.

    Attributes:
        name: what tables and records call it.
        class_names: the name of each label, from 0 on.
        train: the training split. A split has a length, `labels` and `picture(index)`.
        test: the split that is scored.
        validation: the split for tuning. If it is None, training holds a slice of `train` out.
        image_shape: (height, width, channels), or None for large images, such as photographs.
        mirrorable: whether a left-right flip is known to keep the label.
        light_on_dark: whether the images are like MNIST's: 28x28, grey, on black.
        official: whether the test split is a published one, which stays whole.
        carved: whether cnnlab took the test split out of the user's images.
        source: the name or path that `load_dataset` was given.
        options: the options that it was given.
        pixel_range: the stored values that became 0 and 255, or "auto" if all images have 8 bits.
        reading: where the labels came from, if there was a choice.
        left_out: the images and files that are not used, by cause.

    Example:
        >>> import cnnlab
        >>> data = cnnlab.load_dataset("mnist_5k").hold_out(0.1)
        >>> len(data.train), len(data.validation), data.image_shape
        (3600, 400, (28, 28, 1))
    """

    name: str
    class_names: tuple[str, ...]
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
    pixel_range: PixelRange = "auto"
    reading: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()

    def __post_init__(self) -> None:
        if self.num_classes < 2:
            raise UsageError(f"{self.name} has only the class {self.class_names}. It takes two to classify.")
        for part, split in ("training", self.train), ("validation", self.validation), ("test", self.test):
            if split is not None:
                if not len(split):
                    raise UsageError(f"The {part} split of {self.name} is empty. Add images.")
                arrays.check_labels(split.labels, self.num_classes, f"the {part} split of {self.name}")

    def __repr__(self) -> str:
        return f"<Dataset: {description.title(self)}>"

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return len(self.class_names)

    def describe(self) -> str:
        """A few lines on the splits, classes, size and range, and on what was left out."""
        return description.describe(self)

    def record(self) -> dict[str, Any]:
        """What was inferred and left out, ready for JSON."""
        return description.record(self)

    def seen(self) -> np.ndarray:
        """The sorted, distinct hashes of the training and validation images."""
        splits = [split for split in (self.train, self.validation) if split is not None]
        return np.unique(np.concatenate([split.hashes for split in splits]))

    def fingerprint(self) -> str:
        """A hash of pixels, labels and class names, in parts joined by dashes.

        The first part covers everything but the test split, and the last the test split. Those between
        are the hashes of three training images, by which the data is recognised after some of it has changed.
        """
        splits = [split.fingerprint for split in (self.train, self.validation) if split is not None]
        digest = hashlib.sha256(json.dumps([self.class_names, splits]).encode())
        return "-".join([digest.hexdigest()[:16], *self.train.spread(3).marks(), self.test.fingerprint[:16]])

    def hold_out(self, size: int | float, *, by_content: bool = True) -> Self:
        """Moves a count or a fraction of the training examples to `validation`, unless there is one.

        The slice is stratified and the same in every call, so all runs are tuned on the same images.

        Args:
            size: a number of images, or a fraction below 1.
            by_content: whether copies of an image stay on one side. An official set is always divided
                by position, so that its slices never change.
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
        train, validation = divide(self.train, count, seed=1, by_content=by_content and not self.official)
        if not len(validation):  # Each class is one image and its copies.
            return self
        return dataclasses.replace(self, train=train, validation=validation)

    def with_train_size(self, size: int | float) -> Self:
        """Keeps a count or a fraction of the training split, stratified and with every class.

        Args:
            size: a number of images, or a fraction; the float 1.0 is the whole split. The images of a
                smaller size are among those of a larger one.
        """
        total, classes = len(self.train), len(np.unique(self.train.labels))
        count = total if isinstance(size, float) and size == 1 else _as_count(size, total, "train_size")
        if not classes <= count <= total:
            raise UsageError(
                f"train_size={size} asks for {count:,} of the {total:,} training images of {self.name}. "
                f"Give from {classes:,}, one of each class, to {total:,}."
            )
        return self if count == total else self.subset(train=count)

    def subset(self, train: int | float | None = None, test: int | float | None = None) -> Self:
        """Keeps at most a count or a fraction of each split: stratified, and the same in every call.

        Args:
            train: the most training images, or a fraction below 1; None keeps all.
            test: the same for the test images.
        """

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
        by_content: bool = True,
    ) -> Self:
        """Completes a user's splits, and learns from the images what they are like.

        Without a test split the validation split is scored, as is the custom for ImageNet. With
        neither, a fifth of the training split is carved out by `seed`. With `by_content`, no
        copy of a training image is in another split, unless the splits are `official`.
        """
        if test is None:
            test, validation = validation, None
        carved = test is None
        left_out: list[LeftOut] = []
        if test is None:
            train, test = carve(train, seed, by_content)
            if not len(test):
                raise UsageError(
                    f"The test split of {name} is empty: no class has two different images. Add images."
                )
        elif by_content and not official:
            seen = train.hashes
            if validation is not None:
                validation = _without_copies(validation, seen, "validation", name, left_out)
                seen = np.concatenate([seen, validation.hashes])
            test = _without_copies(test, seen, "test", name, left_out)
        shape = appearance.image_shape(train)
        return cls(
            name,
            tuple(class_names),
            train,
            test,
            validation,
            shape,
            light_on_dark=appearance.is_light_on_dark(train, shape),
            official=official and not carved,
            carved=carved,
            left_out=tuple(left_out),
        )

    @classmethod
    def from_found(
        cls,
        name: str,
        found: Found,
        options: Options,
        cache: Path,
        official: bool = False,
        by_content: bool = True,
    ) -> Self:
        """A data set from the images and labels that a file reader found. `load_dataset` calls it."""
        if "train" not in found.parts:
            raise UsageError(
                f"{name} has no train split, only {' and '.join(found.parts)}. It can only be evaluated on."
            )
        settled = settle(found, name, options, cache)
        class_names = settled.splits["train"][0]
        splits = {
            part: match_classes(split, names, class_names, (), f"the train split of {name}")
            for part, (names, split) in settled.splits.items()
        }
        seed = options.seed() if len(splits) == 1 else 0
        data = cls.from_splits(
            name, class_names, **splits, seed=seed, official=official, by_content=by_content
        )
        left_out = (*found.left_out, *settled.broken, *data.left_out)
        return dataclasses.replace(
            data, pixel_range=settled.pixel_range, reading=tuple(found.reading), left_out=left_out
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
        **options: Any,
    ) -> Self:
        """A data set from arrays. Without test arrays, a fifth of the examples is carved out.

        Args:
            train_images: NHW, NHWC or NCHW, as integers or floats.
            train_labels: numbers, names or one-hot rows.
            test_images: like `train_images`.
            test_labels: like `train_labels`.
            class_names: the name of each numbered label; by default the distinct training labels.
            name: what tables and records call the data set.
            **options: those of `load_dataset`, such as `flip` or `value_range`.

        Example:
            >>> images = np.random.default_rng(0).random((20, 16, 16, 3))
            >>> pets = Dataset.from_arrays(images, ["cat", "dog"] * 10)
            >>> pets.class_names, len(pets.train), len(pets.test)
            (('cat', 'dog'), 16, 4)
        """
        parts = {"train": (train_images, train_labels)}
        if test_images is not None or test_labels is not None:
            parts["test"] = (test_images, test_labels)
        asked = Options(options)
        data = cls.from_found(name, Found(array_parts(parts, class_names, name)), asked, cache=Path())
        mirrorable = asked.switch("flip", False)
        asked.refuse_unused(name)
        return dataclasses.replace(data, mirrorable=mirrorable, options=options)


def _without_copies(split: Split, seen: np.ndarray, part: str, name: str, left_out: list[LeftOut]) -> Split:
    kept = without(split, seen)
    if len(kept) < len(split):
        if not len(kept):
            raise UsageError(
                f"All {len(split):,} {part} images of {name} are copies of training or validation images. "
                f"Give other images, or no {part} split."
            )
        left_out.append(
            LeftOut(f"of the {part} split that copy a training or validation image", len(split) - len(kept))
        )
    return kept


def _as_count(size: int | float, total: int, what: str) -> int:
    if 0 < size < 1:
        return max(1, round(size * total))
    if not (size >= 0 and float(size).is_integer()):
        raise UsageError(f"{what} must be a count, or a fraction below 1, not {size}.")
    return int(size)
