"""Has several contestants do the same work in turn, each in a process of its own.

They take turns round by round, so a machine that changes its pace changes it for all.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from serving import Case

# With this, glibc keeps all freed memory. The peers get it; cnnlab gets what its commands set for themselves.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000", "MALLOC_ARENA_MAX": "1"}
ENVIRONMENTS = {
    **{mode: {} for mode in ("cnnlab", "import", "seeds", "stock")},
    "flax": ALLOCATOR | {"CNNLAB_KERNELS": "off"},
    "onnx": ALLOCATOR | {"ORT_DISABLE_TELEMETRY": "1"},
}
ONLY_AVX2 = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
BESIDE = {"bfloat16", "onnx"}  # These run in PyTorch's environment, and are shown beside its best mode.
FAR_BEHIND = 3  # Stock Flax drops out after one round if it takes so many times as long as cnnlab.


class Contestant:
    """A worker process. It warms up by itself, and then runs one round for each `take_turn`."""

    def __init__(
        self, python: str, script: str, mode: str, case: Case, environment: Mapping[str, str]
    ) -> None:
        command = [python, str(Path(__file__).with_name(script)), mode, json.dumps(case)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, env=os.environ | environment, **pipes)
        self.seconds: list[float] = []
        self.facts: dict[str, Any] = {}

    def wait(self) -> None:
        self.facts = self.facts or self._answer()

    def take_turn(self) -> None:
        print(file=self.process.stdin, flush=True)
        self.facts |= self._answer()
        self.seconds.append(self.facts.pop("seconds"))

    def _answer(self) -> dict[str, Any]:
        return json.loads(self.process.stdout.readline() or sys.exit(f"Failed: {self.process.args}"))


class Race(contextlib.ExitStack):
    """One case. With `overlap` nothing waits for a warm-up, which saves time and inflates start-up times."""

    def __init__(
        self,
        case: Case,
        jax_modes: Sequence[str],
        torch_python: str,
        torch_modes: Sequence[str],
        overlap: bool,
    ) -> None:
        super().__init__()
        self.case, self._all = case, {}
        self._torch_modes = [mode for mode in torch_modes if mode not in BESIDE]
        cache = self.enter_context(tempfile.TemporaryDirectory())  # Empty, until the first contestant ends.
        shared = {"JAX_COMPILATION_CACHE_DIR": cache} | (ONLY_AVX2 if case.only_avx2 else {})
        for mode in *jax_modes, *torch_modes:
            python, script = (sys.executable, "jax") if mode in jax_modes else (torch_python, "torch")
            script = "worker_onnx.py" if mode == "onnx" else f"worker_{script}.py"
            environment = shared | ENVIRONMENTS.get(mode, ALLOCATOR)
            self._all[mode] = Contestant(python, script, mode, case, environment)
            self.enter_context(self._all[mode].process)
            if mode == "cnnlab" and not overlap:
                self._all[mode].wait()

    def wait(self) -> None:
        for contestant in self._all.values():
            contestant.wait()

    def run(self, rounds: int) -> dict[str, Any]:
        """The record of the race. Of PyTorch's modes, the fastest of the first round goes on."""
        self.wait()
        for contestant in self._all.values():
            contestant.take_turn()
        first = {mode: contestant.seconds[0] for mode, contestant in self._all.items()}
        best = min(self._torch_modes, key=first.__getitem__)
        out = {*self._torch_modes} - {best}
        out |= {"flax"} if first.get("flax", 0) > FAR_BEHIND * first["cnnlab"] else set()
        for _ in range(rounds - 1):
            for mode in (mode for mode in self._all if mode not in out):
                self._all[mode].take_turn()
        contestants = {mode: each.facts | {"seconds": each.seconds} for mode, each in self._all.items()}
        return {"case": self.case._asdict(), "torch": best, "contestants": contestants}


def ratios(theirs: Sequence[float], ours: Sequence[float]) -> list[float]:
    """How many times as fast cnnlab was in each round that both ran."""
    return [peer / own for peer, own in zip(theirs, ours, strict=False)]


def spread(values: Sequence[float]) -> str:
    """The median, and the range if there is one."""
    if not values:
        return ""
    median = f"{statistics.median(values):.2f}"
    return f"{median} ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else median
