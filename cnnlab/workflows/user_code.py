"""From "file.py:Name" or "package.module:Name" to the user's linen module."""

import importlib
import inspect
import json
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn

from cnnlab.errors import UsageError, check_choice


def user_module(model: str | nn.Module, options: Mapping[str, Any], **offered: Any) -> nn.Module:
    """The module that the user gave or named. A class or function gets those of `offered` that it takes."""
    maker = _import(model) if isinstance(model, str) else model
    is_module = isinstance(maker, nn.Module)
    if not callable(maker):
        raise UsageError(f"{model} must be a linen module, its class, or a function that returns one.")
    takes = inspect.signature(type(maker) if is_module else maker).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()):
        for option in options:
            check_choice("model option", option, [name for name in takes if name not in ("parent", "name")])
    if is_module:
        return maker.clone(**options)
    try:
        module = maker(**{**{key: value for key, value in offered.items() if key in takes}, **options})
    except TypeError as error:
        raise UsageError(f"Cannot build {model}: {error}. Pass its arguments with --model_option.") from error
    if not isinstance(module, nn.Module):
        raise UsageError(f"{model} gives a {type(module).__name__}, not a flax.linen.Module.")
    return module


def as_stored(value: Any) -> Any:
    """An option as a run's records hold it. Of a function or another object only its type's name is left."""
    return json.loads(json.dumps(value, default=lambda each: type(each).__name__))


def _import(spec: str) -> Any:
    where, _, name = spec.rpartition(":")
    if not where:
        raise UsageError(f"Name the module in the file too, as in {spec}:MyNet.")
    path = Path(where).expanduser().resolve()
    if where.endswith(".py") and not path.is_file():
        raise UsageError(f"There is no file {where!r}.")
    # As under `python file.py` or `python -m`, the file's neighbours or the current folder can be imported.
    folder = str(path.parent if where.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    known = set(sys.modules)
    try:
        module = _run_file(path) if where.endswith(".py") else importlib.import_module(where)
    except Exception as error:
        raise UsageError(f"Cannot import {where}: {type(error).__name__}: {error}") from error
    finally:
        if where.endswith(".py"):
            _forget_neighbours(path, known)
        sys.path.remove(folder)
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    if not hasattr(module, name):
        check_choice(f"name in {where}", name, own)
    return getattr(module, name)


def _forget_neighbours(path: Path, known: set[str]) -> None:
    """Or the next file, from another folder, would get this one's helpers where their names are alike."""

    def is_neighbour(name: str) -> bool:
        spec = getattr(sys.modules[name], "__spec__", None)
        places = spec and (spec.submodule_search_locations or [spec.origin])
        return any(place and Path(place).parent == path.parent for place in places or ())

    new = sys.modules.keys() - known
    neighbours = {name for name in new if "." not in name and is_neighbour(name)}
    for name in new:
        if name.partition(".")[0] in neighbours:
            del sys.modules[name]


def _run_file(path: Path) -> Any:
    module = types.ModuleType(f"cnnlab_user_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up by name.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
