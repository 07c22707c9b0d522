"""Whole commands, from the start of the process to its end."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from racing import ALLOCATOR, ratios, spread

import cnnlab

EPOCHS, SEEDS = 3, 5  # With so many epochs both sides end at about 1% error.
CNNLAB = sys.executable, "-m", "cnnlab"
Timing = tuple[float, list[float]]  # Seconds, and the test errors that were printed.


def run(commands: Sequence[Sequence[str]], folder: Path, environment: Mapping[str, str]) -> Timing:
    """Runs the commands side by side."""
    started = time.perf_counter()
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    processes = [subprocess.Popen(command, env=os.environ | environment, **options) for command in commands]
    printed = "".join(process.communicate()[0] for process in processes)
    if any(process.returncode for process in processes):
        sys.exit(f"Failed: {commands}")
    return time.perf_counter() - started, [float(x) for x in re.findall(r"test error ([\d.]+)%", printed)]


def one_round(folder: Path, torch_python: str) -> dict[str, tuple[Timing, Timing | None]]:
    mnist = cnnlab.load_dataset("mnist")
    arrays = {}
    for name, split in ("train", mnist.train), ("test", mnist.test):
        arrays |= {f"x_{name}": split.images[..., 0], f"y_{name}": split.labels.astype(np.int64)}
    np.savez(folder / "mnist.npz", **arrays)
    Image.fromarray(arrays["x_test"][0]).save(folder / "digit.png")

    def ours(cache: str, *arguments: str) -> Timing:
        return run([[*CNNLAB, *arguments]], folder, {"XDG_CACHE_HOME": str(folder / cache)})

    def theirs(seeds: int) -> Timing:
        """With several seeds, a process per core."""
        script = [torch_python, str(Path(__file__).with_name("torch_lenet.py")), "mnist.npz", str(EPOCHS)]
        shares = np.array_split(range(seeds), min(seeds, os.cpu_count()))
        threads = {"OMP_NUM_THREADS": str(os.cpu_count() // len(shares))}
        return run([[*script, ",".join(map(str, share))] for share in shares], folder, ALLOCATOR | threads)

    lenet = "--dataset=mnist.npz", f"--epochs={EPOCHS}"
    return {
        "lenet5 to 99%": (ours("a", "train", "--model=lenet5", *lenet, "--workdir=one"), theirs(1)),
        f"{SEEDS} seeds of it": (
            ours("b", "compare", "--models=lenet5", *lenet, f"--seeds={SEEDS}"),
            theirs(SEEDS),
        ),
        "--help": (ours("c", "--help"), None),
        "predict, one file": (ours("d", "predict", "--run=one", "digit.png"), None),
        "resnet20 to its first step": (first_step(sys.executable, folder, "cold"), None),
        "the same, cache warm": (first_step(sys.executable, folder, "warm"), None),
    }


def _own_environment(python: str, folder: Path) -> dict[str, str]:
    """With a cache in the folder. Another Python must find its own cnnlab."""
    own_path = {} if python == sys.executable else {"PYTHONPATH": ""}
    return {"XDG_CACHE_HOME": str(folder / "cache"), **own_path}


def first_step(python: str, folder: Path, workdir: str) -> Timing:
    command = python, "-m", "cnnlab", "train", "--model=resnet20", "--steps=1", f"--workdir={workdir}"
    started, environment = time.perf_counter(), os.environ | _own_environment(python, folder)
    options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **options) as process:
        [seconds, *_] = (time.perf_counter() - started for line in process.stderr if ": step 1/" in line)
    return seconds, []


def default_comparison(python: str, folder: Path, workdir: str) -> Timing:
    command = python, "-m", "cnnlab", "compare", "--seeds=3", f"--workdir={workdir}"
    return run([command], folder, _own_environment(python, folder))


def against_release(python: str, rounds: int) -> cnnlab.Grid:
    """Two commands with empty caches, beside an older release. The long one runs once."""

    def seconds(job: Callable[[str, Path, str], Timing], python: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return job(python, Path(folder), "run")[0]

    rows = []
    jobs = ("resnet20 to its first step", first_step, rounds), ("compare, 3 seeds", default_comparison, 1)
    for name, job, count in jobs:
        pairs = [(seconds(job, sys.executable), seconds(job, python)) for _ in range(count)]
        now, before = zip(*pairs, strict=True)
        medians = " / ".join(f"{statistics.median(side):.1f}" for side in (now, before))
        rows.append([name, medians, spread(ratios(now, before))])
    return cnnlab.Grid(["Job", "Seconds, now / before", "Share of the time"], rows)


def whole_jobs(torch_python: str, rounds: int) -> cnnlab.Grid:
    measured = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            measured.append(one_round(Path(folder), torch_python))
    rows = []
    for job in measured[0]:
        sides = [side for side in zip(*(each[job] for each in measured), strict=True) if side[0]]
        seconds = [[timing[0] for timing in side] for side in sides]
        errors = [[error for timing in side for error in timing[1]] for side in sides]
        rows.append(
            [
                job,
                " / ".join(f"{statistics.median(side):.1f}" for side in seconds),
                spread(ratios(*seconds[::-1])) if len(sides) == 2 else "",
                " / ".join(f"{max(side):.2f}" for side in errors if side),
            ]
        )
    return cnnlab.Grid(["Job", "Seconds, ours / PyTorch", "Times PyTorch", "Worst test error %"], rows)
