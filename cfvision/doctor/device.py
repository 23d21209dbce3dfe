"""What the machine is, and its device's arithmetic in real backbones beside the CPU's in float64."""

import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from importlib import metadata
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.batches.augment import model_inputs
from cfvision.doctor.bench import Bench, relative_error, score_difference
from cfvision.doctor.findings import Expectation, Findings, Skipped
from cfvision.errors import UserError, first_line
from cfvision.experiments.rates import device_name
from cfvision.models.classifier import Classifier
from cfvision.training.evaluation.inference import infer
from cfvision.training.inputs import run_manifest
from cfvision.training.machine import require_driver
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.utils.cores import count_cores
from cfvision.utils.hardware import has_bfloat16

LIBRARIES = "cfvision", "torch", "torchvision", "lightning", "timm", "diffusers", "transformers", "numpy", "pillow"
SIDE, COUNT = 32, 16
BACKBONES = {"convolutions": "small-cnn", "attention": "test_vit"}
ROUNDOFF = {"float32": 2**-11, "float16": 2**-11, "bfloat16": 2**-8}
"""Each format's unit roundoff. A GPU may train float32 convolutions in TF32, which rounds as float16 does."""
EVALUATION_TOLERANCE = 2e-5
"""Well above float32's error in these networks, and well below TF32's."""
ROUNDINGS = 32
"""The error of gradients that is allowed, as a multiple of the roundoff."""


def describe(device: torch.device) -> dict[str, Any]:
    """The `machine` and the `versions` of the saved result."""
    gpus = [torch.cuda.get_device_properties(index) for index in range(_usable_gpus())]
    machine = {
        "device": device_name(device),
        "system": platform.platform(),
        "cores": count_cores(),
        "threads": torch.get_num_threads(),
        "gpus": [{"name": gpu.name, "bytes": gpu.total_memory, "capability": [gpu.major, gpu.minor]} for gpu in gpus],
    }
    versions: dict[str, Any] = {"python": platform.python_version()} | dict.fromkeys(LIBRARIES)
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    versions |= {"cuda": torch.version.cuda, "cudnn": None}
    if gpus:
        with suppress(RuntimeError):  # cuDNN does not suit this torch or this GPU, which the check `gpu` then says.
            versions["cudnn"] = torch.backends.cudnn.version()
    return {"machine": machine, "versions": versions}


def gpus_are_usable(bench: Bench) -> Findings:
    """A torch built for the CPU, or for a newer driver, sees no GPU, and every command would quietly use the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        raise Skipped("CUDA_VISIBLE_DEVICES hides every GPU.")
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    except FileNotFoundError:
        listing = ""
    if not (listed := sum(line.startswith("GPU ") for line in listing.splitlines())):
        raise Skipped("nvidia-smi lists no GPU here, or is not installed.")
    require_driver()
    usable = _usable_gpus()
    yield Expectation(f"GPUs that torch {torch.__version__} can use, where nvidia-smi lists {listed}", usable, low=1)
    if bench.on_gpu:
        _require_kernels(bench.device)


def _usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _require_kernels(device: torch.device) -> None:
    """torch also counts a GPU that is too old or too new for its build."""
    try:
        torch.backends.cudnn.version()
        functional.conv2d(*torch.ones(2, 1, 8, 8, 8, device=device)).cpu()
    except RuntimeError as error:
        raise UserError(
            f"torch {torch.__version__} cannot compute on this GPU. Install a build that supports it: a V100 or an "
            f"older card needs one for CUDA 12.6. The error was: {first_line(error)}."
        ) from None


def evaluation(bench: Bench) -> Findings:
    """Evaluation must be float32, though training is in mixed precision and cuDNN would use TF32."""
    for kind, model, pixels in _models():
        exact = deepcopy(model.backbone).double().eval()(model_inputs(torch.from_numpy(pixels), SIDE).double())[0]
        group = torch.zeros(COUNT, dtype=torch.int64)
        with torch.autocast(bench.device.type, torch.float16):
            found = infer(model.to(bench.device), pixels.__getitem__, np.arange(COUNT), group, ["features"]).features
        assert found is not None
        error = relative_error(found, exact)
        yield Expectation(f"{kind}, relative error of features", error, high=EVALUATION_TOLERANCE)


def gradients(bench: Bench, precision: str) -> Findings:
    """The gradients of each kind of backbone and, for a mixed precision, a whole run beside one in float32."""
    mixed = precision != "float32"
    if precision == "bfloat16" and bench.device.type != "cpu" and not has_bfloat16(bench.device):
        raise Skipped("This device has no bfloat16, so `precision: auto` does not choose it.")
    tolerance = ROUNDINGS * ROUNDOFF[precision] if mixed or bench.on_gpu else 1e-3
    for kind, model, pixels in _models():
        images, backbone = model_inputs(torch.from_numpy(pixels), SIDE), _smooth(model.backbone)
        exact = _gradient(deepcopy(backbone).double(), images.double(), None)
        dtype = getattr(torch, precision) if mixed else None
        found = _gradient(backbone.to(bench.device), images.to(bench.device), dtype)
        yield Expectation(f"{kind}, relative error of gradients", relative_error(found, exact), high=tolerance)
    if mixed:
        difference = score_difference(bench.train({"precision": precision}), bench.train())
        # With no difference at all, the setting would have had no effect.
        yield Expectation("erm, difference in score from float32", difference, 2**-24, 2 * ROUNDOFF[precision])


def _models() -> Iterator[tuple[str, Classifier, np.ndarray]]:
    for kind, name in BACKBONES.items():
        config = resolve({"data": "portraits", "data.samples": 2 * COUNT, "backbone": name, "image_size": SIDE})
        manifest = run_manifest(config)
        model = build_classifier(config, describe_task(config, manifest), fetch_weights=False)
        yield kind, model, np.array(manifest.inputs.reader(SIDE)(np.arange(COUNT)))


def _smooth(network: nn.Module) -> nn.Module:
    """Take out ReLU and max pooling, whose gradients jump at a tie that rounding breaks."""
    smooth = {nn.ReLU: nn.Softplus(), nn.MaxPool2d: nn.AvgPool2d(2)}
    for name, layer in list(network.named_modules()):
        if type(layer) in smooth:
            network.set_submodule(name, smooth[type(layer)])
    return network


def _gradient(backbone: nn.Module, images: Tensor, mixed: torch.dtype | None) -> Tensor:
    with torch.autocast(images.device.type, mixed, enabled=mixed is not None):
        features = backbone.train()(images)[0]
    slopes = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    parts = torch.autograd.grad(features, list(backbone.parameters()), slopes.to(features))
    return torch.cat([part.flatten() for part in parts])
