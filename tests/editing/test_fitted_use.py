"""A fitted editor in previews, screenings and tables."""

import pandas as pd
import pytest

from cfvision.errors import UserError
from cfvision.experiments.edits import EditEntry, lacking_edits
from cfvision.training.resolve import resolve


@pytest.mark.parametrize("entry", [{"recipe": "no-change"}, {"steps": 128}, {"editor": "another"}])
def test_an_entry_that_fits_refuses_what_it_would_ignore(entry):
    with pytest.raises(UserError, match="`fit`"):
        EditEntry.read(entry | {"fit": {}}, None)


def test_the_unseen_editor_must_be_another(tmp_path):
    config = resolve({"data": "portraits", "data.samples": 100})
    entries = [EditEntry.read({"fit": {}, "role": role}, None) for role in ("cf", "unseen")]
    with pytest.raises(UserError, match="same as its first"):
        lacking_edits(config, entries, tmp_path)


def test_what_a_preview_or_a_judge_cannot_do_is_said(photos, encoder_folder, tmp_path, command, caplog):
    data = "--data", "custom", "--root", photos, "--target", "smiling", "--group", "sex"
    editor, pairs = tmp_path / "editor", tmp_path / "pairs"
    assert "must be face, whole or" in command.error("fit-editor", *data, "--out", editor, "--region", "fase")
    command("fit-editor", *data, "--out", editor, "--size", 32, "--steps", 2, "--width", 4)
    command("edit", *data, "--editor", editor, "--out", pairs)
    editor = editor.rename(tmp_path / "moved")
    assert "Unknown option --encodr" in command.error("screen", pairs, "--encodr", encoder_folder)
    command("screen", pairs, *data, "--encoder", encoder_folder)
    assert "is not found, so the judge sees" in caplog.text
    assert "8 of them are originals of pairs to score" in caplog.text
    pd.read_csv(photos / "labels.csv").replace("Male", "Other").to_csv(photos / "labels.csv", index=False)
    assert "--values Other=" in command.error("edit", *data, "--editor", editor, "--out", tmp_path / "new", "--preview")
