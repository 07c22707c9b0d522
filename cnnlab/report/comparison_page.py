"""report.html of a comparison, and its figures as files."""

from pathlib import Path

from cnnlab import files
from cnnlab.analysis.comparison import Comparison
from cnnlab.report.canvas import png
from cnnlab.report.figures import CURVES, FACTS, error_against, learning_curves
from cnnlab.report.pages import render
from cnnlab.report.tables import comparison_grid


def write_comparison_report(comparison: Comparison, folder: Path) -> None:
    """Writes report.html, and under figures/ each of its figures as PNG and PDF."""
    figures = {f"error_against_{fact}": error_against(comparison, fact) for fact in FACTS}
    figures |= {key: learning_curves(comparison, [key]) for key in CURVES}
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    drawn = {}
    for name, figure in figures.items():
        picture, document = (folder / "figures" / f"{name}.{kind}" for kind in ("png", "pdf"))
        if figure.axes[0].has_data():
            drawn[name] = png(figure), figure.axes[0].get_title()
            picture.write_bytes(drawn[name][0])
            figure.savefig(document, metadata={"CreationDate": None})
        else:  # An earlier comparison in this folder may have had something to show.
            picture.unlink(missing_ok=True)
            document.unlink(missing_ok=True)
    page = render(
        "comparison.html",
        dataset=comparison.dataset,
        grid=comparison_grid(comparison),
        errors=[chart for name, chart in drawn.items() if name not in CURVES],
        curves=[chart for name, chart in drawn.items() if name in CURVES],
        yearless=[row.label for row in comparison.rows if row.counted and not row.fact("year")],
        unscored=[row.label for row in comparison.rows if not row.counted],
    )
    files.write_text(folder / "report.html", page)
