"""Tasks on this machine: one at a time in this process, or side by side under a supervisor.

The supervisor gives each task a process of its own, so that a crash costs one task.
"""

import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from cfvision.errors import UserError
from cfvision.experiments.launch.cluster import Local
from cfvision.experiments.launch.ledger import FORMAT, Ledger, QueueUnavailable, Submission, WorkItem
from cfvision.experiments.launch.worker import Manifests, perform
from cfvision.utils.cores import count_cores
from cfvision.utils.files import write_json
from cfvision.utils.terminal import log, log_to_stderr

PAUSE = 2
SLOW_IMPORTS = {"edit": "cfvision.editing.runner", "run": "cfvision.training.run"}


def run_here(tasks: Sequence[WorkItem], ledger: Ledger, submission: Submission, manifests: Manifests | None) -> None:
    """Do the tasks in order. One whose teacher another command is training waits for it."""
    names = {task.name for task in tasks}
    for number, task in enumerate(tasks, 1):
        log.info(f"Job {number} of {len(tasks)}: {task.label}")
        if others := ledger.under_way(set(task.needs) - names):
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


def describe_slots(slots: Sequence[str]) -> str:
    """The devices that these are on."""
    return f"GPUs {', '.join(dict.fromkeys(slots))}" if slots[0] else "the CPU"


def submit(tasks: Sequence[WorkItem], ledger: Ledger, out: Path, cluster: Local) -> None:
    """Hand the tasks to a supervisor in a session of its own, which no closing terminal reaches."""
    slots, threads = find_slots(cluster)
    for task in tasks:
        if task.nodes > 1:
            raise UserError(f"The local launcher has one node, and {task.label} asks for {task.nodes}.")
        if slots[0] and task.devices > len(set(slots)):
            raise UserError(f"The local launcher has {len(set(slots))} GPUs, and {task.label} asks for {task.devices}.")
    submission = ledger.add("local", out, [[task] for task in tasks], slots=slots, threads=threads)
    command = [sys.executable, "-c", f"from {__name__} import main; main()", str(ledger.path), str(submission.path)]
    with (submission.path / "output.log").open("ab") as output:
        # It closes its standard output once it holds its lock.
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=output, start_new_session=True)
    count = sum(task.kind != "report" for task in tasks)
    log.info(f"Started {count:,} jobs on {describe_slots(slots)}, up to {len(slots)} at once.")


def supervise(
    tasks: Sequence[WorkItem], ledger: Ledger, submission: Submission, slots: list[str], threads: int
) -> None:
    """Start each task once those that it needs have ended and its slots are free. `find_slots` describes those."""
    pending, free = list(tasks), Counter(slots)
    unfinished = {task.name for task in pending}
    elsewhere = {name for task in pending for name in task.needs} - unfinished
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    if "" in free:  # Forks share these imports. With GPUs, each must choose its own before any library looks for them.
        for kind in {task.kind for task in pending} & SLOW_IMPORTS.keys():
            import_module(SLOW_IMPORTS[kind])
    running: dict[int, tuple[Any, WorkItem, Counter[str]]] = {}
    while pending or running:
        with suppress(QueueUnavailable):
            elsewhere = ledger.under_way(elsewhere)
        ready = [task for task in pending if unfinished.isdisjoint(task.needs) and elsewhere.isdisjoint(task.needs)]
        for task in ready:
            if not (taken := take_slots(free, task.devices, len(slots))):
                break
            free -= taken
            pending.remove(task)
            process = context.Process(target=_work, args=(task, ledger, submission, list(taken), threads))
            process.start()
            running[process.sentinel] = process, task, taken
        if not running:
            time.sleep(PAUSE)
            continue
        for sentinel in wait(list(running), timeout=5 * PAUSE if elsewhere else None):
            process, task, taken = running.pop(sentinel)  # type: ignore[arg-type]
            process.join()
            if code := process.exitcode:
                end = f"was killed by signal {-code}, perhaps for lack of memory" if code < 0 else f"exited with {code}"
                with suppress(OSError):
                    ledger.note(task.name, submission, "failed", f"Its process {end}.")
            free += taken
            unfinished.remove(task.name)


def take_slots(free: Counter[str], devices: int, total: int) -> Counter[str]:
    """The slots for a task, or none if it must wait: on different GPUs, the least busy first."""
    if "" in free:
        return Counter({"": min(devices, total)}) if free[""] >= min(devices, total) else Counter()
    return Counter(gpu for gpu, _ in free.most_common(devices)) if len(free) >= devices else Counter()


def _work(task: WorkItem, ledger: Ledger, submission: Submission, gpus: list[str], threads: int) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    import torch

    from cfvision.data.batches.loaders import MAX_WORKERS

    threading.Thread(target=_end_with_parent, daemon=True).start()
    log_to_stderr()
    torch.set_num_threads(threads * task.devices)
    if task.kind == "run" and gpus != [""] and (machine := task.settings["config"]["machine"])["workers"] is None:
        machine["workers"] = min(MAX_WORKERS, threads - 1)
    perform(task, ledger, submission)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def main() -> None:
    """Leave the command that started this process, tell it once the submission lives, and supervise."""
    if os.fork():
        return
    ledger, submission = Ledger(Path(sys.argv[1])), Submission.open(Path(sys.argv[2]))
    with submission.life().acquire(timeout=60):
        process = {"format": FORMAT, "host": socket.gethostname(), "group": os.getpgrp()}
        write_json(submission.path / "process.json", process)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        jobs, settings = submission.work()
        supervise([task for job in jobs for task in job], ledger, submission, **settings)
