"""The processes of a run on several devices.

The first process leads: it alone locks and writes the run folder, and evaluates the finished model. The others wait
for its orders, and join it for the training loop. On one node the leader starts them. Under `srun` or `torchrun` they
are already there, on any number of nodes. One crew serves any number of runs in turn.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from cfvision.errors import UserError
from cfvision.training.config import MachineConfig
from cfvision.training.machine import pick_device
from cfvision.training.step.distributed import sharing

# The leader may decode a whole data set between two orders. A dead process is noticed at once, by its closed socket.
BETWEEN_ORDERS = timedelta(days=7)


@dataclass
class Crew:
    """One process's membership of a crew."""

    machine: MachineConfig
    rank: int = 0
    orders: Any = None
    reports: list[Connection] = field(default_factory=list)
    cleanup: ExitStack = field(default_factory=ExitStack)

    def join(self, address: str) -> None:
        """Meet the other processes."""
        cuda = pick_device(self.machine).type == "cuda"
        if cuda:
            torch.cuda.set_device(self.rank % self.machine.devices)
        if self.machine.nodes == 1:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        distributed.init_process_group(
            "nccl" if cuda else "gloo", address, rank=self.rank, world_size=self.machine.size
        )
        self.orders = distributed.new_group(backend="gloo", timeout=BETWEEN_ORDERS)

    def together(self, work: Callable[[], None]) -> None:
        """Have every process call its own copy of `work`. After an error the crew is gone."""
        if self.machine.size == 1:
            return work()
        try:
            if self.orders is None:
                self._recruit()
            self._pass_on(pickle.dumps(work))
            with sharing():
                return work()
        except BaseException as error:
            causes = self._causes() if isinstance(error, RuntimeError) else []
            self.disband()
            if causes:
                raise UserError(causes[0]) from error
            raise

    def follow(self) -> None:
        """Carry out the leader's orders until there are no more."""
        while order := self._pass_on(None):
            with sharing():
                pickle.loads(order)()

    def dismiss(self) -> None:
        """Tell the others that no more orders will come."""
        with suppress(RuntimeError):  # They may be gone already.
            self._pass_on(None)

    def disband(self) -> None:
        """End the processes that this one started, and leave the group."""
        self.cleanup.close()
        self.orders, self.reports = None, []
        if distributed.is_initialized():
            distributed.destroy_process_group()

    def _pass_on(self, order: bytes | None) -> bytes | None:
        message = [order]
        distributed.broadcast_object_list(message, src=0, group=self.orders, device=torch.device("cpu"))
        return message[0]

    def _recruit(self) -> None:
        if self.machine.nodes > 1:
            raise UserError(
                f"A run on {self.machine.nodes} nodes needs its {self.machine.size} processes started by srun or "
                "torchrun, or by `cfvision reproduce --cluster`."
            )
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cfvision-"))
        address, context = f"file://{folder}/meeting", multiprocessing.get_context("spawn")
        self.cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads := max(1, torch.get_num_threads() // self.machine.devices))
        for rank in range(1, self.machine.devices):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_serve, args=(self.machine, rank, address, threads, theirs))
            process.start()
            theirs.close()
            self.cleanup.callback(process.join)
            self.cleanup.callback(process.kill)
            self.reports.append(ours)
        if not all(map(_receive, self.reports)):
            raise UserError(
                "A process for another device did not start. In a script, train under `if __name__ == '__main__':`."
            )
        self.join(address)

    def _causes(self) -> list[str]:
        """Why other processes have stopped, which this one sees only as a broken connection."""
        stopped = wait(self.reports, timeout=1) if self.reports else []
        return [f"The process on another device stopped: {_receive(pipe) or 'it was killed.'}" for pipe in stopped]


_current: list[Crew] = []


@contextmanager
def crew(machine: MachineConfig, shared: Path | None = None) -> Iterator[bool]:
    """Keep one crew for all the runs inside, and say whether this process leads it.

    A process that does not lead enters only once the leader has left, and must then do nothing.

    Args:
        machine: The devices and nodes.
        shared: A folder that all nodes see, where processes started by `srun` meet. Without it, the leader starts them.
    """
    own, started = Crew(machine), _started_by_launcher(machine, shared) if shared else None
    _current.append(own)
    try:
        if started:
            own.rank, address = started
            own.join(address)
        if own.rank:
            own.follow()
        yield not own.rank
    finally:
        _current.pop()
        if own.orders is not None:
            if not own.rank:
                own.dismiss()
            own.disband()


def together(machine: MachineConfig, work: Callable[[], None]) -> None:
    """Call `work` in each of the machine's processes: with the crew that is being kept, or else with a new one."""
    kept = _current[-1] if _current else None
    if machine.size == 1:
        work()
    elif kept and (kept.machine.devices, kept.machine.nodes) == (machine.devices, machine.nodes):
        kept.together(work)
    else:
        own = Crew(machine)
        own.together(work)
        own.disband()


def end_with_parent() -> None:
    """Make a child process end when its parent does, however that ends."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _started_by_launcher(machine: MachineConfig, shared: Path) -> tuple[int, str] | None:
    """This process's rank and where to meet, if `torchrun` or `srun` has started one for each device."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        rank, size, address = int(env["RANK"]), int(env["WORLD_SIZE"]), "env://"
    elif "SLURM_STEP_NUM_TASKS" in env:
        step = "-".join(env.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
        rank, size = int(env["SLURM_PROCID"]), int(env["SLURM_STEP_NUM_TASKS"])
        address = f"file://{shared.absolute()}/.meeting-{step}"
    else:
        return None
    if size == 1 or machine.size == 1:
        return None
    if size != machine.size:
        raise UserError(
            f"{size} processes were started, and the run asks for {machine.devices} devices on each of "
            f"{machine.nodes} nodes. Match --devices and --machine.nodes to the launcher's."
        )
    shared.mkdir(parents=True, exist_ok=True)
    return rank, address


def _serve(machine: MachineConfig, rank: int, address: str, threads: int, report: Connection) -> None:
    """The life of a process that the leader started."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent()
    torch.set_num_threads(threads)
    own = Crew(machine, rank)
    report.send("ready")
    try:
        own.join(address)
        own.follow()
    except Exception as error:
        report.send(str(error) if isinstance(error, UserError) else repr(error))


def _receive(pipe: Any) -> str:
    try:
        return str(pipe.recv())
    except EOFError:
        return ""
