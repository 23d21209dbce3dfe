"""Precision, torch's switches, pinned memory, workers and compilation."""

import threading
from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from torch.utils.data._utils.pin_memory import pin_memory

from cfvision import FairDataModule
from cfvision.errors import UserError
from cfvision.methods import CounterfactualPairing
from cfvision.training import fit, machine
from cfvision.training.evaluation.inference import evaluating, read_ahead
from cfvision.training.folder import RunFolder
from cfvision.training.resolve import resolve
from cfvision.training.step.draws import Draws, Strata
from cfvision.training.step.problem import TrainingProblem
from cfvision.training.trained import load_weights
from cfvision.utils.hardware import choosing_kernels, full_float32

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
BACKENDS = torch.backends
LEVELS = [BACKENDS, BACKENDS.cudnn, BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn]
LEVELS += [BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv]
SGD = {"optimizer": {"name": "sgd", "lr": 0.05}, "epochs": 1, "machine.accelerator": "cpu"}


def older_switches():
    def read(getter):
        try:
            return getter()
        except RuntimeError:
            return "mixed"

    getters = lambda: BACKENDS.cudnn.allow_tf32, lambda: BACKENDS.cuda.matmul.allow_tf32
    return [*map(read, getters), read(torch.get_float32_matmul_precision)]


def switches():
    return [level.fp32_precision for level in LEVELS], older_switches()


@pytest.fixture
def default_switches():
    yield
    torch.set_float32_matmul_precision("highest")
    for level in LEVELS:
        level.fp32_precision = "none"
    BACKENDS.cudnn.allow_tf32 = True


@pytest.mark.parametrize("device", [CPU, CUDA], ids=str)
@pytest.mark.parametrize(
    ("choice", "older"),
    [
        (lambda: None, True),
        (lambda: torch.set_float32_matmul_precision("high"), True),
        (lambda: torch.set_float32_matmul_precision("medium"), True),
        (lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True), True),
        (lambda: setattr(BACKENDS, "fp32_precision", "tf32"), False),
        (lambda: setattr(BACKENDS.cudnn, "fp32_precision", "tf32"), False),
        (lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"), False),
        (lambda: setattr(BACKENDS.cudnn.rnn, "fp32_precision", "ieee"), False),
    ],
)
def test_evaluation_is_full_float32_whatever_the_caller_chose(device, choice, older, default_switches):
    choice()
    before = switches()
    with pytest.raises(KeyError), full_float32(device):
        assert {level.fp32_precision for level in (LEVELS[2:5] if device == CUDA else LEVELS[5:])} <= {"none", "ieee"}
        assert not older or device == CPU or older_switches() == [False, False, "highest"]
        raise KeyError
    assert switches() == before


@pytest.mark.parametrize(
    ("lost", "epochs", "tuned"), [(0, 1, True), (1, 1, True), (80_000, 1, False), (80_000, 70, True)]
)
def test_lost_edits_turn_off_cudnns_tuning_only_in_a_short_run(lost, epochs, tuned):
    rows = np.arange(160_000)
    twins = SimpleNamespace(find=lambda rows: [rows[lost:]])
    data = SimpleNamespace(manifest=SimpleNamespace(rows=lambda split: rows, twins={"cf": twins}))
    config = resolve({"data": "celeba", "batch_size": 128, "epochs": epochs})
    assert fit._repays_tuning(SimpleNamespace(config=config, method=SimpleNamespace(pairs=True)), data) == tuned


def test_the_choice_of_kernels_is_put_back():
    def state():
        return torch.are_deterministic_algorithms_enabled(), BACKENDS.cudnn.benchmark

    with choosing_kernels(deterministic=False, benchmark=True):
        with choosing_kernels(deterministic=True, benchmark=True):
            assert state() == (True, False)
        with evaluating(torch.nn.Identity(), CPU):
            assert state() == (False, False)
        assert state() == (False, True)
    assert state() == (False, False)


@pytest.mark.parametrize(("card", "expected"), [((6, 1), "float32"), ((7, 0), "float16"), ((8, 0), "bfloat16")])
def test_auto_takes_the_precision_that_the_card_is_built_for(card, expected, monkeypatch):
    warnings = []
    monkeypatch.setattr(machine.log, "warning", warnings.append)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: card >= (8, 0))
    config = resolve({"data": "portraits"})
    assert [machine.pick_precision(config, CUDA, images) for images in (True, False)] == [expected, "float32"]
    assert machine.pick_precision(config.model_copy(update={"precision": "bfloat16"}), CUDA, True) == "bfloat16"
    assert len(warnings) == (expected != "bfloat16")


