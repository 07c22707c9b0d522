"""`cnnlab.load_comparison`: a table from the records of its runs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cnnlab.analysis.comparison import Row
from cnnlab.errors import check_choice
from cnnlab.files import Location
from cnnlab.records import RunFolder, Store
from cnnlab.records.comparison_folder import read_manifest
from cnnlab.report.table import Table


def load_comparison(workdir: Location, baseline: str | None = None) -> Table:
    """Builds a comparison's table again from the records of its runs, without training or data.

    Args:
        workdir: the comparison's folder.
        baseline: the label of another row to judge the others against.

    Example:
        >>> import cnnlab
        >>> table = cnnlab.compare(["softmax"], steps=5, seeds=1, workdir="runs/first", verbose=False)
        >>> [row.label for row in cnnlab.load_comparison("runs/first").rows]
        ['softmax']
    """
    folder = Path(workdir).expanduser()
    manifest = read_manifest(folder)
    rows = []
    for listed in manifest["rows"]:
        if listed["folder"] is None:
            rows.append(Row(listed["label"], (), failure=listed["failure"] or "not finished"))
            continue
        runs = [RunFolder(folder / listed["folder"] / f"seed{seed}") for seed in range(manifest["seeds"])]
        row = read_row(listed["label"], runs, listed["failure"])
        rows.append(dataclasses.replace(row, tuned=listed.get("tuned", {})))
    if baseline is not None:
        check_choice("baseline", baseline, [row.label for row in rows])
    baseline = baseline or manifest["baseline"]
    return Table(
        manifest["dataset"], tuple(rows), baseline, manifest["ranked"], folder, manifest.get("sweep")
    )


def read_row(label: str, stores: Sequence[Store], failure: str | None) -> Row:
    """The row of the runs that have ended."""
    ended = {store: result for store in stores if (result := store.result())}
    if not failure and len(ended) < len(stores):
        failure = f"{len(stores) - len(ended)} of {len(stores)} not finished"
    histories, mistakes = (store.history() for store in ended), (store.mistakes() for store in ended)
    return Row(label, tuple(ended.values()), tuple(histories), failure, tuple(mistakes))
