"""Eight families, from softmax to DenseNet, on one budget on CIFAR.

python experiments/cifar_history.py                       # CIFAR-10, a quarter of the width, 2 epochs
python experiments/cifar_history.py --width=1 --compute=5e13 --tune_rates=quick --seeds=3
"""

from absl import flags

import cnnlab
from cnnlab import cli

EARLY = "softmax", "mlp", "lenet5"
LATE = "alexnet", "vgg11_bn", "googlenet", "resnet20", "densenet40"
EARLY_EPOCHS = 20  # The later networks' multiply-adds would buy the early ones thousands.
AUGMENTATION = {"shift": 2, "padding": "mirror", "alternate_flips": True}  # One for all later networks.

cli.define_comparison_flags(flags.FLAGS, dataset="cifar10", seeds=1)
WIDTH = flags.DEFINE_float("width", 0.25, "The width of AlexNet and the networks after it.")
COMPUTE = flags.DEFINE_float(
    "compute",
    None,
    f"Gives those networks equal multiply-adds, not equal epochs, and the others {EARLY_EPOCHS} epochs.",
)
TUNE_RATES = flags.DEFINE_enum("tune_rates", None, ["auto", "quick"], "The search for each row's rate.")
flags.mark_flags_as_mutual_exclusive(["compute", "epochs", "steps"])


def main() -> None:
    early = {"epochs": 2 if COMPUTE.value is None else EARLY_EPOCHS}
    late = {"epochs": 2} if COMPUTE.value is None else {"compute": COMPUTE.value}
    entries = [cnnlab.Entry(name, defaults=early) for name in EARLY]
    entries += [cnnlab.Entry(name, defaults={"width": WIDTH.value, **late, **AUGMENTATION}) for name in LATE]
    tune = TUNE_RATES.value and {"learning_rate": TUNE_RATES.value}
    table = cnnlab.compare(entries, baseline="lenet5", tune=tune, **cli.comparison_arguments(flags.FLAGS))
    print(f"\n{table}\nSaved in {table.workdir}")


if __name__ == "__main__":
    cli.run(main)