def scores(run):
    return pd.read_csv(run.predictions("test"))["score"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cp", "ssl-alm"])
def test_float16_follows_float32(method, tiny_run, tmp_path, monkeypatch):
    """At the first loss scale, these gradients overflow. A solver must neither use them nor lose its step."""
    scales, update = [], TrainingProblem.update
    monkeypatch.setattr(TrainingProblem, "update", lambda own, to: (scales.append(own._loss_scale), update(own, to)))
    monkeypatch.setattr("cfvision.training.step.problem.FIRST_LOSS_SCALE", 2.0**26)
    exact, half = (
        tiny_run(tmp_path / kind, SGD, {"method": method, "precision": kind}) for kind in ("float32", "float16")
    )
    assert half.record.precision == "float16"
    assert load_weights(half.checkpoint)["MixedPrecision"]["scale"] > 1
    assert 0 < np.abs(scores(half) - scores(exact)).max() < 2e-3
    assert method == "cp" or 2**8 < scales[-1] < 2**26


def test_a_loss_that_is_not_finite_stops_a_float16_run_whose_scaler_skips_the_steps(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(CounterfactualPairing, "forward", lambda term, outputs, batch: outputs.logits.sum() * torch.nan)
    with pytest.raises(UserError, match=r"Non-finite loss in epoch 1\..* --precision float32"):
        tiny_run(tmp_path, SGD, {"method": "cp", "precision": "float16"})


@pytest.fixture(scope="module")
def data():
    data = FairDataModule("portraits", image_size=16, batch_size=8, augment={"flip": True}, **{"data.samples": 80})
    data.setup("fit")
    return data


def test_the_loaders_pin_every_tensor_for_cuda(data, monkeypatch):
    batch, views = next(iter(data.train_dataloader())), next(iter(data.val_dataloader()))
    batch.extras["weight"] = torch.ones(8)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))
    held = [getattr(item, own.name) for item in pin_memory([batch, *views]) for own in fields(item)]
    tensors = [value for value in [*held, pin_memory(batch).extras["weight"]] if isinstance(value, torch.Tensor)]
    assert len(tensors) == 8 + 2 * len(views) and all(tensor.is_meta for tensor in tensors)
    assert not data.train_dataloader().pin_memory
    monkeypatch.setattr(FairDataModule, "_device", CUDA)
    assert data.train_dataloader().pin_memory and data.val_dataloader().pin_memory


def test_reading_ahead_changes_no_draw(data):
    maker, random = data.batches.maker, np.random.default_rng(0)
    plain, ahead = (
        Draws(maker, data.manifest.rows("train"), Strata(maker, True), np.random.default_rng(1), CPU, threads)
        for threads in (0, 3)
    )
    requests, running, ready = [(2, True), (3, True), (2, False)], threading.active_count(), 0
    for number in range(150):
        request = requests[number // 10 % 3 if random.random() < 0.8 else random.integers(3)]
        if number % 7 == 0:  # Rightly or not.
            ahead.expect([request, requests[random.integers(3)]])
        if number % 31 == 0:
            ahead.rest()
        ready += bool(ahead._ahead and ahead._ahead[0].request == request)
        torch.testing.assert_close(vars(ahead(request)), vars(plain(request)), rtol=0, atol=0)
    ahead.rest()
    assert ready > 50 and threading.active_count() <= running


@pytest.mark.slow
def test_workers_change_no_result(tiny_run, tmp_path):
    runs = [
        tiny_run(tmp_path / str(count), {"method": "alm", "epochs": 1, "machine.workers": count}) for count in (0, 1)
    ]
    assert scores(runs[0]).equals(scores(runs[1]))


@pytest.mark.parametrize("count", [0, 1, 3, 12])
def test_threads_read_together_and_deliver_in_order(count):
    together = threading.Barrier(min(3, count) or 1)

    def read(number):
        together.wait(timeout=60)
        return number

    assert list(read_ahead(read, count, threads=3)) == list(range(count))


@pytest.mark.slow
def test_a_compiled_backbone_trains_the_same_model(tiny_run, tmp_path, monkeypatch):
    """The graph is traced and run as it is, since generating code for it takes a minute."""
    calls, modes, compile_ = [], [], torch.compile

    def backend(graph, inputs):
        return lambda *given: (calls.append(1), graph(*given))[1]

    def traced(function, mode):
        modes.append(mode)
        return compile_(function, backend=backend, fullgraph=True)

    monkeypatch.setattr(torch, "compile", traced)
    plain, compiled = (
        tiny_run(tmp_path / str(on), SGD, {"method": "cp", "machine.compile": on}) for on in (False, "reduce-overhead")
    )
    assert modes == ["reduce-overhead"]
    assert len(calls) == 3 and scores(plain).equals(scores(compiled))
    tiny_run(tmp_path / "solver", SGD, {"method": "alm", "machine.compile": True})
    assert len(calls) == 3
    monkeypatch.setattr(torch, "compile", lambda function, mode: compile_(function, backend=lambda *_: 1 / 0))
    with pytest.raises(UserError, match=r"could not be compiled .* --machine\.compile false"):
        tiny_run(tmp_path / "broken", SGD, {"machine.compile": True})


def test_deterministic_mode_names_an_operation_that_it_cannot_repeat(tiny_run, tmp_path, monkeypatch):
    def unrepeatable(*_):
        return torch.zeros(1).put_(torch.tensor([0]), torch.ones(1))

    monkeypatch.setattr(CounterfactualPairing, "forward", unrepeatable)
    with pytest.raises(UserError, match=r"uses put_, .* --machine\.deterministic false"):
        tiny_run(tmp_path, {"method": "cp", "machine.deterministic": True})
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_slurm_task_that_sees_only_its_own_gpu_uses_it(tmp_path, monkeypatch):
    slurm = {"STEP_NUM_TASKS": 8, "NTASKS": 8, "NTASKS_PER_NODE": 4, "PROCID": 6, "LOCALID": 2, "NODEID": 1}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr("lightning.pytorch.utilities.rank_zero.rank_zero_only.rank", 0)
    config = resolve({"data": "portraits", "machine": {"devices": 4, "nodes": 2}})
    with pytest.raises(UserError, match="asks for 4 cuda devices"):
        machine.pick_device(config.machine)
    monkeypatch.setenv("SLURM_GPUS_PER_TASK", "1")
    keeper = fit.RunCheckpoint(tmp_path / "last.ckpt", None)
    trainer = fit._trainer(config, RunFolder(tmp_path), keeper, machine.pick_device(config.machine), "float32", [])
    assert (trainer.strategy.root_device, trainer.global_rank, trainer.world_size) == (torch.device("cuda", 0), 6, 8)
