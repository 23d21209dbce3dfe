"""Progress of a long job: a bar on a terminal, and lines with the time left for a log file."""

import math
import time
from collections import Counter
from collections.abc import Iterable

from rich.progress import Progress

from cfvision.utils.terminal import duration, say

LOG_SECONDS = 300


class Meter:
    """Counts edits. The first forecast comes after two denoising steps, since one batch can take minutes."""

    def __init__(self, bar: Progress, total: int, steps: int, batch_size: int) -> None:
        self.bar, self.task = bar, bar.add_task("Editing", total=total)
        bar.speed_estimate_period = 3600
        self.total = total
        self.total_steps = steps * math.ceil(total / batch_size)
        self.statuses: Counter[str] = Counter()
        self.first_steps: list[float] = []
        self.started = time.monotonic()
        self.logged = -math.inf

    def step(self) -> None:
        """Note the end of a denoising step. The first is not timed, as it includes warming up and compiling."""
        if len(self.first_steps) < 2:
            self.first_steps.append(time.monotonic())
            if len(self.first_steps) == 2:
                seconds = self.first_steps[1] - self.first_steps[0]
                self.started = self.first_steps[0] - seconds
                whole = duration(seconds * self.total_steps)
                say(self.bar, f"At {seconds:.2g} s a step, this will take about {whole}.")

    def advance(self, statuses: Iterable[str]) -> None:
        """Count a finished batch."""
        self.statuses.update(statuses)
        done, now = self.statuses.total(), time.monotonic()
        self.bar.update(self.task, completed=done)
        if done < self.total and now - self.logged >= LOG_SECONDS:
            self.logged = now
            left = duration((now - self.started) / done * (self.total - done))
            losses = f"{self.statuses['blocked']:,} blocked, {self.statuses['failed']:,} failed"
            say(self.bar, f"{done:,} of {self.total:,} edited ({losses}). About {left} left.")
