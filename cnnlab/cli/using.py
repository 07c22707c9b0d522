"""The commands that use a trained network."""

import dataclasses
import json
from typing import Any

from absl import flags
from absl.flags import FlagValues

import cnnlab
from cnnlab import files
from cnnlab.cli import flags as groups
from cnnlab.errors import UsageError

MODEL_HELP = "Your own model again, as file.py:Name, or the architecture of a .safetensors file."


def source_flags(values: FlagValues, run_help: str = "A run folder") -> None:
    flags.DEFINE_multi_string("run", None, run_help, values)
    flags.DEFINE_multi_string(
        "pretrained", None, "In place of --run: a hub id or a .safetensors file", values
    )
    flags.DEFINE_string("model", None, MODEL_HELP, values)
    groups.define_dtype_flag(values)


def open_classifiers(values: FlagValues, most: int | None = None) -> list[Any]:
    from cnnlab.devices import default_dtype, describe_devices
    from cnnlab.training.progress import note

    runs, weights, dtype = values.run or [], values.pretrained or [], values.dtype or default_dtype()
    if not runs + weights or (most and len(runs + weights) > most):
        raise UsageError("Give one --run=FOLDER or one --pretrained=ID.")
    note(describe_devices(dtype))
    trained = [cnnlab.load_run(run, values.model, dtype) for run in runs]
    return trained + [cnnlab.load_pretrained(source, model=values.model, dtype=dtype) for source in weights]


def evaluate_flags(values: FlagValues) -> None:
    source_flags(values, "A run folder. Several make an ensemble")
    groups.define_data_flags(values, dataset=None)
    flags.DEFINE_integer("crops", 1, "Views of each image: 1, 2 (with its mirror) or 10.", flag_values=values)
    flags.DEFINE_integer("batch_size", None, "Images at a time. It changes no score.", 1, flag_values=values)
    flags.DEFINE_string("output", None, "A file for the JSON, which is printed too.", values)
    groups.define_host_flags(values)


def evaluate(values: FlagValues) -> None:
    """Score a run, pretrained weights or an ensemble on a test split.

    Without --dataset, a run is scored on its own data, if that has a name or lies in the current folder.
    """
    from cnnlab.devices import is_writer
    from cnnlab.workflows.runs import own_dataset

    classifiers = open_classifiers(values)
    dataset = values.dataset or (values.run and own_dataset(values.run[0]))
    if not dataset:
        raise UsageError("Name the images to score on with --dataset.")
    scores = cnnlab.evaluate(
        classifiers, dataset, values.data_dir, crops=values.crops, batch_size=values.batch_size
    )
    if is_writer():
        print(json.dumps(dataclasses.asdict(scores), indent=2))
        if values.output:
            files.write_output(values.output, json.dumps(dataclasses.asdict(scores), indent=2) + "\n")


def predict_flags(values: FlagValues) -> None:
    source_flags(values)
    flags.DEFINE_integer("top_k", 5, "How many classes to give for each image.", 1, flag_values=values)
    flags.DEFINE_string("output", None, "A file for the CSV, which is otherwise printed.", values)


def predict(values: FlagValues, *paths: str) -> None:
    """Name the likeliest classes of images, as CSV."""
    from cnnlab.report.grid import to_csv

    images = cnnlab.data.find_images(paths)
    [classifier] = open_classifiers(values, most=1)
    rows = [
        (str(image), rank, index, name, round(probability, 6))
        for image, predictions in zip(images, classifier.predict(images, values.top_k), strict=True)
        for rank, (index, name, probability) in enumerate(predictions, 1)
    ]
    text = to_csv(("file", "rank", "index", "name", "probability"), rows)
    if values.output:
        files.write_output(values.output, text)
    else:
        print(text, end="")
