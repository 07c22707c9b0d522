"""The networks behind ImageNet's famous figures, and the ensembles that those figures really are.

python experiments/imagenet_winners.py                    # counts the networks; trains nothing
python experiments/imagenet_winners.py --dataset=imagenet/val   # also scores pretrained weights
"""

import dataclasses
from pathlib import Path
from typing import Any

import tables
from absl import flags

import cnnlab
from cnnlab import cli, files, models
from cnnlab.console import abbreviate
from cnnlab.records.provenance import command, environment

cli.define_data_flags(flags.FLAGS, dataset=None)
PRETRAINED = flags.DEFINE_list(
    "pretrained",
    ["timm/vgg16.tv_in1k", "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "timm/densenet121.tv_in1k"],
    "Hub ids or .safetensors files to score on --dataset, a folder with a subfolder per WordNet id.",
)
WORKDIR = flags.DEFINE_string("workdir", "runs/imagenet_winners", "The folder for the scores.")


def published() -> cnnlab.Grid:
    header = (
        "Model",
        "Year",
        "Depth",
        "Parameters",
        "Multiply-adds",
        "Top-5 %",
        "Of the ensemble",
        "One network %",
        "With",
    )
    rows = []
    for winner in models.IMAGENET_WINNERS:
        info = models.describe(winner.model)
        counts = models.count(cnnlab.create_model(winner.model), info.image_shape)
        size = str(counts.depth), f"{counts.parameters:,}", abbreviate(counts.multiply_adds)
        errors = (
            f"{winner.ensemble_top5}",
            winner.ensemble_protocol,
            f"{winner.single_top5}",
            winner.single_protocol,
        )
        rows.append([winner.model, str(info.year), *size, *errors])
    rows.append(["one person", "", "", "", "", f"{models.HUMAN_TOP5}", "1,500 images", "", ""])
    caption = (
        "Depth, parameters and multiply-adds are computed from cnnlab's models. All errors are published: "
        "the ensembles' on the test set, the single networks' on the validation set."
    )
    return cnnlab.Grid(header, rows, caption)


def measure(dataset: str) -> dict[str, Any]:
    scores = {}
    for weights in PRETRAINED.value:
        measured = cnnlab.evaluate(
            cnnlab.load_pretrained(weights),
            dataset,
            flags.FLAGS.data_dir,
            data_options=cli.data_options(flags.FLAGS),
        )
        scores[weights] = dataclasses.asdict(measured)
    return {"measured": scores, "command": command(), **environment()}


def main() -> None:
    print(published(), flush=True)
    if flags.FLAGS.dataset:
        record = measure(flags.FLAGS.dataset)
        files.write_json(Path(WORKDIR.value, "record.json").expanduser(), record)
        print(f"\n{tables.pretrained(record)}")


if __name__ == "__main__":
    cli.run(main)
