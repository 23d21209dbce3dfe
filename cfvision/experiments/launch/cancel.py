"""Stop what a command has launched."""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from cfvision.errors import UserError, some
from cfvision.experiments.launch.ledger import FORMAT, Ledger, Submission
from cfvision.experiments.launch.queue import cancel_jobs, queued
from cfvision.utils.files import read_versioned

PATIENCE_SECONDS = 180


def cancel(ledger: Ledger, out: Path) -> int:
    """End the living submissions that were made for this folder, and count them. Checkpoints stay."""
    with ledger.submitting():
        own = [submission for submission in ledger.submissions() if submission.out == str(out.resolve())]
        arrays = {name for name, _ in queued([submission.name for submission in own if submission.launcher == "slurm"])}
        for name in sorted(arrays, reverse=True):  # Students first, or their teachers' end would release them.
            cancel_jobs(name)
        supervised = [submission for submission in own if submission.launcher == "local" and submission.lives()]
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
