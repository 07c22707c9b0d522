"""The result of a comparison."""

import dataclasses
import functools
from pathlib import Path

from cnnlab import files
from cnnlab.analysis import comparison
from cnnlab.analysis.comparison import Row
from cnnlab.analysis.statistics import Difference
from cnnlab.console import counted
from cnnlab.display import Displayed
from cnnlab.files import Location
from cnnlab.report import notes
from cnnlab.report.comparison_page import write_comparison_report
from cnnlab.report.grid import Grid
from cnnlab.report.tables import comparison_csv, comparison_grid

OUTPUTS = ("table.csv", "table.md", "table.tex", "report.html", "figures")


@dataclasses.dataclass(frozen=True, repr=False)
class Table(Displayed):
    """The result of `compare`: a row for each model, judged against a baseline on one data set.

    `print` gives it as text, and a notebook shows it with its learning curves. `table[label]` is a row.

    Attributes:
        dataset: the name of the data set.
        rows: each has a `label`, the `results` and `histories` of its seeds, and `estimate()`, the mean and
            standard deviation of their test errors.
        baseline: the label of the row that the others are judged against.
        ranked: whether the rows are a sweep, and so in the order of their validation errors.
        workdir: the comparison's folder, if it has one.
        sweep: the numeric recipe option that was swept, if there is just one.

    Example:
        >>> import cnnlab
        >>> longer = cnnlab.Entry("softmax", "longer", recipe_options={"steps": 8})
        >>> shorter = cnnlab.Entry("softmax", "shorter", recipe_options={"steps": 2})
        >>> table = cnnlab.compare([shorter, longer], seeds=2, verbose=False)
        >>> table.baseline, table.difference("longer").pairs
        ('shorter', 2)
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
        if label not in self._by_label:
            raise KeyError(f"There is no row {label!r}. The rows are: {', '.join(self._by_label)}.")
        return self._by_label[label]

    @functools.cached_property
    def _by_label(self) -> dict[str, Row]:
        return {row.label: row for row in self.rows}

    @functools.cached_property
    def reference(self) -> Row | None:
        """The row that the notes compare training with: the baseline, else the first that has a run."""
        candidates = self.rows if self.baseline is None else (self[self.baseline], *self.rows)
        return next((row for row in candidates if row.results), None)

    @functools.cached_property
    def differences(self) -> dict[str, Difference]:
        """The `difference` of each row that has one, by its label."""
        if self.baseline is None:
            return {}
        is_winner = self.ranked and self.rows[0].label == self.baseline
        return comparison.differences(self.rows, self[self.baseline], is_winner)

    def difference(self, row: Row | str) -> Difference | None:
        """The row's test error minus the baseline's, in points.

        Args:
            row: one of `rows`, or its label.

        Returns:
            Its `mean`, the interval from `low` to `high`, and the `verdict`. None for the baseline, and for
            a row that shares no scored seed with it.
        """
        return self.differences.get((self[row] if isinstance(row, str) else row).label)

    def notes(self, row: Row) -> list[str]:
        """The row's failures, and each way in which its training differs from the baseline's.

        Args:
            row: one of `rows`.
        """
        return notes.row_notes(self, row)

    @functools.cached_property
    def grid(self) -> Grid:
        """The table as text cells, which give Markdown, LaTeX and HTML."""
        return comparison_grid(self)

    def __str__(self) -> str:
        return str(self.grid)

    def __repr__(self) -> str:
        return f"<Table of {counted(len(self.rows), 'row')} on {self.dataset}>"

    def save(self, folder: Location) -> None:
        """Writes table.csv, table.md, table.tex, and report.html with its figures.

        Args:
            folder: where to write them. Earlier files of those names are replaced.
        """
        folder = Path(folder).expanduser()
        files.write_text(folder / "table.csv", comparison_csv(self))
        files.write_text(folder / "table.md", self.grid.markdown())
        files.write_text(folder / "table.tex", comparison_grid(self, brief=True).latex())
        with files.writing(folder / "report.html"):
            write_comparison_report(self, folder)
