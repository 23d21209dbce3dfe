"""Two CPU processes against one, on the same global batches."""

import multiprocessing
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision.errors import UserError
from cfvision.methods.terms.cp import CounterfactualPairing
from cfvision.training.config import MachineConfig
from cfvision.training.crew import crew
from cfvision.training.fit import Keeper
from cfvision.training.machine import require_shareable
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.training.trained import load_weights

# 21 validation and 61 test samples, and batches that do not halve. Plain descent keeps rounding errors small, where
# Adam would blow up those of gradients that are nearly 0.
SETTINGS = {
    "data": "portraits",
    "data.samples": 208,
    "image_size": 16,
    "backbone": {"class_path": "smooth.Smooth", "widths": [4, 8]},
    "batch_size": 31,
    "epochs": 2,
    "optimizer": {"name": "sgd", "lr": 0.02},
    "machine.accelerator": "cpu",
}
TWO = {"machine.devices": 2}
CASES = {
    "ckd": {"method": "balanced+ckd", "terms.ckd.match": "feature_map", "augment": {"crop": 0.8, "flip": True}},
    "fairness layer": {"method": "fairness-layer"},
    "constrained solver": {"method": "ssl-alm", "bound.parity": 0.001},
    "activation inside the normalisation layer": {
        "backbone": {"class_path": "cfvision.models.Timm", "model": "test_byobnet", "pretrained": False},
        "image_size": 32,
        "epochs": 1,
        "optimizer.lr": 0.002,
    },
}


@pytest.fixture(scope="module", autouse=True)
def one_crew():
    """Start the second process once for all the tests."""
    with pytest.MonkeyPatch.context() as patch, crew(MachineConfig(accelerator="cpu", devices=2)):
        patch.syspath_prepend(Path(__file__).parent)
        yield
    assert not multiprocessing.active_children()


def assert_same_run(one, two):
    for split, count in ("val", 21), ("test", 61):
        expected, found = (pd.read_csv(folder.predictions(split)) for folder in (one, two))
        assert len(found) == found["id"].nunique() == count
        assert list(found["id"]) == sorted(found["id"])
        np.testing.assert_allclose(found["score"], expected["score"], atol=2e-5)
    expected, found = (load_weights(folder.checkpoint)["state_dict"] for folder in (one, two))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-5)
    expected, found = (pd.read_csv(folder.path / "history.csv").drop(columns="seconds") for folder in (one, two))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("case", CASES)
def test_two_processes_train_the_model_of_one(case, tmp_path, monkeypatch):
    one = train(resolve(SETTINGS, CASES[case]), tmp_path / "one")
    config, shares, forward = resolve(SETTINGS, CASES[case], TWO), set(), torch.nn.Conv2d.forward

    def spy(layer, inputs):
        if layer.training and torch.is_grad_enabled():
            shares.add(len(inputs))
        return forward(layer, inputs)

    monkeypatch.setattr(torch.nn.Conv2d, "forward", spy)
    assert_same_run(one, train(config, tmp_path / "two"))
    assert min(shares) <= 15  # This process saw half of a batch.


def test_a_run_begun_on_one_process_ends_on_two(tmp_path, monkeypatch):
    one = train(resolve(SETTINGS), tmp_path / "one")
    after_each_epoch(monkeypatch, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        train(resolve(SETTINGS), tmp_path / "two")
    monkeypatch.undo()
    assert_same_run(one, train(resolve(SETTINGS, TWO), tmp_path / "two"))


def test_a_killed_process_is_named_and_leaves_a_checkpoint(tmp_path, monkeypatch):
    def kill_the_other():
        for process in multiprocessing.active_children():
            process.kill()

    after_each_epoch(monkeypatch, kill_the_other)
    with pytest.raises(UserError, match="another device stopped: it was killed"):
        train(resolve(SETTINGS, TWO), tmp_path)
    assert len(load_weights(tmp_path / "checkpoints" / "last.ckpt")["history"]) == 1


def test_what_cannot_be_shared_is_refused(monkeypatch):
    monkeypatch.setattr(CounterfactualPairing, "single_device", True, raising=False)
    require_shareable(resolve(SETTINGS, {"method": "cp"}))
    with pytest.raises(UserError, match=r"terms\.cp .* one device only"):
        require_shareable(resolve(SETTINGS, {"method": "cp"}, TWO))
    with pytest.raises(UserError, match="too small for 2 devices"):
        require_shareable(resolve(SETTINGS, {"batch_size": 3}, TWO))


def test_nodes_need_a_launcher_that_matches(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="started by srun or torchrun"):
        train(resolve(SETTINGS, {"machine.nodes": 2}), tmp_path)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(UserError, match="3 processes were started"), crew(MachineConfig(devices=2), tmp_path):
        pass


def after_each_epoch(monkeypatch, action):
    finish = Keeper.on_train_epoch_end

    def then_act(*args):
        finish(*args)
        action()

    monkeypatch.setattr(Keeper, "on_train_epoch_end", then_act)
