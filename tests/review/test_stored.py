"""A reviewed pair folder and its export in each released format, which later versions must open. Never regenerate one.

The originals are drawn portraits, the edits are an untrained editor's noise, and every vote is synthetic.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.folder import REVIEW_FORMAT, PairFolder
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
        again, export = (pd.read_csv(stored / folder / name) for folder in ("again", "export"))
        pd.testing.assert_frame_equal(again[export.columns], export)
    command("review", "import", stored / "pairs", stored / "more.csv")
    assert PairFolder.open(stored / "pairs").kept() == {*KEPT, "portrait-000019"}


def dump(path):
    """A review's format, and each of its tables."""
    with closing(sqlite3.connect(path / "review.sqlite")) as db:
        tables = {name: pd.read_sql(f"SELECT * FROM {name}", db) for name in ("settings", "rule", "people", "votes")}
        return db.execute("PRAGMA user_version").fetchone()[0], tables


def test_reading_changes_no_file_and_writing_upgrades_every_row(stored, command):
    path = stored / "pairs"
    before, (_, old) = (path / "review.sqlite").read_bytes(), dump(path)
    figures = command.json("review", "status", path)
    assert PairFolder.open(path).kept() == set(KEPT) and (path / "review.sqlite").read_bytes() == before
    (stored / "same.csv").write_text(command("review", "votes", path))
    assert "Added 0 votes" in command("review", "import", path, stored / "same.csv")
    version, new = dump(path)
    assert version == REVIEW_FORMAT and command.json("review", "status", path) == figures
    for name, table in old.items():
        pd.testing.assert_frame_equal(new[name][table.columns], table)


def test_its_votes_are_bound_to_the_originals_that_it_listed(stored, command):
    path = stored / "pairs"
    Image.new("RGB", (16, 16)).save(path / pd.read_csv(path / "pairs.csv", index_col="id")["factual"][KEPT[0]])
    for _ in ("before the upgrade", "after it"):
        assert PairFolder.open(path).kept() == set(KEPT[1:]) and command.json("review", "status", path)["kept"] == 2
        command("review", "revoke", path, "synthetic-2")


@pytest.mark.parametrize("stored", [Path(__file__).parent / "stored" / "format-1"], indirect=True, ids=["format-1"])
def test_an_upgrade_waits_for_an_original_that_it_has_no_hash_of(stored, command):
    path = stored / "pairs"
    table, before = pd.read_csv(path / "pairs.csv", index_col="id"), (path / "review.sqlite").read_bytes()
    table.drop(columns="factual_hash").to_csv(path / "pairs.csv")
    moved = (original := path / table["factual"][KEPT[0]]).rename(stored / "moved.png")
    assert f"lack theirs: {KEPT[0]}" in command.error("review", "revoke", path, "synthetic-2")
    assert (path / "review.sqlite").read_bytes() == before
    moved.rename(original)
    command("review", "revoke", path, "synthetic-2")
    assert PairFolder.open(path).kept() == set(KEPT)


def test_its_command_finishes_it_from_the_journal(stored, command, monkeypatch):
    weights = Weights("tiny-editor", "9b94d7ba3e9e23ac56a38a72c60a75f4ea364fb2", local=True)
    monkeypatch.setattr(job, "find_weights", lambda *_: weights)
    table = (stored / "pairs" / "pairs.csv").replace(stored / "before.csv")
    settings = "--data.samples", 20, "--split", "test", "--editor", weights.name, "--size", 16, "--steps", 1
    report = command.json("edit", "--data", "portraits", *settings, "--out", stored / "pairs")
    assert (report["made"], report["finished"]) == (0, 6)
    before = pd.read_csv(table)
    pd.testing.assert_frame_equal(pd.read_csv(stored / "pairs" / "pairs.csv")[before.columns], before)
