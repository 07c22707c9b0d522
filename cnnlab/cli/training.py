"""The commands that train, and the one that builds their table again."""

import sys
from pathlib import Path

from absl import flags
from absl.flags import FlagValues

import cnnlab
from cnnlab.cli import flags as groups
from cnnlab.errors import UsageError


def train_flags(values: FlagValues) -> None:
    groups.define_model_flags(values)
    weights = "In place of --model: a hub id or .safetensors file to fine-tune under a new head."
    flags.DEFINE_string("pretrained", None, weights, values)
    flags.DEFINE_integer(
        "seed", 0, "Sets the first weights, the order and the augmentation.", flag_values=values
    )
    groups.define_training_flags(values)


def train(values: FlagValues) -> None:
    """Train one model and score it on the test split.

    The same command again continues an interrupted run.
    """
    from cnnlab.devices import is_writer
    from cnnlab.report.tables import format_result

    arguments = groups.training_arguments(values)
    weights = values.pretrained
    if weights and "/" not in weights and Path(weights).is_dir():
        weights = f"./{weights}"
    if weights and cnnlab.Entry(weights).kind != "pretrained":
        raise UsageError(
            "--pretrained takes a hub id, such as timm/resnet18.a1_in1k, or a .safetensors file."
        )
    if weights and values.model:
        arguments["model_options"]["model"] = values.model  # Names the architecture of the weights.
    if not (weights or values.model):
        raise UsageError(
            "Name a --model, such as lenet5, or --pretrained weights. `cnnlab models` lists the models."
        )
    run = cnnlab.train(weights or values.model, seed=values.seed, **arguments)
    if is_writer():
        print(format_result(run.result["model"], run.result))


def compare_flags(values: FlagValues) -> None:
    models = (
        "Names, file.py:Name or pretrained ids. By default eight families, narrowed to finish in minutes."
    )
    flags.DEFINE_list("models", None, models, values)
    flags.DEFINE_string(
        "baseline", None, "The row to hold the others against. By default the first of --models.", values
    )
    sweep = "key=a,b,c: a row for each value of a recipe or model option, ranked by validation error"
    flags.DEFINE_multi_string("sweep", None, sweep, values)
    groups.define_comparison_flags(values)


def compare(values: FlagValues) -> None:
    """Train several models over several seeds and print their table.

    The same command again skips the finished runs. Saves table.csv, table.md, table.tex and report.html.
    """
    from cnnlab.devices import is_writer

    pairs = groups.split_pairs(values.sweep, "sweep")
    sweep = {key: [groups.parse_value(item.strip()) for item in text.split(",")] for key, text in pairs}
    table = cnnlab.compare(
        values.models, baseline=values.baseline, sweep=sweep, **groups.comparison_arguments(values)
    )
    if is_writer():
        print(f"\n{table}\nSaved in {table.workdir}")
    if any(row.failure for row in table.rows):
        sys.exit(1)


def report_flags(values: FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The folder of a comparison.", values, required=True)
    flags.DEFINE_string("baseline", None, "Another row to hold the others against.", values)


def report(values: FlagValues) -> None:
    """Build a comparison's tables and page again from its records, without training."""
    table = cnnlab.load_comparison(values.workdir, values.baseline)
    table.save(values.workdir)
    print(table)
