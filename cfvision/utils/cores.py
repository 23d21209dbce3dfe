"""The cores and memory that this process may use, which on a cluster are less than the node has."""

import math
import os
from contextlib import suppress
from pathlib import Path


def count_cores() -> int:
    """How many processes or threads are worth starting."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def job_memory() -> float:
    """In bytes, the least of the machine's memory, a container's limit and a SLURM job's request."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    for name, times in ("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", count_cores()):
        with suppress(KeyError, ValueError):
            limits.append(int(os.environ[name]) * times * 2**20 or math.inf)  # A request of 0 means all.
    return min(limits)
