import json
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from cfvision.editing.judges import Judge, logistic_regression
from cfvision.editing.screening_report import PERSON
from PIL import Image
from scipy.stats import binomtest

from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.folder import PairFolder
from cfvision.editing import screening
from cfvision.editing.compute import Compute
from cfvision.editing.job import edit_pairs
from cfvision.editing.screening import Encoder, screen
from cfvision.errors import UserError


@pytest.fixture
def folder(manifest, negative, tmp_path):
    edit_pairs(manifest, negative.recipe, tmp_path / "pairs", Compute("cpu"))
    return PairFolder.open(tmp_path / "pairs")


def scorer(folder, edited, factual=()):
    answers = dict(zip(folder.table["edited"], edited, strict=True))
    answers |= dict(zip(folder.table["factual"], factual, strict=False))
    return lambda files: np.array([answers[path.relative_to(folder.path).as_posix()] for path in files])


def two_classes(second):
    return [[1 - share, share] for share in second]


def test_a_slow_model_gets_a_forecast(folder, monkeypatch, caplog):
    monkeypatch.setattr(screening, "CHUNK", 4)
    monkeypatch.setattr(screening, "time", SimpleNamespace(monotonic=count(step=20).__next__))
    with caplog.at_level("INFO", "cfvision"):
        screen(folder, encoder=Encoder("e", lambda files: np.ones((len(files), 2))))
    assert "Similarity: scoring 12 images will take about 40 seconds more." in caplog.messages


