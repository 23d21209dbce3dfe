"""Runs checks in a worker process, and starts another after a crash, an error or a hang.

One worker serves many checks, since importing torch takes longer than most of them. It is a new interpreter and no
fork, and the command's process never touches a device. The worker runs this module, and so do the processes of a run on
several devices, so it imports little.
"""

import faulthandler
import gc
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import asdict
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cfvision.doctor import Check
from cfvision.doctor.findings import Expectation, Result, Skipped
from cfvision.errors import UserError

if TYPE_CHECKING:
    import torch

WORKER = "cfvision.doctor.isolation"
OUTPUT_KEPT = 6000
START_SECONDS = 300


class Lost(Exception):
    """The worker gave no answer."""


class Worker:
    """A process for checks, which is started when it is needed. Leaving the `with` block ends it.

    Args:
        scratch: An empty folder, which also takes its cache.
        accelerator: As `machine.accelerator`.
        seconds: The time limit of each check.
    """

    def __init__(self, scratch: Path, accelerator: str, seconds: float) -> None:
        self.scratch, self.accelerator, self.seconds = scratch, accelerator, seconds
        self.output = scratch / "output.txt"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> dict[str, Any]:
        """Start the process, and give its description of the machine."""
        self.pipe, theirs = Pipe()
        command = [sys.executable, "-m", WORKER, str(theirs.fileno()), self.accelerator]
        variables = {"CFVISION_CACHE": str(self.scratch / "cache"), "HF_HUB_OFFLINE": "1", "PYTHONFAULTHANDLER": "1"}
        variables["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = (
            "0"  # NVIDIA's containers set it, and the tolerances are float32's.
        )
        self.output.write_bytes(b"")
        with theirs, self.output.open("ab") as output:
            self.process = subprocess.Popen(
                [*command, str(self.scratch)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            return dict(self._answer(START_SECONDS))
        except Lost as lost:
            last = self._printed().strip().rpartition("\n")[2]
            raise UserError(f"The checks could not start. {lost} {last}".strip()) from None

    def run(self, check: Check) -> Result:
        """Make one check. An error may have left the device unusable, so the next check then gets a new process."""
        began = time.monotonic()
        try:
            if self.process is None:
                self.start()
            self.output.write_bytes(b"")
            with suppress(OSError):  # It has died, which the wait will say.
                self.pipe.send(check)
            result: Result = self._answer(self.seconds)
        except (Lost, UserError) as lost:
            result = Result(check.name, error=str(lost))
        result.seconds = round(time.monotonic() - began, 1)
        if result.problems:
            result.output = self._printed()
        if result.error:
            self.stop()
        return result

    def stop(self) -> None:
        """End the process, with the loaders and devices' processes that it has started."""
        if self.process is None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A process that is stuck in a driver outlives even that.
            self.process.wait(10)
        self.pipe.close()
        self.process = None

    def _answer(self, seconds: float) -> Any:
        assert self.process is not None
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            # Its forks keep the pipe open, so the pipe alone does not show its death.
            if self.pipe.poll(0.2):
                with suppress(EOFError, OSError):
                    return self.pipe.recv()
                time.sleep(0.2)
            if (code := self.process.poll()) is not None:
                raise Lost(_ending(code))
        self.process.send_signal(signal.SIGUSR1)  # It prints where each thread stands.
        time.sleep(0.5)
        raise Lost(f"It had not ended after {seconds:g} seconds, and was stopped.")

    def _printed(self) -> str:
        return self.output.read_text(encoding="utf-8", errors="replace")[-OUTPUT_KEPT:]


def _ending(code: int) -> str:
    if code >= 0:
        return f"Its process exited with status {code}."
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"Its process was killed by signal {-code} ({signal.strsignal(-code)}){hint}."


def perform(check: Check, device: "torch.device", scratch: Path) -> Result:
    """Make a check in a folder of its own. What it found before an error is kept."""
    from cfvision.doctor.bench import Bench

    result = Result(check.name)
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        bench = Bench(device, Path(folder))
        try:
            for finding in resolve_name(check.function)(bench, *check.arguments):
                if isinstance(finding, Expectation):
                    result.comparisons.append(finding)
                else:
                    result.figures.append(finding)
        except Skipped as reason:
            result.skipped = str(reason)
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            result.error = f"It stopped with an error: {kind}{' '.join(str(error).split())[:400]}"
    result.rates = [asdict(rate) for rate in bench.rates]
    return result


def serve(pipe: Connection, accelerator: str, scratch: Path) -> None:
    """Describe the machine, and then answer each check until the pipe closes."""
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    import torch

    from cfvision.doctor.device import describe
    from cfvision.training.config import MachineConfig
    from cfvision.training.machine import pick_device

    try:
        device = pick_device(MachineConfig.model_validate({"accelerator": accelerator}))
    except UserError as error:
        if accelerator != "auto":
            raise SystemExit(str(error)) from None
        device = torch.device("cpu")  # The check `gpu` names the cause.
    pipe.send(describe(device))
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(perform(pipe.recv(), device, scratch))
            gc.collect()
            torch.cuda.empty_cache()


def _end_with(parent: int) -> None:
    """If the command is killed, a hung check must not keep the device."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))
