"""The first lesson: one linear score function, its losses and solvers, and what its weights look like.

python experiments/softmax_baseline.py                    # 4,000 digits
python experiments/softmax_baseline.py --dataset=mnist    # the tutorial's run, which scores 0.8981
python experiments/softmax_baseline.py --dataset=cifar10 --lessons=pictures
"""

from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import cnnlab
from cnnlab import cli, files
from cnnlab.analysis import backprop, explanations
from cnnlab.devices import describe_devices
from cnnlab.errors import check_choice
from cnnlab.records.provenance import command, environment
from cnnlab.report import figures, pictures
from cnnlab.workflows.solve import Solution

ALL_LESSONS = ["losses", "steps", "pictures"]
PUBLISHED = "Published accuracy: 0.8981 on all of MNIST. The tutorial left CIFAR-10 and CIFAR-100 blank."
# The other losses curve more sharply than the cross-entropy, so they take a share of its step.
STEP_SHARES = {"squared_error": 0.04, "hinge": 0.2, "cross_entropy": 1.0}
LESSON_STEPS = 100

cli.define_data_flags(flags.FLAGS)
RATE = flags.DEFINE_float("learning_rate", None, "By default 0.5 for MNIST, else 0.01.")
TOLERANCE = flags.DEFINE_float("tolerance", None, "By default 1e-3 for MNIST, else 1e-4.")
MAX_STEPS = flags.DEFINE_integer("max_steps", 10_000, "Ends the baseline before it meets the tolerance.")
LESSONS = flags.DEFINE_list("lessons", ALL_LESSONS, "What follows the baseline.")
WORKDIR = flags.DEFINE_string("workdir", None, "The folder to write. By default one under runs/.")


def measure(name: str, solution: Solution) -> dict[str, Any]:
    ends = {"loss": round(solution.losses[-1], 4), "accuracy": round(1 - solution.scores.top1_error / 100, 4)}
    return {"name": name, "steps": solution.steps, "stop": solution.stop, **ends}


def show(rows: list[dict[str, Any]], caption: str) -> None:
    keys = "name", "steps", "stop", "loss", "accuracy"
    header = "Measured", "Steps", "Stopped by", "Training loss", "Test accuracy"
    print(f"\n{cnnlab.Grid(header, [[str(row.get(key, '')) for key in keys] for row in rows], caption)}")


def compare(data: cnnlab.Dataset, settings: dict[str, dict[str, Any]], figure: Path) -> list[dict[str, Any]]:
    """Solves each setting for the same number of steps, and draws the losses."""
    rows, losses = [], {}
    for name, options in settings.items():
        try:
            solution = cnnlab.solve(data=data, tolerance=0, max_steps=LESSON_STEPS, **options)
        except cnnlab.DivergedError:
            rows.append({"name": name, "stop": "diverged"})
        else:
            rows.append(measure(name, solution))
            losses[name] = solution.losses
    figures.lines(losses, title="Training loss", xlabel="Step", ylabel="Loss", log=True).savefig(figure)
    return rows


def losses_and_solvers(rate: float) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {
        "linear, squared_error, least squares": {"solver": "least_squares"}
    }
    mlp = {"model": "mlp", "model_options": {"hidden": (100,), "activation": "relu"}}
    for name, loss, model in [*(("linear", loss, {}) for loss in STEP_SHARES), ("MLP", "cross_entropy", mlp)]:
        settings[f"{name}, {loss}, descent"] = {
            "loss": loss,
            "learning_rate": rate * STEP_SHARES[loss],
            **model,
        }
        settings[f"{name}, {loss}, L-BFGS"] = {"loss": loss, "solver": "lbfgs", **model}
    return {name: {"weight_decay": 1e-3, **options} for name, options in settings.items()}


def steps_and_scales(rate: float) -> dict[str, dict[str, Any]]:
    """Pixels 255 times as large act as a step 255^2 times as large."""
    cases = [(rate / 100, "unit"), (rate, "unit"), (rate * 20, "unit"), (rate, "raw"), (rate / 255**2, "raw")]
    plain = {"model_options": {"bias": False}}
    return {
        f"step {step:.3g}, pixels 0-{255 if scaling == 'raw' else 1}": {
            "learning_rate": step,
            "scaling": scaling,
            **plain,
        }
        for step, scaling in cases
    }


