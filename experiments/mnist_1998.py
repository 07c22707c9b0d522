"""LeCun's table of 1998, by the paper's recipe and by today's: how much was the network, and how much the
training?

python experiments/mnist_1998.py                          # 4,000 digits, 3 passes
python experiments/mnist_1998.py --dataset=mnist --passes=20 --seeds=3
"""

from typing import Any

from absl import flags

import cnnlab
from cnnlab import cli
from cnnlab.analysis.statistics import estimate
from cnnlab.errors import check_choice
from cnnlab.models import describe
from cnnlab.report.tables import format_estimate

cli.define_comparison_flags(flags.FLAGS, seeds=1)
PASSES = flags.DEFINE_float("passes", 3, "Passes over the data by the paper's recipe. The paper made 20.")
RECIPES = flags.DEFINE_list("recipes", ["paper", "today"], "Which of the two columns to measure.")
PAPER_SEEDS = flags.DEFINE_integer("paper_seeds", 1, "Runs by the paper's recipe. --seeds is for today's.")

MODELS = {
    "linear": "softmax",
    "MLP 300": "mlp300",
    "MLP 300-100": "mlp",
    "LeNet-1": "lenet1",
    "LeNet-4": "lenet4",
    "LeNet-5": "lenet5",
}
TITLES = {"paper": "Ours, the paper's recipe", "today": "Ours, today's recipe"}
DISTORTED, BOOSTED = "LeNet-5, distortions", "boosted LeNet-4, distortions"
PUBLISHED = {label: describe(name).published["mnist"] for label, name in MODELS.items()}
PUBLISHED |= {DISTORTED: 0.8, BOOSTED: 0.7}


def measure(arguments: dict[str, Any]) -> dict[str, str]:
    """The test error of every row under one recipe."""
    data = cnnlab.load_dataset(arguments.pop("data"), arguments.get("data_dir"))
    distortions = {"distortion": 1, "shift": 0}
    squashing = {"activation": "scaled_tanh"}  # The paper's, where `mlp` by itself has the logistic sigmoid.
    entries = [
        cnnlab.Entry(name, label, squashing if "mlp" in name else {}) for label, name in MODELS.items()
    ]
    entries.append(cnnlab.Entry("lenet5", DISTORTED, recipe_options=distortions))
    table = cnnlab.compare(entries, data, **arguments)
    cells = {row.label: format_estimate(row.estimate()) or "; ".join(table.notes(row)) for row in table.rows}

    errors = []
    for seed in range(arguments.pop("seeds")):
        folder = arguments.get("workdir") and arguments["workdir"] / "boosted" / f"seed{seed}"
        boosted = cnnlab.boost("lenet4", data, seed=seed, **arguments | distortions | {"workdir": folder})
        errors.append(boosted.scores.top1_error)
    return cells | {BOOSTED: format_estimate(estimate(errors))}


def main() -> None:
    paper = cli.comparison_arguments(flags.FLAGS, "paper", recipe="paper", epochs=PASSES.value)
    recipes = {
        "paper": paper | {"seeds": PAPER_SEEDS.value},
        "today": cli.comparison_arguments(flags.FLAGS, "today", validation_size=0),
    }
    for name in RECIPES.value:
        check_choice("recipe", name, recipes)
    columns = [measure(recipes[name]) for name in RECIPES.value]
    header = "Network", "Published, on all of MNIST", *(TITLES[name] for name in RECIPES.value)
    rows = [
        [label, f"{error:g}", *(column[label] for column in columns)] for label, error in PUBLISHED.items()
    ]
    caption = (
        f"Test error in percent. Ours are on {flags.FLAGS.dataset}. Today's recipe shifts the digits for "
        "every LeNet, also in the rows without distortions."
    )
    print(f"\n{cnnlab.Grid(header, rows, caption)}")


if __name__ == "__main__":
    cli.run(main)
