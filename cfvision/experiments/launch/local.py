"""Tasks on this machine: one at a time in this process, or side by side under a supervisor."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.errors import UserError
from cfvision.experiments.launch.cluster import Local
from cfvision.experiments.launch.ledger import Ledger, Submission
from cfvision.experiments.launch.task import WorkItem
from cfvision.experiments.launch.worker import perform
from cfvision.utils.cores import count_cores
from cfvision.utils.terminal import log

if TYPE_CHECKING:
    from cfvision.experiments.manifests import Manifests

PAUSE = 2


def run_here(tasks: Sequence[WorkItem], ledger: Ledger, submission: Submission, manifests: "Manifests | None") -> None:
    """Do the tasks in order. One whose teacher another command is training waits for it."""
    own = {task.name for task in tasks}
    for number, task in enumerate(tasks, 1):
        log.info(f"Job {number} of {len(tasks)}: {task.label}")
        if others := ledger.under_way(set(task.needs) - own):
            log.info(f"Waiting for {min(others)}, which another command has started.")
        while others := ledger.under_way(others):
            time.sleep(PAUSE)
        perform(task, ledger, submission, manifests)


def find_slots(cluster: Local) -> tuple[list[str], int]:
    """A GPU's id, or "" on the CPU, for each process that may run at once; and the threads of each."""
    gpus = cluster.gpus
    if gpus is None and cluster.machine.get("accelerator") != "cpu":
        import torch

        count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:count] if visible else [str(number) for number in range(count)]
    if gpus:
        slots = (gpus * cluster.jobs_per_gpu)[: cluster.jobs]
    else:
        slots = [""] * (cluster.jobs or max(1, count_cores() // (cluster.cores or 1)))
    return slots, cluster.cores or max(1, count_cores() // len(slots))


def submit(tasks: Sequence[WorkItem], ledger: Ledger, out: Path, cluster: Local) -> None:
    """Hand the tasks to a supervisor in a session of its own, which no closing terminal reaches."""
    slots, threads = find_slots(cluster)
    for task in tasks:
        if task.nodes > 1:
            raise UserError(f"The local launcher has one node, and {task.label} asks for {task.nodes}.")
        if slots[0] and task.devices > len(set(slots)):
            raise UserError(f"The local launcher has {len(set(slots))} GPUs, and {task.label} asks for {task.devices}.")
    submission = ledger.add("local", out, [[task] for task in tasks], slots=slots, threads=threads)
    command = [sys.executable, "-m", "cfvision.experiments.launch.supervisor", str(ledger.path), str(submission.path)]
    with (submission.path / "output.log").open("ab") as output:
        # It closes its standard output once it holds its lock.
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=output, start_new_session=True)
    where = f"GPUs {', '.join(dict.fromkeys(slots))}" if slots[0] else "the CPU"
    log.info(f"Started {sum(task.kind != 'report' for task in tasks):,} jobs on {where}, up to {len(slots)} at once.")
