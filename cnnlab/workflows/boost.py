"""`cnnlab.boost`: three networks, of which the later learn from the mistakes of the earlier."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnlab import files
from cnnlab.console import verbose_call
from cnnlab.data import ArraySplit, Dataset, augment
from cnnlab.data.unseen import scored_split
from cnnlab.devices import on_writer
from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.inference import Answers, Scores, member_logits, split_answers
from cnnlab.plans.entries import Entry, Model
from cnnlab.records import RunFolder
from cnnlab.training.recipe import BUDGETS
from cnnlab.workflows.arguments import load
from cnnlab.workflows.runs import Run
from cnnlab.workflows.train import train

DISTORTED_AT_ONCE = 500


@dataclasses.dataclass(frozen=True)
class Boosted:
    """The members, and the test scores of the sum of their outputs."""

    runs: tuple[Run, ...]
    scores: Scores

    @property
    def result(self) -> dict[str, Any]:
        """The record of the first member, with the scores of the sum."""
        return {**self.runs[0].result, **dataclasses.asdict(self.scores), "members": len(self.runs)}


@verbose_call
def boost(
    model: Model | Entry,
    data: Location | Dataset = "mnist_5k",
    *,
    copies: int = 9,
    workdir: Location | None = None,
    **arguments: Any,
) -> Boosted:
    """Boosting by filtering, which gave the lowest error in LeCun et al. (1998).

    The second network learns from an even mix of the first one's hits and misses, and the third from the
    images on which those two disagree. A good network misses too few training images for that, so they are
    drawn from the training split and `copies` distorted copies of it. All take as many steps as the first.

    Args:
        model: what `train` takes.
        data: a data set that is held in memory, or its name or path.
        copies: how many distorted copies of the training split to draw from.
        workdir: a folder for the members' runs and their joint result.
        **arguments: those of `train`. No validation slice is held out.

    Returns:
        The members' `runs`, and the `scores` of the sum of their outputs on the test split.

    Example:
        >>> import cnnlab
        >>> boosted = cnnlab.boost("softmax", copies=0, steps=5, verbose=False)
        >>> len(boosted.runs), boosted.scores.test_examples
        (3, 1000)
    """
    data = load(data, arguments.pop("data_dir", None), arguments.pop("data_options", None))
    data = dataclasses.replace(data, validation=None).with_train_size(
        arguments.pop("train_size", None) or 1.0
    )
    if not isinstance(data.train, ArraySplit):
        raise UsageError("Boosting needs a data set that is held in memory, such as mnist.")
    if workdir is not None:
        on_writer(lambda: _check_folder(RunFolder(workdir)))
    if arguments.get("validation_size"):
        raise UsageError("Boosting holds out no validation slice. Leave validation_size out.")
    entry = model if isinstance(model, Entry) else Entry(model)
    seed, arguments = arguments.get("seed") or 0, arguments | {"validation_size": 0}
    runs = [train(entry, data, workdir=workdir and Path(workdir, "first"), **arguments)]
    arguments |= dict.fromkeys(BUDGETS)
    entry = dataclasses.replace(entry.vary(steps=runs[0].result["steps"]), label=entry.label)
    pool = _with_distorted_copies(data.train, copies, seed)

    def add_member(name: str, chosen: np.ndarray) -> None:
        if len(chosen):
            filtered = dataclasses.replace(data, train=pool.take(chosen), carved=False)
            runs.append(train(entry, filtered, workdir=workdir and Path(workdir, name), **arguments))

    first = split_answers(runs[0].classifier, pool).predicted
    hits, misses = (
        np.random.RandomState(seed).permutation(np.flatnonzero(mask))
        for mask in (first == pool.labels, first != pool.labels)
    )
    half = min(len(hits), len(misses))
    add_member("second", np.concatenate([hits[:half], misses[:half]]))
    add_member("third", np.flatnonzero(first != split_answers(runs[-1].classifier, pool).predicted))
    test = scored_split(data)
    sums = (batch.sum(axis=1) for batch in member_logits([run.classifier for run in runs], test))
    scores = dataclasses.replace(Answers.of(sums, test.labels).scores(), left_out=len(data.test) - len(test))
    boosted = Boosted(tuple(runs), scores)
    if workdir is not None:
        on_writer(lambda: RunFolder(workdir).finish(boosted.result))
    return boosted


def _check_folder(folder: RunFolder) -> None:
    is_boosted = "members" in (folder.result() or {})
    files.refuse_others(folder.path, "boosted run", own=["result.json"] if is_boosted else [])


def _with_distorted_copies(split: ArraySplit, copies: int, seed: int) -> ArraySplit:
    @jax.jit
    def distort(start: int, images: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed), start)
        return augment.distort(key, images.astype(np.float32)).round().clip(0, 255).astype(np.uint8)

    images = np.tile(split.images, (copies + 1, 1, 1, 1))
    for start in range(len(split), len(images), DISTORTED_AT_ONCE):
        images[start : start + DISTORTED_AT_ONCE] = distort(start, images[start : start + DISTORTED_AT_ONCE])
    return ArraySplit(images, np.tile(split.labels, copies + 1))
