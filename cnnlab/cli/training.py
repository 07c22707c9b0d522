"""The commands that train, and the one that builds their table again."""

import sys

from absl import flags
from absl.flags import FlagValues

import cnnlab
from cnnlab.cli import flags as groups


def train_flags(values: FlagValues) -> None:
    groups.define_model_flags(values)
    weights = "Weights to start from: a run folder, a hub id or a .safetensors file."
    flags.DEFINE_string("pretrained", None, weights, values)
    flags.DEFINE_integer(
        "seed",
        None,
        "Sets the first weights, the order and the augmentation. By default 0.",
        flag_values=values,
    )
    groups.define_training_flags(values, dataset=None)


def train(values: FlagValues) -> None:
    """Train one model and score it on the test split.

    The data is mnist_5k unless --dataset names another. The same command again continues an interrupted
    run, and so does --workdir alone.
    """
    from cnnlab.console import say
    from cnnlab.report.tables import format_result

    arguments = groups.training_arguments(values)
    run = cnnlab.train(values.model, pretrained=values.pretrained or None, seed=values.seed, **arguments)
    say(format_result(run.result["model"], run.result))


def compare_flags(values: FlagValues) -> None:
    models = "Names, file.py:Name, hub ids or run folders. By default eight families, narrowed to be quick."
    flags.DEFINE_list("models", None, models, values)
    flags.DEFINE_string(
        "baseline", None, "The row to judge the others against. By default the first.", values
    )
    sweep = "key=a,b,c: a row for each value of a recipe or model option, ranked by validation error"
    flags.DEFINE_multi_string("sweep", None, sweep, values)
    tune = "key=a,b,c: each row takes the value with its lowest validation error; or learning_rate=auto|quick"
    flags.DEFINE_multi_string("tune", None, tune, values)
    groups.define_comparison_flags(values)


def compare(values: FlagValues) -> None:
    """Train several models over several seeds and print their table.

    The same command again skips the finished runs. Saves table.csv, table.md, table.tex and report.html.
    """
    from cnnlab.console import say

    sweep, tune = (groups.parse_lists(values[flag].value, flag) for flag in ("sweep", "tune"))
    arguments = groups.comparison_arguments(values)
    table = cnnlab.compare(values.models, baseline=values.baseline, sweep=sweep, tune=tune, **arguments)
    say(f"\n{table}\nSaved in {table.workdir}")
    if any(row.failure for row in table.rows):
        sys.exit(1)


def report_flags(values: FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The folder of a comparison.", values, required=True)
    flags.DEFINE_string("baseline", None, "Another row to judge the others against.", values)


def report(values: FlagValues) -> None:
    """Build a comparison's tables and page again from its records, without training."""
    table = cnnlab.load_comparison(values.workdir, values.baseline)
    table.save(values.workdir)
    print(table)
