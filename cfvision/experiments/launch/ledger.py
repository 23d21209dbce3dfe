"""The tasks, what has been submitted, and what became of it.

A submission is written down before it starts, under a lock. Whether it still lives is never taken from a file: SLURM's
queue is asked for its job name, or its process's lock is tried. So no crash can hide a job that exists, or show one
that does not.
"""

import json
import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from cfvision.config.presets import Settings
from cfvision.data.pairs.folder import JOURNAL, SUMMARY, SUMMARY_FORMAT, TABLE
from cfvision.editing.learned.folder import EditorFolder
from cfvision.errors import UserError
from cfvision.training.folder import RunFolder
from cfvision.utils.files import read_versioned, write_json, write_text
from cfvision.utils.guard import is_ours, write_guarded

CHOICE, CHOICE_FORMAT = "choice.json", 1
FORMAT = 1
ROSTER = "jobs.json"
ACTIVE = ("queued", "running")
Word = Literal["done", "running", "queued", "failed", "stopped", "to do"]
SECONDS = 300
# A user's own filters, such as SQUEUE_PARTITION, would hide jobs, which would then be submitted again.
FILTERS = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")


@dataclass(frozen=True)
class WorkItem:
    """An editor's fit, a shard of edits, a screening, a run, or a table's report.

    Attributes:
        name: The same for the same work, whichever table asks for it.
        kind: What it makes.
        label: What it is, for people.
        folder: Where it writes. A run that awaits the choice of its grid point records there which run it became.
        needs: The names of the tasks that must end first.
        settings: All else that `perform` needs.
        nodes: The machines that it takes, each with `devices` devices.
        forecast: What tells its time: the `seconds` estimated, and for a run its `work` and the runs that it is `like`.
    """

    name: str
    kind: Literal["fit", "edit", "screen", "run", "report"]
    label: str
    folder: str
    needs: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    nodes: int = 1
    devices: int = 1
    forecast: Settings = field(default_factory=dict)

    @property
    def done(self) -> bool:
        """Whether its result is on the disk. A report is always written anew."""
        if self.kind == "fit":
            return EditorFolder(Path(self.folder)).finished
        if self.kind == "screen":
            path = Path(self.folder) / SUMMARY
            asked = {key: self.settings[key] for key in self.settings.keys() & {"encoder", "limit"}}
            asked["format"] = SUMMARY_FORMAT  # Format 1 overstated `changed`.
            return path.exists() and asked.items() <= read_versioned(path, SUMMARY_FORMAT).items()
        if self.kind == "edit":
            return (Path(self.folder) / TABLE).exists() or self.shard_marker.exists()
        return self.kind == "run" and ((run := self.run) is None or run.finished)

    @property
    def run(self) -> RunFolder | None:
        """A run's folder; None for a repeat of a grid in which no point could be chosen."""
        folder = Path(self.folder)
        if not (folder / CHOICE).exists():
            return RunFolder(folder)
        name = read_versioned(folder / CHOICE, CHOICE_FORMAT)["run"]
        return RunFolder(folder.parents[1] / name) if name else None

    @property
    def shard_marker(self) -> Path:
        """The file that a finished shard leaves while others are still at work."""
        return Path(self.folder) / JOURNAL / f"{self.name}.done"


@dataclass(frozen=True)
class State:
    """Where a task stands.

    Attributes:
        word: `stopped` means that it was submitted, and has ended with neither a result nor an error.
        detail: The error, or why it waits.
        job: Its SLURM job, while that is in the queue.
    """

    word: Word
    detail: str = ""
    job: str = ""


