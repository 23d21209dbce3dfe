"""The device and precision of a run."""

import os

import torch

from cfvision.config.presets import Settings
from cfvision.config.settings import part_class
from cfvision.errors import UserError
from cfvision.training.config import NAMED_PARTS, SINGLE_PARTS, MachineConfig, RunConfig
from cfvision.utils.cores import count_cores

MAX_WORKERS = 8


def pick_device(machine: MachineConfig) -> torch.device:
    """The accelerator asked for, or else the best one present."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1024}
    name = machine.accelerator if machine.accelerator != "auto" else next(name for name in present if present[name])
    if present[name] < machine.devices:
        raise UserError(f"The run asks for {machine.devices} {name} devices, and this machine has {present[name]}.")
    return torch.device(name)


def require_shareable(config: RunConfig) -> None:
    """Refuse several devices for a batch too small to divide, or a part whose class sets `single_device`."""
    if config.machine.size == 1:
        return
    if config.batch_size < 2 * config.machine.size:
        raise UserError(f"A batch of {config.batch_size} is too small for {config.machine.size} devices: each needs 2.")
    for where, part in configured_parts(config).items():
        if getattr(part_class(part, where), "single_device", False):
            raise UserError(f"The {where} of this run ({part['class_path']}) runs on one device only. Use --devices 1.")


def configured_parts(config: RunConfig) -> dict[str, Settings]:
    """The settings of the backbone and of each part of the method, by their place."""
    named = {f"{kind}.{name}": part for kind in NAMED_PARTS for name, part in getattr(config, kind).items()}
    return {name: getattr(config, name) for name in ("backbone", *SINGLE_PARTS)} | named


def pick_precision(config: RunConfig, device: torch.device, images: bool) -> str:
    """bfloat16 for an image backbone on hardware that multiplies it natively. Evaluation is always float32."""
    if config.precision != "auto":
        return config.precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_amx_tile_supported()
    return "bfloat16" if images and native else "float32"


def pick_workers(machine: MachineConfig, device: torch.device, images: bool) -> int:
    """Loader processes pay only where the model leaves the CPU free."""
    if machine.workers is not None:
        return machine.workers
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK") or count_cores() // machine.devices)
    return min(MAX_WORKERS, max(0, cores - 1)) if images and device.type == "cuda" else 0
