"""The worker's side of a race: warm up, then one timed round for each line on the standard input."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Round = Callable[[], float]  # Works, and gives the seconds per step.
SEEDS = 8  # In the mode "seeds".
PLAIN_SECONDS = 1.0  # A loop that neither logs nor saves shows its pace so soon.


class Case(NamedTuple):
    name: str
    size: int = 32
    batch: int = 128
    width: float = 1.0
    trains: bool = True
    dtype: str = "float32"
    steps: int = 1  # In one round.
    only_avx2: bool = False

    @property
    def classes(self) -> int:
        return 1000 if self.size == 224 else 10


def timed(step: Callable[[], object], steps: int, wait: Callable[[], object] = lambda: None) -> Round:
    """Takes some steps now, which compile, and up to `steps` in each round."""

    def run() -> float:
        started, count = time.perf_counter(), 0
        while count < steps and time.perf_counter() - started < PLAIN_SECONDS:
            step()
            count += 1
        wait()
        return (time.perf_counter() - started) / count

    for _ in range(2):
        step()
    wait()
    return run


def serve(prepare: Callable[[str, Case], Round], version: str, device_peak: Callable[[], int | None]) -> None:
    """`device_peak` gives the most bytes that were in use on an accelerator, or None on a CPU."""

    def answer(**facts: Any) -> None:
        print(json.dumps(facts), file=pipe, flush=True)

    pipe, sys.stdout, started = sys.stdout, sys.stderr, time.perf_counter()
    run = prepare(sys.argv[1], Case(*json.loads(sys.argv[2])))
    answer(start_up_seconds=time.perf_counter() - started, version=version)
    for _ in sys.stdin:
        seconds = run()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        answer(seconds=seconds, peak_bytes=device_peak() or peak)
