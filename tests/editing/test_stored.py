"""An editor and its screened pairs as each release stored them, which later versions must open. Never regenerate one.

The editor took four steps on drawn portraits, and the screening's encoder is untrained.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.utils.guard import is_ours

DATA = "--data", "portraits", "--data.samples", 100


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return Path.cwd()


def edits(folder):
    table = pd.read_csv(folder / "pairs.csv", index_col="id").sort_index()
    return np.stack([Image.open(folder / name) for name in table["edited"]]).astype(int)


def test_its_editor_makes_the_edits_that_it_made(stored, command):
    command("edit", *DATA, "--editor", "editor", "--split", "test", "--limit", 4, "--size", 32, "--out", "again")
    np.testing.assert_allclose(edits(stored / "again"), edits(stored / "pairs"), atol=1)


def test_its_screening_chooses_pairs(stored):
    manifest = load_manifest(data_preset("portraits") | {"samples": 100}, None)
    twins = attach_pairs(manifest, [stored / "pairs"], True).twins["cf"]
    assert set(manifest.frame["id"].iloc[twins.rows]) == set(pd.read_csv(stored / "pairs" / "screening.csv")["id"])


@pytest.mark.slow
def test_its_screening_is_known_as_ours_and_can_be_repeated(stored, command, encoder_folder):
    files = list((stored / "pairs").glob("screening.*"))
    assert files and all(map(is_ours, files))
    assert command.json("screen", "pairs", "--encoder", encoder_folder)["pairs"] == 4
