"""A run folder of each released format, which every later version must open. Never regenerate one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cfvision.training.folder import RunFolder
from cfvision.training.inputs import run_manifest
from cfvision.training.trained import TrainedModel


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    return RunFolder(shutil.copytree(request.param, tmp_path / "run"))


def test_it_audits_and_predicts_as_it_did(stored, command):
    saved, trained = pd.read_csv(stored.predictions("test")), TrainedModel.load(stored.path)
    assert command.json("audit", stored.path)["cd"]["value"] == (saved["prediction"] != saved["cf_prediction"]).mean()
    manifest = run_manifest(trained.config)
    again = trained.predict(manifest.inputs.take(manifest.rows("test")), list(saved["group"]))
    np.testing.assert_allclose(again["score"], saved["score"], atol=1e-4)


def test_its_settings_and_last_checkpoint_finish_it(stored, command):
    saved = pd.read_csv(stored.predictions("test"))
    (stored.path / "done").unlink()
    stored.predictions("test").unlink()
    command("train", "--config", stored.path / "config.yaml", "--out", stored.path)
    np.testing.assert_allclose(pd.read_csv(stored.predictions("test"))["score"], saved["score"], atol=1e-4)


def test_other_settings_are_refused_with_the_way_back(stored, command):
    config = stored.path / "config.yaml"
    refusal = command.error("train", "--config", config, "--out", stored.path, "--seed", 77)
    assert f"now 77. Choose another --out, or keep its own with `cfvision train --config {config} " in refusal
