"""When the loop pauses: to log, to validate, to save, or just to look for a signal."""

import dataclasses
import math

SECONDS_PER_ROUND = 1.5  # The longest that the devices run between two pauses.
MOST_VALIDATIONS = 100
FEWEST_LOG_POINTS = 40


@dataclasses.dataclass
class Clock:
    """How far a run is, and how long its steps took. The first after a start compiles, and stands apart."""

    step: int = 0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    first_step_seconds: float = 0.0

    def add(self, steps: int, seconds: float, compiled: bool) -> None:
        self.step += steps
        if compiled:
            self.first_step_seconds = seconds / steps
        else:
            self.timed_steps += steps
            self.timed_seconds += seconds

    @property
    def seconds_per_step(self) -> float:
        return self.timed_seconds / self.timed_steps if self.timed_steps else self.first_step_seconds

    def steps_per_round(self, runs: int) -> int:
        """How many steps so many runs take side by side before the next pause."""
        if not self.timed_steps:
            return 1
        return max(1, int(SECONDS_PER_ROUND / (self.seconds_per_step * runs)))


def log_points(steps: int, epoch: float) -> tuple[list[int], set[int]]:
    """The steps after which to log, led by 0, and those among them after which to validate too.

    Validation comes after each epoch and at the end, but at most 100 times.
    """
    period = max(1.0, epoch * math.ceil(steps / epoch / MOST_VALIDATIONS))
    parts = max(1, min(math.ceil(FEWEST_LOG_POINTS * period / steps), int(period // 8)))
    points = [math.ceil(i * period / parts - 1e-6) for i in range(math.ceil(steps / period * parts))]
    return sorted({*points, steps}), {*points[parts::parts], steps}
