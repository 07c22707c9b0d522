"""How a network is trained, as plain data."""

import dataclasses
import math
import numbers
import typing
from typing import Any, Literal, Self

from cnnlab.errors import UsageError, check_choice

BUDGETS = ("epochs", "steps", "compute")
MOST_STEPS = 10**9
_LARGEST = {"steps": MOST_STEPS, "batch_size": 2**20, "accumulate": 2**12, "image_size": 4096, "shift": 4096}
_LARGEST |= {"cutout": 4096, "mixup": 1000, "cutmix": 1000}
_POSITIVE = (*BUDGETS, "batch_size", "accumulate", "learning_rate", "image_size", "train_size")
_BELOW_ONE = ("momentum", "label_smoothing", "averaging", "warmup", "milestones", "jitter")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Budget, optimiser, loss and input. Schedules are in fractions of the run, so they scale with it.

    Attributes:
        name: what tables call it.
        epochs: the length of the run, in passes over the training split.
        steps: if given, the length of the run in place of `epochs`.
        compute: if given, the length of the run as the multiply-adds of all its forward passes.
        train_size: if given, a count or fraction of the training split, in the classes' proportions.
        batch_size: the examples in one step, over all devices.
        accumulate: the number of parts in which a batch passes through the network.
        validation_size: a count or fraction of the training split, held out for curves and tuning.
        optimizer: "muon" orthogonalises the updates of hidden kernels, and takes AdamW's rates and decays.
            "airbench" is the mixture of Muon and SGD that trains airbench94; its rate is near 0.24.
        learning_rate: the peak of the schedule, or its first value.
        momentum: that of SGD or Muon, or AdamW's first decay.
        schedule: "one_cycle" rises linearly for the share `warmup` and then falls linearly to zero.
            "cosine" rises likewise and falls along half a cosine.
            "steps" multiplies the rate by `factors[i]` between `milestones[i - 1]` and `milestones[i]`.
        warmup, milestones, factors: the schedule's options, as above.
        weight_decay: part of the gradient with SGD, decoupled with AdamW and Muon.
        decay: what it acts on: the "kernels", or "all" parameters, biases and BatchNorm's scales too.
        clip_norm: the largest norm of the gradient; 0 for no limit.
        averaging: the decay of a running (Polyak) average of the weights, which is then what is scored.
        frozen_body: trains only the head of a pretrained network, on features that are computed once.
        loss: a name of `cnnlab.training.LOSSES`.
        label_smoothing: the share of cross-entropy's target that is spread over all classes.
        auxiliary_weight: weighs the losses of GoogLeNet's auxiliary heads, or of a module's like them.
        init: the option of that name for a model of the catalog.
        scaling, image_size: see `Preprocessing.for_dataset`.
        order, crop: see `cnnlab.data.training_batches`.
        shift, flip, distortion, color, jitter: the strengths of the functions in `cnnlab.data.augment`.
        padding: what a shift uncovers: "black", the "mean" colour, or the image in a "mirror".
        alternate_flips: mirrors each image in every second epoch, and not at random (Jordan, 2024).
        cutout: the side in pixels of a square that is filled with the mean colour.
        mixup, cutmix: the alpha of `mixup` and `cutmix`; 0 for none. With both, each image gets one.
        test_crops: the views of each test image: 1, 2, 6 or 10; see `cnnlab.data.evaluation_batches`.

    Example:
        >>> Recipe(optimizer="muon", schedule="cosine", epochs=2).total_steps(examples=1280)
        20
    """

    name: str = "custom"
    epochs: float = 10
    steps: int | None = None
    batch_size: int = 128
    accumulate: int = 1
    validation_size: float = 0.1

    optimizer: Literal["sgd", "nesterov", "adamw", "muon", "airbench", "levenberg_marquardt"] = "adamw"
    learning_rate: float = 0.003
    schedule: Literal["one_cycle", "cosine", "steps", "constant"] = "one_cycle"
    warmup: float = 0.2
    milestones: tuple[float, ...] = ()
    factors: tuple[float, ...] = (1.0,)
    momentum: float = 0.9
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    averaging: float = 0.0
    frozen_body: bool = False

    loss: Literal["cross_entropy", "hinge", "squared_error", "squashed_error", "rbf_mse", "rbf_map"] = (
        "cross_entropy"
    )
    label_smoothing: float = 0.0
    auxiliary_weight: float = 0.3
    init: Literal["default", "paper"] = "default"

    scaling: Literal["standard", "unit", "lenet", "symmetric", "mean"] = "standard"
    image_size: int | None = None
    order: Literal["shuffle", "fixed"] = "shuffle"
    crop: Literal["center", "square", "random", "scale", "area"] = "center"
    shift: int = 0
    flip: bool = False
    distortion: float = 0.0
    color: float = 0.0
    test_crops: Literal[1, 2, 6, 10] = 1
    compute: float | None = None
    train_size: float | None = None

    decay: Literal["kernels", "all"] = "kernels"
    padding: Literal["black", "mean", "mirror"] = "black"
    alternate_flips: bool = False
    jitter: float = 0.0
    cutout: int = 0
    mixup: float = 0.0
    cutmix: float = 0.0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field.name, getattr(self, field.name), field.type))
        if len(self.factors) != len(self.milestones) + 1 or list(self.milestones) != sorted(self.milestones):
            raise UsageError("A recipe's milestones must rise, and its factors must be one more in number.")
        if self.steps and self.compute:
            raise UsageError("Give either steps or compute, not both.")
        for name, largest in _LARGEST.items():
            if (getattr(self, name) or 0) > largest:
                raise UsageError(f"{name} is {getattr(self, name):,}, and the limit is {largest:,}.")

    def override(self, **changes: Any) -> Self:
        """A copy with other values. Each of `epochs`, `steps` and `compute` takes the place of the others.

        >>> Recipe(steps=64000).override(epochs=2).total_steps(examples=1280)
        20
        """
        for name in changes:
            check_choice("recipe option", name, RECIPE_OPTIONS)
        budgets = [name for name in BUDGETS if changes.get(name) is not None]
        if len(budgets) > 1:
            raise UsageError(f"Give either {budgets[0]} or {budgets[1]}, not both.")
        if budgets:
            changes = {"steps": None, "compute": None} | changes
        return dataclasses.replace(self, **changes)

    @property
    def budget(self) -> str:
        """The field that sets the length of the run."""
        if self.compute:
            return "compute"
        return "steps" if self.steps else "epochs"

    def total_steps(self, examples: int, multiply_adds: int = 0) -> int:
        """The length of a run on so many training examples, of a network with that cost per image."""
        if self.compute:
            steps = self.compute / (multiply_adds * self.batch_size) if multiply_adds else math.inf
            if steps < 1:
                raise UsageError(
                    f"compute={self.compute:g} is less than one step, which takes "
                    f"{multiply_adds * self.batch_size:.3g} multiply-adds."
                )
        else:
            steps = self.steps or self.epochs * examples / self.batch_size
        if steps > MOST_STEPS:
            raise UsageError(f"This {self.budget} makes {steps:.3g} steps, and the limit is {MOST_STEPS:,}.")
        return round(steps) if self.compute else math.ceil(steps)


RECIPE_OPTIONS = tuple(field.name for field in dataclasses.fields(Recipe) if field.name != "name")


def _checked(name: str, value: Any, kind: Any) -> Any:
    """The value as the field stores it, so that equal recipes print and hash alike."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        check_choice(name, str(value), [str(member) for member in members])
        return type(members[0])(value)
    if origin is tuple:
        return tuple(
            _checked(name, item, float) for item in (value if isinstance(value, list | tuple) else [value])
        )
    if members:
        return None if value is None else _checked(name, value, members[0])
    if kind is str:
        return str(value)
    if kind is bool:
        fits, expected = value in (True, False), "true or false"
    else:
        positive, limit = name in _POSITIVE, 1 if name in _BELOW_ONE else math.inf
        fits = isinstance(value, numbers.Real) and 0 <= float(value) < limit and kind(value) == value
        fits = fits and not (positive and value == 0)
        expected = "a whole number" if kind is int else "a number"
        expected += " above 0" if positive else " of at least 0"
        if limit == 1:
            expected += " and below 1"
    if not fits:
        raise UsageError(f"{name} must be {expected}, not {value!r}.")
    return kind(value)
