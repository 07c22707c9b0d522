"""Deeper plain networks train worse, and residual ones do not (He et al., 2015, figure 6).

python experiments/depth_degradation.py                   # 4,000 digits, a quarter of the width, 3 epochs
python experiments/depth_degradation.py --dataset=cifar10 --width=1 --steps=64000 --batch_size=128
"""

import dataclasses

import tables
from absl import flags

import cnnlab
from cnnlab import cli

cli.define_comparison_flags(flags.FLAGS, seeds=1)
WIDTH = flags.DEFINE_float("width", 0.25, "The width of all four networks.")
TEST_CURVES = flags.DEFINE_bool(
    "test_curves",
    False,
    "Trains on all training images and follows the test error, as the paper's figure does.",
)


def main() -> None:
    budget = {"recipe": "paper", "epochs": 3, "batch_size": 32, "validation_size": 0.1}
    arguments = cli.comparison_arguments(flags.FLAGS, model_options={"width": WIDTH.value}, **budget)
    data = cli.load_data(arguments)
    if TEST_CURVES.value:  # Nothing is chosen by these curves: every run goes to its last step.
        data = dataclasses.replace(data, validation=data.test)
    table = cnnlab.compare(["plain20", "plain56", "resnet20", "resnet56"], data, **arguments)

    held_out = "test" if TEST_CURVES.value else "validation"
    print(f"\n{tables.degradation(table)}")
    print(f"The training and {held_out} curves are in {table.workdir}/report.html")


if __name__ == "__main__":
    cli.run(main)
