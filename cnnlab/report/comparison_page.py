"""report.html of a comparison, and its figures as files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cnnlab import files
from cnnlab.report.canvas import pdf, png
from cnnlab.report.figures import CURVES, FACTS, error_against, error_against_sweep, learning_curves
from cnnlab.report.pages import render
from cnnlab.report.tables import format_interval, format_verdict

if TYPE_CHECKING:
    from cnnlab.report.table import Table


ABOUT = (
    "Year",
    "Form",
    "Width",
    "Depth",
    "Parameters",
    "Multiply-adds",
    "Recipe",
    "Epochs",
    "Batch",
    "Seeds",
    "Training s",
)
SWEEP = "error_against_sweep"
FINDINGS = {"better": "Better than", "worse": "Worse than", "within noise": "Within the noise of"}
MOST_LISTED = 12


def write_comparison_report(table: Table, folder: Path) -> None:
    """Writes report.html, and under figures/ each of its figures as PNG and PDF."""
    figures = {SWEEP: error_against_sweep(table) if table.sweep else None}
    figures |= {f"error_against_{fact}": error_against(table, fact) for fact in FACTS}
    figures |= {key: learning_curves(table, [key]) for key in CURVES}
    files.make_subfolder(folder / "figures")
    drawn = {}
    for name, figure in figures.items():
        picture, document = (folder / "figures" / f"{name}.{kind}" for kind in ("png", "pdf"))
        if figure is not None and figure.axes[0].has_data():
            drawn[name] = png(figure), figure.axes[0].get_title()
            files.write_bytes(picture, drawn[name][0])
            files.write_bytes(document, pdf(figure))
        else:  # An earlier comparison in this folder may have had something to show.
            picture.unlink(missing_ok=True)
            document.unlink(missing_ok=True)
    grid = table.grid
    page = render(
        "comparison.html",
        dataset=table.dataset,
        findings=_findings(table),
        verdicts=[format_verdict(table, row) for row in table.rows],
        intervals=[format_interval(found) if (found := table.difference(row)) else "" for row in table.rows],
        scores=grid.without("Model", "Against baseline", "Tuned", "Notes", *ABOUT).columns(),
        labels=[row.label for row in table.rows],
        tuned=grid.columns().get("Tuned"),
        notes=grid.columns().get("Notes"),
        caption=grid.caption,
        about=dataclasses.replace(grid.only("Model", *ABOUT), caption=""),
        sweep=[drawn.pop(SWEEP)] if SWEEP in drawn else [],
        errors=[chart for name, chart in drawn.items() if name not in CURVES],
        curves=[chart for name, chart in drawn.items() if name in CURVES],
        yearless=_listed([row.label for row in table.rows if row.counted and not row.fact("year")]),
        unscored=_listed([row.label for row in table.rows if not row.counted]),
    )
    files.write_text(folder / "report.html", page)


def _findings(table: Table) -> dict[str, str]:
    """The rows under each verdict."""
    labels: dict[str, list[str]] = {words: [] for words in (*FINDINGS.values(), "No verdict against")}
    for row in table.rows:
        if table.baseline not in (None, row.label):
            labels[FINDINGS.get(format_verdict(table, row), "No verdict against")].append(row.label)
    return {f"{words} {table.baseline}": _listed(rows) for words, rows in labels.items() if rows}


def _listed(labels: Sequence[str]) -> str:
    if len(labels) > MOST_LISTED:
        return f"{', '.join(labels[:MOST_LISTED])} and {len(labels) - MOST_LISTED:,} more"
    return ", ".join(labels)
