"""Where a comparison and its runs are kept."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from cnnlab import files
from cnnlab.console import note
from cnnlab.data import Dataset
from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.plans import fingerprints
from cnnlab.plans.matching import check_folder, holds, numbered
from cnnlab.plans.plan import Plan
from cnnlab.records import RunFolder
from cnnlab.records.comparison_folder import (
    MANIFEST,
    check_comparison_folder,
    copy_run,
    keep_choices,
    keep_earlier_table,
    read_manifest,
    write_manifest,
)

RATES = "rates"


def subfolder_names(labels: list[str]) -> dict[str, str]:
    """A folder name for each label, distinct on file systems that ignore case too."""
    names: dict[str, str] = {}
    taken = {"figures", RATES, *files.RESERVED_NAMES}
    for label in labels:
        name = files.safe_name(label)
        if name != label.replace(" ", "_") or name.lower() in taken or name.startswith("earlier"):
            name = files.safe_name(label, fingerprints.of_settings(label)[:8])
        names[label] = name
        taken.add(name.lower())
    return names


def open_comparison_folder(
    workdir: Location | None,
    runs_dir: Location | None,
    plans: Mapping[str, Plan],
    manifest: dict[str, Any],
    dataset: Dataset,
    outputs: Collection[str],
    held: contextlib.ExitStack,
) -> Path | None:
    """Finds and checks the folder, and holds it. `outputs` are the files of a table that may be in it."""
    seeds = manifest["seeds"]
    if workdir is not None:
        folder = Path(workdir).expanduser()
        check_comparison(folder, plans, seeds, dataset)
    elif runs_dir is not None:
        folder = find_comparison_folder(Path(runs_dir).expanduser(), plans, seeds, dataset)
    else:
        return None
    held.enter_context(files.exclusive(folder))
    if earlier := keep_earlier_table(folder, manifest, outputs):
        note(f"The folder's last table has moved to {earlier}.")
    keep_choices(folder, manifest)
    write_manifest(folder, manifest)
    if workdir is None:
        adopt_runs(folder, plans, seeds, dataset)
    return folder


def folder_for_rates(
    workdir: Location | None, runs_dir: Location | None, plans: Mapping[str, Plan], dataset: Dataset
) -> Path | None:
    """Where the runs of a search for learning rates are kept. Refuses a folder that no rate could suit."""
    if workdir is None:
        return None if runs_dir is None else Path(runs_dir, RATES).expanduser()
    folder = Path(workdir).expanduser()
    files.refuse_links(folder, RATES)
    at_stored_rates = {}
    for plan, _, path in _runs(folder, plans, seeds=1):
        run = RunFolder(path)
        rate = run.exists() and run.config()["settings"]["recipe"]["learning_rate"]
        at_stored_rates[path.parent.name] = plan.at_rate(rate) if rate else plan
    check_comparison(folder, at_stored_rates, 1, dataset)
    return folder / RATES


def check_comparison(folder: Path, plans: Mapping[str, Plan], seeds: int, dataset: Dataset) -> None:
    """Refuses the folder now if any run in it would be refused later. `plans` are by their folders' names."""
    check_comparison_folder(folder, dataset.fingerprint())
    for plan, seed, path in _runs(folder, plans, seeds):
        files.refuse_links(folder, path.parent.name, f"{path.parent.name}/{path.name}")
        check_folder(plan, seed, RunFolder(path))


def find_comparison_folder(runs_dir: Path, plans: Mapping[str, Plan], seeds: int, dataset: Dataset) -> Path:
    """A folder named from the rows and their settings; if their code has changed, the next of that name."""
    rows = [(name, plan.digest(with_code=False)) for name, plan in plans.items()]
    name = files.safe_name("compare", dataset.name, fingerprints.of_settings(rows)[:8])
    for folder in numbered(runs_dir / name):
        with contextlib.suppress(UsageError):
            check_comparison(folder, plans, seeds, dataset)
            break
    return folder


def adopt_runs(folder: Path, plans: Mapping[str, Plan], seeds: int, dataset: Dataset) -> None:
    """Copies in the runs that neighbouring comparisons have made already, so that each folder stays whole."""
    wanted = [(plan, seed, path) for plan, seed, path in _runs(folder, plans, seeds) if not path.exists()]
    offered = _neighbouring_runs(folder, dataset) if wanted else {}
    for plan, seed, path in wanted:
        for run in offered.get((plan.name, seed), ()):
            with contextlib.suppress(UsageError):  # Another process is working in it.
                if holds(plan, seed, run):
                    copy_run(run.path, path)
                    break


def _neighbouring_runs(folder: Path, dataset: Dataset) -> dict[tuple[str, int], list[RunFolder]]:
    """The runs on this data by model and seed, the finished ones first."""
    runs: dict[tuple[str, int], list[RunFolder]] = {}
    for manifest in sorted(folder.parent.glob(f"compare-*/{MANIFEST}")):
        with contextlib.suppress(UsageError):  # A damaged folder has nothing to offer.
            if read_manifest(manifest.parent)["data_fingerprint"] == dataset.fingerprint():
                for config in manifest.parent.glob("*/seed*/config.json"):
                    run = RunFolder(config.parent)
                    settings = run.config()["settings"]
                    known = runs.setdefault((settings["model"], settings["seed"]), [])
                    known.insert(0 if run.result() else len(known), run)
    return runs


def _runs(folder: Path, plans: Mapping[str, Plan], seeds: int) -> Iterator[tuple[Plan, int, Path]]:
    for name, plan in plans.items():
        for seed in range(seeds):
            yield plan, seed, folder / name / f"seed{seed}"
