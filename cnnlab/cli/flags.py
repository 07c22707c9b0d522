"""Groups of absl flags, each beside the function that turns it into arguments of a library call."""

import ast
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from absl.flags import FlagValues

import cnnlab
from cnnlab.errors import UsageError, check_choice

flags.disclaim_key_flags()  # So that a script's --help lists these flags as its own.

RUNS_DIR = "runs"
_RECIPE_FLAGS = ("epochs", "steps", "batch_size", "learning_rate", "validation_size", "image_size")


def define_data_flags(values: FlagValues, dataset: str | None = "mnist_5k") -> None:
    """Defines the flags that name a data set and say how to read it."""
    names = "mnist_5k, mnist, fashion_mnist, cifar10, cifar100, cifar100_coarse"
    flags.DEFINE_string(
        "dataset", dataset, f"{names}, tfds:NAME, or a folder, archive, table or file of arrays.", values
    )
    where = "Holds <name>/<official files>. By default $CNNLAB_DATA_DIR, else the user's cache folder."
    flags.DEFINE_string("data_dir", None, where, values)
    flags.DEFINE_multi_string(
        "data_option", None, "key=value, where the data can be read in two ways", values
    )


def define_model_flags(values: FlagValues, model: str | None = None) -> None:
    flags.DEFINE_string(
        "model", model, "A name from `cnnlab models`, file.py:Name or package.module:Name.", values
    )


def define_model_option_flags(values: FlagValues) -> None:
    option = "key=value, such as width=0.5 or activation=tanh; LABEL.key=value for one row"
    flags.DEFINE_multi_string("model_option", None, option, values)
    size = "The side in pixels. By default that of the data set, the paper or the pretrained weights."
    flags.DEFINE_integer("image_size", None, size, lower_bound=1, upper_bound=4096, flag_values=values)


def define_recipe_flags(values: FlagValues) -> None:
    names = "default or paper. For pretrained weights: head (the usual default) or finetune."
    flags.DEFINE_string("recipe", None, names, values)
    option = "key=value, for any line of `cnnlab recipe`; LABEL.key=value for one row"
    flags.DEFINE_multi_string("recipe_option", None, option, values)
    flags.DEFINE_float(
        "epochs", None, "The length of the run. The schedule scales with it.", flag_values=values
    )
    flags.DEFINE_integer("steps", None, "The length of the run, in place of --epochs.", flag_values=values)
    flags.DEFINE_integer("batch_size", None, "Examples per step, over all devices.", flag_values=values)
    flags.DEFINE_float("learning_rate", None, "The peak or first learning rate.", flag_values=values)
    held = "A count or fraction of the training split, held out for curves and tuning."
    flags.DEFINE_float("validation_size", None, held, flag_values=values)


def define_dtype_flag(
    values: FlagValues, default: str = "float32 on a CPU or an old GPU, else bfloat16"
) -> None:
    precision = f"The precision of the computation. By default {default}."
    flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], precision, values)


def define_host_flags(values: FlagValues) -> None:
    flags.DEFINE_string("coordinator", None, "With several hosts: HOST:PORT of process 0.", values)
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many processes.", flag_values=values)
    flags.DEFINE_integer(
        "process_id", None, "With --coordinator: which one this is, from 0.", flag_values=values
    )
    flags.DEFINE_bool("detect_cluster", False, "Asks Slurm or the TPU pod for those three flags.", values)


def define_training_flags(values: FlagValues, dataset: str | None = "mnist_5k") -> None:
    define_data_flags(values, dataset)
    define_model_option_flags(values)
    define_recipe_flags(values)
    define_dtype_flag(values)
    flags.DEFINE_string("workdir", None, f"The folder to write. By default one under {RUNS_DIR}/.", values)
    steps = "Steps between checkpoints, on top of one every two minutes."
    flags.DEFINE_integer("checkpoint_every", None, steps, flag_values=values)
    flags.DEFINE_bool("tensorboard", False, "Also writes TensorBoard events.", values)
    define_host_flags(values)


def define_comparison_flags(values: FlagValues, dataset: str = "mnist_5k", seeds: int = 3) -> None:
    """Defines the flags of a comparison, which `comparison_arguments` reads."""
    flags.DEFINE_integer("seeds", seeds, "How many runs of each model.", flag_values=values)
    define_training_flags(values, dataset)


