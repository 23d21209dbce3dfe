"""Every command that gives a run's CD gives the same one, whatever has happened to its pairs since it finished."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import cfvision

pytestmark = pytest.mark.slow
TINY = {"backbone": "small-cnn", "image_size": 16, "augment.crop": 1, "batch_size": 16, "optimizer.lr": 0.003}


def paint(path, seed, target, group):
    """Smooth noise. Red shows the target, and blue the group."""
    coarse = np.random.default_rng(seed).integers(0, 100, (8, 8), np.uint8)
    noise = np.asarray(Image.fromarray(coarse).resize((16, 16), Image.Resampling.BILINEAR))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise[..., None] + np.array([150 * target, 0, 150 * group])).astype(np.uint8)).save(path)


@pytest.fixture
def study(tmp_path, command, monkeypatch):
    """A table of one run with 40 test pairs. The first 20 edits, and the first two placebos, spoil the target."""
    monkeypatch.chdir(tmp_path)
    number = np.arange(200)
    labels = pd.DataFrame({"id": [f"s{n}" for n in number], "target": number % 2, "group": number // 2 % 2})
    labels["split"] = np.array(["train", "train", "train", "val", "test"])[number // 4 % 5]
    labels["image"] = labels["id"] + ".png"
    for row in labels.itertuples():
        paint(tmp_path / "data" / row.image, row.Index, row.target, row.group)
    labels.to_csv("data/labels.csv", index=False)
    test = labels[labels["split"] == "test"]
    for place, row in enumerate(test.itertuples()):
        paint(tmp_path / "pairs/edited" / row.image, row.Index, row.target ^ (place < 20), 1 - row.group)
        paint(tmp_path / "pairs/factual" / row.image, row.Index, row.target, row.group)
        paint(tmp_path / "pairs/placebo" / row.image, row.Index, row.target ^ (place < 2), row.group)
    files = {side: f"{side}/" + test["image"] for side in ("factual", "edited", "placebo")}
    test.drop(columns="image").assign(status="ok", **files).to_csv("pairs/pairs.csv", index=False)
    table = {"data": ["custom"], "methods": ["erm"], "figures": [], "columns": ["accuracy", "cd"]}
    table["settings"] = TINY | {"root": "data/labels.csv", "pairs": ["pairs"], "epochs": 6}
    (tmp_path / "table.yaml").write_text(yaml.safe_dump(table))
    command("reproduce", "table.yaml", "--out", "out")
    return next(tmp_path.rglob("run.json")).parent, test


def test_every_command_follows_a_replaced_file_a_review_and_an_export(study, command, tmp_path):
    run, test = study

    def everywhere():
        command("report", "out")
        audited, compared = command.json("audit", run), command.json("compare", run, run)
        row = pd.read_csv("out/table.csv").iloc[0]
        found = [audited["cd"]["value"], compared["cd"]["first"], row["cd"], cfvision.audit(run)["cd"]["value"]]
        assert found == pytest.approx([command.json("diagnose", run)["cd"]["value"]] * 4)
        placebo = audited["noop_flip_rate"]["value"]
        assert row["noop_flip_rate"] == pytest.approx(placebo) and compared["noop_flip_rate"]["first"] == placebo
        assert row["unreviewed_edits"] == audited["unreviewed_edits"]
        return found[0], placebo, row["unreviewed_edits"]

    assert everywhere() == (20 / 40, 2 / 40, True)
    report = (tmp_path / "out/table.md").read_text()
    assert "Placebo" in report and "every method's CD clearly exceeds" in report.replace("\\", "")

    command("screen", "pairs", "--target-run", run, "--encoder", "none")
    assert command.json("audit", run)["pair_quality"]["pairs"]["screening"]["target_kept"]["value"] == 0.5
    row = test.iloc[19]
    paint(tmp_path / "pairs/edited" / row["image"], row.name, row["target"], 1 - row["group"])
    assert everywhere() == (19 / 40, 2 / 40, True)
    assert command.json("audit", run)["pair_quality"]["pairs"]["screening"] is None

    def review(ids, verdict):
        votes = [(sample, f"r{reviewer}", verdict) for sample in ids for reviewer in range(5)]
        pd.DataFrame(votes, columns=["id", "reviewer", "verdict"]).to_csv("votes.csv", index=False)
        command("review", "import", "pairs", "votes.csv", "--current-images")

    review(test["id"][1:16], "incorrect")
    assert command.json("audit", run)["cd"]["value"] is None
    review(test["id"].drop(test.index[1:16]), "correct")
    command("screen", "pairs", "--target-run", run, "--encoder", "none")
    assert everywhere() == (4 / 25, 1 / 25, False)
    assert "no method's CD clearly exceeds" in (tmp_path / "out/table.md").read_text().replace("\\", "")
    command("export", run, "--out", "share/model.pt2")
    card = (tmp_path / "share/model.md").read_text()
    assert re.search(r"\| CD +\| +16\.0%", card) and re.search(r"\| Placebo +\| +4\.0%", card)
    assert "not clearly more" in card

    before = command.json("audit", run)
    command("review", "export", "pairs", "--out", "benchmark")
    shutil.rmtree("pairs")
    after = command.json("audit", run, "--pairs", "benchmark")
    assert all(after[name] == before[name] for name in ("cd", "noop_flip_rate", "cd_excess"))
    assert after["pair_quality"]["pairs"]["screening"] == before["pair_quality"]["pairs"]["screening"] is not None
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "benchmark").glob("*.*"))
