"""The device's arithmetic in real backbones, beside the CPU's in float64."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from cfvision.data.batches.augment import model_inputs
from cfvision.doctor.bench import Bench, relative_error, score_difference
from cfvision.doctor.findings import Comparison, Findings, Skipped
from cfvision.models.classifier import Classifier
from cfvision.training.evaluation.inference import infer
from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.utils.hardware import has_bfloat16

SIDE, COUNT = 32, 16
BACKBONES = {"convolutions": "small-cnn", "attention": "test_vit"}
ROUNDOFF = {"float32": 2**-11, "float16": 2**-11, "bfloat16": 2**-8}
"""Each format's unit roundoff. A GPU may train float32 convolutions in TF32, which rounds as float16 does."""
EVALUATION_TOLERANCE = 2e-5
"""Well above float32's error in these networks, and well below TF32's."""
ROUNDINGS = 32
"""The error of gradients that is allowed, as a multiple of the roundoff."""


def evaluation(bench: Bench) -> Findings:
    """Evaluation must be float32, though training is in mixed precision and cuDNN would use TF32."""
    for kind, model, pixels in _models():
        exact = deepcopy(model.backbone).double().eval()(model_inputs(torch.from_numpy(pixels), SIDE).double())[0]
        group = torch.zeros(COUNT, dtype=torch.int64)
        with torch.autocast(bench.device.type, torch.float16):
            found = infer(model.to(bench.device), pixels.__getitem__, np.arange(COUNT), group, ["features"]).features
        assert found is not None
        error = relative_error(found, exact)
        yield Comparison(f"{kind}, relative error of features", error, high=EVALUATION_TOLERANCE)


def training(bench: Bench, precision: str) -> Findings:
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
        yield Comparison(f"{kind}, relative error of gradients", relative_error(found, exact), high=tolerance)
    if mixed:
        difference = score_difference(bench.train({"precision": precision}), bench.train())
        # With no difference at all, the setting would have had no effect.
        yield Comparison("erm, difference in score from float32", difference, 2**-24, 2 * ROUNDOFF[precision])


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
    gradients = torch.autograd.grad(features, list(backbone.parameters()), slopes.to(features))
    return torch.cat([gradient.flatten() for gradient in gradients])
