"""Two CPU processes against one, on the same global batches."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision.errors import UserError
from cfvision.methods.terms.cp import CounterfactualPairing
from cfvision.training.fit import RunCheckpoint
from cfvision.training.machine import require_shareable
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.training.trained import load_weights

pytestmark = pytest.mark.slow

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
}


@pytest.fixture(autouse=True)
def importable_parts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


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
def test_two_processes_train_the_model_of_one(case, tmp_path):
    one = train(resolve(SETTINGS, CASES[case]), tmp_path / "one")
    halves = {"callbacks": [{"class_path": "smooth.RequireHalves"}]}
    assert_same_run(one, train(resolve(SETTINGS, CASES[case], TWO, halves), tmp_path / "two"))


def test_a_run_begun_on_one_process_ends_on_two(tmp_path, monkeypatch):
    one = train(resolve(SETTINGS), tmp_path / "one")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_each_epoch(patch, lambda: signal.default_int_handler(signal.SIGINT, None))
        train(resolve(SETTINGS), tmp_path / "two")
    assert_same_run(one, train(resolve(SETTINGS, TWO), tmp_path / "two"))


def test_a_killed_process_is_named_and_leaves_a_checkpoint(tmp_path):
    with pytest.raises(UserError, match="process on a device stopped"):
        train(resolve(SETTINGS, TWO, {"callbacks": [{"class_path": "smooth.KillSecondProcess"}]}), tmp_path)
    assert len(load_weights(tmp_path / "checkpoints" / "last.ckpt")["history"]) == 1


def test_a_part_that_new_processes_cannot_import_is_refused(tmp_path, monkeypatch):
    config = resolve(SETTINGS, TWO)
    monkeypatch.undo()
    with pytest.raises(UserError, match="could not start"):
        train(config, tmp_path)


def test_what_cannot_be_shared_is_refused(monkeypatch):
    monkeypatch.setattr(CounterfactualPairing, "single_device", True, raising=False)
    require_shareable(resolve(SETTINGS, {"method": "cp"}), 1)
    with pytest.raises(UserError, match=r"terms\.cp .* one device only"):
        require_shareable(resolve(SETTINGS, {"method": "cp"}), 2)
    with pytest.raises(UserError, match="too small for 2 devices"):
        require_shareable(resolve(SETTINGS, {"batch_size": 3}), 2)


def test_nodes_need_a_launcher_that_matches(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="started by srun or torchrun"):
        train(resolve(SETTINGS, {"machine.nodes": 2}), tmp_path)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    with pytest.raises(UserError, match="3 processes were started"):
        train(resolve(SETTINGS, TWO), tmp_path)


def after_each_epoch(monkeypatch, action):
    finish = RunCheckpoint.on_train_epoch_end

    def then_act(*args):
        finish(*args)
        action()

    monkeypatch.setattr(RunCheckpoint, "on_train_epoch_end", then_act)
