"""Every method on a stand-in for a GPU, through Lightning's own loops."""

import re
from copy import deepcopy
from dataclasses import replace
from functools import cache

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

from cfvision import FairDataModule, FairModule
from cfvision.config.presets import preset_names
from cfvision.data.batches import loaders
from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.methods import CounterfactualPairing
from cfvision.models import criterion
from cfvision.models.task import Task
from cfvision.training.evaluation.inference import infer_split
from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve

from .stand_in import DEVICE, stand_in

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
TINY = {"data": "portraits", "data.samples": 80, "image_size": 16, "backbone.widths": [4], "batch_size": 24}
TINY |= {"epochs": 1, "augment": {"crop": 0.8, "flip": True}, "optimizer": {"name": "sgd", "lr": 0.02}}
LAYERS = {
    "box": {"rules.layer.bounds": [-0.2, 0.2]},
    "residual": {"rules.layer.constraint": "residual"},
}
QUICKER = {"sensei": {"terms.sensei.steps": 2}, "ghost": {"solver.batch": 4, "solver.max_batch": 8}}
# The host's reads in a step, at most. Any method that is not named makes none.
READS = {"switching": 1, "ghost": 23, "box": 3, "residual": 4}
DRAWING = {"alm", "ssl-alm", "switching", "ghost"}
# Those that torch.use_deterministic_algorithms refuses on CUDA.
NONDETERMINISTIC = re.compile(
    r"(avg_pool3d|adaptive_(avg|max)_pool.d|fractional_max_pool.d|upsample_\w*(linear|cubic)\w*|reflection_pad.d"
    r"|grid_sampler_.d|ctc_loss)_backward|max_unpool|nll_loss2d|^put_|histc|bincount|median"
)


class CountWaits(lightning.Callback):
    def __init__(self, device):
        self.device, self.steps, self.evaluation_batches = device, [], []

    def on_train_batch_start(self, trainer, module, *_):
        self.device.waits.clear()

    def on_train_batch_end(self, *_):
        self.steps.append(+self.device.waits)

    def on_validation_batch_start(self, *_):
        self.device.waits.clear()

    def on_validation_batch_end(self, *_):
        self.evaluation_batches.append(self.device.waits["read"])


@cache
def portraits(deferral):
    return run_manifest(resolve(TINY, {"method": "defer" if deferral else "erm"}))


def untrained(settings, unknown=False):
    config = resolve(TINY, settings)
    manifest = portraits(config.data.get("decision_maker") is not None)
    if unknown:
        hidden = (np.arange(len(manifest)) % 4 == 1) & (manifest.frame["split"] == "train")
        manifest = replace(manifest, frame=manifest.frame.assign(group=manifest.frame["group"].mask(hidden, -1)))
    task = replace(describe_task(config, manifest), teacher_widths={"features": 4, "feature_map": 4})
    module = FairModule.from_config(config, task)
    if config.teacher:
        module.use_teacher(build_classifier(resolve(TINY, {"seed": 1}), task, fetch_weights=False))
    return module, FairDataModule.from_config(config, manifest)


def fit(module, data, device, *callbacks):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=SingleDeviceStrategy(device),
        max_epochs=1,
        num_sanity_val_steps=0,
        enable_model_summary=False,
        callbacks=list(callbacks),
        inference_mode=False,
        **quiet,
    )
    trainer.fit(module, data)
    return trainer


def on_device(settings, unknown=False, float64=True):
    """The test split's predictions, and the counts."""
    module, data = untrained(settings, unknown)
    with stand_in(float64) as device:
        counts = CountWaits(device)
        (predictions,) = fit(module, data, DEVICE, counts).predict(module, data)
    assert "addmm" in device.operations
    assert not list(filter(NONDETERMINISTIC.search, device.operations))
    return predictions, counts


def on_host(settings, unknown=False):
    module, data = untrained(settings, unknown)
    return fit(module, data, "cpu").predict(module, data)[0]


def case(name):
    return {"method": "fairness-layer"} | LAYERS[name] if name in LAYERS else {"method": name} | QUICKER.get(name, {})


@pytest.mark.slow
@pytest.mark.parametrize("name", [*preset_names("method"), *LAYERS])
def test_each_method_gives_the_hosts_answer_and_waits_as_documented(name):
    """A quarter of the training groups are unknown."""
    predictions, counts = on_device(case(name), unknown=True)
    pd.testing.assert_frame_equal(predictions, on_host(case(name), unknown=True), atol=1e-5)
    step = counts.steps[-1]  # The first also starts the epoch.
    assert step["read"] <= READS.get(name, 0)
    assert name in DRAWING | READS.keys() or not step["upload"]
    assert counts.evaluation_batches == [0]


