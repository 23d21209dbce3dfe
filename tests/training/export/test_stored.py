"""An export of `tests/training/stored/format-3`, which later versions must open. Never regenerate it."""

import shutil
from pathlib import Path

import pytest

from cfvision.utils.guard import is_ours

EXPORT, RUN = Path(__file__).parent / "stored" / "0.5.0", Path(__file__).parents[1] / "stored" / "format-3"


def test_it_audits_as_its_run_did(command):
    found = command.json("audit", "--model", EXPORT / "model.onnx", "--data", "portraits", "--data.samples", 100)
    saved = command.json("audit", RUN)
    for name in "accuracy", "deo", "cd":
        assert found[name]["value"] == pytest.approx(saved[name]["value"])


def test_its_files_are_known_as_ours_until_they_are_edited(tmp_path):
    folder = shutil.copytree(EXPORT, tmp_path / "moved")
    (folder / "model.md").write_text("My card")
    assert {path.name for path in folder.iterdir() if is_ours(path)} == {"model.json", "model.onnx"}
