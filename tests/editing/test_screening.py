import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest

from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.folder import PairFolder
from cfvision.editing.compute import Compute
from cfvision.editing.job import edit_pairs
from cfvision.editing.screening.job import screen_folder
from cfvision.editing.screening.judges import Judge, logistic_regression
from cfvision.editing.screening.report import PERSON, write_report
from cfvision.editing.screening.scores import Panel, score_pairs
from cfvision.errors import UserError


@pytest.fixture
def folder(manifest, negative, tmp_path):
    edit_pairs(manifest, negative.recipe, tmp_path / "pairs", Compute("cpu"))
    return PairFolder.open(tmp_path / "pairs")


def screen(folder, **models):
    scores = score_pairs(folder, folder.usable, Panel(**models))
    write_report(folder, scores, folder.table[folder.table["split"] != "train"], None)
    return scores, json.loads((folder.path / "screening.json").read_text())


def judge(column, classes, before, after):
    """A judge of two classes, from the probability of the second on each side of the twelve pairs."""
    second = np.stack([before, after], axis=1)
    return Judge("a judge", column, classes, lambda pairs: np.stack([1 - second, second, second > 0.5], axis=2))


def embedder(edits):
    return lambda pairs: np.stack([[[1, 0]] * 12, edits], axis=1)


def test_scores_and_verdicts_by_hand(folder, manifest):
    # The edits should show Male, Female, Male, ... and keep smiling at no, no, yes, yes, ...
    male_before = [0.1, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1, 0.9, 0.7, 0.9, 0.1, 0.9]
    male_after = [0.9, 0.8, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1]
    smiles_before = [0.1, 0.1, 0.9, 0.3] + [0.1, 0.1, 0.9, 0.9] * 2
    smiles_after = [0.2, 0.1, 0.4, 0.3, 0.1, 0.1, 0.9, 0.9, 0.1, 0.9, 0.9, 0.9]
    table, summary = screen(
        folder,
        attribute=judge("sex", ["female", "male"], male_before, male_after),
        target=judge("smiling", ["no", "yes"], smiles_before, smiles_after),
        embed=embedder([[3, 4]] + [[2, 0]] * 3 + [[-1, 0]] + [[2, 0]] * 7),
        distance=lambda pairs: np.array([0.3] * 5 + [0.7] + [0.3] * 5 + [0.61]),
        faces=True,
    )
    assert table[["attribute_changed", "target_kept", "similarity"]].iloc[0].tolist() == pytest.approx([0.9, 0.8, 0.6])
    # 1 kept its sex, 2 lost its smile, 4 is unlike its original and 5 is someone else. 3 is misjudged on both sides.
    assert np.flatnonzero(table["passed"] == "false").tolist() == [1, 2, 4, 5]
    # Of the test pairs, 8 was judged male all along, 9 gained a smile and 11 is someone else.
    rates = [summary[name]["value"] for name in ("changed", "target_kept", "same_person", "valid")]
    assert rates == [3 / 4, 3 / 4, 3 / 4, 1 / 3]
    assert summary["changed"]["low"] == pytest.approx(binomtest(3, 4).proportion_ci().low)
    assert {part["to"]: part["valid"]["value"] for part in summary["directions"]} == {"Female": 0, "Male": 1}
    assert set(table["labelled"]) == {"model-labelled"}
    assert table["hash"].tolist() == folder.table["hash"].tolist()
    assert attach_pairs(manifest, [folder.path], screened=True).twins["cf"].rows.tolist() == [0, 3, *range(6, 12)]


def test_a_declined_image_is_a_miss_and_an_unchecked_person_leaves_validity_undefined(folder):
    male, steady = np.tile([0.1, 0.9], 6), np.full(12, 0.9)
    judges = {"attribute": judge("sex", ["female", "male"], male[:11], 1 - male[:11])}
    judges["target"] = judge("smiling", ["no", "yes"], steady[:11], steady[:11])
    folder.table.loc[folder.table["id"] == "11.jpg", "status"] = "declined"
    summary = screen(folder, **judges)[1]
    assert (summary["changed"]["value"], summary["valid"]["value"], summary["without_edit"]) == (1, 3 / 4, 1)
    assert screen(folder, **judges, faces=True)[1]["valid"]["value"] is None


@pytest.mark.parametrize("seed", range(3))
def test_a_target_model_has_no_say_over_evaluation_pairs(folder, seed):
    table, _ = screen(folder, target=judge("smiling", ["no", "yes"], *np.random.default_rng(seed).random((2, 12))))
    assert table.groupby("split")["passed"].apply(set).to_dict() == {"test": {"true"}, "train": {"true", "false"}}


def test_models_that_do_not_fit_are_refused(folder):
    with pytest.raises(UserError, match="Train a run with --target sex"):
        screen_folder(folder, None, None, attribute=Judge("run", "smiling", ["no", "yes"], None))
    with pytest.raises(UserError, match="knows the classes 0, 1"):
        screen_folder(folder, None, None, target=Judge("run", "smiling", ["0", "1"], None))
    with pytest.raises(UserError, match="needs a model"):
        screen_folder(folder, None, None)
    assert not (folder.path / "screening.csv").exists()


def test_similarity_is_the_cosine_of_class_tokens(folder, encoder_folder, command, monkeypatch):
    from transformers import BitImageProcessor, Dinov2Model

    monkeypatch.setattr("cfvision.editing.screening.encoder.prefers_bfloat16", lambda device: False)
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
    screen(folder, embed=embedder([[-1, 0], [1, 0]] * 6))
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
    assert [part["changed"]["value"] for part in summary["directions"]] == [1, 0.8]
    audit = command.json("audit", tmp_path / "run")
    assert audit["pair_quality"]["pairs"]["screening"]["changed"] == summary["changed"]
    assert sorted(audit["pair_quality"]["pairs"]["kept"].values()) == [[4, 5], [4, 5], [5, 5], [5, 5]]
    predictions = pd.read_csv(tmp_path / "run" / "predictions.csv")
    changed = predictions[~predictions["id"].isin(["images/60.png", "images/62.png"])]
    assert audit["cd_screened"]["value"] == (changed["prediction"] != changed["cf_prediction"]).mean()
    assert (pairs / "screening.png").exists()
    assert "to 1" in command(*words, "--limit", 12)
    assert pd.read_csv(pairs / "screening.csv")["split"].tolist() == ["test"] * 12


def test_a_persons_several_pairs_narrow_no_interval(folder):
    people = replace(folder, table=folder.table.assign(**{PERSON: np.arange(12) // 2}))
    _, summary = screen(people, target=judge("smiling", ["no", "yes"], [0.9] * 12, [0.9] * 12))
    kept = summary["target_kept"]  # Four test pairs, of two people.
    assert (kept["value"], kept["low"]) == pytest.approx((1, binomtest(2, 2).proportion_ci().low))
