"""From "file.py:Name" or "package.module:Name" to the user's linen module."""

import importlib
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from cnnlab.errors import UsageError, check_choice


def import_model(spec: str) -> Any:
    """The module, class or function that "file.py:Name" or "package.module:Name" names."""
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
        if any(
            Path(frame.filename).full_match("**/flax/nnx/**")
            for frame in traceback.extract_tb(error.__traceback__)
        ):
            raise UsageError(f"{where} uses flax.nnx, and cnnlab takes flax.linen modules.") from error
        raise UsageError(f"Cannot import {where}: {type(error).__name__}: {error}") from error
    finally:
        if where.endswith(".py"):
            _forget_neighbours(path, known)
        sys.path.remove(folder)
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    if not hasattr(module, name):
        check_choice(f"name in {where}", name, own)
    if not callable(getattr(module, name)):
        raise UsageError(f"{spec} must be a linen module, its class, or a function that returns one.")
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
