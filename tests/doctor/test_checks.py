"""Each check passes on a sound machine, and names a fault that is planted in what it checks."""

import json
import os
from pkgutil import resolve_name
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from cfvision.doctor import all_checks, device, editing, select_checks, speed, training
from cfvision.doctor.bench import TINY, Bench, goal
from cfvision.doctor.findings import Figure
from cfvision.doctor.isolation import perform
from cfvision.experiments.rates import Rate

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _cheaper(monkeypatch):
    """Fewer samples for as many steps. Collecting garbage frees only a GPU's memory."""
    monkeypatch.setitem(TINY, "data.samples", 160)
    monkeypatch.setitem(TINY, "batch_size", 24)
    monkeypatch.setattr("gc.collect", lambda: 0)


@pytest.fixture
def check(tmp_path):
    return lambda name: perform(*select_checks([name]), CPU, tmp_path)


def wrap(monkeypatch, name, change):
    """Replace a function by `change(function, *arguments)`."""
    function = resolve_name(name)
    monkeypatch.setattr(name, lambda *arguments, **options: change(function, *arguments, **options))


def tf32_convolutions(monkeypatch):
    def rounded(forward, layer, inputs, weight, bias):
        return forward(
            layer,
            *(tensor.half().float() if tensor.dtype == torch.float32 else tensor for tensor in (inputs, weight)),
            bias,
        )

    wrap(monkeypatch, "torch.nn.Conv2d._conv_forward", rounded)


def spoil_gradients(factor):
    """A device whose products in anything but float64 have the right value, and a wrong gradient."""

    def linear(function, inputs, *weights):
        outputs = function(inputs, *weights)
        if outputs.requires_grad and outputs.dtype != torch.float64:
            outputs.register_hook(lambda gradient: factor * gradient)
        return outputs

    return lambda monkeypatch: wrap(monkeypatch, "torch.nn.functional.linear", linear)


def forget_the_optimiser(monkeypatch):
    monkeypatch.setattr("lightning.pytorch.strategies.Strategy.load_optimizer_state_dict", lambda *_: None)


def reverse_a_batch_of_edits(monkeypatch):
    def edit(function, editor, requests, *rest):
        return function(editor, requests[::-1], *rest)

    for editor in "pix2pix.InstructPix2Pix", "learned.editor.LearnedEditor":
        wrap(monkeypatch, f"cfvision.editing.{editor}.edit", edit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "plant", "named"),
    [
        ("methods/layer", spoil_gradients(1.01), "fairness-layer, difference in score"),
        ("precision/evaluation", tf32_convolutions, "convolutions, relative error"),
        ("precision/float16", spoil_gradients(1.05), "attention, relative error"),
        ("resume", forget_the_optimiser, "difference in score from an undisturbed run"),
        ("editors/learned", reverse_a_batch_of_edits, "largest difference of a batch"),
        ("editors/diffusion", reverse_a_batch_of_edits, "float32, largest difference"),
    ],
)
def test_a_planted_fault_is_named(check, monkeypatch, name, plant, named):
    assert (sound := check(name)).status == "passed", sound.problems
    plant(monkeypatch)
    assert check(name).problems[0].startswith(named)


def test_every_check_can_be_imported():
    assert all(callable(resolve_name(check.function)) for check in all_checks())


def test_without_diffusers_its_checks_are_skipped_with_the_reason(check, monkeypatch):
    monkeypatch.setattr(editing, "find_spec", lambda name: None)
    result = check("editors/diffusion")
    assert (result.status, result.skipped[:26]) == ("skipped", "diffusers is not installed")


@pytest.fixture
def listed_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Invented (UUID: GPU-0)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_gpu_that_torch_has_no_kernels_for_is_named(listed_gpu, tmp_path, monkeypatch):
    def refuse():
        raise RuntimeError("cuDNN is not compatible with this device.\nMore.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: Mock())
    monkeypatch.setattr(torch.backends.cudnn, "version", refuse)
    assert device.describe(CPU)["versions"]["cudnn"] is None
    (problem,) = perform(*select_checks(["gpu"]), torch.device("cuda"), tmp_path).problems
    assert "cannot compute on this GPU" in problem and problem.endswith("not compatible with this device.")
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 1)
    device._require_kernels(CPU)


