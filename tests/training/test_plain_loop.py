"""The benchmark's plain loop shares nothing with a run but the networks, so each checks the other."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.training.trained import TrainedModel

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[2] / "scripts"


class Plain(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model.head.layers(self.model.backbone(images)[0])


def test_ckd_with_every_saving_follows_the_plain_loop_step_by_step(tmp_path):
    network = {"backbone": "resnet56", "backbone.blocks": 1, "precision": "float32", "machine.accelerator": "cpu"}
    steps = {"epochs": 4, "batch_size": 1000, "optimizer": {"lr": 1e-3, "schedule": "constant"}}  # One step an epoch.
    config = resolve({"data": "portraits", "data.samples": 40, "method": "ckd"}, network, steps)
    history = pd.read_csv(train(config, tmp_path).path / "history.csv")

    reference, manifest = runpy.run_path(SCRIPTS / "reference_loop.py"), run_manifest(config)
    rows = manifest.rows("train")
    images, twins = (side.reader(32)(rows) for side in (manifest.inputs, manifest.twins["cf"].edited))
    pairs = reference["Arrays"](images, twins, manifest.frame["target"].iloc[rows].tolist())
    batch = next(reference["batches"](pairs, len(rows), 0, torch.device("cpu")))
    student = build_classifier(config, describe_task(config, manifest), fetch_weights=False)
    teacher = TrainedModel.load(tmp_path / "teacher").model.cpu()
    expected = list(reference["train"](Plain(student), Plain(teacher), [batch] * 4))

    assert history[["train/loss", "train/cp", "train/ckd"]].sum(axis=1).tolist() == pytest.approx(expected, rel=2e-3)
    assert expected[-1] < 0.9 * expected[0]


def test_the_benchmark_counts_the_one_off_costs(real_data):
    options = "--only", "cifar10b", "--batch-size", "2", "--steps", "1", "--json", "--root", real_data("cifar10")
    printed = subprocess.run([sys.executable, SCRIPTS / "benchmark_training.py", *options], capture_output=True)
    assert printed.returncode == 0, printed.stderr.decode()
    found = json.loads(printed.stdout)["cifar10b"]
    run_ms = 50 * 1000 / found["ours"] + found["cache_ms"] + found["targets_ms"]
    assert found["speed_up"] == pytest.approx(50 * 1000 / found["reference"] / run_ms)
