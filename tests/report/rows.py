"""Rows of a comparison, made up from their errors."""

import numpy as np

from cnnlab.analysis.comparison import Row

RECIPE = {
    "name": "default",
    "epochs": 5,
    "steps": None,
    "compute": None,
    "train_size": None,
    "batch_size": 100,
    "optimizer": "adamw",
    "learning_rate": 0.003,
    "momentum": None,
    "milestones": (0.5,),
    "frozen_body": False,
    "image_size": None,
    "flip": False,
}


def row(label, *errors, images=1000, kept=True, recipe=(), settings=(), tuned=(), **facts):
    """None stands for a run that diverged. The first images are the hardest, so the runs share mistakes."""
    mistakes = [None if e is None else np.arange(images) < round(e * images / 100) for e in errors]
    return row_of(label, mistakes, kept, recipe, settings, tuned, **facts)


def row_of(label, mistakes, kept=True, recipe=(), settings=(), tuned=(), chance=(), **facts):
    """`chance` are the seeds that ended there."""
    settings = {"recipe": RECIPE | dict(recipe), "dtype": "float32", "code": {}, **dict(settings)}
    results = []
    for seed, wrong in enumerate(mistakes):
        result = {"seed": seed, "settings": settings, "epochs": 5, "steps": 250, "train_examples": 5000}
        result |= {"status": "diverged", "top1_error": None, "test_examples": None, "validation_error": None}
        if wrong is not None:
            error = 100 * int(wrong.sum()) / len(wrong)
            result |= {"top1_error": error, "validation_error": error, "test_examples": len(wrong)}
            result |= {"status": "chance" if seed in chance else "ok", "train_seconds": 1.0}
        results.append(result | facts)
    return Row(label, tuple(results), mistakes=tuple(mistakes) if kept else (), tuned=dict(tuned))
