"""The doctor's plain loop shares nothing with a run but the networks, so each checks the other."""

import pandas as pd
import pytest
import torch

from cfvision.doctor import reference_loop
from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.training.trained import TrainedModel

pytestmark = pytest.mark.slow


def test_ckd_with_every_saving_follows_the_plain_loop_step_by_step(tmp_path):
    network = {"backbone": "resnet56", "backbone.blocks": 1, "precision": "float32", "machine.accelerator": "cpu"}
    steps = {"epochs": 4, "batch_size": 1000, "optimizer": {"lr": 1e-3, "schedule": "constant"}}  # One step an epoch.
    config = resolve({"data": "portraits", "data.samples": 40, "method": "ckd"}, network, steps)
    history = pd.read_csv(train(config, tmp_path).path / "history.csv")

    manifest = run_manifest(config)
    rows = manifest.rows("train")
    images, twins = (side.reader(32)(rows) for side in (manifest.inputs, manifest.twins["cf"].edited))
    pixels = torch.cat([torch.tensor(images), torch.tensor(twins)]).permute(0, 3, 1, 2).contiguous()
    batch = pixels / 255, torch.tensor(manifest.frame["target"].iloc[rows].tolist())
    student = build_classifier(config, describe_task(config, manifest), fetch_weights=False)
    teacher = TrainedModel.load(tmp_path / "teacher").model.cpu()
    expected = list(reference_loop.train(reference_loop.Logits(student), reference_loop.Logits(teacher), [batch] * 4))

    assert history[["train/loss", "train/cp", "train/ckd"]].sum(axis=1).tolist() == pytest.approx(expected, rel=2e-3)
    assert expected[-1] < 0.9 * expected[0]
