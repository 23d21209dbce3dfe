"""Checks that go wrong, and a worker that imports no torch, so that it starts at once."""

import faulthandler
import os
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name

from cfvision.doctor.findings import Expectation, Figure, Result


def sound(bench):
    yield Expectation("process", os.getpid(), low=1)


def crash(bench):
    if not os.fork():  # Like a loader, it keeps the pipe open.
        time.sleep(600)
    os.kill(os.getpid(), signal.SIGKILL)


def hang(bench, note):
    Path(note).write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    time.sleep(600)


def error(bench):
    yield Expectation("loss", float("nan"), high=1)
    raise RuntimeError("CUDA error: an illegal memory access")


def wrong(bench):
    yield Expectation("difference", 0.5, high=1e-4)


def rate(bench):
    from cfvision.experiments.rates import Rate

    bench.rates.append(Rate("cpu: Invented", "MLP", 100, 128, "float32", 1.0, 2.0))
    yield Figure("training", "training", 1.0, "rows/s")


if __name__ == "__main__":
    faulthandler.register(signal.SIGUSR1)
    (pipe := Connection(int(sys.argv[1]))).send({})
    while check := pipe.recv():
        pipe.send(Result(check.name, list(resolve_name(check.function)(None, *check.arguments))))
