"""cnnlab beside PyTorch and stock Flax: the same networks, batch and precision.

python benchmarks/speed.py --torch_python=/path/to/an/environment/with/torch/bin/python
"""

import contextlib
import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from absl import flags
from jobs import against_release, whole_jobs
from racing import Race, ratios, spread
from serving import SEEDS, Case

import cnnlab
from cnnlab import cli
from cnnlab.errors import check_choice
from cnnlab.models import count
from cnnlab.records.provenance import environment

SMALL = "mlp", "lenet5", "alexnet", "vgg11_bn", "googlenet", "resnet20", "resnet18"
LARGE = "alexnet", "vgg16", "googlenet", "resnet50", "densenet121"
TRAINING = [*map(Case, SMALL), Case("densenet_bc100", batch=32)]  # So that all contestants fit in memory.
SUITES = {
    "train32": TRAINING,
    "train224": [Case(name, 224, 8) for name in LARGE],
    **{f"infer{batch}": [Case(name, 224, batch, trains=False) for name in LARGE] for batch in (1, 32)},
    "shapes": [
        Case("lenet5", 28, 500),
        Case("resnet20", 28, 16, 1.3),
        Case("vgg11_bn", 48, 16, 0.7),
        Case("alexnet", 48, 500, 0.3),
        Case("resnet18", 96, 16, 0.45),
        Case("googlenet", 40, 50, 0.6),
    ],
    "airbench": [Case("airbench94", batch=2000)],
    "avx2": [Case(name, only_avx2=True) for name in ("resnet20", "vgg11_bn")],
    "gpu": [
        Case("lenet5", dtype="bfloat16"),
        Case("resnet20", dtype="bfloat16"),
        Case("resnet50", 224, dtype="bfloat16"),
    ],
}
CPU_SUITES = [*(name for name in SUITES if name != "gpu"), "jobs"]

TORCH_PYTHON = flags.DEFINE_string("torch_python", None, "A Python that has PyTorch.", required=True)
CHOSEN = flags.DEFINE_list("suites", None, f"On a GPU by default gpu, and else {','.join(CPU_SUITES)}.")
MODELS = flags.DEFINE_list("models", None, "Runs only the cases of these networks.")
WITHOUT = flags.DEFINE_list("without", [], "Contestants to leave out, such as compile, flax, onnx or import.")
COMPILED = flags.DEFINE_list("compiled", None, "Tries torch.compile, which takes minutes, on these alone.")
RELEASE = flags.DEFINE_string("release_python", None, "For the suite release: a Python with an older cnnlab.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed rounds of each contestant.", lower_bound=1)
OVERLAP = flags.DEFINE_bool("overlap", False, "Warms up all cases at once, on a machine with many cores.")
OUTPUT = flags.DEFINE_string("output", None, "A file to which each race is added, as a line of JSON.")


def start(suite: str, case: Case) -> Race:
    on_gpu = jax.default_backend() == "gpu"
    model = cnnlab.create_model(case.name, case.classes, case.size, case.width)
    work = count(model, (case.size, case.size, 3)).multiply_adds * case.batch
    per_round, most_steps = (5e12, 2000) if on_gpu else (1e11, 100)  # A second or more.
    case = case._replace(steps=max(2, min(most_steps, round(per_round / work))))
    waits_for_host = on_gpu and case.size <= 32
    jax_modes, torch_modes = (
        ["cnnlab", "flax"],
        ["channels_last", "compile", "graph" if waits_for_host else "eager"],
    )
    if waits_for_host:
        jax_modes.append("seeds")
    if suite == "train32":
        jax_modes += ["import", "stock"] if case.name == "resnet20" else ["import"]
        torch_modes.append("bfloat16")
    if not case.trains:
        torch_modes += ["frozen", "onnx"]
    if case.name not in (COMPILED.value or [case.name]):
        torch_modes.remove("compile")
    jax_modes, torch_modes = (
        [mode for mode in modes if mode not in WITHOUT.value] for modes in (jax_modes, torch_modes)
    )
    return Race(case, jax_modes, TORCH_PYTHON.value, torch_modes, OVERLAP.value)


