"""The stages after `edit` read its folder."""

import pandas as pd
import pytest


@pytest.mark.slow
def test_edit_screen_train_and_audit(edit, photos, tmp_path, command):
    from cfvision.training.trained import TrainedModel

    def train(out, target, group, *more):
        data = ("--data", "custom", "--root", photos, "--target", target, "--group", group)
        command("train", *data, "--backbone", "small-cnn", "--image-size", 32, "--epochs", 1, "--out", out, *more)

    labels = pd.read_csv(photos / "labels.csv")
    labels.assign(split=["train"] * 4 + ["val"] * 4 + ["test"] * 4).to_csv(photos / "labels.csv", index=False)
    pairs, unchanged = tmp_path / "pairs", tmp_path / "unchanged"
    table = edit(pairs)
    edit(unchanged, "--recipe", "no-change")
    train(tmp_path / "ckd", "smiling", "sex", "--method", "ckd", "--pairs", pairs, "--batch-size", 4)
    train(tmp_path / "sex", "sex", "smiling", "--batch-size", 4)

    def predict(name, side, rows=table):
        return TrainedModel.load(tmp_path / name).predict([pairs / file for file in rows[side]])

    audit = command.json("audit", tmp_path / "ckd", "--pairs", pairs, "--pairs", unchanged)
    before, after = (predict("ckd", side, table[8:])["prediction"] for side in ("factual", "edited"))
    assert audit["cd"]["value"] == (before != after).mean()

    command("screen", pairs, "--attribute-run", tmp_path / "sex", "--target-run", tmp_path / "ckd", "--encoder", "none")
    scores = pd.read_csv(pairs / "screening.csv")
    male, smiling = (predict(name, "edited")["score"] for name in ("sex", "ckd"))
    changed, kept = male.where(table["value"] == "Male", 1 - male), smiling.where(table["target"] == "yes", 1 - smiling)
    assert scores["attribute_changed"].tolist() == pytest.approx(changed.tolist(), abs=1e-5)
    assert scores["target_kept"].tolist() == pytest.approx(kept.tolist(), abs=1e-5)
