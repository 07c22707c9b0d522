"""The rules that hold for the package as a whole."""

import ast
import subprocess
import sys
from pathlib import Path

import cnnlab

ROOT = Path(cnnlab.__file__).parent
# A part may import only from the levels before its own.
LEVELS = [
    "errors display panel",
    "files ops",
    "devices layers",
    "console",
    "models data",
    "inference records",
    "training",
    "plans",
    "analysis",
    "report",
    "workflows",
    "cli",
]
LEVEL = {part: number for number, parts in enumerate(LEVELS) for part in parts.split()}

IMPORT_EVERYTHING = """
import importlib, os, pkgutil, socket, sys
from absl import flags
flags.DEFINE_integer("seed", 0, "The user's own flag.")
import cnnlab.cli.main
assert "jax" not in sys.modules, "--help would be slow"

import flax.linen, jax, optax
from jax._src import xla_bridge
before = set(flags.FLAGS), dict(os.environ), dict(jax.config.values)
socket.socket.connect = socket.socket.bind = None
for module in pkgutil.walk_packages(cnnlab.__path__, "cnnlab."):
    importlib.import_module(module.name)
for name in cnnlab.__all__:
    getattr(cnnlab, name)
assert before == (set(flags.FLAGS), dict(os.environ), dict(jax.config.values))
assert not xla_bridge.backends_are_initialized()
assert not {"tensorflow_datasets", "tensorflow", "grain", "matplotlib", "orbax"} & set(sys.modules)
for _ in range(2):
    cnnlab.cli.main.main(["recipe", "--model=mlp"])
assert not flags.FLAGS.is_parsed()
"""


def test_imports_point_one_way():
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if part in LEVEL and isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "cnnlab":
                for other in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert other == part or LEVEL[other] < LEVEL[part], f"{path} imports {other}"


def test_importing_changes_nothing_and_commands_define_no_global_flag():
    done = subprocess.run(
        [sys.executable, "-c", IMPORT_EVERYTHING], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def test_mypy_sees_the_public_calls_in_a_users_file(tmp_path):
    assert (ROOT / "py.typed").exists()
    (tmp_path / "mine.py").write_text(
        'import cnnlab\n\ncnnlab.trian("mlp")\ncnnlab.train("mlp", seed="one")\n'
    )
    (tmp_path / "mypy.ini").write_text(  # The other libraries take long to read, and have no part in this.
        f"[mypy]\nmypy_path = {ROOT.parent}\nno_site_packages = True\nfollow_imports = silent\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "mine.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert 'mine.py:3: error: Module has no attribute "trian"' in done.stdout
    assert 'mine.py:4: error: Argument "seed"' in done.stdout
