"""How many processes or threads are worth starting."""

import os


def count_cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
