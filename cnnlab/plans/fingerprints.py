"""Tells whether settings, weights or code are still the same.

Code is judged through its `probes`. Under the same libraries their traces must be equal, so no edit is too
small to notice. Another version of JAX, Flax, optax or cnnlab traces the same code differently, and there
the numbers that the probes compute decide.
"""

import functools
import hashlib
import importlib.metadata
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnlab import ops
from cnnlab.plans.probes import Probe, distance

# The part of a plan for which each probe stands.
PARTS = {
    **dict.fromkeys(("evaluation", "start", "training"), "model"),
    **{part: part for part in ("optimizer", "loss", "augment")},
}


def of_settings(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def of_arrays(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


def of_part(probes: Mapping[str, Probe], part: str) -> str:
    """A hash of one part's traces."""
    return of_settings([probe.trace_hash for name, probe in probes.items() if PARTS[name] == part])


def record(probes: Mapping[str, Probe]) -> dict[str, Any]:
    """What a run keeps of its code."""
    for probe in probes.values():
        probe.start_compiling()
    return {
        "libraries": _of_libraries(),
        "probes": {
            name: {"trace": probe.trace_hash, "groups": probe.measurements} for name, probe in probes.items()
        },
    }


def changed_parts(stored: Mapping[str, Any], probes: Mapping[str, Probe]) -> list[str]:
    """The parts that are no longer those of a `record`."""
    changed = []
    for name, probe in probes.items():
        old = stored["probes"].get(name)
        if PARTS[name] in changed or (old and old["trace"] == probe.trace_hash):
            continue
        if not old or stored["libraries"] == _of_libraries() or not computes_the_same(old, probe):
            changed.append(PARTS[name])
    return changed


def computes_the_same(old: Mapping[str, Any], probe: Probe) -> bool:
    """Whether a probe gives the numbers of its stored form, however it is written."""
    if old["trace"] == probe.trace_hash:
        return True
    new = probe.measurements
    return new.keys() == old["groups"].keys() and all(
        distance(group["numbers"], new[name]["numbers"]) <= group["tolerance"]
        for name, group in old["groups"].items()
    )


def _of_libraries() -> str:
    """A hash of all but the user's code that bears on a trace."""
    versions = [importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy")]
    switches = ("jax_enable_x64", "jax_default_matmul_precision", "jax_threefry_partitionable")
    switched = [str(jax.config.values.get(name)) for name in switches]
    return of_settings([versions, switched, jax.default_backend(), ops.uses_kernels(), _of_cnnlab()])


@functools.cache
def _of_cnnlab() -> str:
    """Its source, since the number of its version does not change with every commit."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
