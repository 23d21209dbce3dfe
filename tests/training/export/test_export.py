import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision import load_run
from cfvision.errors import UserError
from cfvision.methods import Correction, Rule
from cfvision.training.export import check, job, standalone
from cfvision.training.export.standalone import Standalone
from cfvision.training.folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original(tiny_run, tmp_path_factory):
    settings = {"method": "thresholds", "rules.thresholds.eps": 0.2, "augment.crop": 0.8, "optimizer.lr": 0.02}
    return tiny_run(tmp_path_factory.mktemp("run"), settings).path


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def untraced(monkeypatch):
    """Skip the tracing, which takes seconds: a "file" is then the module itself."""
    written = []

    def write_model(module, path):
        written.append(module)
        path.write_text(f"export {len(written)}")

    def run(inputs):
        return [output.detach().numpy() for output in written[-1](*map(torch.from_numpy, inputs.values()))]

    monkeypatch.setattr(job, "write_model", write_model)
    monkeypatch.setattr(job, "require_libraries", lambda path: None)
    monkeypatch.setattr(check, "open_model", lambda path: run)


def rewrite(run, change):
    saved = pd.read_csv(run / "predictions.csv")
    change(saved)
    saved.to_csv(run / "predictions.csv", index=False)


def test_a_stored_run_exports_with_its_audit_and_terms(command, tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "format-1"
    printed = command("export", stored, "--out", tmp_path / "new" / "old.v1.pt2")
    assert "saved predictions on all 30 test samples" in printed
    about, card = json.loads((tmp_path / "new/old.v1.json").read_text()), (tmp_path / "new/old.v1.md").read_text()
    assert (about["format"], about["groups"], about["outputs"][0]) == (1, ["female", "male"], "logits")
    saved = pd.read_csv(stored / "predictions.csv")
    assert f"| CD | {(saved['prediction'] != saved['cf_prediction']).mean():.1%} |" in card
    assert "show no real person" in card
    assert "Note: drawn portraits" in card


@pytest.mark.parametrize("column", ["prediction", "score"])
def test_one_wrong_answer_fails_the_check_and_leaves_nothing(run, untraced, command, column):
    def spoil(saved):
        saved.loc[5, column] = 1 - saved.loc[5, column] if column == "prediction" else saved.loc[5, column] + 0.01

    rewrite(run, spoil)
    refusal = command.error("export", run, "--out", run.parent / "new" / "model.pt2")
    assert ("decision differs for 1" if column == "prediction" else "score differs by up to 0.01") in refusal
    assert list(run.parent.iterdir()) == [run]


def test_a_sample_on_its_threshold_is_counted_as_a_tie(run, untraced, command):
    saved, trained = pd.read_csv(run / "predictions.csv"), load_run(run, "cpu")
    log_odds = np.log(saved["score"] / (1 - saved["score"]))
    trained.rules["thresholds"].thresholds.fill_(log_odds[3])
    trained.save(RunFolder(run).weights)
    ties = []
    for side in -1e-12, 1e-12:
        saved.assign(prediction=(log_odds > log_odds[3] + side).astype(int)).to_csv(
            run / "predictions.csv", index=False
        )
        ties.append(command.json("export", run, "--out", run / "model.pt2")["checks"]["model.pt2"]["ties"])
    assert sorted(ties) == [0, 1]


def test_without_its_data_a_run_is_exported_only_on_request_and_says_so(run, untraced, command):
    info = json.loads((run / "run.json").read_text())
    info["fingerprint"]["inputs"] = "other images"
    (run / "run.json").write_text(json.dumps(info))
    assert "--without-data" in command.error("export", run, "--out", run / "model.pt2")
    printed = command("export", run, "--out", run / "model.pt2", "--without-data")
    for text in printed, (run / "model.md").read_text():
        assert "NOT checked against the run's saved predictions" in text
    assert json.loads((run / "model.json").read_text())["checks"]["model.pt2"]["against"] == "drawn images"


def test_two_runs_never_share_a_description_and_no_file_is_lost(run, untraced, command, tmp_path):
    other = shutil.copytree(run, tmp_path / "other")
    trained = load_run(other)
    trained.rules["thresholds"].population_bound.fill_(0.5)
    trained.save(RunFolder(other).weights)
    onnx, pt2, card = (tmp_path / f"model.{suffix}" for suffix in ("onnx", "pt2", "md"))
    for path in onnx, pt2, onnx:
        about = command.json("export", run, "--out", path, "--samples", 3)
    assert set(about["checks"]) == {"model.onnx", "model.pt2"}
    assert "would share model.json" in command.error("export", other, "--out", pt2, "--overwrite")
    onnx.unlink()
    assert "--overwrite" in command.error("export", other, "--out", pt2)
    card.write_text("My own words.")
    assert "model.md" in command.error("export", run, "--out", pt2)
    assert card.read_text() == "My own words."
    replaced = command.json("export", other, "--out", pt2, "--overwrite")
    assert (list(replaced["checks"]), replaced["run"] != about["run"]) == (["model.pt2"], True)
    assert "metrics.json" in command.error("export", run, "--out", run / "metrics.pt2", "--overwrite")
    assert ".onnx or .pt2" in command.error("export", run, "--out", tmp_path / "model.pt")


def test_onnx_names_its_extra(run, command, monkeypatch):
    monkeypatch.setattr(standalone, "find_spec", lambda name: None)
    assert "cfvision[onnx]" in command.error("export", run, "--out", run / "model.onnx")


@pytest.mark.parametrize("mode", ["batch", "pooled", "primal-dual"])
def test_modes_that_read_batch_mates_are_refused(original, mode):
    trained = load_run(original, "cpu")
    trained.rules["layer"] = Correction(mode)
    with pytest.raises(UserError, match=f"layer cannot be exported: in the mode {mode}, a prediction depends on"):
        Standalone(trained)


def test_tables_are_refused(original):
    trained = load_run(original, "cpu")
    trained.model.task = replace(trained.model.task, images=False)
    with pytest.raises(UserError, match="only image models"):
        Standalone(trained)


def test_the_largest_logit_is_the_decision_of_a_users_own_rule(original):
    class Contrary(Rule):
        def forward(self, outputs, group, extras):
            return replace(outputs, decision=outputs.logits.argmin(dim=1))

    trained = load_run(original, "cpu")
    trained.rules["contrary"] = Contrary()
    images = torch.rand(20, 3, trained.side, trained.side, generator=torch.Generator().manual_seed(0))
    logits, probabilities = Standalone(trained)(images, torch.arange(20) % 2)
    assert logits.argmax(dim=1).equal(probabilities.argmin(dim=1))
