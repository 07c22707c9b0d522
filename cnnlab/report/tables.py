"""The table of a comparison."""

from typing import TYPE_CHECKING, Any

from cnnlab.analysis.comparison import Record, Row
from cnnlab.analysis.statistics import Difference, Estimate
from cnnlab.report.grid import Grid, to_csv

if TYPE_CHECKING:
    from cnnlab.report.table import Table

FEWEST_FOR_TOP5 = 20  # With fewer classes the top-5 error says little.
FEWEST_STEPS = 100
SETTINGS = "Form", "Width", "Recipe", "Epochs", "Batch", "Seeds"
DETAILS = "Year", "Depth", "Multiply-adds", "Batch", "Training s"


def comparison_grid(table: Table, brief: bool = False) -> Grid:
    """The table for people, results first. What all rows share is said once, in the caption.

    A `brief` one, for a printed page, leaves out times and most facts about the networks.
    """
    cells = [_cells(table, row) for row in table.rows]
    shared = {title: cells[0][title] for title in SETTINGS if len({row[title] for row in cells}) == 1}
    said = ", ".join(f"{title.lower()} {value}" for title, value in shared.items() if value)
    caption = _caption(table) + f" In every row: {said}." * bool(said)
    caption += " Training time leaves out compilation." * (not brief)
    grid = Grid(list(cells[0]), [list(row.values()) for row in cells], caption)
    return grid.without(*shared, *(DETAILS if brief else ()))


def comparison_csv(table: Table) -> str:
    """The table for programs: plain numbers, and empty cells for what was not measured."""
    records = [_record(table, row) for row in table.rows]
    return to_csv(list(records[0]), [list(record.values()) for record in records])


def _cells(table: Table, row: Row) -> dict[str, str]:
    seconds, difference = row.estimate("train_seconds"), table.difference(row)
    epochs = row.fact("epochs") if row.recipe.get("steps") else row.recipe.get("epochs")
    shows_top5 = (row.fact("classes") or 0) >= FEWEST_FOR_TOP5
    return {
        "Model": row.label,
        "Validation %": format_estimate(row.estimate("validation_error")) if table.ranked else "",
        "Test error %": format_estimate(row.estimate("top1_error")),
        "Top-5 %": format_estimate(row.estimate("top5_error")) if shows_top5 else "",
        "Published %": _text(row.fact("published_error"), "g"),
        "Against baseline": "baseline" if row.label == table.baseline else format_difference(difference),
        "Year": _text(row.fact("year"), "d"),
        "Form": _text(row.fact("form"), "s"),
        "Width": _text(row.fact("width"), "g"),
        "Depth": _text(row.fact("depth"), "d"),
        "Parameters": _text(row.fact("parameters"), ","),
        "Multiply-adds": abbreviate(row.fact("multiply_adds")),
        "Recipe": row.recipe.get("name", ""),
        "Epochs": _text(epochs and float(f"{epochs:.3g}"), "g"),
        "Batch": _text(row.recipe.get("batch_size"), "d"),
        "Seeds": str(len(row.counted)),
        "Training s": _text(seconds and seconds.mean, ",.1f"),
        "Notes": "; ".join(table.notes(row)),
    }


def _record(table: Table, row: Row) -> dict[str, Any]:
    facts = ("year", "form", "width", "depth", "parameters", "multiply_adds")
    record = {"model": row.label, **{key: row.fact(key) for key in facts}}
    record |= {"recipe": row.recipe.get("name"), "epochs": row.fact("epochs"), "seeds": len(row.counted)}
    for key in "validation_error", "top1_error", "top5_error":
        record[key], record[f"{key}_std"] = row.estimate(key) or (None, None)
    seconds, difference = row.estimate("train_seconds"), table.difference(row)
    record |= {"published_error": row.fact("published_error"), "train_seconds": seconds and seconds.mean}
    record["difference"], record["difference_low"], record["difference_high"], _ = difference or (None,) * 4
    record |= {
        "within_noise": difference and difference.is_within_noise,
        "notes": "; ".join(table.notes(row)),
    }
    return {key: round(value, 6) if isinstance(value, float) else value for key, value in record.items()}


def _caption(table: Table) -> str:
    rows = table.rows
    examples = max((result["test_examples"] or 0 for row in rows for result in row.results), default=0)
    sentences = [f"Top-1 error on the {examples:,} test images of {table.dataset}."]
    has_spread = any(len(row.counted) > 1 for row in rows)
    if has_spread:
        sentences.append("Mean ± standard deviation over seeds.")
    if table.baseline is not None:
        interval = ", with a paired 95% t-interval" * has_spread
        sentences.append(f"Differences from {table.baseline} are in points{interval}.")
    if table.ranked:
        sentences.append("Rows are ranked by validation error.")
    if any(row.fact("published_error") for row in rows):
        sentences.append("Published errors are the papers' own, with their recipes and budgets.")
    if any(0 < (row.fact("steps") or 0) < FEWEST_STEPS for row in rows):
        sentences.append(
            f"Runs of under {FEWEST_STEPS} steps say little: take more epochs or a smaller batch."
        )
    return " ".join(sentences)


def format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.mean:.2f} " + ("(1 seed)" if estimate.std is None else f"± {estimate.std:.2f}")


def format_difference(difference: Difference | None) -> str:
    if difference is None:
        return ""
    if difference.is_within_noise is None:
        reason = "1 seed" if difference.pairs == 1 else "the same for each seed"
        return f"{difference.mean:+.2f} ({reason}, no interval)"
    verdict = "within noise" if difference.is_within_noise else "better" if difference.mean < 0 else "worse"
    return f"{difference.mean:+.2f} ({difference.low:+.2f} to {difference.high:+.2f}), {verdict}"


def format_result(label: str, result: Record) -> str:
    """One run in one line."""
    if result["status"] == "diverged":
        return f"{label}, seed {result['seed']}: {result['message']}"
    parts = [f"test error {result['top1_error']:.2f}%" + " (at chance)" * (result["status"] == "chance")]
    if result["validation_error"] is not None:
        parts.append(f"validation error {result['validation_error']:.2f}%")
    if not result["settings"]["recipe"]["frozen_body"]:  # A head's own time is next to nothing.
        parts.append(f"{result['train_seconds']:.1f} s at {result['images_per_second']:,.0f} images/s")
    return f"{label}, seed {result['seed']}: {', '.join(parts)}"


def abbreviate(count: int | None) -> str:
    """
    >>> abbreviate(40_551_040), abbreviate(7_840)
    ('40.6M', '7.84K')
    """
    if count is None:
        return ""
    rounded = float(f"{count:.3g}")
    unit, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "K")) if rounded >= pair[0]), (1, "")
    )
    return f"{rounded / unit:g}{suffix}"


def _text(value: Any, style: str) -> str:
    return "" if value is None else format(value, style)
