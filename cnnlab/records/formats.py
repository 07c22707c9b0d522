"""Reads cnnlab's JSON records of any released format, as today's format has them."""

from pathlib import Path
from typing import Any

from cnnlab import files, models
from cnnlab.errors import UsageError

FORMAT_VERSION = 2

_NONE = type(None)
_SETTINGS = {
    "model": str,
    "options": dict,
    "recipe": dict,
    "dtype": str,
    "data_fingerprint": str,
    "code": dict,
    "seed": int,
}
# What every format's record must hold: a type, or for an object or a list of objects, what that must hold.
_KEYS: dict[str, dict[str, Any]] = {
    "config.json": {
        "settings": _SETTINGS,
        "dataset": str,
        "architecture": (dict, _NONE),
        "preprocessing": {"height": int, "width": int},
        "class_names": list,
    },
    "result.json": {"status": str, "model": str, "seed": int, "steps": int, "settings": _SETTINGS},
    "ladder.json": {"rungs": [{"name": str, "year": int, "paper": str}]},
    "comparison.json": {
        "dataset": str,
        "data_fingerprint": str,
        "seeds": int,
        "baseline": (str, _NONE),
        "ranked": bool,
        "rows": [{"label": str, "folder": (str, _NONE), "failure": (str, _NONE)}],
    },
}
_KEYS_SINCE_2 = {
    "origin": {"arguments": dict, "data_options": dict},
    "prior": (list, _NONE),
    "fingerprints": (dict, _NONE),
}
# The recipe options that a record may lack, with the values that stand for how it was trained.
_LATER_OPTIONS = {
    **dict.fromkeys(("compute", "train_size")),
    **dict.fromkeys(("jitter", "cutout", "mixup", "cutmix"), 0),
    **{"decay": "kernels", "padding": "black", "alternate_flips": False},
}


def write_record(path: Path, record: dict[str, Any]) -> None:
    files.write_json(path, record | {"format_version": FORMAT_VERSION})


def read_record(path: Path) -> dict[str, Any]:
    """Any of the files named in `_KEYS`. Its `format_version` stays that of the file."""
    record = files.read_json(path)
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UsageError(f"{path} was not written by cnnlab. Use another folder.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this cnnlab reads up to {FORMAT_VERSION}. Upgrade it."
        )
    _check_keys(record, _KEYS[path.name], path)
    if "settings" in record:
        for option, value in _LATER_OPTIONS.items():
            record["settings"]["recipe"].setdefault(option, value)
    if version == 1 and "settings" in record:
        _upgrade_settings(record["settings"])
    if version == 1 and path.name == "config.json":
        _upgrade_config(record)
    if path.name == "config.json":
        _check_keys(record, _KEYS_SINCE_2, path)
    return record


def _check_keys(record: Any, wanted: dict[str, Any], path: Path) -> None:
    for key, kind in wanted.items():
        plain_kind = type(kind) if isinstance(kind, dict | list) else kind
        if not isinstance(record, dict) or key not in record or not isinstance(record[key], plain_kind):
            raise UsageError(f"{path} is damaged: {key!r} is missing or of the wrong kind. Restore the file.")
        if isinstance(kind, dict):
            _check_keys(record[key], kind, path)
        elif isinstance(kind, list):
            for item in record[key]:
                _check_keys(item, kind[0], path)


def _upgrade_settings(settings: dict[str, Any]) -> None:
    """Format 1 recorded the recipe as it was asked for. Format 2 records what ran."""
    recipe, own = settings["recipe"], settings["code"]
    if recipe.get("steps"):
        recipe["epochs"] = None
    for part in "optimizer", "loss":
        if part in own:
            recipe[part] = "own"
    if "augment" in own:  # It took the place of the recipe's changes.
        recipe |= {"shift": 0, "flip": False, "distortion": 0.0, "color": 0.0}


def _upgrade_config(config: dict[str, Any]) -> None:
    settings = config["settings"]
    is_pretrained = bool(settings.get("pretrained_fingerprint"))
    config |= {"prior": None, "fingerprints": None}
    config["origin"] = {
        "pretrained": settings["model"] if is_pretrained else None,
        "arguments": settings["options"],
        "data": config["dataset"],
        "data_options": {},
    }
    if config["architecture"]:  # Its options were those that were typed, with any defaults among them.
        network = models.create_model(**config["architecture"])
        info = models.identify(network)
        settings["options"] = files.as_stored(models.changed_options(network))
        if info and not is_pretrained:
            settings["model"] = info.name
