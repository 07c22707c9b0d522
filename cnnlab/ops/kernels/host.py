"""Which instructions the kernels may use on this machine, if any."""

import contextlib
import functools
import os
import platform
import sys
from typing import Any, NamedTuple

import jax

from cnnlab.errors import check_choice
from cnnlab.ops.kernels import abi

SWITCH = "CNNLAB_KERNELS"


class Target(NamedTuple):
    """An instruction set.

    Attributes:
        cpu: LLVM's name for it.
        features: what the processor must have.
        lanes: the floats in a vector.
        panel_vectors: how many vectors of a product's row are summed in registers at once.
        has_cheap_masks: whether storing part of a vector is as fast as storing all of it.
    """

    cpu: str
    features: tuple[str, ...]
    lanes: int
    panel_vectors: int
    has_cheap_masks: bool


_V3 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
AVX2 = Target("x86-64-v3", _V3, 8, 2, False)
AVX512 = Target("x86-64-v4", (*_V3, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"), 16, 4, True)

_CHOSEN = jax.make_user_context(None)


@functools.cache
def supported() -> tuple[Target, ...]:
    """The targets that run here, best first. There is none on an untested system or with an unknown XLA."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not abi.matches_xla():
        return ()
    from llvmlite import binding

    try:
        binding.check_jit_execution()
    except OSError:  # The system forbids code that is made at run time.
        return ()
    features = binding.get_host_cpu_features()
    return tuple(target for target in (AVX512, AVX2) if all(map(features.get, target.features)))


def is_available() -> bool:
    """Whether this machine has kernels, and the user has not turned them off."""
    setting = os.environ.get(SWITCH) or "on"
    check_choice(SWITCH, setting, ["on", "off"])
    return setting == "on" and bool(supported())


def target() -> Target:
    return _CHOSEN.value or supported()[0]


def using(chosen: Target) -> contextlib.AbstractContextManager[Any]:
    """A context in which kernels are written for another of the supported targets."""
    return _CHOSEN(chosen)


def cores() -> int:
    return os.process_cpu_count() or 1