def test_scores_and_verdicts_by_hand(folder, manifest):
    # The edits should show Male, Female, Male, ... and keep smiling at no, no, yes, yes, ...
    male = [0.9, 0.8, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1, 0.2, 0.1, 0.9, 0.1]
    smiles_before = [0.1, 0.1, 0.9, 0.3] + [0.1, 0.1, 0.9, 0.9] * 2
    smiles_after = [0.2, 0.1, 0.4, 0.3, 0.1, 0.1, 0.9, 0.9, 0.1, 0.9, 0.9, 0.9]
    embeddings = [[3, 4]] + [[2, 0]] * 3 + [[-1, 0]] + [[2, 0]] * 7
    screen(
        folder,
        Judge("a", "sex", ["female", "male"], scorer(folder, two_classes(male))),
        Judge("t", "smiling", ["no", "yes"], scorer(folder, two_classes(smiles_after), two_classes(smiles_before))),
        Encoder("e", scorer(folder, embeddings, [[1, 0]] * 12)),
    )
    table = pd.read_csv(folder.path / "screening.csv")
    first = table.loc[0, ["attribute_changed", "target_kept", "similarity", "priority"]]
    assert first.tolist() == pytest.approx([0.9, 0.8, 0.6, 0.9 * 0.8 * 0.6])
    # 1 kept its sex, 2 lost its smile and 4 is unlike its original. 3 is misjudged on both sides, so it stays.
    assert table.index[~table["passed"]].tolist() == [1, 2, 4]
    assert table["priority"][8:].tolist() == pytest.approx([0.2, 0.9, 0.9, 0.9])
    summary = json.loads((folder.path / "screening.json").read_text())  # Of the four test pairs.
    assert (summary["changed"]["value"], summary["target_kept"]["value"]) == (3 / 4, 3 / 4)
    assert summary["changed"]["low"] == pytest.approx(binomtest(3, 4).proportion_ci().low)
    assert {own["to"]: own["changed"]["value"] for own in summary["directions"]} == {"Female": 1, "Male": 0.5}
    assert set(table["labelled"]) == {"model-labelled"}
    assert table["hash"].tolist() == folder.table["hash"].tolist()
    assert attach_pairs(manifest, [folder.path], screened=True).twins["cf"].rows.tolist() == [0, 3, *range(5, 12)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_a_target_model_has_no_say_over_evaluation_pairs(folder, seed):
    before, after = np.random.default_rng(seed).random((2, 12))
    model = Judge("t", "smiling", ["no", "yes"], scorer(folder, two_classes(after), two_classes(before)))
    table = screen(folder, target=model)
    assert table[table["split"] == "test"][["passed", "priority"]].values.tolist() == [["true", 1]] * 4
    assert table[table["split"] == "train"]["priority"].nunique() == 8


def test_models_that_do_not_fit_are_refused(folder):
    with pytest.raises(UserError, match="Train a run with --target sex"):
        screen(folder, attribute=Judge("run", "smiling", ["no", "yes"], None))
    with pytest.raises(UserError, match="knows the classes 0, 1"):
        screen(folder, target=Judge("run", "smiling", ["0", "1"], None))
    with pytest.raises(UserError, match="needs a model"):
        screen(folder)
    assert not (folder.path / "screening.csv").exists()


def test_similarity_is_the_cosine_of_class_tokens(folder, encoder_folder, command):
    from transformers import BitImageProcessor, Dinov2Model

    command("screen", folder.path, "--encoder", encoder_folder, "--device", "cpu")
    found = pd.read_csv(folder.path / "screening.csv")["similarity"]
    model, processor = Dinov2Model.from_pretrained(encoder_folder), BitImageProcessor.from_pretrained(encoder_folder)
    for row, similarity in zip(folder.table.itertuples(), found, strict=True):
        sides = processor([Image.open(folder.path / name) for name in (row.factual, row.edited)], return_tensors="pt")
        tokens = model(**sides).last_hidden_state[:, 0].detach()
        assert similarity == pytest.approx(torch.cosine_similarity(*tokens, dim=0).item(), abs=1e-4)
    assert found.std() > 0.01


def test_a_hand_made_folder_is_screened_by_its_files(folder, manifest):
    folder.table.drop(columns=["hash", "split"]).to_csv(folder.path / "pairs.csv", index=False)
    folder = PairFolder.open(folder.path)
    screen(folder, encoder=Encoder("e", scorer(folder, [[-1, 0], [1, 0]] * 6, [[1, 0]] * 12)))
    rows = attach_pairs(manifest, [folder.path], screened=True).twins["cf"].rows
    assert rows.tolist() == [1, 3, 5, 7, 8, 9, 10, 11]
    Image.new("RGB", (32, 32), "blue").save(folder.path / folder.table["edited"].iloc[1])
    with pytest.raises(UserError, match=r"changed since they were screened: 01\.jpg"):
        attach_pairs(manifest, [folder.path], screened=True)


@pytest.mark.parametrize("classes", [3, 5])
def test_a_probe_is_scikit_learns_logistic_regression(classes):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    random = np.random.default_rng(classes)
    labels, weights = random.integers(classes, size=200), random.uniform(0.2, 2, 200)
    features = 5 + 3 * random.normal(size=(200, 6)) + 2 * np.eye(6)[labels]
    theirs = LogisticRegression(C=1 / 0.02, tol=1e-8).fit(scale(features), labels, weights / weights.sum())
    ours = logistic_regression(features, labels, weights)
    np.testing.assert_allclose(ours(features), theirs.predict_proba(scale(features)), atol=1e-3)


@pytest.mark.slow
def test_fitted_judges_tell_good_edits_from_bad_and_stand_beside_cd(encoder_folder, tmp_path, command):
    """The group is the colour of the left half, and the target the brightness of the right."""
    random, rows = np.random.default_rng(0), []

    def draw(path, red, bright):
        pixels = random.normal(60 + 120 * bright, 2, (32, 32, 3))
        pixels[:, :16] = random.normal([200 * red + 20, 80, 220 - 200 * red], 2, (32, 16, 3))
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)

    for number in range(64):
        red, bright, split = number % 2, number // 2 % 2, "train" if number < 40 else "val" if number < 44 else "test"
        draw(tmp_path / f"images/{number}.png", red, bright)
        draw(tmp_path / f"edits/{number}.png", red if number in (60, 62) else 1 - red, bright != (number == 63))
        rows.append([f"images/{number}.png", split, red, bright])
    table = pd.DataFrame(rows, columns=["image", "split", "red", "bright"])
    table.to_csv(tmp_path / "labels.csv", index=False)
    data, pairs = ("--data", "custom", "--root", tmp_path / "labels.csv"), tmp_path / "pairs"
    columns = "--target", "bright", "--group", "red"
    listed = table.assign(
        id=table["image"], factual=table["image"], edited=table["image"].str.replace("images", "edits")
    )
    pairs.mkdir()
    listed[["id"]].assign(status="ok", **"../" + listed[["factual", "edited"]]).to_csv(pairs / "pairs.csv", index=False)
    tiny = "--backbone", "small-cnn", "--image-size", 16, "--epochs", 1
    assert "not screened" in command("train", *data, *columns, *tiny, "--pairs", pairs, "--out", tmp_path / "run")
    words = "screen", pairs, *data, *columns, "--encoder", encoder_folder
    summary = command.json(*words)
    figures = [summary[name]["value"] for name in ("changed", "target_kept", "attribute_judge_accuracy")]
    assert (summary["pairs"], figures) == (20, [0.9, 0.95, 1])
    assert [own["changed"]["value"] for own in summary["directions"]] == [1, 0.8]
    assert "90.0% (68.3 to 98.8) changed" in " ".join(command("audit", tmp_path / "run").split())
    assert (pairs / "screening.png").exists()
    assert "to 1" in command(*words, "--limit", 12)
    assert pd.read_csv(pairs / "screening.csv")["split"].tolist() == ["test"] * 12


def test_a_persons_several_pairs_narrow_no_interval(folder):
    judge = Judge("t", "smiling", ["no", "yes"], lambda files: np.array(two_classes([0.9] * len(files))))
    screen(replace(folder, table=folder.table.assign(**{PERSON: np.arange(12) // 2})), target=judge)
    kept = json.loads((folder.path / "screening.json").read_text())["target_kept"]  # Four test pairs, of two people.
    assert (kept["value"], kept["low"]) == pytest.approx((1, binomtest(2, 2).proportion_ci().low))