@dataclass(frozen=True)
class Submission:
    """One SLURM array, or one command's work on its own machine.

    Attributes:
        path: Its folder, which also takes what its processes print.
        out: The folder of the command that made it.
        jobs: The names of the tasks in each job.
    """

    path: Path
    launcher: str
    out: str
    jobs: list[list[str]]

    @classmethod
    def open(cls, path: Path) -> "Submission":
        """Read a submission's folder."""
        record = read_versioned(path / "submission.json", FORMAT)
        return cls(path, record["launcher"], record["out"], record["jobs"])

    @property
    def name(self) -> str:
        """Unique, and so the job name in SLURM."""
        return f"cfvision-{self.path.name}"

    def work(self) -> tuple[list[list[WorkItem]], dict[str, Any]]:
        """The tasks of each job, and the launcher's settings."""
        work = read_versioned(self.path / "work.json", FORMAT)
        return [[WorkItem(**task) for task in job] for job in work["jobs"]], work["settings"]

    def life(self) -> FileLock:
        """The lock that a local submission's process holds. A moment's wait tells it from another process's look."""
        return FileLock(self.path / "alive.lock", timeout=0.2)

    def lives(self) -> bool:
        """Whether a local submission's process exists."""
        try:
            with self.life():
                return False
        except Timeout:
            return True


@dataclass(frozen=True)
class Ledger:
    """The folder `jobs`: `submissions/`, and for each task that was begun, its log and its latest attempt."""

    path: Path

    def enrol(self, out: Path, tasks: Sequence[WorkItem]) -> None:
        """Leave in a command's folder all that `status` needs, by paths that survive a move of the folder."""
        base = out.absolute()

        def within(path: str | Path) -> str:
            return str(Path(path).relative_to(base) if Path(path).is_relative_to(base) else path)

        rows = [[task.name, task.kind, task.label, within(task.folder)] for task in tasks]
        forecasts = {task.name: task.forecast for task in tasks}
        roster = {"format": FORMAT, "ledger": within(self.path), "tasks": rows, "forecasts": forecasts}
        write_guarded(out / ROSTER, json.dumps(roster))

    @classmethod
    def of(cls, out: Path) -> tuple["Ledger", list[WorkItem]]:
        """The ledger and the tasks of the last command that wrote to this folder."""
        if not is_ours(out / ROSTER):
            raise UserError(
                f"{out} has no {ROSTER} that cfvision wrote. Give the --out of `reproduce` or `edit --cluster`."
            )
        roster = read_versioned(out / ROSTER, FORMAT)
        tasks = [
            WorkItem(name, kind, label, str(out / folder), forecast=roster.get("forecasts", {}).get(name, {}))
            for name, kind, label, folder in roster["tasks"]
        ]
        return cls(out / roster["ledger"]), tasks

    def submitting(self) -> FileLock:
        """The lock to hold from reading the states until the new submissions have started."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / "submit.lock")

    def add(self, launcher: str, out: Path, jobs: Sequence[Sequence[WorkItem]], **settings: Any) -> Submission:
        """Write down a submission that is about to start. Folder names sort by age, whatever the nodes' clocks say."""
        number = 1 + max((int(path.name.partition("-")[0]) for path in self._folders()), default=0)
        path = self.path / "submissions" / f"{number:06}-{uuid.uuid4().hex[:8]}"
        work = {"format": FORMAT, "jobs": [[vars(task) for task in job] for job in jobs], "settings": settings}
        write_text(path / "work.json", json.dumps(work))
        names = [[task.name for task in job] for job in jobs]
        record = {"format": FORMAT, "launcher": launcher, "out": str(out.resolve()), "jobs": names}
        write_text(path / "submission.json", json.dumps(record))
        return Submission.open(path)

    def submissions(self) -> list[Submission]:
        """Every submission, the oldest first."""
        return [Submission.open(path) for path in self._folders()]

    def log(self, name: str) -> Path:
        """A task's log, over all its attempts."""
        return self.path / f"{name}.log"

    def note(self, name: str, submission: Submission, word: Word, detail: str = "") -> None:
        """Record that a task's attempt is `running`, `done` or `failed`."""
        attempt = {"format": FORMAT, "submission": submission.name, "state": word, "detail": detail}
        write_json(self.path / f"{name}.json", attempt)

    def running_for(self, name: str) -> float:
        """The seconds since a running task's attempt began."""
        path = self.path / f"{name}.json"
        return max(0.0, time.time() - path.stat().st_mtime) if path.exists() else 0.0

    def states(self, tasks: Sequence[WorkItem]) -> dict[str, State]:
        """Where each task stands. Results are looked for last, or one that has just ended would seem stopped."""
        attempts = self.attempts({task.name for task in tasks if not task.done})
        lost = State("stopped", "Its result has been removed.")
        found = {name: lost if state.word == "done" else state for name, state in attempts.items()}
        return {
            task.name: found[task.name] if task.name in found and not task.done else State("done") for task in tasks
        }

    def attempts(self, names: Collection[str]) -> dict[str, State]:
        """What became of the latest submission of each of these tasks."""
        latest = {
            name: (submission, index)
            for submission in (self.submissions() if names else ())
            for index, job in enumerate(submission.jobs)
            for name in job
            if name in names
        }
        involved = {submission.name: submission for submission, _ in latest.values()}
        queue = queued([name for name, submission in involved.items() if submission.launcher == "slurm"])
        alive = {name for name, submission in involved.items() if submission.launcher == "local" and submission.lives()}
        files = set(os.listdir(self.path)) if latest else set()  # noqa: PTH208 (20,000 names, and no Path for each)
        states = dict.fromkeys(names, State("to do"))
        for name, (submission, index) in latest.items():
            attempt = self._attempt(name, submission) if f"{name}.json" in files else None
            if job := queue.get((submission.name, index)):
                states[name] = _in_queue(attempt, *job)
            elif submission.name in alive:
                states[name] = attempt or State("queued")
            elif attempt and attempt.word != "running":
                states[name] = attempt
            else:
                states[name] = State("stopped", f"It was cancelled or killed; see the output in {submission.path}.")
        return states

    def under_way(self, names: Collection[str]) -> set[str]:
        """Those of these tasks that are queued or running."""
        return {name for name, state in self.attempts(names).items() if state.word in ACTIVE}

    def shards_under_way(self, folder: Path) -> int | None:
        """Into how many shards a pair folder's edits are divided, if any of them is queued or running."""
        shard = re.compile(rf"{re.escape(folder.name)}-\d+-of-(\d+)")
        names = (name for submission in self.submissions() for job in submission.jobs for name in job)
        counts = {name: int(match[1]) for name in names if (match := shard.fullmatch(name))}
        return max((counts[name] for name in self.under_way(counts)), default=None)

    def _attempt(self, name: str, submission: Submission) -> State | None:
        attempt = read_versioned(self.path / f"{name}.json", FORMAT)
        return State(attempt["state"], attempt["detail"]) if attempt["submission"] == submission.name else None

    def _folders(self) -> list[Path]:
        return sorted(path.parent for path in self.path.glob("submissions/*/submission.json"))


