"""Whether a folder holds the run of a plan, and which folder a run gets if the user names none."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cnnlab import files
from cnnlab.data import Preprocessing
from cnnlab.errors import UsageError
from cnnlab.plans import fingerprints, format1
from cnnlab.plans.plan import Plan
from cnnlab.records import RunFolder

_FINGERPRINTS = {
    "data_fingerprint": "the data has changed (its images, labels or class names)",
    "pretrained_fingerprint": "the pretrained weights have changed",
}


def differences(plan: Plan, seed: int, folder: RunFolder) -> list[str]:
    """In words, what keeps a run from being this plan's. The code is looked at only if all else is equal."""
    config = folder.config()
    old: dict[str, Any] = config["settings"]
    new: dict[str, Any] = {**plan.settings, "seed": seed}
    found = [words for key, words in _FINGERPRINTS.items() if old.get(key) != new[key]]
    is_rebuilt = config["format_version"] > 1 or config["architecture"] is not None
    if is_rebuilt:  # Format 1 knew the user's model by its code alone.
        found += _changes(old, new, ("model", "dtype")) + _changes(old["options"], new["options"])
    # The preprocessing and the options stand for the size and the initialisation.
    acting = [key for key in new["recipe"] if key not in (*plan.idle, "image_size", "init")]
    renamed = _changes({"recipe": old["recipe"]["name"]}, {"recipe": new["recipe"]["name"]})
    found += _changes(old, new, ("seed",)) + (renamed or _changes(old["recipe"], new["recipe"], acting))
    if found:
        return found
    preprocessing = Preprocessing(**config["preprocessing"])
    if preprocessing.pixel_range is None and plan.preprocessing.pixel_range == "auto":
        preprocessing = dataclasses.replace(preprocessing, pixel_range="auto")  # Alike on 8-bit images.
    found += _changes(vars(preprocessing), vars(plan.preprocessing))
    if bool(config["prior"]) != bool(plan.prior):
        found.append(f"it was {'' if config['prior'] else 'not '}corrected for uneven classes")
    found += [
        f"its {part} was {'' if part in old['code'] else 'not '}your own code"
        for part in sorted(plan.own ^ old["code"].keys())
        if part != "model"
    ]
    if found:
        return found
    if config["fingerprints"] is None:
        return format1.differences(plan, seed, folder)
    changed = fingerprints.changed_parts(config["fingerprints"], plan.probes)
    return [f"{'your' if part in plan.own else 'the'} {part} has changed" for part in changed]


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], keys: Any = None) -> list[str]:
    """
    >>> _changes({"epochs": 5, "shift": 2}, {"epochs": 6, "shift": 2, "width": 0.5})
    ['epochs was 5 and is now 6', 'width was not set and is now 0.5']
    """

    def show(value: Any) -> str:
        return "not set" if value is None else repr(value)

    changed = [key for key in keys or {**old, **new} if old.get(key) != new.get(key)]
    return [f"{key} was {show(old.get(key))} and is now {show(new.get(key))}" for key in changed]


def check_folder(plan: Plan, seed: int, folder: RunFolder) -> None:
    """Refuses a folder that holds anything but this run."""
    if not folder.exists():
        files.refuse_others(folder.path, "run's config.json")
    elif found := differences(plan, seed, folder):
        advice = "Use another --workdir, or the settings that made it."
        if folder.config()["architecture"] is not None:
            advice += f" `cnnlab train --workdir={folder.path}` takes those from the folder."
        elif not folder.result():
            advice += " With --model and --workdir alone, those are taken from the folder."
        raise UsageError(f"{folder.path} holds a different run: {'; '.join(found)}. {advice}")


def holds(plan: Plan, seed: int, folder: RunFolder) -> bool:
    """Whether a folder that cnnlab came upon is this run. One that cannot be read is not."""
    try:
        return folder.exists() and not differences(plan, seed, folder)
    except UsageError:
        return False


def find_run_folder(plan: Plan, seed: int, runs_dir: Path) -> Path:
    """The folder under `runs_dir` that holds this run, or else a free one that is named from the settings."""
    stem = files.safe_name(plan.label, plan.dataset.name)
    for path in sorted(runs_dir.glob(f"{stem}-*")):
        if holds(plan, seed, RunFolder(path)):
            return path
    name = f"{stem}-{fingerprints.of_settings([plan.digest(with_code=False), seed])[:8]}"
    return next(path for path in numbered(runs_dir / name) if not RunFolder(path).exists())


def numbered(path: Path) -> Iterator[Path]:
    """The path, and then its name with -2, -3 and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.name}-{number}")
