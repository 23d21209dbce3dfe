"""Start, follow and stop tasks: in this process, on this machine's devices, or through SLURM. It needs no torch."""

import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cfvision.errors import UserError, some
from cfvision.experiments.launch import local, slurm
from cfvision.experiments.launch.cluster import Cluster, Slurm
from cfvision.experiments.launch.ledger import (
    ACTIVE,
    FORMAT,
    Ledger,
    QueueUnavailable,
    State,
    Submission,
    WorkItem,
    cancel_jobs,
    queued,
)
from cfvision.experiments.launch.worker import Manifests
from cfvision.utils.files import read_versioned
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_table
from cfvision.utils.terminal import duration, log

LONGEST_PAUSE = 30
PATIENCE_SECONDS = 180
TIMED_RUNS = 8


def launch(
    tasks: Sequence[WorkItem], ledger: Ledger, out: Path, cluster: Cluster | None, manifests: Manifests | None = None
) -> None:
    """Start the tasks that are neither done nor under way. Without a cluster they run here, before this returns.

    Args:
        tasks: Each after those that it needs.
        ledger: Where they are recorded.
        out: The folder that `cfvision status` takes.
        cluster: Where they run.
        manifests: Data that this process has already read.
    """
    with ledger.submitting():
        for folder, count in {task.folder: task.settings["shard"][1] for task in tasks if task.kind == "edit"}.items():
            if ledger.shards_under_way(Path(folder)) not in (None, count):
                raise UserError(f"Another command has just launched the edits of {folder}. Repeat this one.")
        ledger.enrol(out, [task for task in tasks if task.kind != "report"])
        states = ledger.states(tasks)
        if not (todo := _unclaimed(tasks, states)):
            return
        if isinstance(cluster, Slurm):
            slurm.submit(todo, states, ledger, out, cluster)
            return
        if cluster:
            local.submit(todo, ledger, out, cluster)
            return
        submission = ledger.add("local", out, [[task] for task in todo])
        alive = submission.life()
        alive.acquire()
    try:
        local.run_here(todo, ledger, submission, manifests)
    finally:
        alive.release()


def watch(
    tasks: Sequence[WorkItem], ledger: Ledger, out: Path, cluster: Cluster | None, detach: bool
) -> dict[str, State] | None:
    """Wait until none of the tasks is queued or running, and return their states; with `detach`, leave them be."""
    if cluster and not all(task.done for task in tasks):
        log.info(
            f"The jobs carry on without this terminal. `cfvision status {out}` shows them, "
            f"and `cfvision cancel {out}` stops them."
        )
        if detach:
            return None
    pause, told = 0.5, ""
    while True:
        try:
            states = ledger.states(tasks)
            if not any(state.word in ACTIVE for state in states.values()):
                return states
            line = tally(states)
        except QueueUnavailable as error:
            line = f"{error} Still waiting."
        if line != told:
            log.info(f"{time.strftime('%H:%M')} {line}")
        pause, told = min(LONGEST_PAUSE, 1.1 * pause), line
        time.sleep(pause)


def tally(states: dict[str, State]) -> str:
    """How many tasks are in each state."""
    counts = Counter(state.word for state in states.values())
    return ", ".join(f"{count:,} {word}" for word, count in sorted(counts.items()))


def require_done(states: dict[str, State], out: Path) -> None:
    """Name the first task that did not finish, if any."""
    if unfinished := [(name, state) for name, state in states.items() if state.word != "done"]:
        name, state = unfinished[0]
        raise UserError(
            f"{len(unfinished)} of {len(states)} runs failed or were stopped, the first being {name}: {state.detail} "
            f"`cfvision status {out}` shows the logs, and the same command tries again."
        )


def _unclaimed(tasks: Sequence[WorkItem], states: dict[str, State]) -> list[WorkItem]:
    """The work to start, and the report if there is new work, or work under way with no report behind it."""
    work = [task for task in tasks if task.kind != "report"]
    reports = [task for task in tasks if task.kind == "report"]
    new = [task for task in work if states[task.name].word not in ("done", *ACTIVE)]
    working, reporting = (any(states[task.name].word in ACTIVE for task in part) for part in (work, reports))
    return new + reports if new or (working and not reporting) else []


