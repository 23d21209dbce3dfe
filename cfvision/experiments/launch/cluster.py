"""A cluster file, and what it makes a job ask for. docs/reference/clusters.md describes each field."""

import math
import os
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, field_validator

from cfvision.config.presets import Settings, preset_path, read_yaml
from cfvision.config.settings import STRICT, validate
from cfvision.errors import choose
from cfvision.experiments.launch.ledger import WorkItem

Options = dict[str, bool | str]
Shards = Annotated[int, Field(ge=1, le=10_000)]
Sharing = Annotated[int, Field(ge=1, le=64)]
# sbatch options that cfvision sets, and the field that does it.
RESERVED = {
    "time": "minutes",
    "nodes": "machine.nodes",
    "ntasks": "machine.devices",
    "ntasks_per_node": "machine.devices",
    "cpus_per_task": "cores",
    "gpus_per_socket": "machine.devices",
    **dict.fromkeys(("array", "dependency", "job_name", "output", "error", "signal", "open_mode"), ""),
}
COUNTS = ("gpus", "gpus_per_node", "gpus_per_task")
VARIABLES = {f"SBATCH_{name.upper()}": name for name in ("gres", *COUNTS)}
"""These would override a job's script, so they are read as defaults of `options`."""
GPU_SHARES = ("shard", "mps")


class Local(BaseModel):
    """This machine's GPUs or, without any, its cores."""

    model_config = STRICT
    launcher: Literal["local"]
    machine: Settings = {}
    gpus: list[str] | None = None
    jobs_per_gpu: Sharing = 1
    jobs: Annotated[int, Field(ge=1, le=4096)] | None = None
    cores: PositiveInt | None = None
    edit_shards: Shards | None = None


class Slurm(BaseModel):
    """Job arrays on a SLURM cluster."""

    model_config = STRICT
    launcher: Literal["slurm"]
    machine: Settings = {}
    gpu: bool = True
    cores: PositiveInt = 8
    minutes: Annotated[int, Field(ge=3)] = 1440
    requeues: NonNegativeInt = 30
    jobs: PositiveInt = 256
    array_size: PositiveInt = 1000
    runs_per_job: PositiveInt = 1
    jobs_per_gpu: Sharing = 1
    edit_shards: Shards = 32
    setup: list[str] = []
    options: Options = {}
    edit_options: Options = {}
    report_options: Options = {}

    @field_validator("options", "edit_options", "report_options")
    @classmethod
    def _spell(cls, options: Options) -> Options:
        spelled = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
        if spelled.keys() & {"cluster", "clusters"}:
            raise ValueError("jobs on another cluster cannot be followed, so submit from that cluster's login node")
        for name in spelled.keys() & RESERVED.keys():
            raise ValueError(f"set {RESERVED[name]}, not {name}" if RESERVED[name] else f"cfvision sets {name} itself")
        return spelled


Cluster = Local | Slurm


def load_cluster(name: str) -> Cluster:
    """Read a shipped example or a user's file."""
    settings = read_yaml(preset_path("cluster", name))
    kinds: dict[str, Any] = {"local": Local, "slurm": Slurm}
    settings.pop("description", None)
    settings["launcher"] = choose(str(settings.get("launcher", "")), kinds, f"launcher in {name}:")
    cluster: Cluster = validate(kinds[settings["launcher"]], settings)
    return cluster


def machine_settings(cluster: Cluster | None) -> Settings:
    """What a cluster sets for each run. A job that has asked for a GPU must not fall back to the CPU."""
    if cluster is None:
        return {}
    accelerator = {"accelerator": "cuda" if cluster.gpu else "cpu"} if isinstance(cluster, Slurm) else {}
    return {"machine": accelerator | cluster.machine}


def options_for(task: WorkItem, cluster: Slurm) -> Options:
    """A task's options. The user's say which type of GPU, and the task says how many: one for each of its devices.

    `--gpus-per-task` and `--gpu-bind` would hide a node's other GPUs from each process, where Lightning expects all.
    """
    inherited: Options = {name: os.environ[variable] for variable, name in VARIABLES.items() if variable in os.environ}
    of_stage = {"run": {}, "report": cluster.report_options}.get(task.kind, cluster.edit_options)
    layers = [inherited, cluster.options, of_stage]
    options = {name: value for layer in layers for name, value in layer.items() if name not in COUNTS}
    gres = [entry for entry in _entries(options) if not _is_gpu(entry)]
    # A report needs no GPU, so it gets one only from its own options, for a partition that insists.
    asked = [request for layer in ([of_stage] if task.kind == "report" else layers) for request in _requests(layer)]
    if not asked and cluster.gpu and task.kind != "report":
        asked = [("gpus_per_node", True)]
    name, value = asked[-1] if asked else ("", False)
    if not value:
        options = {name: value for name, value in options.items() if "gpu" not in name}
    elif name == "gres":
        gres.insert(0, str(value) if str(value).partition(":")[0] in GPU_SHARES else _counted(value, task.devices))
    else:
        options["gpus" if name == "gpus" and task.nodes == 1 else "gpus_per_node"] = _counted(value, task.devices)
    if task.devices > 1:
        options.pop("gpu_bind", None)
    return options | {"gres": ",".join(gres)}


def requested_memory(cluster: Slurm, devices: int) -> float:
    """The bytes that a run's job asks for on each node. Without a request, or with one of 0, the cluster decides."""
    for name, count in {"mem": 1, "mem_per_cpu": cluster.cores * devices, "mem_per_gpu": devices}.items():
        if amount := re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", str(cluster.options.get(name)).upper()):
            return count * int(amount[1]) * 1024.0 ** ("KMGT".index(amount[2] or "M") + 1)
    return math.inf


def _entries(options: Options) -> list[str]:
    return [entry.strip() for entry in str(options["gres"]).split(",")] if options.get("gres") else []


def _is_gpu(entry: str) -> bool:
    return entry.partition(":")[0] in ("gpu", *GPU_SHARES)


def _requests(options: Options) -> list[tuple[str, bool | str]]:
    """What these options say of GPUs. An option that is dropped comes first, so that one in its place prevails."""
    requests = [(name, options[name]) for name in COUNTS if name in options]
    requests += [("gres", entry) for entry in _entries(options) if _is_gpu(entry)]
    return sorted(requests, key=lambda request: bool(request[1]))


def _counted(request: bool | str, count: int) -> str:
    """`gpu:a100:4`, `a100` or `4`, with another count."""
    kind = "" if request is True else re.sub(r"(^|:)\d+$", "", str(request))
    return f"{kind}:{count}" if kind else str(count)
