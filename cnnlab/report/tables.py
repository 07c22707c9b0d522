"""The table of a comparison."""

import math
from typing import TYPE_CHECKING, Any

from cnnlab.analysis.comparison import Record, Row
from cnnlab.analysis.conditions import is_at_edge
from cnnlab.analysis.statistics import Difference, Estimate
from cnnlab.console import abbreviate
from cnnlab.report import notes
from cnnlab.report.caption import caption
from cnnlab.report.grid import Grid, to_csv

if TYPE_CHECKING:
    from cnnlab.report.table import Table

FEWEST_FOR_TOP5 = 20  # With fewer classes the top-5 error says little.
SETTINGS = "Form", "Width", "Recipe", "Epochs", "Batch", "Seeds"
DETAILS = "Calibration", "Year", "Depth", "Multiply-adds", "Batch", "Training s"


def comparison_grid(table: Table, brief: bool = False) -> Grid:
    """The table for people, results first. What all rows share is said once, in the caption.

    A `brief` one, for a printed page, leaves out times and most facts about the networks.
    """
    usual = notes.usual_coverage(table)
    is_uneven = any(has_uneven_classes(result) for row in table.rows for result in row.counted)
    cells = [_cells(table, row, is_uneven) | {"Notes": _notes(table, row, usual)} for row in table.rows]
    shared = {title: cells[0][title] for title in SETTINGS if len({row[title] for row in cells}) == 1}
    sentences = caption(table)
    if is_uneven:
        sentences.append("The test classes are uneven; the balanced error weighs them equally.")
    if not brief and any(row["Calibration"] for row in cells):
        sentences.append("Calibration is the gap between confidence and accuracy, in points.")
    if said := ", ".join(f"{title.lower()} {value}" for title, value in shared.items() if value):
        sentences.append(f"In every row: {said}.")
    if not brief:
        sentences.append("Training time leaves out compilation.")
    grid = Grid(list(cells[0]), [list(row.values()) for row in cells], " ".join(sentences), notes="Notes")
    return grid.without(*shared, *(DETAILS if brief else ()))


def comparison_csv(table: Table) -> str:
    """The table for programs: plain numbers, and empty cells for what was not measured."""
    records = [_record(table, row) for row in table.rows]
    return to_csv(list(records[0]), [list(record.values()) for record in records])


def _cells(table: Table, row: Row, is_uneven: bool) -> dict[str, str]:
    seconds, calibration = row.estimate("train_seconds"), row.estimate("calibration_error")
    is_in_epochs = row.recipe.get("epochs") and not row.recipe.get("steps")
    epochs = row.recipe["epochs"] if is_in_epochs else row.fact("epochs")
    shows_top5 = (row.fact("classes") or 0) >= FEWEST_FOR_TOP5
    return {
        "Model": row.label,
        "Against baseline": _against_baseline(table, row),
        "Validation %": format_estimate(row.estimate("validation_error")) if table.ranked else "",
        "Test error %": format_estimate(row.estimate("top1_error")),
        "Balanced %": format_estimate(row.estimate("balanced_error")) if is_uneven else "",
        "Top-5 %": format_estimate(row.estimate("top5_error")) if shows_top5 else "",
        "Calibration": _text(calibration and calibration.mean, ".1f"),
        "Published %": _text(row.fact("published_error"), "g"),
        "Tuned": _tuned(row),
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
    }


def _against_baseline(table: Table, row: Row) -> str:
    if row.label == table.baseline:
        return "baseline"
    difference = table.difference(row)
    return f"{format_interval(difference)}, {format_verdict(table, row)}" if difference else ""


def _tuned(row: Row) -> str:
    return ", ".join(
        notes.assignment(key, choice["value"]) + (" (edge)" if is_at_edge(choice) else "")
        for key, choice in row.tuned.items()
    )


def _notes(table: Table, row: Row, usual: str) -> str:
    """Without what the label, the caption or another column says."""
    in_label = [word.partition("=")[0] for word in row.label.split() if "=" in word]
    said = notes.row_notes(table, row, [*in_label, *row.tuned], usual)
    if row.published:
        _, source, protocol = row.published
        said.append(f"published: {source}, {protocol}")
    return "; ".join(said)