def test_a_gpu_that_torch_cannot_use_is_a_failure(check, listed_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert check("gpu").problems[0].endswith("nvidia-smi lists 1: expected at least 1, found 0")


def test_a_driver_that_is_too_old_is_named_by_the_doctor_and_by_train(
    check, listed_gpu, command, tmp_path, monkeypatch
):
    def refuse(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # NVML counts it, as torch then does.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", refuse)
    assert device.describe(CPU)["machine"]["gpus"] == []
    for message in *check("gpu").problems, command.error("train", "--data", "portraits", "--out", tmp_path / "run"):
        assert "version 11040" in message and "CUDA_VISIBLE_DEVICES" in message


def test_a_gpus_waiting_is_read_from_its_events_after_the_warm_up(tmp_path, monkeypatch):
    class Event:
        milliseconds = iter([0, 900, 1000, 1080, 1100, 1180, 1185, 1300])  # The start and the end of four steps.

        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.time = next(self.milliseconds)

        def elapsed_time(self, later):
            assert synchronised
            return later.time - self.time

    synchronised, timer = [], speed.StepTimer(2, tmp_path / "steps.json")
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: synchronised.append(True))
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: None)
    timer.on_train_start(None, SimpleNamespace(device=torch.device("cuda")))
    for _ in range(4):
        timer.on_train_batch_start()
        timer.on_train_batch_end()
    assert not synchronised
    timer.on_train_end()
    assert json.loads(timer.notes.read_text()) == pytest.approx({"seconds": 0.22, "waiting": 0.025, "steps": 2})


def test_a_rate_is_measured_at_the_largest_batch_that_fits(tmp_path, monkeypatch):
    def measure(config, size, batch_size, device, precision, seconds):
        if batch_size > 40:
            raise torch.OutOfMemoryError
        return Rate("cuda", "", size, batch_size, precision, 1, 1)

    monkeypatch.setattr(speed, "measure_rate", measure)
    monkeypatch.setattr(speed, "pick_precision", lambda *_: "float16")
    list(speed.rate(bench := Bench(torch.device("cuda"), tmp_path), "vit-b16"))
    assert [(rate.image_size, rate.batch_size) for rate in bench.rates] == [(224, 32)]


def test_a_rate_check_keeps_what_it_measured(check, monkeypatch):
    monkeypatch.setattr("cfvision.experiments.rates.Stopwatch.read", lambda watch: 2.0)
    result = check("rates/mlp")
    assert (result.status, [(rate["model"], rate["training"]) for rate in result.rates]) == ("measured", [("MLP", 64)])


def test_two_gpus_are_compared_with_one_only_where_they_must_agree(tmp_path, monkeypatch):
    """Batch normalisation is synchronised for the sampler's batches, and not for those that a solver draws."""
    configs = []

    def train(bench, *layers):
        configs.append(bench.config(*layers))
        return SimpleNamespace(path=tmp_path)

    monkeypatch.setattr(Bench, "train", train)
    monkeypatch.setattr(training, "score_difference", lambda *_: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    list(training.several_devices(Bench(torch.device("cuda"), tmp_path)))
    shared = {config.method: config.backbone["batch_norm"] for config in configs if config.machine.devices == 2}
    assert shared == {"ckd": True, "ssl-alm": False}


def test_a_gpu_times_each_way_of_compiling_beside_the_eager_step(tmp_path, monkeypatch):
    def timed(bench, settings, warm_up):
        return None, {"steps": 1, "seconds": {False: 8, True: 4, "reduce-overhead": 2}[settings["machine.compile"]]}

    monkeypatch.setattr(speed, "_timed_run", timed)
    found = {figure.name: figure.value for figure in speed.compiled(Bench(torch.device("cuda"), tmp_path))}
    assert found == {"eager": 16, "compiled": 32, "compiled_speed_up": 2, "graphs": 64, "graphs_speed_up": 4}


def test_goals_stand_beside_a_gpus_figures_only(tmp_path):
    goals = (goal(Bench(torch.device(name), tmp_path), "under 5%", False) for name in ("cuda", "cpu"))
    shown = [str(Figure("", "waits", 0.123, "%", **fields)) for fields in goals]
    assert shown == ["waits: 12.3% (goal: under 5%; missed)", "waits: 12.3%"]


@pytest.mark.slow
def test_the_speed_up_counts_the_cache_and_follows_from_the_figures_shown(check, monkeypatch):
    monkeypatch.setitem(speed.CKD, "backbone.model", "test_resnet")
    monkeypatch.setattr(speed, "_sizes", lambda bench: (4, 1, 1))
    result = check("speed/training")
    assert result.status == "measured", result.problems
    found = {figure.name: figure.value for figure in result.figures}
    ours = 70 / found["ours"] + found["once"] / 1000
    assert found["speed_up"] == pytest.approx(70 / found["reference"] / ours)
    assert 0 < found["waiting"] < 1
