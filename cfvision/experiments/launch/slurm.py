"""Tasks as SLURM job arrays, through submitit. Everything is queued at once, so no process has to stay behind."""

import multiprocessing
import os
import re
import shutil
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfvision.errors import UserError, some
from cfvision.experiments.launch.cluster import VARIABLES, Slurm, options_for
from cfvision.experiments.launch.ledger import ACTIVE, Ledger, State, Submission, WorkItem
from cfvision.experiments.launch.local import supervise
from cfvision.experiments.launch.worker import Manifests, perform, train_run
from cfvision.utils.terminal import log, log_to_stderr

MAX_DEPENDENCIES = 50
# These would override a job's script, and hide the job from `squeue`, or break its array or its requeueing.
IGNORED = ("SBATCH_JOB_NAME", "SBATCH_CLUSTERS", "SBATCH_ARRAY_INX", "SBATCH_SIGNAL", *VARIABLES)
# sbatch's words for a limit on queued jobs, against which each job of an array counts, and for MaxArraySize.
TOO_MANY = re.compile("SubmitJob|job submit limit|job array specification")


@dataclass(frozen=True)
class ArrayJob:
    """One job of an array, as submitit calls it in each of the job's processes."""

    ledger: Ledger
    submission: Path
    index: int

    def __call__(self) -> None:
        submission = Submission.open(self.submission)
        jobs, settings = submission.work()
        tasks, manifests = jobs[self.index], Manifests()
        log_to_stderr()
        # Loaders, and runs that share the GPU, must leave requeueing to their parent.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
        if (at_once := min(len(tasks), settings.get("at_once", 1))) > 1:
            self._share(tasks, submission, at_once, settings)
            return
        if tasks[0].kind == "run":
            import torch

            torch.set_num_threads(settings["threads"])
        if int(os.environ.get("SLURM_PROCID", 0)):  # Only the first process of a run keeps its records.
            train_run(tasks[0], manifests)
            return
        failed = [task.name for task in tasks if not (task.done or perform(task, self.ledger, submission, manifests))]
        if failed:
            raise SystemExit(f"Failed: {some(failed)}.")

    def _share(self, tasks: list[WorkItem], submission: Submission, at_once: int, settings: dict[str, Any]) -> None:
        """Train the runs side by side on the job's one GPU. SLURM has waited for all that they need."""
        slot = os.environ.get("CUDA_VISIBLE_DEVICES", "0") if settings["gpu"] else ""
        ready = [replace(task, needs=[]) for task in tasks if not task.done]
        try:
            supervise(ready, self.ledger, submission, [slot] * at_once, max(1, settings["threads"] // at_once))
        finally:  # After a requeue, Python would wait for them before it exits.
            for process in multiprocessing.active_children():
                process.kill()
        if failed := [task.name for task in tasks if not task.done]:
            raise SystemExit(f"Failed: {some(failed)}.")

    def checkpoint(self) -> Any:
        """Have submitit requeue the job as it is, on preemption or timeout. Its folders hold all its state."""
        from submitit.helpers import DelayedSubmission

        # submitit runs `scontrol requeue` next, which inherits this. A job's SIGTERM reaches all its processes.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return DelayedSubmission(self)


def submit(tasks: Sequence[WorkItem], states: dict[str, State], ledger: Ledger, out: Path, cluster: Slurm) -> None:
    """Queue the tasks. An array starts once the jobs that it needs have ended, however they ended.

    An array that is too large is halved, so that the queue takes as many jobs as its limits allow.
    """
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    if absent := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise UserError(f"This machine has no {some(absent)}. Submit from a login node, or use --cluster local.")
    needed = {name for task in tasks if task.kind != "report" for name in task.needs}
    if outside := [name for name in needed if states[name].word in ACTIVE and not states[name].job]:
        raise UserError(
            f"A command outside SLURM is making {some(outside)}. Wait for it, or cancel it, and repeat this."
        )
    ids, count = {name: state.job for name, state in states.items() if state.job}, 0
    waiting = deque(arrays(tasks, cluster))
    while waiting:
        jobs = waiting.popleft()
        submission = ledger.add(
            "slurm", out, jobs, threads=cluster.cores, gpu=cluster.gpu, at_once=cluster.jobs_per_gpu
        )
        after = {ids[name] for job in jobs for task in job for name in task.needs if name in ids}
        executor = SlurmExecutor(submission.path, max_num_timeout=cluster.requeues)
        executor.update_parameters(job_name=submission.name, **parameters(jobs[0][0], after, cluster))
        try:
            with _outside_any_job():
                queued = executor.submit_array([ArrayJob(ledger, submission.path, at) for at in range(len(jobs))])
        except FailedJobError as error:
            reason = " ".join(str(error).split()).rstrip(".")
            if too_many := TOO_MANY.search(reason):
                for task in (task for job in jobs for task in job):
                    ledger.note(task.name, submission, "to do", "SLURM refused it.")
            if too_many and len(jobs) > 1:
                waiting.extendleft([jobs[len(jobs) // 2 :], jobs[: len(jobs) // 2]])
                continue
            raise _refusal(reason, jobs[0][0], count, len(jobs) + sum(map(len, waiting))) from None
        ids |= {task.name: handle.job_id for job, handle in zip(jobs, queued, strict=True) for task in job}
        count += len(jobs)
    log.info(f"Submitted {count:,} SLURM jobs.")


def _refusal(reason: str, task: WorkItem, taken: int, left: int) -> UserError:
    advice = "The same command submits what is left."
    if "SubmitJob" in reason:
        advice = "Repeat the command as jobs end, or raise runs_per_job so that there are fewer."
    elif task.kind == "report":
        advice = (
            "That job only writes the report, and asks for no GPU. If its partition needs one, set report_options to "
            "{partition: NAME} or {gpus_per_node: 1}; or run `cfvision report` once the others have ended."
        )
    return UserError(f"SLURM took {taken:,} of {taken + left:,} jobs, and refused the next: {reason}. {advice}")


def arrays(tasks: Sequence[WorkItem], cluster: Slurm) -> Iterator[list[list[WorkItem]]]:
    """Split tasks into arrays of jobs, each after those that it needs.

    An array's tasks take the same resources and belong to one stage of one data set, so that no data set waits for
    another. Within a stage, teachers go first.
    """
    needed = {name for task in tasks if task.kind != "report" for name in task.needs}
    depths: dict[str, int] = {}
    groups: dict[tuple[Any, ...], list[WorkItem]] = {}
    for task in tasks:
        depths[task.name] = 1 + max((depths.get(name, 0) for name in task.needs), default=0)
        data = task.settings["config"]["data"]["name"] if task.kind == "run" else task.folder
        key = depths[task.name], task.name not in needed, task.kind, data, task.nodes, task.devices
        groups.setdefault(key, []).append(task)
    for _, group in sorted(groups.items()):
        first = group[0]
        small = first.kind == "run" and first.nodes * first.devices == 1
        packed = max(cluster.runs_per_job, cluster.jobs_per_gpu) if small else 1
        yield from _pieces(_pieces(group, packed), cluster.array_size)


def parameters(task: WorkItem, after: set[str], cluster: Slurm) -> dict[str, Any]:
    """submitit's parameters for an array of tasks like this one, which follows these jobs."""
    options = options_for(task, cluster)
    if len(after) > MAX_DEPENDENCIES:
        after = {job.partition("_")[0] for job in after}
    return {
        "time": cluster.minutes,
        "nodes": task.nodes,
        "ntasks_per_node": task.devices,
        "cpus_per_task": cluster.cores,
        "array_parallelism": cluster.jobs,
        "dependency": ":".join(["afterany", *sorted(after)]) if after else None,
        "setup": cluster.setup,
        "stderr_to_stdout": True,
        "wckey": None,
        # Under sbatch's --export=NONE, srun would drop what `setup` and submitit have exported.
        "srun_args": ["--export=ALL", f"--cpus-per-task={cluster.cores}", "--kill-on-bad-exit=1"],
        "additional_parameters": {key: value for key, value in ({"requeue": True} | options).items() if value},
    }


def request(task: WorkItem, cluster: Slurm) -> str:
    """What the job of a task asks for, as options of sbatch."""
    given = parameters(task, set(), cluster)
    options = {name: given[name] for name in ("nodes", "ntasks_per_node", "cpus_per_task", "time")}
    options |= given["additional_parameters"]
    return " ".join(
        f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in options.items()
    )


def _pieces(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """When submitting from within a job, keep its variables from the new ones. The user's own settings stay."""
    from submitit.helpers import clean_env

    variables = {name: value for name, value in os.environ.items() if name.startswith(("SBATCH_", "SLURM_CONF"))}
    with clean_env():
        os.environ.update({name: value for name, value in variables.items() if name not in IGNORED})
        yield
