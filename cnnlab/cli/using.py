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
ONE_SOURCE = "Give one --run=FOLDER or one --pretrained=ID."


def source_flags(values: FlagValues, run_help: str = "A run folder") -> None:
    _weights_flags(values, run_help)
    groups.define_dtype_flag(values, "that of the run, and float32 for --pretrained")


def _weights_flags(values: FlagValues, run_help: str) -> None:
    flags.DEFINE_multi_string("run", None, run_help, values)
    flags.DEFINE_multi_string(
        "pretrained", None, "In place of --run: a hub id, a .safetensors file or a run folder", values
    )
    flags.DEFINE_string("model", None, MODEL_HELP, values)


def check_one_source(values: FlagValues) -> None:
    if len((values.run or []) + (values.pretrained or [])) != 1:
        raise UsageError(ONE_SOURCE)


def open_sources(values: FlagValues) -> list[Any]:
    """The runs, by default in their own precision, and then the pretrained classifiers."""
    from cnnlab.console import note
    from cnnlab.devices import describe_devices
    from cnnlab.records import RunFolder
    from cnnlab.workflows.runs import recorded_run

    folders, weights = values.run or [], values.pretrained or []
    if not folders + weights:
        raise UsageError(ONE_SOURCE)
    configs = {folder: RunFolder(folder).config() for folder in folders}
    dtypes = [config["settings"]["dtype"] for config in configs.values()] + ["float32" for _ in weights]
    note(describe_devices(values.dtype or " and ".join(dict.fromkeys(dtypes))))
    # In an ensemble, --model is for the members that hold the user's code, or else for the weights.
    own = [folder for folder, config in configs.items() if config["architecture"] is None]
    takers = own or weights or folders

    def model(source: str) -> str | None:
        return values.model if source in takers else None

    runs = [recorded_run(folder, model(folder), values.dtype) for folder in folders]
    dtype = values.dtype or "float32"
    return runs + [cnnlab.load_pretrained(source, model=model(source), dtype=dtype) for source in weights]


def evaluate_flags(values: FlagValues) -> None:
    source_flags(values, "A run folder. Several make an ensemble")
    groups.define_data_flags(values, dataset=None)
    flags.DEFINE_integer(
        "crops", 1, "Views of each image: 1, 2 (with its mirror), 6 or 10.", flag_values=values
    )
    flags.DEFINE_integer("batch_size", None, "Images at a time. It changes no score.", 1, flag_values=values)
    flags.DEFINE_string("output", None, "A file for the JSON, which is printed too.", values)
    groups.define_host_flags(values)


def evaluate(values: FlagValues) -> None:
    """Score a run, pretrained weights or an ensemble on a test split.

    Without --dataset, a run is scored on its own data. Images that it was trained on are left out.
    """
    from cnnlab.console import say
    from cnnlab.devices import is_writer

    options = {
        "crops": values.crops,
        "batch_size": values.batch_size,
        "data_options": groups.data_options(values),
    }
    scores = cnnlab.evaluate(open_sources(values), values.dataset, values.data_dir, **options)
    text = json.dumps(dataclasses.asdict(scores), indent=2)
    if values.output and is_writer():
        files.write_output(values.output, text + "\n")
    say(text)


def predict_flags(values: FlagValues) -> None:
    source_flags(values)
    flags.DEFINE_integer("top_k", 5, "How many classes to give for each image.", 1, flag_values=values)
    flags.DEFINE_string("output", None, "A file for the CSV, which is otherwise printed.", values)


def predict(values: FlagValues, *paths: str) -> None:
    """Name the likeliest classes of images, as CSV."""
    from cnnlab.report.grid import to_csv

    check_one_source(values)
    images = cnnlab.data.find_images(paths)
    [source] = open_sources(values)
    classifier = source.classifier if values.run else source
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


def export_flags(values: FlagValues) -> None:
    _weights_flags(values, "A run folder")
    flags.DEFINE_string("output", None, "The file to write, ending in .onnx or .safetensors.", values)


def export(values: FlagValues) -> None:
    """Write a run or pretrained weights as an ONNX or safetensors file.

    The ONNX model takes any number of uint8 NHWC images and gives their logits, in float32.
    """
    from cnnlab.console import say
    from cnnlab.workflows.export import choose_format

    check_one_source(values)
    if not values.output:
        raise UsageError("Name the file to write: --output=model.onnx or --output=model.safetensors.")
    choose_format(values.output)  # Before any download.
    if values.run:
        path = cnnlab.export(values.run[0], values.output, model=values.model)
    else:
        path = cnnlab.export(cnnlab.load_pretrained(values.pretrained[0], model=values.model), values.output)
    say(f"Wrote {path}.")
