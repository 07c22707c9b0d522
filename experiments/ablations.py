"""One idea at a time, each against a baseline that differs in nothing else.

python experiments/ablations.py                           # 4,000 digits, 6 epochs, 3 seeds
python experiments/ablations.py --dataset=mnist --epochs=20 --seeds=5 --studies=c3,sharing
"""

from absl import flags

import cnnlab
from cnnlab import Entry, cli
from cnnlab.errors import check_choice

MODERN = Entry("lenet5_modern", "LeNet")
ALEXNET = Entry("alexnet", defaults={"width": 0.25, "batch_size": 32})

# The first row of each study is its baseline.
STUDIES = {
    "layers": [
        MODERN,
        MODERN.vary(activation="tanh"),
        MODERN.vary(activation="sigmoid"),
        MODERN.vary(pooling="mean"),
        MODERN.vary(pooling="overlapping"),
        MODERN.vary(dropout=0.5),
        MODERN.vary(normalization="batch"),
    ],
    "lrn": [ALEXNET, ALEXNET.vary(normalization="none")],
    "c3": [Entry("lenet5"), Entry("lenet5").vary(full_c3=True)],
    "sharing": [Entry(f"net{number}") for number in range(1, 6)],
}
PUBLISHED = {
    "layers": "AlexNet on ImageNet: overlapping pooling lowered the top-1 error by 0.4 points.",
    "lrn": "AlexNet on ImageNet: LRN lowered the top-1 error by 1.4 points. VGG-11: it raised it by 0.1.",
    "c3": "LeNet-5 on MNIST: 0.95% with the table. The paper did not try a full C3.",
    "sharing": "Net-1 to Net-5 on 160 test digits of 1989: errors of 20.0, 13.0, 11.5, 6.0 and 1.6%.",
}

cli.define_comparison_flags(flags.FLAGS, seeds=3)
CHOSEN = flags.DEFINE_list("studies", list(STUDIES), "Which tables to make.")


def main() -> None:
    for study in CHOSEN.value:
        check_choice("study", study, STUDIES)
    labels = {study: [entry.label for entry in STUDIES[study]] for study in CHOSEN.value}
    all_labels = [label for study in labels.values() for label in study]
    tables = {}
    for study in CHOSEN.value:
        arguments = cli.comparison_arguments(flags.FLAGS, study, epochs=6)
        tables[study] = cnnlab.compare(STUDIES[study], **cli.for_rows(arguments, labels[study], all_labels))
    for study, table in tables.items():
        print(f"\n{table}\nPublished: {PUBLISHED[study]}\nSaved in {table.workdir}")


if __name__ == "__main__":
    cli.run(main)
