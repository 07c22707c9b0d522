"""LeCun's table of 1998, by the paper's recipe and by today's: how much was the network, and how much the
training?

python experiments/mnist_1998.py                          # 4,000 digits, 3 passes
python experiments/mnist_1998.py --dataset=mnist --passes=20 --epochs=20 --seeds=3
"""

from typing import Any

import tables
from absl import flags

import cnnlab
from cnnlab import cli
from cnnlab.analysis.comparison import Row
from cnnlab.errors import check_choice
from cnnlab.plans.settings import merged

cli.define_comparison_flags(flags.FLAGS, seeds=1)
PASSES = flags.DEFINE_float(
    "passes", 3, "Passes by the paper's recipe; if given, they win over --epochs. It made 20."
)
RECIPES = flags.DEFINE_list("recipes", ["paper", "today"], "Which of the two columns to measure.")
PAPER_SEEDS = flags.DEFINE_integer("paper_seeds", 1, "Runs by the paper's recipe. --seeds is for today's.")


def measure(arguments: dict[str, Any]) -> list[Row]:
    """Every row under one recipe."""
    data = cli.load_data(arguments)
    distortions = {"distortion": 1, "shift": 0}
    squashing = {"activation": "scaled_tanh"}  # The paper's, where `mlp` by itself has the logistic sigmoid.
    entries = [
        cnnlab.Entry(name, label, defaults=squashing if "mlp" in name else {})
        for label, name in tables.MODELS_1998.items()
    ]
    entries.append(cnnlab.Entry("lenet5", tables.DISTORTED, recipe_options=distortions))
    table = cnnlab.compare(entries, data, **arguments)

    boosted = []
    arguments = cli.for_rows(arguments, [], [entry.label for entry in entries]) | {"validation_size": 0}
    for seed in range(arguments.pop("seeds")):
        folder = arguments.get("workdir") and arguments["workdir"] / "boosted" / f"seed{seed}"
        boosted.append(
            cnnlab.boost("lenet4", data, seed=seed, **arguments | distortions | {"workdir": folder})
        )
    return [*table.rows, Row(tables.BOOSTED, tuple(each.result for each in boosted))]


def main() -> None:
    paper = cli.comparison_arguments(flags.FLAGS, "paper", recipe="paper", epochs=PASSES.value)
    if PASSES.present:
        paper = merged(paper, {"epochs": PASSES.value})
    recipes = {
        "paper": paper | {"seeds": PAPER_SEEDS.value},
        "today": cli.comparison_arguments(flags.FLAGS, "today", validation_size=0),
    }
    for name in RECIPES.value:
        check_choice("recipe", name, recipes)
    print(f"\n{tables.mnist_1998({name: measure(recipes[name]) for name in RECIPES.value})}")


if __name__ == "__main__":
    cli.run(main)
