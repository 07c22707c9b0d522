"""Keeps the records of runs under experiments/results/, and writes the manual's tables from them.

python experiments/record.py --add=runs/cifar10_history   # takes its records in, then rewrites the tables
python experiments/record.py                              # only rewrites the tables

A page asks for a table with `<!-- STYLE: FOLDER ... -->`, and `<!-- end -->` closes it.
"""

import dataclasses
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tables
from absl import flags

import cnnlab
from cnnlab import cli, files
from cnnlab.analysis.comparison import Row
from cnnlab.report.canvas import png
from cnnlab.report.figures import learning_curves
from cnnlab.report.tables import comparison_grid

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
RECORDS = "result.json", "record.json"
DRAWN = "depth_degradation"  # The one experiment whose curves are kept too.

ADDED = flags.DEFINE_multi_string("add", [], "The --workdir of an experiment. Its name names the records.")


def add(workdir: Path) -> None:
    names = [*RECORDS, "comparison.json", "predictions.npz", "ladder.json"]
    if workdir.name == DRAWN:
        names.append("metrics.jsonl")
    for file in workdir.rglob("*"):
        if file.name in names and "rates" not in file.relative_to(workdir).parts:
            copy = RESULTS / workdir.name / file.relative_to(workdir)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def comparison(folder: Path) -> cnnlab.Grid:
    """Without the times, since runs may have shared their machine."""
    return comparison_grid(cnnlab.load_comparison(folder), brief=True)


def headline(folder: Path) -> cnnlab.Grid:
    grid = cnnlab.load_comparison(folder).grid
    kept = "Model", "Test error %", "Year", "Depth", "Parameters", "Multiply-adds", "Epochs"
    return dataclasses.replace(grid.without(*set(grid.header).difference(kept)), caption="")


def mnist_1998(*folders: Path) -> cnnlab.Grid:
    def rows(folder: Path) -> list[Row]:
        boosted = tuple(map(files.read_json, sorted(folder.glob("boosted/*/result.json"))))
        return [*cnnlab.load_comparison(folder).rows, Row(tables.BOOSTED, boosted)]

    return tables.mnist_1998({folder.name: rows(folder) for folder in folders})


def softmax(*folders: Path) -> cnnlab.Grid:
    rows = []
    for record in (files.read_json(folder / "record.json") for folder in folders):
        end = record["measured"]["baseline"]
        figures = record["learning_rate"], record["tolerance"], end["steps"], end["loss"], end["accuracy"]
        rows.append([record["dataset"], *(f"{figure:g}" for figure in figures)])
    return cnnlab.Grid(["Data set", "Step", "Tolerance", "Steps", "Training loss", "Test accuracy"], rows)


STYLES: dict[str, Callable[..., cnnlab.Grid]] = {
    **{style.__name__: style for style in (comparison, headline, mnist_1998, softmax)},
    "degradation": lambda folder: tables.degradation(cnnlab.load_comparison(folder)),
    "ladder": lambda folder: cnnlab.load_ladder(folder).grid,
    "pretrained": lambda folder: tables.pretrained(files.read_json(folder / "record.json")),
}


def origin(record: Mapping[str, Any]) -> str:
    command, hardware = record["command"], record["hardware"]
    command = command if command.startswith("cnnlab") else f"python experiments/{command}"
    machine = hardware["processor" if hardware["backend"] == "cpu" else "device"]
    precision = f", {record['settings']['dtype']}" if "settings" in record else ""
    return f"- `{command}` ({machine}{precision}, JAX {record['versions']['jax']})\n"


def origins(folders: Iterable[Path]) -> str:
    paths = sorted(path for folder in folders for name in RECORDS for path in folder.rglob(name))
    return "".join(dict.fromkeys(origin(files.read_json(path)) for path in paths))


def filled(page: str) -> str:
    """The page with each of its tables made anew."""

    def fill(match: re.Match[str]) -> str:
        folders = [RESULTS / name for name in match["folders"].split()]
        table = STYLES[match["style"]](*folders).markdown()
        if match["style"] != "headline":
            table += f"\n{origins(folders)}"
        return f"{match[1]}\n{table}\n<!-- end -->"

    return re.sub(
        r"(<!-- (?P<style>\w+): (?P<folders>.*?) -->\n).*?<!-- end -->", fill, page, flags=re.DOTALL
    )


def main() -> None:
    for workdir in ADDED.value:
        add(Path(workdir))
    for page in PAGES:
        files.write_text(page, filled(page.read_text(encoding="utf-8")))
    figure = learning_curves(cnnlab.load_comparison(RESULTS / DRAWN))
    (ROOT / "docs" / f"{DRAWN}.png").write_bytes(png(figure))
    staircase = cnnlab.load_ladder(RESULTS / "ladder_cifar10").staircase()
    (ROOT / "docs" / "staircase.png").write_bytes(png(staircase))


if __name__ == "__main__":
    cli.run(main)
