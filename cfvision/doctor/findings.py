"""What a check yields, and what became of it: on the terminal, and as a file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

Status = Literal["passed", "failed", "measured", "skipped"]
FORMAT = 1
FILE, WRITER = "doctor.json", "cfvision doctor"
NAME_WIDTH = 22


class Skipped(Exception):
    """The check cannot be made on this machine, for the reason given."""


@dataclass(frozen=True)
class Expectation:
    """A value that must be from `low` to `high`. One that is not a finite number fails."""

    what: str
    found: float
    low: float | None = None
    high: float | None = None

    @property
    def passed(self) -> bool:
        """Whether it is within its limits."""
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return bool(math.isfinite(self.found) and low <= self.found <= high)

    def __str__(self) -> str:
        limits = {"at least": self.low, "at most": self.high}
        expected = " and ".join(f"{words} {limit:.3g}" for words, limit in limits.items() if limit is not None)
        if self.low == self.high:
            expected = f"{self.low:.3g}"
        return f"{self.what}: expected {expected}, found {self.found:.3g}"


@dataclass(frozen=True)
class Figure:
    """A measurement. It fails nothing, even where it misses its goal.

    Attributes:
        name: Its key in the saved result.
        what: What it is, for people.
        value: A share is a fraction, with the unit `%`.
        goal: The goal on a GPU, in words.
        met: Whether it meets that goal.
    """

    name: str
    what: str
    value: float
    unit: str
    goal: str | None = None
    met: bool | None = None

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        value = f"{self.value:.1%}" if self.unit == "%" else f"{number} {self.unit}"
        goal = f" (goal: {self.goal}; {'met' if self.met else 'missed'})" if self.goal else ""
        return f"{self.what}: {value}{goal}"


Findings = Iterator[Expectation | Figure]


@dataclass
class Result:
    """What became of one check.

    Attributes:
        error: Why it did not reach its end: an exception, a crash or the time limit.
        skipped: Why it could not be made.
        rates: The backbones' rates that it measured.
        output: For a failure, the end of what its process printed.
    """

    name: str
    comparisons: list[Expectation] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    error: str | None = None
    skipped: str | None = None
    rates: list[dict[str, Any]] = field(default_factory=list)
    output: str = ""
    seconds: float = 0.0

    @property
    def problems(self) -> list[str]:
        """Each failure, in words."""
        missed = [str(comparison) for comparison in self.comparisons if not comparison.passed]
        return [*missed, self.error] if self.error else missed

    @property
    def status(self) -> Status:
        """A check that compared nothing has not passed."""
        if self.problems:
            return "failed"
        if self.skipped:
            return "skipped"
        return "passed" if self.comparisons else "measured"

    def __str__(self) -> str:
        details = [*self.problems, *filter(None, [self.skipped]), *map(str, self.figures)]
        status = self.status.upper() if self.problems else self.status
        start = f"{self.name:{NAME_WIDTH}} {status:9} "
        return (start + ("\n" + " " * len(start)).join(details)).rstrip()

    def plain(self) -> dict[str, Any]:
        """Its entry in the saved result."""
        entry: dict[str, Any] = asdict(self) | {"status": self.status, "problems": self.problems}
        del entry["error"], entry["rates"]
        for saved, expectation in zip(entry["comparisons"], self.comparisons, strict=True):
            saved.update(
                found=expectation.found if math.isfinite(expectation.found) else None, passed=expectation.passed
            )
        entry["figures"] = {figure.pop("name"): figure for figure in entry["figures"]}
        return entry


def summary(about: dict[str, Any], results: Sequence[Result]) -> dict[str, Any]:
    """The saved result. `about` describes the machine."""
    head = {"format": FORMAT, "written_by": WRITER, "date": datetime.now(UTC).isoformat(timespec="seconds")}
    failed = [result.name for result in results if result.status == "failed"]
    rates = [rate for result in results for rate in result.rates]
    return head | about | {"failed": failed, "checks": [result.plain() for result in results], "rates": rates}


def heading(about: dict[str, Any]) -> str:
    """The machine in one line."""
    machine, versions = about["machine"], about["versions"]
    gpus = f"{len(machine['gpus'])} GPUs, " if len(machine["gpus"]) > 1 else ""
    return (
        f"{machine['device']}; {gpus}{machine['cores']} cores; Python {versions['python']}, torch {versions['torch']}"
    )
