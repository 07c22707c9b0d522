"""Eight families, from softmax to DenseNet, for the same number of epochs on CIFAR.

python experiments/cifar_history.py                       # CIFAR-10, a quarter of the width, 2 epochs
python experiments/cifar_history.py --dataset=cifar100 --width=1 --epochs=50 --seeds=3
"""

from absl import flags

import cnnlab
from cnnlab import cli

cli.define_comparison_flags(flags.FLAGS, dataset="cifar10", seeds=1)
WIDTH = flags.DEFINE_float("width", 0.25, "The width of AlexNet and the networks after it.")


def main() -> None:
    early = ["softmax", "mlp", "lenet5"]
    late = ["alexnet", "vgg11_bn", "googlenet", "resnet20", "densenet40"]
    entries = [*early, *(cnnlab.Entry(name, defaults={"width": WIDTH.value}) for name in late)]
    table = cnnlab.compare(entries, baseline="lenet5", **cli.comparison_arguments(flags.FLAGS, epochs=2))
    print(f"\n{table}\nSaved in {table.workdir}")


if __name__ == "__main__":
    cli.run(main)
