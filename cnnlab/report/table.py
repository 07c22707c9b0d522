"""The result of a comparison."""

import dataclasses
import functools
from pathlib import Path

from cnnlab import files
from cnnlab.analysis import comparison
from cnnlab.analysis.comparison import Row
from cnnlab.analysis.statistics import Difference
from cnnlab.files import Location
from cnnlab.report import notes
from cnnlab.report.comparison_page import write_comparison_report
from cnnlab.report.grid import Grid
from cnnlab.report.tables import comparison_csv, comparison_grid

OUTPUTS = ("table.csv", "table.md", "table.tex", "report.html", "figures")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows on one data set. It prints itself, in a notebook too, and saves itself.

    Attributes:
        baseline: the label of the row that the others are judged against.
        ranked: whether the rows are a sweep, and so in the order of their validation errors.
        sweep: the numeric recipe option that was swept, if there is just one.
    """

    dataset: str
    rows: tuple[Row, ...]
    baseline: str | None = None
    ranked: bool = False
    workdir: Path | None = None
    sweep: str | None = None

    def __post_init__(self) -> None:
        rows = sorted(self.rows, key=comparison.rank) if self.ranked else self.rows
        object.__setattr__(self, "rows", tuple(rows))

    def __getitem__(self, label: str) -> Row:
        return self._by_label[label]

    @functools.cached_property
    def _by_label(self) -> dict[str, Row]:
        return {row.label: row for row in self.rows}

    @functools.cached_property
    def reference(self) -> Row | None:
        """The row with whose training the notes compare: the baseline, or else the first that has a run."""
        candidates = self.rows if self.baseline is None else (self[self.baseline], *self.rows)
        return next((row for row in candidates if row.results), None)

    @functools.cached_property
    def differences(self) -> dict[str, Difference]:
        """By label, for the rows that can be held against the baseline."""
        if self.baseline is None:
            return {}
        is_winner = self.ranked and self.rows[0].label == self.baseline
        return comparison.differences(self.rows, self[self.baseline], is_winner)

    def difference(self, row: Row) -> Difference | None:
        """The row's test error minus the baseline's, in points."""
        return self.differences.get(row.label)

    def notes(self, row: Row) -> list[str]:
        """All that a reader must know before trusting the row's figures."""
        return notes.row_notes(self, row)

    @functools.cached_property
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
