"""The methods through the command line, on a few drawn portraits."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from cfvision.training.folder import RunFolder
from cfvision.training.inputs import run_manifest
from cfvision.training.resolve import resolve
from cfvision.training.trained import TrainedModel

pytestmark = pytest.mark.slow

SMALL = "--data portraits --data.samples 300 --image-size 16 --epochs 2 --batch-size 32"


@pytest.fixture
def train(command, tmp_path):
    def run(options):
        command("train", *SMALL.split(), "--out", tmp_path, *options.split())
        return RunFolder(tmp_path)

    return run


@pytest.mark.parametrize("method", ["fairness-layer+ckd", "fairness-layer+aug", "projection+cp", "penalty+projection"])
def test_a_stacked_run_meets_its_bound_and_predicts_one_image_as_in_its_test_split(train, method):
    folder = train(f"--method {method} --rules.layer.eps 1e-4")
    val, test = (pd.read_csv(folder.predictions(split)) for split in ("val", "test"))
    assert np.ptp(logit(val["score"]).groupby(val["group"]).mean()) <= 1e-4 + 1e-6
    assert folder.achieved()["test"]["layer.pooled_gap"] == pytest.approx(
        np.ptp(logit(test["score"]).groupby(test["group"]).mean()), abs=1e-6
    )
    trained = TrainedModel.load(folder.path)
    manifest = run_manifest(trained.config)
    alone = trained.predict(manifest.inputs.take(manifest.rows("test")[:1]), [test["group"][0]])
    assert alone["score"][0] == pytest.approx(test["score"][0], abs=1e-5)


@pytest.mark.parametrize("method", ["thresholds --rules.thresholds.eps 0.4", "fairness-layer", "erm"])
def test_the_cd_that_the_group_input_causes_alone_is_measured(train, method, command, monkeypatch):
    monkeypatch.setattr("cfvision.data.batches.loaders.evaluation_batch_size", lambda *_: 25)
    folder = train(f"--method {method} --optimizer.lr 0.02")
    found, shown = folder.audit()["cd_group_only"]["value"], command("audit", folder.path)
    trained, test = TrainedModel.load(folder.path), pd.read_csv(folder.predictions("test"), dtype=str)
    manifest = run_manifest(trained.config)
    other = trained.predict(manifest.inputs.take(manifest.rows("test")), list(test["cf_group"]))
    flips = (other["prediction"] != test["prediction"]).mean()
    assert (flips > 0) == ("CD from the group input" in shown) == (method != "erm")
    assert found == (pytest.approx(flips) if flips else None)


def test_the_papers_protocol_and_thresholds_stack(train):
    folder = train("--method fairness-layer+thresholds --rules.layer.mode batch --rules.thresholds.eps 0.1")
    achieved = folder.achieved()
    assert achieved["test"]["layer.batch_gap"] <= achieved["test"]["layer.batch_gap_bound"] + 1e-6
    assert folder.audit("val", intervals=False)["dp"]["value"] <= 0.1 + 1e-9


@pytest.mark.parametrize("method", ["fairness-layer", "penalty", "strict-penalty"])
def test_the_constraint_is_stated_once(method):
    config = resolve(
        {"data": "portraits", "method": method, "rules.layer": {"constraint": "residual", "separate": True}}
    )
    part = config.terms.get("penalty", config.head)
    assert (part["constraint"], part["separate"]) == ("residual", True)
    assert config.sampler["class_path"].endswith("Stratified")