def _in_queue(attempt: State | None, job: str, state: str, reason: str) -> State:
    """A job in the queue may yet be requeued, so an error that a preemption caused is not final."""
    if attempt and state != "PENDING":
        return replace(attempt, word="running", job=job)
    return State("queued", "" if reason == "None" else reason, job)


class QueueUnavailable(UserError):
    """The controller did not answer, so nothing is known about the jobs."""


def queued(names: Collection[str]) -> dict[tuple[str, int], tuple[str, str, str]]:
    """The id, state and reason of each unfinished job with one of these names, by its name and index in its array."""
    if not names or not shutil.which("squeue"):
        return {}
    lines = _call("squeue", "--all", "--array", "--noheader", "--format=%j|%K|%i|%T|%r", f"--name={','.join(names)}")
    rows = (line.split("|", 4) for line in lines.splitlines())
    return {(name, int(at) if at.isdecimal() else 0): (job, state, why) for name, at, job, state, why in rows}


def cancel_jobs(name: str) -> None:
    """Cancel the jobs with this name."""
    _call("scancel", f"--name={name}")


def _call(*command: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(FILTERS)}
    try:
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=SECONDS).stdout
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        reason = " ".join(str(error.stderr or "no answer").split())
        raise QueueUnavailable(f"{command[0]} failed ({reason}). No job was changed.") from None