def cancel(ledger: Ledger, out: Path) -> int:
    """End the living submissions that were made for this folder, and count them. Checkpoints stay."""
    with ledger.submitting():
        launched = [submission for submission in ledger.submissions() if submission.out == str(out.resolve())]
        arrays = {
            name for name, _ in queued([submission.name for submission in launched if submission.launcher == "slurm"])
        }
        for name in sorted(arrays, reverse=True):  # Students first, or their teachers' end would release them.
            cancel_jobs(name)
        supervised = [submission for submission in launched if submission.launcher == "local" and submission.lives()]
        for submission in supervised:
            _stop(submission)
        _await_end(arrays)
    return len(arrays) + len(supervised)


def _await_end(arrays: set[str]) -> None:
    """A cancelled job lingers in the queue, where a repeated command would take it for work under way."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while ending := queued(arrays):
        if time.monotonic() > deadline:
            jobs = some(job for job, _, _ in ending.values())
            raise UserError(f"SLURM has yet to end the cancelled jobs {jobs}. Launch again once it has.")
        time.sleep(2)


def _stop(submission: Submission) -> None:
    if not (submission.path / "process.json").exists():
        raise UserError("These runs belong to a command without --cluster. Interrupt it in its own terminal.")
    process = read_versioned(submission.path / "process.json", FORMAT)
    if process["host"] != socket.gethostname():
        raise UserError(f"These jobs run on {process['host']}. Cancel them there.")
    with suppress(ProcessLookupError):
        os.killpg(process["group"], signal.SIGTERM)
    submission.life().acquire(timeout=60).lock.release()


@dataclass(frozen=True)
class TimeLeft:
    """A forecast for the tasks that are not done.

    Attributes:
        work: The seconds of those that can be estimated, added up; None if none can.
        seconds: The same on the clock, if as many keep running as now do; None if none is running.
        running: How many are running.
        unknown: How many cannot be estimated.
        timed: Whether finished runs set the pace of any, and not saved rates alone.
    """

    work: float | None
    seconds: float | None
    running: int
    unknown: int
    timed: bool

    def __str__(self) -> str:
        if self.work is None:
            return "Time left: unknown until a run has finished. A --dry-run before the launch saves rates for it."
        text = f"Time left: {'at least' if self.unknown else 'about'} {duration(self.seconds or self.work)}"
        if self.running != 1:
            text += f" with {self.running:,} running at once" if self.running else " of work, with nothing running"
        text += f", by {'the pace of finished runs' if self.timed else 'saved rates'}."
        return text + (f" {self.unknown:,} of the tasks cannot be estimated yet." if self.unknown else "")


def time_left(ledger: Ledger, tasks: Sequence[WorkItem], states: Mapping[str, State]) -> TimeLeft | None:
    """A run is taken to keep the pace of the finished runs like it or, if there are none, its estimate at launch."""
    if not (todo := [task for task in tasks if states[task.name].word != "done"]):
        return None
    paces, left = _paces([task for task in tasks if states[task.name].word == "done"]), []
    for task in todo:
        pace = paces.get(task.forecast.get("like", ""))
        if (seconds := pace * task.forecast["work"] if pace else task.forecast.get("seconds")) is not None:
            spent = ledger.running_for(task.name) if states[task.name].word == "running" else 0
            left.append(max(0.0, seconds - spent))
    running = sum(states[task.name].word == "running" for task in todo)
    clock = max(sum(left) / running, *left) if running and left else None
    timed = any(task.forecast.get("like") in paces for task in todo)
    return TimeLeft(sum(left) if left else None, clock, running, len(todo) - len(left), timed)


def _paces(done: Sequence[WorkItem]) -> dict[str, float]:
    """For each kind of run, the seconds for a unit of work. A run's history counts all its attempts."""
    timed: dict[str, list[tuple[float, float]]] = {}
    for task in reversed(done):
        if not task.forecast.get("trains"):
            continue
        runs = timed.setdefault(task.forecast["like"], [])
        if len(runs) < TIMED_RUNS and (run := task.run) and (path := run.path / "history.csv").exists():
            runs.append((max(read_numbers(read_table(path, ["seconds"])["seconds"], path)), task.forecast["work"]))
    return {like: sum(run[0] for run in runs) / sum(run[1] for run in runs) for like, runs in timed.items() if runs}