def records(suite: str) -> Iterator[dict[str, Any]]:
    cases = [case for case in SUITES[suite] if case.name in (MODELS.value or [case.name])]
    for group in [cases] if OVERLAP.value else ([case] for case in cases):
        with contextlib.ExitStack() as stack:
            races = [stack.enter_context(start(suite, case)) for case in group]
            for race in races:
                race.wait()
            for race in races:
                record = {"suite": suite, **race.run(ROUNDS.value), **environment()}
                print(*cells(record).values(), sep=" | ", file=sys.stderr, flush=True)
                if OUTPUT.value:
                    with Path(OUTPUT.value).open("a") as file:
                        print(json.dumps(record), file=file)
                yield record


def speedups(record: dict[str, Any], theirs: str, ours: str = "cnnlab") -> list[float]:
    return ratios(*(record["contestants"].get(mode, {}).get("seconds", []) for mode in (theirs, ours)))


def cells(record: dict[str, Any]) -> dict[str, str]:
    case, torch = Case(**record["case"]), record["torch"]
    ours, theirs = record["contestants"]["cnnlab"], record["contestants"][torch]
    milliseconds = (1000 * statistics.median(each["seconds"]) for each in (ours, theirs))
    return {
        "Model": case.name if case.width == 1 else f"{case.name}, width {case.width:g}",
        "Input": f"{case.batch} x {case.size} px",
        "ms, ours / PyTorch": " / ".join(f"{float(f'{value:.3g}'):,g}" for value in milliseconds),
        "Times PyTorch": spread(speedups(record, torch)),
        "Times torch.compile": spread(speedups(record, "compile")) if torch == "graph" else "",
        "By import, against by command": spread(speedups(record, "cnnlab", "import")),
        "In stock layers": spread(speedups(record, torch, "stock")),
        "Times bfloat16": spread(speedups(record, "bfloat16")),
        "Times ONNX Runtime": spread(speedups(record, "onnx")),
        f"With {SEEDS} seeds": spread(speedups(record, torch, "seeds")),
        "Times stock Flax": spread(speedups(record, "flax")),
        "PyTorch's best": torch,
        "Peak GiB": " / ".join(f"{each['peak_bytes'] / 2**30:.1f}" for each in (ours, theirs)),
        "Start-up s": " / ".join(f"{each['start_up_seconds']:.0f}" for each in (ours, theirs)),
    }


def table(races: list[dict[str, Any]]) -> cnnlab.Grid:
    mean = statistics.geometric_mean(statistics.median(speedups(race, race["torch"])) for race in races)
    rows = [cells(race) for race in races]
    return cnnlab.Grid(
        list(rows[0]), [list(row.values()) for row in rows], f"Geometric mean: {mean:.2f} times PyTorch."
    )


def main() -> None:
    suites = CHOSEN.value or (["gpu"] if jax.default_backend() == "gpu" else CPU_SUITES)
    for suite in suites:
        check_choice("suite", suite, [*SUITES, "jobs", "release"])
    if "release" in suites and not RELEASE.value:
        raise cnnlab.UsageError("The suite release needs --release_python.")
    print(json.dumps(environment()))
    for suite in suites:
        if suite == "jobs":
            print(f"\n{suite}\n\n{whole_jobs(TORCH_PYTHON.value, ROUNDS.value).markdown()}", flush=True)
        elif suite == "release":
            print(f"\n{suite}\n\n{against_release(RELEASE.value, ROUNDS.value).markdown()}", flush=True)
        elif races := list(records(suite)):
            print(f"\n{suite}\n\n{table(races).markdown()}", flush=True)


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contestants share the GPU.
    cli.run(main)
