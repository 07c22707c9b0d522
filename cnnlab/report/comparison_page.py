"""report.html of a comparison, and its figures as files."""

from pathlib import Path
from typing import TYPE_CHECKING

from cnnlab import files
from cnnlab.report.canvas import pdf, png
from cnnlab.report.figures import CURVES, FACTS, error_against, learning_curves
from cnnlab.report.pages import render
from cnnlab.report.tables import comparison_grid

if TYPE_CHECKING:
    from cnnlab.report.table import Table


def write_comparison_report(table: Table, folder: Path) -> None:
    """Writes report.html, and under figures/ each of its figures as PNG and PDF."""
    figures = {f"error_against_{fact}": error_against(table, fact) for fact in FACTS}
    figures |= {key: learning_curves(table, [key]) for key in CURVES}
    files.make_subfolder(folder / "figures")
    drawn = {}
    for name, figure in figures.items():
        picture, document = (folder / "figures" / f"{name}.{kind}" for kind in ("png", "pdf"))
        if figure.axes[0].has_data():
            drawn[name] = png(figure), figure.axes[0].get_title()
            files.write_bytes(picture, drawn[name][0])
            files.write_bytes(document, pdf(figure))
        else:  # An earlier comparison in this folder may have had something to show.
            picture.unlink(missing_ok=True)
            document.unlink(missing_ok=True)
    page = render(
        "comparison.html",
        dataset=table.dataset,
        grid=comparison_grid(table),
        errors=[chart for name, chart in drawn.items() if name not in CURVES],
        curves=[chart for name, chart in drawn.items() if name in CURVES],
        yearless=[row.label for row in table.rows if row.counted and not row.fact("year")],
        unscored=[row.label for row in table.rows if not row.counted],
    )
    files.write_text(folder / "report.html", page)
