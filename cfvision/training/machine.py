"""The device and precision of a run."""

import os

import torch

from cfvision.config.settings import part_class
from cfvision.data.batches.loaders import MAX_WORKERS
from cfvision.errors import UserError, first_line
from cfvision.training.config import MachineConfig, RunConfig
from cfvision.utils.cores import count_cores
from cfvision.utils.hardware import has_bfloat16, has_float16
from cfvision.utils.terminal import log


def one_gpu_each(machine: MachineConfig) -> bool:
    """Whether SLURM has started a process for each device, and shows each only its own GPU."""
    started = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == machine.size > 1
    on_gpus = machine.accelerator in ("auto", "cuda")
    return started and on_gpus and "SLURM_GPUS_PER_TASK" in os.environ and torch.cuda.device_count() == 1


def pick_device(machine: MachineConfig) -> torch.device:
    """The accelerator asked for, or else the best one present."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1024}
    name = machine.accelerator if machine.accelerator != "auto" else next(name for name in present if present[name])
    if name == "cuda":
        require_driver()
    if present[name] < machine.devices and not one_gpu_each(machine):
        raise UserError(f"The run asks for {machine.devices} {name} devices, and this machine has {present[name]}.")
    return torch.device(name)


def require_driver() -> None:
    """Refuse GPUs that torch counts and cannot start, as under a driver that is older than torch's CUDA."""
    if not torch.cuda.device_count() or torch.cuda.is_available():
        return
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise UserError(
            f"torch {torch.__version__} cannot start this machine's GPU: {first_line(error)}. It was built for CUDA "
            f"{torch.version.cuda}, and `nvidia-smi` shows the newest CUDA that the driver supports. Update the "
            'driver, or install a torch built for that CUDA. To use the CPU instead, set CUDA_VISIBLE_DEVICES="".'
        ) from None


def require_shareable(config: RunConfig, processes: int) -> None:
    """Refuse several devices for a batch too small to divide, or a part whose class sets `single_device`."""
    if processes == 1:
        return
    if config.batch_size < 2 * processes:
        raise UserError(f"A batch of {config.batch_size} is too small for {processes} devices: each needs 2.")
    for where, part in config.parts().items():
        if getattr(part_class(part, where), "single_device", False):
            raise UserError(f"The {where} of this run ({part['class_path']}) runs on one device only. Use --devices 1.")


def pick_precision(config: RunConfig, device: torch.device, images: bool) -> str:
    """For an image backbone, bfloat16 or else float16, if the hardware is built for it. Evaluation is float32."""
    if config.precision == "bfloat16" and device.type == "cuda" and not has_bfloat16(device):
        log.warning("This GPU only emulates bfloat16, which is slow. Pass --precision float16 or float32.")
    if config.precision != "auto":
        return config.precision
    if images and has_bfloat16(device):
        return "bfloat16"
    return "float16" if images and has_float16(device) else "float32"


def planned_precision(config: RunConfig, images: bool) -> str:
    """The precision of a run that may be sent to other machines. GPUs that are not here are taken to have bfloat16."""
    if config.machine.accelerator == "cuda" and not torch.cuda.is_available():
        return "bfloat16" if images else "float32"
    return pick_precision(config, pick_device(MachineConfig(accelerator=config.machine.accelerator)), images)


def pick_workers(machine: MachineConfig, device: torch.device, images: bool) -> int:
    """Loader processes pay only where the model leaves the CPU free."""
    if machine.workers is not None:
        return machine.workers
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK") or count_cores() // machine.devices)
    return min(MAX_WORKERS, max(0, cores - 1)) if images and device.type == "cuda" else 0
