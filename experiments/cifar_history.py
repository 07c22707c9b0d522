"""Eight families, from softmax to DenseNet, for the same number of epochs on CIFAR.

python experiments/cifar_history.py                       # CIFAR-10, a quarter of the width, 2 epochs
python experiments/cifar_history.py --width=1 --epochs=20 --batch_size=256 --seeds=3 --tune_rates
"""

from absl import flags

import cnnlab
from cnnlab import cli

cli.define_comparison_flags(flags.FLAGS, dataset="cifar10", seeds=1)
WIDTH = flags.DEFINE_float("width", 0.25, "The width of AlexNet and the networks after it.")
TUNE_RATES = flags.DEFINE_bool("tune_rates", False, "Gives each row its best rate on validation data.")


def main() -> None:
    early = ["softmax", "mlp", "lenet5"]
    late = ["alexnet", "vgg11_bn", "googlenet", "resnet20", "densenet40"]
    entries = [*early, *(cnnlab.Entry(name, defaults={"width": WIDTH.value}) for name in late)]
    tune = {"learning_rate": "auto"} if TUNE_RATES.value else None
    arguments = cli.comparison_arguments(flags.FLAGS, epochs=2)
    table = cnnlab.compare(entries, baseline="lenet5", tune=tune, **arguments)
    print(f"\n{table}\nSaved in {table.workdir}")


if __name__ == "__main__":
    cli.run(main)
