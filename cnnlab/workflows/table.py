"""A comparison's folder: the list of its rows, and the tables that are built from their records."""

import dataclasses
from pathlib import Path

from cnnlab import files
from cnnlab.analysis.comparison import Comparison, Row
from cnnlab.errors import UsageError, check_choice
from cnnlab.files import Location
from cnnlab.report.comparison_page import write_comparison_report
from cnnlab.report.grid import Grid
from cnnlab.report.tables import comparison_csv, comparison_grid
from cnnlab.training.run_folder import RunFolder, read_versioned

MANIFEST = "comparison.json"
OUTPUTS = ("table.csv", "table.md", "table.tex", "report.html")


@dataclasses.dataclass(frozen=True)
class Table(Comparison):
    """A `Comparison` that prints itself, in a notebook too, and saves itself."""

    workdir: Path | None = None

    @property
    def grid(self) -> Grid:
        return comparison_grid(self)

    def __str__(self) -> str:
        return str(self.grid)

    def _repr_html_(self) -> str:
        return self.grid._repr_html_()

    def save(self, folder: Location) -> None:
        """Writes table.csv, table.md, table.tex, and report.html with its figures."""
        folder = Path(folder).expanduser()
        files.write_text(folder / "table.csv", comparison_csv(self))
        files.write_text(folder / "table.md", self.grid.markdown())
        files.write_text(folder / "table.tex", comparison_grid(self, brief=True).latex())
        with files.writing(folder / "report.html"):
            write_comparison_report(self, folder)


def check_folder(folder: Path, fingerprint: str) -> None:
    """Refuses a folder that holds anything but a comparison on this data."""
    if (folder / MANIFEST).exists():
        if read_versioned(folder / MANIFEST)["data_fingerprint"] != fingerprint:
            raise UsageError(
                f"{folder} holds a comparison on other data: the images, labels, class names or the "
                "validation_size have changed. Use another --workdir."
            )
    elif taken := [name for name in ("config.json", *OUTPUTS) if (folder / name).exists()]:
        raise UsageError(f"{folder} holds {taken[0]} but no comparison. Use another --workdir.")


def load_comparison(workdir: Location, baseline: str | None = None) -> Table:
    """Builds a comparison's table again from the records of its runs, without training or data."""
    folder = Path(workdir).expanduser()
    if not (folder / MANIFEST).exists():
        raise UsageError(f"{folder} has no {MANIFEST}. Give the --workdir of a comparison.")
    manifest = read_versioned(folder / MANIFEST)
    rows = []
    for row in manifest["rows"]:
        runs = [RunFolder(folder / row["folder"] / f"seed{seed}") for seed in range(manifest["seeds"])]
        finished = {run: result for run in runs if (result := run.result())}
        missing = (
            f"{len(runs) - len(finished)} of {len(runs)} not finished" if len(finished) < len(runs) else None
        )
        histories = tuple(run.history() for run in finished)
        rows.append(Row(row["label"], tuple(finished.values()), histories, row["failure"] or missing))
    if baseline is not None:
        check_choice("baseline", baseline, [row.label for row in rows])
    return Table(
        manifest["dataset"], tuple(rows), baseline or manifest["baseline"], manifest["ranked"], folder
    )
