"""The commands, and what an experiment script needs in order to take the same flags.

cli.define_comparison_flags(flags.FLAGS, seeds=3)

def main() -> None:
    print(cnnlab.compare(["mlp", "lenet5"], **cli.comparison_arguments(flags.FLAGS)).grid)

cli.run(main)
"""

from cnnlab.cli.flags import (
    comparison_arguments,
    data_options,
    define_comparison_flags,
    define_data_flags,
    for_rows,
    load_data,
)
from cnnlab.cli.process import run

__all__ = [
    "comparison_arguments",
    "data_options",
    "define_comparison_flags",
    "define_data_flags",
    "for_rows",
    "load_data",
    "run",
]
