"""A run on a user's own data, its export, and audits of both as `--model`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cfvision import audit_model, load_run, train
from cfvision.errors import UserError
from cfvision.training.export.job import export_run

pytestmark = pytest.mark.slow
DATA = {"group": "male", "data.white": 4095, "data.positive": "hired"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """12-bit images with word classes and some unknown groups, a run that reads groups, and its export."""
    folder, random, rows = tmp_path_factory.mktemp("own"), np.random.default_rng(0), np.arange(90)
    for row in rows:
        levels = random.integers(2000, size=(20, 16)) + random.integers(1000) + 1000 * (row % 2)
        Image.fromarray(levels.astype(np.uint16)).save(folder / f"{row}.png")
    labels = {"image": [f"{row}.png" for row in rows], "target": np.where(rows % 2, "hired", "rejected")}
    labels |= {"male": np.where(rows % 7, rows // 2 % 2, ""), "young": rows // 4 % 2, "split": rows // 30}
    pd.DataFrame(labels | {"w": 1 + rows % 5, "site": rows // 3}).to_csv(folder / "labels.csv", index=False)
    small = {"backbone": "small-cnn", "image_size": 16, "epochs": 1, "method": "thresholds"}
    train(data="custom", root=folder / "labels.csv", out=folder / "run", **small, **DATA)
    export_run(folder / "run", folder / "model.pt2")
    return folder


@pytest.mark.parametrize("model", ["run", "model.pt2"])
def test_unknown_groups_get_the_runs_answers_and_other_groups_are_refused(folder, model, tmp_path):
    assert audit_model(folder / model, folder / "labels.csv", out=tmp_path, **DATA)["unknown_groups"] == 4
    found, saved = (pd.read_csv(own / "predictions.csv") for own in (tmp_path, folder / "run"))
    saved = saved if model == "run" else saved.drop(columns="threshold")  # A file gives only the decision.
    pd.testing.assert_frame_equal(found, saved, atol=1e-5)
    with pytest.raises(UserError, match="reads the group from male, and would be given young"):
        audit_model(folder / model, folder / "labels.csv", **DATA | {"group": "young"})


def test_a_description_serves_only_its_own_file_and_must_allow_unknown_groups(folder, tmp_path):
    about, model = json.loads((folder / "model.json").read_text()), shutil.copy(folder / "model.pt2", tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(about | {"sha256": {"model.pt2": "0" * 64}}))
    with pytest.raises(UserError, match="exported with another file"):
        audit_model(model, folder / "labels.csv", **DATA)
    (tmp_path / "model.json").write_text(json.dumps({key: about[key] for key in ("side", "classes", "groups")}))
    with pytest.raises(UserError, match="that of 4 samples is unknown"):
        audit_model(model, folder / "labels.csv", **DATA)


def test_weights_and_people_count_and_are_saved_with_the_predictions(folder, command, tmp_path):
    data = "--data", folder / "labels.csv", "--group", "male", "--data.white", 4095, "--positive", "hired"
    named = "--weight", "w", "--identity", "site"
    saved = pd.read_csv(folder / "run" / "predictions.csv")
    expected = np.average(saved["prediction"] == saved["target"], weights=1 + np.arange(60, 90) % 5)
    for source in ["--model", folder / "model.pt2", *data], [folder / "run"]:
        first = command.json("audit", *source, *named, "--out", tmp_path)
        for result in first, command.json("audit", tmp_path / "predictions.csv", *named):
            assert (result["people"], result["weight"]) == (10, "w")
            assert result["accuracy"]["value"] == pytest.approx(expected)


def test_the_cards_program_scales_deep_grey_as_the_run_did(folder, monkeypatch):
    monkeypatch.chdir(folder)
    program, names = (folder / "model.md").read_text().split("```python")[1].split("```")[0], {}
    exec(program.replace("photo.jpg", "61.png"), names)
    saved = pd.read_csv(folder / "run" / "predictions.csv")
    assert names["outputs"]["probabilities"][0, 1].item() == pytest.approx(saved["score"][1], abs=1e-5)


def test_loading_a_run_leaves_torchs_generator_alone(folder):
    before = torch.get_rng_state()
    load_run(folder / "run")
    assert torch.equal(before, torch.get_rng_state())