def recipe_options(values: FlagValues) -> dict[str, Any]:
    """Those of --recipe_option, and those that have a flag of their own."""
    given = [name for name in _RECIPE_FLAGS if name in values and values[name].value is not None]
    pairs = [*(values.recipe_option or ()), *(f"{name}={values[name].value}" for name in given)]
    return parse_options(pairs, "recipe_option")


def data_options(values: FlagValues) -> dict[str, Any]:
    """The options for `load_dataset` that the flags give."""
    return parse_options(values.data_option, "data_option")


def training_arguments(values: FlagValues) -> dict[str, Any]:
    """The keywords for `cnnlab.train`."""
    from cnnlab.plans.settings import check_recipe_option
    from cnnlab.training.recipe import RECIPE_OPTIONS

    options = recipe_options(values)
    for name in options:
        if "." in name:  # A single row may have a recipe and a precision of its own.
            check_recipe_option(name.rpartition(".")[2], ("recipe", "dtype", *RECIPE_OPTIONS))
        else:
            check_recipe_option(name)
    plain = ("data_dir", "recipe", "dtype", "workdir", "checkpoint_every", "tensorboard")
    return {
        "data": values.dataset,
        "model_options": parse_options(values.model_option, "model_option"),
        "data_options": data_options(values),
        "runs_dir": RUNS_DIR,
        **{name: values[name].value for name in plain},
        **options,
    }


def comparison_arguments(values: FlagValues, part: str = "", **defaults: Any) -> dict[str, Any]:
    """The keywords for `cnnlab.compare`. `defaults` are such keywords too, and give way to the flags.

    A script that makes several comparisons names each `part`, which then has a folder of its own.
    """
    from cnnlab.plans.settings import merged

    given = {key: value for key, value in training_arguments(values).items() if value is not None}
    given["model_options"] = defaults.get("model_options", {}) | given["model_options"]
    folders = {key: Path(given[key], part) for key in ("workdir", "runs_dir") if key in given}
    return merged(defaults, given) | folders | {"seeds": values.seeds}


def for_rows(
    arguments: dict[str, Any], labels: Collection[str], all_labels: Collection[str]
) -> dict[str, Any]:
    """`comparison_arguments` for one of a script's calls, without what is asked of the others' rows."""

    def kept(options: dict[str, Any]) -> dict[str, Any]:
        rows = {key: key.rpartition(".")[0] for key in options}
        for row in filter(None, rows.values()):
            check_choice("row", row, all_labels)
        return {key: value for key, value in options.items() if not rows[key] or rows[key] in labels}

    return kept(arguments) | {"model_options": kept(arguments["model_options"])}


def load_data(arguments: dict[str, Any]) -> cnnlab.Dataset:
    """Loads the data that `comparison_arguments` name, and takes those keywords out of them."""
    from cnnlab.workflows.arguments import load

    return load(arguments.pop("data"), arguments.pop("data_dir", None), arguments.pop("data_options"))


def parse_options(pairs: Sequence[str] | None, flag: str) -> dict[str, Any]:
    """
    >>> parse_options(["width=0.5", "hidden=300,100", "bias=false", "pooling=max"], "model_option")
    {'width': 0.5, 'hidden': (300, 100), 'bias': False, 'pooling': 'max'}
    """
    options: dict[str, Any] = {}
    for key, text in split_pairs(pairs, flag):
        value = parse_value(text)
        if key in options and options[key] != value:
            raise UsageError(
                f"{key} is given twice, as {options[key]} and {value}. For a row of each, use --sweep."
            )
        options[key] = value
    return options


def parse_lists(pairs: Sequence[str] | None, flag: str) -> dict[str, list[Any]]:
    """The values of a key that comes twice are joined. A value in brackets may hold commas.

    >>> parse_lists(["width=0.5,1", "hidden=(30,10),20", "width=2"], "sweep")
    {'width': [0.5, 1, 2], 'hidden': [(30, 10), 20]}
    """
    lists: dict[str, list[Any]] = {}
    for key, text in split_pairs(pairs, flag):
        items = re.findall(r"\s*[(\[].*?[)\]]|[^,]+", text)
        lists.setdefault(key, []).extend(parse_value(item.strip()) for item in items)
    return lists


def split_pairs(pairs: Sequence[str] | None, flag: str) -> list[tuple[str, str]]:
    for pair in pairs or ():
        if "=" not in pair:
            raise UsageError(f"--{flag} takes key=value, not {pair!r}.")
    return [(key.strip(), text.strip()) for key, _, text in (pair.partition("=") for pair in pairs or ())]


def parse_value(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except ValueError, SyntaxError, TypeError:
        return text