def has_uneven_classes(result: Record) -> bool:
    balanced = result.get("balanced_error")
    return balanced is not None and not math.isclose(balanced, result["top1_error"], abs_tol=1e-6)


def _record(table: Table, row: Row) -> dict[str, Any]:
    facts = ("year", "form", "width", "depth", "parameters", "multiply_adds")
    record = {"model": row.label, **{key: row.fact(key) for key in facts}}
    record |= {"recipe": row.recipe.get("name"), "epochs": row.fact("epochs"), "seeds": len(row.counted)}
    for key in "validation_error", "top1_error", "top5_error":
        record[key], record[f"{key}_std"] = row.estimate(key) or (None, None)
    seconds, difference = row.estimate("train_seconds"), table.difference(row)
    record |= {"published_error": row.fact("published_error"), "train_seconds": seconds and seconds.mean}
    record |= {
        "difference": difference and difference.mean,
        "difference_low": difference and difference.low,
        "difference_high": difference and difference.high,
        "within_noise": difference and difference.is_within_noise,
        "notes": "; ".join(table.notes(row)),
        "verdict": difference and difference.verdict,
        "interval_covers": difference and notes.coverage(difference),
    }
    for key in "balanced_error", "calibration_error":
        record[key], record[f"{key}_std"] = row.estimate(key) or (None, None)
    _, record["published_source"], record["published_protocol"] = row.published or (None, None, None)
    record |= {"tuned": _tuned(row), **{key: row.fact(key) for key in ("prior_corrected", "train_examples")}}
    return {key: round(value, 6) if isinstance(value, float) else value for key, value in record.items()}


def format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.mean:.2f} " + ("(1 seed)" if estimate.std is None else f"± {estimate.std:.2f}")


def format_interval(difference: Difference) -> str:
    """With two decimals, or as many more as keep an end of the interval from looking like zero."""
    ends = [abs(end) for end in (difference.low, difference.high) if end]
    decimals = next((count for count in range(2, 6) if all(round(end, count) for end in ends)), 6)
    mean, low, high = (
        f"{value:+.{decimals}f}" for value in (difference.mean, difference.low, difference.high)
    )
    return f"{mean} ({low} to {high})"


def format_verdict(table: Table, row: Row) -> str:
    """A row's verdict, or why it has none. Empty if the table has no baseline."""
    if table.baseline is None:
        return ""
    if row.label == table.baseline:
        return "baseline"
    difference = table.difference(row)
    if difference is None:
        return "no verdict"
    if difference.verdict:
        return difference.verdict
    if row.having("diverged") or table[table.baseline].having("diverged"):
        return "no verdict (seeds diverged)"
    return "no verdict (1 seed)" if difference.pairs == 1 else "no verdict (older runs)"


def format_result(label: str, result: Record) -> str:
    """One run in one line."""
    if result["status"] == "diverged":
        return f"{label}, seed {result['seed']}: {result['message']}"
    parts = [f"test error {result['top1_error']:.2f}%"]
    if result["status"] == "chance":
        parts[0] += " (at chance)"
    if (one_view := result.get("one_view_error")) is not None:
        parts.append(f"{one_view:.2f}% with one test view")
    if has_uneven_classes(result):
        parts.append(f"balanced error {result['balanced_error']:.2f}%")
    if result.get("prior_corrected"):
        parts.append("corrected for the prior")
    if left_out := result.get("left_out"):
        parts.append(f"{left_out:,} left out as copies of training images")
    if result["validation_error"] is not None:
        parts.append(f"validation error {result['validation_error']:.2f}%")
    if not result["settings"]["recipe"]["frozen_body"]:  # A head's own time is next to nothing.
        parts.append(f"{result['train_seconds']:.1f} s at {result['images_per_second']:,.0f} images/s")
    return f"{label}, seed {result['seed']}: {', '.join(parts)}"


def _text(value: Any, style: str) -> str:
    return "" if value is None else format(value, style)