@pytest.mark.parametrize("method", ["ckd", "fairness-layer"])
def test_known_groups_and_a_cached_teacher_need_no_wait_either(method):
    settings = {"method": method, "augment.crop": 1, "optimizer.name": "adamw"}
    assert not on_device(settings)[1].steps[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["residual", "thresholds", "ghost"])
def test_a_device_without_float64_serves(name, monkeypatch):
    monkeypatch.setattr(criterion, "has_float64", lambda device: False)
    np.testing.assert_allclose(
        on_device(case(name), float64=False)[0]["score"], on_host(case(name))["score"], atol=1e-5
    )


def test_evaluation_copies_to_the_host_once_however_many_batches(monkeypatch):
    module, data = untrained({})
    monkeypatch.setitem(loaders.PIXELS_PER_BATCH, "cpu", 1)  # Six batches of eight.
    expected = infer_split(module.model, data.manifest, data.readers, "train", ["cf"])[1]
    with stand_in() as device:
        found = infer_split(deepcopy(module.model).to(DEVICE), data.manifest, data.readers, "train", ["cf"])[1]
    assert device.waits["read"] == len(found) == 2
    torch.testing.assert_close(*([view.outputs.logits for view in views] for views in (found, expected)))


@pytest.mark.parametrize("method", ["fairness-layer", "ssl-alm", "ghost"])
def test_divergence_is_caught_without_a_check_in_each_step(method):
    module, data = untrained(case(method))
    module.model.head.layers[-1].weight.data[0, 0] = torch.nan
    with stand_in(), pytest.raises(UserError, match="Non-finite"):
        fit(module, data, DEVICE)


def test_the_closed_form_for_residuals_gives_the_hosts_answer_and_gradient():
    schema = Schema("y", [], ["a"], [["0"], ["1"], ["2"]])
    layer = criterion.Criterion(None, Task(schema, 1, False, [[1]] * 3, 8), "residual", 0.1, None, False)
    scores, target, weights = torch.randn(3, 30, 1, generator=torch.Generator().manual_seed(0))
    group = torch.arange(30) % 3 - 1

    def project(device):
        raw = scores.to(device, copy=True).requires_grad_()
        fair = layer.to(device).project(raw, group.to(device), (target[:, 0] + 1).to(device))
        return fair.detach(), *torch.autograd.grad(fair, raw, weights.to(device))

    expected = project("cpu")
    with stand_in() as device:
        found = project(DEVICE)
        assert not device.waits["read"]
        found = [tensor.cpu() for tensor in found]
    torch.testing.assert_close(found, list(expected))
    assert not torch.equal(found[0], scores)


def plant(monkeypatch, fault):
    forward = CounterfactualPairing.forward
    monkeypatch.setattr(
        CounterfactualPairing,
        "forward",
        lambda term, outputs, batch: forward(term, outputs, batch) + 0 * fault(outputs.logits, batch.group),
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda logits, group: (logits * torch.ones(2)).sum(), "same device"),
        (lambda logits, group: torch.ones(2)[group].sum(), "same device"),
        (lambda logits, group: logits.detach().numpy().sum(), "cannot become an array"),
        (lambda logits, group: logits.double().sum().float(), "no float64"),
    ],
)
def test_a_planted_fault_is_refused(fault, message, monkeypatch):
    plant(monkeypatch, fault)
    with pytest.raises((RuntimeError, TypeError), match=message):
        on_device({"method": "cp"}, float64=False)


@pytest.mark.parametrize(
    "read",
    [
        lambda values: values.sum().item(),
        lambda values: bool(values.any()),
        lambda values: values.tolist(),
        lambda values: values.cpu(),
        lambda values: values[values > 0],
        lambda values: values[values.argmax()],
        lambda values: values.nonzero(),
        lambda values: values.unique(),
        lambda values: values.bincount(),
        lambda values: values.repeat_interleave(values),
    ],
)
def test_each_kind_of_read_is_counted(read):
    with stand_in() as device:
        read(torch.tensor([0, 1, 1], device=DEVICE))
    assert device.waits["read"] == 1


def test_a_planted_read_is_counted_in_the_step(monkeypatch):
    plant(monkeypatch, lambda logits, group: logits.detach()[group > 0].sum())
    assert on_device({"method": "cp"})[1].steps[-1] == {"read": 1}
