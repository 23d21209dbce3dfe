"""A reviewed pair folder and its export in each released format, which later versions must open. Never regenerate one.

The originals are drawn portraits, the edits are an untrained editor's noise, and every vote is synthetic.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.folder import PairFolder
from cfvision.editing import job
from cfvision.editing.weights import Weights

KEPT = ["portrait-000007", "portrait-000008", "portrait-000017"]


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("name", ["pairs", "export"])
def test_its_figures_and_kept_pairs_are_as_they_were(stored, name, command):
    status = command.json("review", "status", stored / name)
    assert [status[key] for key in ("kept", "rejected", "pending")] == [3, 2, 1]
    assert status["votes"] == {"human": 18, "model_labelled": 1, "outdated": 0}
    assert status["reasons"] == {"Distorted": 6}
    assert status["agreement"][0]["fleiss_kappa"]["value"] == pytest.approx(4 / 9)
    assert [status["reliability"][key]["value"] for key in ("changed", "others_kept")] == pytest.approx([2 / 3, 1])
    manifest = attach_pairs(load_manifest(data_preset("portraits") | {"samples": 20}, None), [stored / name])
    twins = manifest.twins["cf"]
    assert list(manifest.frame["id"].iloc[twins.rows]) == KEPT
    assert [manifest.schema.groups[group] for group in twins.group] == ["male", "female", "female"]
    assert twins.edited.image(0).size == twins.factual.image(0).size == (16, 16)


def test_its_review_carries_on(stored, command):
    (stored / "more.csv").write_text("id,reviewer,verdict\nportrait-000019,synthetic-2,correct\n")
    command("review", "export", stored / "pairs", "--out", stored / "again")
    for name in "votes.csv", "pairs.csv", "labels.csv":
        pd.testing.assert_frame_equal(*(pd.read_csv(stored / folder / name) for folder in ("again", "export")))
    command("review", "import", stored / "pairs", stored / "more.csv")
    assert PairFolder.open(stored / "pairs").kept() == {*KEPT, "portrait-000019"}


def test_its_command_finishes_it_from_the_journal(stored, command, monkeypatch):
    weights = Weights("tiny-editor", "9b94d7ba3e9e23ac56a38a72c60a75f4ea364fb2", local=True)
    monkeypatch.setattr(job, "find_weights", lambda *_: weights)
    table = (stored / "pairs" / "pairs.csv").replace(stored / "before.csv")
    settings = "--data.samples", 20, "--split", "test", "--editor", weights.name, "--size", 16, "--steps", 1
    report = command.json("edit", "--data", "portraits", *settings, "--out", stored / "pairs")
    assert (report["made"], report["finished"]) == (0, 6)
    pd.testing.assert_frame_equal(pd.read_csv(stored / "pairs" / "pairs.csv"), pd.read_csv(table))
