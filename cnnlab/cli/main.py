"""`cnnlab COMMAND --flags`. Each command has flags of its own, none of them in absl's global table."""

import difflib
import inspect
import sys
from collections.abc import Callable, Sequence

from absl import flags

from cnnlab.cli import catalog, explaining, training, using
from cnnlab.cli.process import execute
from cnnlab.errors import UsageError, check_choice

# Each command's function that defines its flags, and the one that runs it, whose docstring is its help.
COMMANDS: dict[str, tuple[Callable[[flags.FlagValues], None], Callable[..., None]]] = {
    "compare": (training.compare_flags, training.compare),
    "train": (training.train_flags, training.train),
    "report": (training.report_flags, training.report),
    "evaluate": (using.evaluate_flags, using.evaluate),
    "predict": (using.predict_flags, using.predict),
    "export": (using.export_flags, using.export),
    "explain": (explaining.explain_flags, explaining.explain),
    "summary": (catalog.summary_flags, catalog.summary),
    "models": (catalog.models_flags, catalog.models),
    "recipe": (catalog.recipe_flags, catalog.recipe),
}
COMPILE_NOTHING = ("report", "summary", "models", "recipe")
TAKE_FILES = ("predict",)
HELP = ("--help", "-h", "-help", "--helpfull", "--helpshort")


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in (*HELP, "help"):
        listing = [f"  {name:<10}{_help(run).splitlines()[0]}" for name, (_, run) in COMMANDS.items()]
        print(
            "Usage: cnnlab COMMAND [flags]",
            "",
            *listing,
            "",
            "`cnnlab COMMAND --help` lists its flags.",
            sep="\n",
        )
        return
    values = flags.FlagValues()
    try:
        check_choice("command", name, COMMANDS)
        define_flags, run = COMMANDS[name]
        define_flags(values)
        if set(HELP) & set(rest):
            rest_of_line = "[flags] FILE_OR_FOLDER..." if name in TAKE_FILES else "[flags]"
            print(f"Usage: cnnlab {name} {rest_of_line}\n\n{_help(run)}\n\n{_describe(values)}")
            return
        files = _parse(values, name, rest)
        if name in TAKE_FILES and not files:
            raise UsageError("Name an image or a folder.")
        if files and name not in TAKE_FILES:
            raise UsageError(f"Unexpected argument {files[0]!r}. Write --flag=value, and a list as a,b,c.")
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    execute(lambda: run(values, *files), values, computes=name not in COMPILE_NOTHING)


def _help(run: Callable[..., None]) -> str:
    return inspect.getdoc(run) or ""


def _parse(values: flags.FlagValues, name: str, arguments: Sequence[str]) -> list[str]:
    try:
        return values([name, *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = _hint(error.flagname, values) or f"See `cnnlab {name} --help`."
        raise UsageError(f"`cnnlab {name}` has no flag --{error.flagname}. {hint}") from error
    except flags.Error as error:
        raise UsageError(str(error)) from error


def _hint(flag: str, values: flags.FlagValues) -> str | None:
    """What may have been meant by a flag that the command lacks."""
    from cnnlab.plans.settings import is_model_option
    from cnnlab.training.recipe import RECIPE_OPTIONS

    if "recipe_option" in values and flag in RECIPE_OPTIONS:
        return f"Use --recipe_option {flag}=VALUE."
    if "model_option" in values and is_model_option(flag):
        return f"Use --model_option {flag}=VALUE."
    nearest = difflib.get_close_matches(flag, list(values), n=1)
    return f"Did you mean --{nearest[0]}?" if nearest else None


def _describe(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = "" if flag.default in (None, False) else f" (default: {flag.default})"
        text = flag.help.replace(
            ";\n    repeat this option to specify a list of values", ". May be repeated."
        )
        lines.append(flags.text_wrap(text + default, 100, " " * 22, f"  --{name:<18}"))
    return "\n".join(lines)
