"""What a comparison's table says of all its rows."""

from typing import TYPE_CHECKING

from cnnlab.report import notes

if TYPE_CHECKING:
    from cnnlab.report.table import Table


def caption(table: Table) -> list[str]:
    rows = table.rows
    examples = max((row.fact("test_examples") or 0 for row in rows), default=0)
    sentences = [f"Top-1 error on the {examples:,} test images of {table.dataset}."]
    if left_out := max((row.fact("left_out") or 0 for row in rows), default=0):
        sentences.append(f"Left out, as copies of training images: {left_out:,}.")
    if any(len(row.counted) > 1 for row in rows):
        sentences.append("Mean ± standard deviation over seeds.")
    sentences += _intervals(table)
    if table.ranked:
        sentences.append("Rows are ranked by validation error.")
    if any(row.tuned for row in rows):
        sentences.append(f"Tuned values were chosen on validation data{short_trials(table)}.")
    if any(row.fact("prior_corrected") for row in rows):
        sentences.append(
            "Predictions are corrected for the prior: the classes' shares in training are divided out."
        )
    if (reference := table.reference) and (values := notes.reference_values(reference, rows)):
        sentences.append(f"Training is compared with that of {reference.label}: {', '.join(values)}.")
    if any(row.published for row in rows):
        sentences.append("Published errors come from their sources' own recipes and budgets.")
    if any(map(notes.is_short, rows)):
        sentences.append(
            f"Runs of under {notes.FEWEST_STEPS} steps say little: take more epochs or a smaller batch."
        )
    return sentences


def short_trials(table: Table) -> str:
    """The clause that says how short the trials of a search were. Trials of full length need none."""
    choices = [choice for row in table.rows for choice in row.tuned.values()]
    share = min((choice.get("trial_share", 1) for choice in choices), default=1)
    return f", in trials as short as {share:.0%} of a run" if share < 1 else ""


def _intervals(table: Table) -> list[str]:
    count = len(table.differences)
    if not count:
        return []
    if count == 1:
        return [
            f"The difference from {table.baseline} is in points, and negative for fewer errors. "
            f"Its paired 95% interval covers {notes.usual_coverage(table)}."
        ]
    return [
        f"Differences from {table.baseline} are in points, and negative for fewer errors. Their paired "
        f"intervals are widened so that {'both' if count == 2 else f'all {count:,}'} hold together at 95%. "
        f"An interval covers {notes.usual_coverage(table)}."
    ]
