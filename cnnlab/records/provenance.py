"""What a record says of the process that made it: its command, libraries and hardware."""

import contextlib
import importlib.metadata
import os
import platform
import shlex
import sys
from pathlib import Path
from typing import Any

import jax

import cnnlab

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def command() -> str:
    """The command line of this process, without the folder of its script."""
    if "ipykernel" in sys.modules:  # Nobody typed its arguments, which name a file in the home folder.
        return "notebook"
    return shlex.join([Path(sys.argv[0]).name.replace("__main__.py", "cnnlab"), *sys.argv[1:]])


def environment() -> dict[str, Any]:
    """The library versions and the hardware of this process."""
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    hardware = {
        "backend": jax.default_backend(),
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "processor": processor(),
        "cores": os.cpu_count(),
    }
    return {
        "versions": {"cnnlab": cnnlab.__version__, "python": platform.python_version(), **versions},
        "hardware": hardware,
    }


def processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t :")
    return platform.machine()