def draw(data: cnnlab.Dataset, solution: Solution, rate: float, folder: Path) -> dict[str, Any]:
    """The templates, one of them as a sum of images, and a 5 (class 5) that is turned into a 2."""
    classifier, names = solution.classifier, data.class_names
    source, target = 5 % data.num_classes, 2 % data.num_classes
    templates = explanations.class_templates(classifier)
    tiles = list(map(pictures.weight_tile, templates[:100], names, strict=False))
    pictures.gallery(tiles, "Each class's weights", 5 if len(tiles) <= 20 else 10).savefig(
        folder / "templates.png"
    )

    train, test = (cnnlab.data.prepare(split, classifier.preprocessing) for split in (data.train, data.test))
    x = train.images.reshape(len(train), -1) / np.float32(255)
    coefficients = backprop.image_coefficients(x, train.labels, data.num_classes, rate, solution.steps)
    gap = np.abs(x.T @ coefficients - classifier.variables["params"]["head"]["kernel"]).max()
    own = coefficients[:, target]
    extremes = [*np.argsort(-own)[:5], *np.argsort(own)[:5]]
    tiles = [pictures.image_tile(train.images[i], f"{own[i]:+.2g} times") for i in extremes]
    parts = {
        "all that are added": own.clip(min=0),
        "all that are taken away": own.clip(max=0),
        "their sum": own,
    }
    tiles += [
        pictures.weight_tile((part @ x).reshape(templates.shape[1:]), name) for name, part in parts.items()
    ]
    tiles.append(pictures.weight_tile(templates[target], "the trained weights"))
    pictures.gallery(tiles, f"The weights of {names[target]}, from training images").savefig(
        folder / "sum.png"
    )
    print(f"\nThe signed sums of training images differ from the weights by at most {gap:.1e}.")

    candidates = test.images[test.labels == source]
    pixels = candidates[
        np.argmax(classifier.logits(candidates).argmax(axis=1) == source)
    ]  # One read rightly.
    tiles, largest_change = [], {}
    for way, direction in {"template": templates[target], "gradient": None}.items():
        morph = explanations.morph(classifier, pixels, target, direction)
        tiles += pictures.morph_tiles(morph, names)
        change = largest_change[way] = int(np.abs(morph.images[-1].astype(int) - pixels).max())
        read = names[morph.probabilities[-1].argmax()]
        print(
            f"Moved along the {way} by up to {change} of 255, an image of {names[source]} is read as {read}."
        )
    title = f"From {names[source]} to {names[target]}: along the template, then along the gradient"
    pictures.gallery(tiles, title).savefig(folder / "morph.png")
    return {"sum_gap": float(gap), "largest_change": largest_change}


def main() -> None:
    for lesson in LESSONS.value:
        check_choice("lesson", lesson, ALL_LESSONS)
    print(describe_devices("float32"))
    data = cnnlab.load_dataset(flags.FLAGS.dataset, flags.FLAGS.data_dir, **cli.data_options(flags.FLAGS))
    rate, tolerance = (0.5, 1e-3) if data.name in ("mnist", "mnist_5k") else (0.01, 1e-4)
    rate = rate if RATE.value is None else RATE.value
    tolerance = tolerance if TOLERANCE.value is None else TOLERANCE.value
    folder = Path(WORKDIR.value or f"runs/softmax_baseline-{data.name.replace(':', '_')}").expanduser()
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)

    settings = {"learning_rate": rate, "tolerance": tolerance, "max_steps": MAX_STEPS.value}
    baseline = cnnlab.solve("softmax", data, model_options={"bias": False}, **settings)
    measured: dict[str, Any] = {"baseline": measure(f"softmax on {data.name}", baseline)}
    show([measured["baseline"]], f"Pixels 0-1, no bias, zero start, step {rate:g}, tolerance {tolerance:g}.")
    print(PUBLISHED)
    for lesson, cases, caption in [
        ("losses", losses_and_solvers(rate), "Losses and solvers, with biases and a weight decay of 0.001."),
        ("steps", steps_and_scales(rate), "Steps too small and too large, and pixels left unscaled."),
    ]:
        if lesson in LESSONS.value:
            measured[lesson] = compare(data, cases, folder / f"{lesson}.png")
            show(measured[lesson], caption)
    if "pictures" in LESSONS.value:
        measured["pictures"] = draw(data, baseline, rate, folder)

    record = {"command": command(), "dataset": data.name, **settings, "measured": measured, **environment()}
    files.write_json(folder / "record.json", record)
    print(f"\nSaved in {folder}")


if __name__ == "__main__":
    cli.run(main)
