"""`cnnlab.solve`: the first lesson's models, fitted to the whole training split at once."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict

from cnnlab import inference
from cnnlab.data import ArraySplit, Dataset, Preprocessing, load_dataset, prepare
from cnnlab.data.preprocessing import SCALINGS
from cnnlab.data.unseen import scored_split
from cnnlab.errors import DivergedError, UsageError, check_choice
from cnnlab.files import Location
from cnnlab.inference import Classifier, Scores
from cnnlab.models import create_model
from cnnlab.training import LOSSES, solvers
from cnnlab.training.losses import Loss

MODELS = ("softmax", "mlp")
SOLVERS = ("gradient_descent", "lbfgs", "least_squares")
MOST_NUMBERS = 2**29  # Two gigabytes of float32.
MOST_PIXELS_IN_CLOSED_FORM = 2**14  # The normal equations take the square of this.


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """A fitted model and its scores on the test split.

    Attributes:
        losses: the training loss at the start and after each step. The last is the classifier's.
        stop: "tolerance", "max_steps", or "exact" for the closed form.
    """

    classifier: Classifier = dataclasses.field(repr=False)
    losses: np.ndarray = dataclasses.field(repr=False)
    scores: Scores
    stop: solvers.Stop

    @property
    def steps(self) -> int:
        return len(self.losses) - 1


def solve(
    model: str = "softmax",
    data: Location | Dataset = "mnist_5k",
    *,
    solver: str = "gradient_descent",
    loss: Loss | str | None = None,
    learning_rate: float | None = None,
    tolerance: float = 1e-4,
    max_steps: int = 1000,
    weight_decay: float = 0.0,
    scaling: str = "unit",
    model_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    data_dir: Location | None = None,
) -> Solution:
    """Minimises the mean loss over the training split, on one device and without augmentation.

    Args:
        model: "softmax", which is the linear model under any loss, or "mlp".
        data: a `Dataset`, or what `load_dataset` takes.
        solver: "gradient_descent", "lbfgs", or for the linear model "least_squares".
        loss: a function or its name; by default "cross_entropy", and for least squares "squared_error".
        learning_rate: the step of gradient descent, which has no default: a safe one depends on the data.
        tolerance: the descent ends when a step changes the loss by at most this much.
        max_steps: it also ends after this many steps.
        weight_decay: adds this times half the kernels' sum of squares to the loss.
        scaling: "unit" for pixels from 0 to 1, "raw" for 0 to 255, or another of a recipe's scalings.
        model_options: for `create_model`, such as {"bias": False}.
        seed: sets the MLP's first weights. The linear model starts at zero.
        data_dir: as for `load_dataset`.

    Returns:
        The `classifier`, its test `scores`, the `losses` of all steps, and in `stop` why it ended.

    Raises:
        DivergedError: if the loss stops being finite.

    Example:
        >>> import cnnlab
        >>> solution = cnnlab.solve("softmax", "mnist_5k", learning_rate=0.5, max_steps=10)
        >>> solution.steps, solution.stop, round(float(solution.losses[0]), 2)
        (10, 'max_steps', 2.3)
    """
    loss = _check(model, solver, loss, learning_rate)
    for name, value in {"tolerance": tolerance, "max_steps": max_steps, "weight_decay": weight_decay}.items():
        if not 0 <= value < math.inf:
            raise UsageError(f"{name} must be zero or a positive number, not {value}.")
    dataset = load_dataset(data, data_dir)
    preprocessing = _preprocessing(dataset, scaling)
    network = create_model(model, dataset.num_classes, **(model_options or {}))
    train = _inputs(dataset, preprocessing, solver), dataset.train.labels
    params = jax.jit(network.init)(jax.random.key(seed), train[0][:1])["params"]
    objective = functools.partial(_objective, network, loss, weight_decay)

    with jax.default_matmul_precision("highest"):  # An accelerator's rounding would drown the tolerance.
        if solver == "least_squares":
            descent = _closed_form(objective, params, train, weight_decay)
        elif learning_rate is None:
            descent = solvers.lbfgs(objective, params, train, tolerance, max_steps)
        else:
            descent = solvers.gradient_descent(objective, params, train, learning_rate, tolerance, max_steps)
    if descent.stop == "diverged":
        raise DivergedError(
            f"The loss stopped being finite at step {len(descent.losses)}. "
            "Lower the learning rate, or scale the pixels down."
        )
    variables, names = {"params": descent.params}, dataset.class_names
    classifier = Classifier(
        network, variables, preprocessing, names, trained_on=dataset.fingerprint(), seen=dataset.seen()
    )
    test = scored_split(dataset)
    scores = dataclasses.replace(inference.evaluate(classifier, test), left_out=len(dataset.test) - len(test))
    return Solution(classifier, descent.losses, scores, descent.stop)


def _check(model: str, solver: str, loss: Loss | str | None, learning_rate: float | None) -> Loss:
    if model not in MODELS:
        raise UsageError(f"solve fits 'softmax' and 'mlp', not {model!r}. Use train for other models.")
    check_choice("solver", solver, SOLVERS)
    if solver != "gradient_descent" and learning_rate is not None:
        raise UsageError(f"The solver {solver} takes no learning_rate. Leave it out.")
    if solver == "gradient_descent" and not 0 < (learning_rate or 0) < math.inf:
        raise UsageError("Gradient descent needs a positive learning_rate: 0.5 suits MNIST, 0.01 CIFAR.")
    loss = loss or ("squared_error" if solver == "least_squares" else "cross_entropy")
    if isinstance(loss, str):
        check_choice("loss", loss, LOSSES)
        loss = LOSSES[loss]
    if solver == "least_squares" and (model, loss) != ("softmax", LOSSES["squared_error"]):
        raise UsageError("Only the linear model under the squared error has a closed form. Use lbfgs.")
    return loss


def _preprocessing(dataset: Dataset, scaling: str) -> Preprocessing:
    check_choice("scaling", scaling, [*SCALINGS, "raw"])
    if scaling == "raw":
        return dataclasses.replace(Preprocessing.for_dataset(dataset, "unit"), std=(1 / 255,))
    return Preprocessing.for_dataset(dataset, scaling)


def _inputs(dataset: Dataset, preprocessing: Preprocessing, solver: str) -> jax.Array:
    pixels = math.prod(preprocessing.shape)
    too_wide = solver == "least_squares" and pixels > MOST_PIXELS_IN_CLOSED_FORM
    if too_wide or len(dataset.train) * pixels > MOST_NUMBERS:
        raise UsageError(
            f"{len(dataset.train):,} images of {pixels:,} numbers are too much for {solver}, which holds "
            "them all at once. Use train."
        )
    fitted = prepare(dataset.train, preprocessing)
    assert isinstance(fitted, ArraySplit)
    return jax.jit(preprocessing.normalize)(fitted.images)


def _objective(network: nn.Module, loss: Loss, weight_decay: float, params: Any, train: Any) -> jax.Array:
    inputs, labels = train
    value = loss(inference.predict_logits(network, {"params": params}, inputs), labels).mean()
    if not weight_decay:  # Zero times the square of a huge weight would be NaN.
        return value
    kernels = [leaf for path, leaf in flatten_dict(params).items() if path[-1] == "kernel"]
    return value + weight_decay / 2 * sum((kernel**2).sum() for kernel in kernels)


def _closed_form(
    objective: solvers.Objective, params: Any, train: Any, weight_decay: float
) -> solvers.Descent:
    (inputs, labels), head = train, params["head"]
    targets = np.where(labels[:, None] == np.arange(head["kernel"].shape[1]), 1.0, -1.0)
    rows = np.asarray(inputs).reshape(len(inputs), -1)
    kernel, bias = solvers.least_squares(rows, targets, weight_decay / 2, "bias" in head)
    best = {"head": {name: {"kernel": kernel, "bias": bias}[name].astype(np.float32) for name in head}}
    value = jax.jit(objective)
    return solvers.Descent(best, np.array([float(value(point, train)) for point in (params, best)]), "exact")
