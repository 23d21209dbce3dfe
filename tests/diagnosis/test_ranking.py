from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cfvision.audit import audit
from cfvision.data.loading import data_preset, load_manifest
from cfvision.diagnosis.ranking import NO_OVERLAP, rank, strata


@pytest.fixture(scope="module")
def portraits():
    """Long hair is 0.8 more common among women, in each class. The other attributes are independent of sex."""
    return load_manifest(data_preset("portraits") | {"samples": 4000}, None)


def model(manifest, seed=0, hair=0.0, female=0.0, glasses=0.0):
    """Predictions whose chance of being 1 rises by so much with each trait."""
    labels = manifest.attributes
    chance = 0.05 + 0.2 * manifest.frame["target"] + hair * (labels["hair"] == "long")
    chance += female * (labels["sex"] == "female") + glasses * (labels["glasses"] == "1")
    return (np.random.default_rng(seed).random(len(manifest)) < chance).to_numpy(int)


def ranked(manifest, prediction):
    result = rank(manifest, prediction, strata(manifest)[0])
    return result, {entry["attribute"]: entry for entry in result["attributes"]}


def covers(figure, truth):
    return figure["low"] <= truth <= figure["high"]


@pytest.mark.parametrize(
    ("uses", "suspect", "explained"),
    [
        ({"hair": 0.5}, "hair", 0.4),
        ({"hair": 0.25, "female": 0.3}, "hair", 0.2),
        ({"female": 0.5}, None, 0),
        ({"glasses": 0.5}, None, 0),
        ({}, None, 0),
    ],
)
def test_the_score_follows_the_model_and_not_the_labels(portraits, uses, suspect, explained):
    result, entries = ranked(portraits, model(portraits, **uses))
    assert result["suspect"] == suspect
    assert entries["hair"]["score"]["value"] == pytest.approx(explained, abs=0.05)
    assert covers(entries["hair"]["score"], explained) and covers(entries["hair"]["remaining"], uses.get("female", 0))
    assert all(entry["score"]["value"] < 0.02 for name, entry in entries.items() if name != "hair")


def test_the_gap_is_the_audits_and_what_remains_is_a_regressions(portraits):
    kind = np.random.default_rng(1).integers(4, size=len(portraits)) + (portraits.attributes["hair"] == "long")
    prediction, (target, group) = model(portraits, hair=0.5), portraits.label_arrays
    result = rank(portraits, prediction, {"kind": kind.to_numpy()})
    frame = pd.DataFrame({"target": target, "group": group, "prediction": prediction})
    assert result["gap"]["value"] == pytest.approx(audit(frame)["deo_mean"]["value"])
    inputs = np.column_stack([group == 0, np.eye(5)[kind]])
    slopes = [np.linalg.lstsq(inputs[target == y], prediction[target == y], rcond=None)[0][0] for y in (0, 1)]
    (entry,) = result["attributes"]
    assert entry["remaining"]["value"] == pytest.approx(np.mean(slopes))
    assert entry["score"]["value"] == pytest.approx(result["gap"]["value"] - np.mean(slopes))


def test_intervals_cover_the_truth_and_decoys_are_no_suspects(portraits):
    covered, accused = 0, 0
    for seed in range(100):
        few = portraits.take(np.sort(np.random.default_rng(seed).choice(len(portraits), 300, replace=False)))
        columns = {name: pd.factorize(few.attributes[name])[0] for name in ("hair", "glasses", "collar")}
        (entry,) = rank(few, model(few, seed, hair=0.3, female=0.3), {"hair": columns["hair"]})["attributes"]
        covered += covers(entry["score"], 0.24) and covers(entry["remaining"], 0.3)
        accused += rank(few, model(few, seed, female=0.4, glasses=0.3), columns)["suspect"] is not None
    assert covered >= 92 and accused <= 5


def test_a_tiny_group_does_not_hide_the_gap_of_the_large_ones(portraits):
    frame, prediction = portraits.frame, model(portraits, hair=0.5)
    lone = frame.index[(prediction == 1) & (frame["target"] == 0)][0]
    schema = replace(portraits.schema, group_values=[["female"], ["male"], ["other"]])
    manifest = replace(portraits, frame=frame.assign(group=frame["group"].mask(frame.index == lone, 2)), schema=schema)
    result = ranked(manifest, prediction)[0]
    assert result["suspect"] == "hair" and result["gap"]["value"] == pytest.approx(0.4, abs=0.05)


def test_samples_without_a_group_change_no_ranking(portraits):
    unknown, prediction = portraits.frame.index % 3 == 0, model(portraits, hair=0.5)
    partly = replace(portraits, frame=portraits.frame.assign(group=portraits.frame["group"].mask(unknown, -1)))
    rest = ranked(partly.take(np.flatnonzero(~unknown)), prediction[~unknown])[1]
    assert ranked(partly, prediction)[1]["hair"]["score"] == pytest.approx(rest["hair"]["score"])


def test_ten_copies_of_each_person_narrow_no_interval(portraits):
    few = portraits.take(np.arange(0, len(portraits), 7))
    rows, prediction = np.repeat(np.arange(len(few)), 10), model(few, hair=0.3, female=0.3)
    many = replace(few.take(rows), people=rows.astype(object))
    once, often = ranked(few, prediction)[1]["hair"], ranked(many, prediction[rows])[1]["hair"]
    assert often["score"] == pytest.approx(once["score"]) and often["remaining"] == pytest.approx(once["remaining"])


def test_a_column_that_restates_the_group_or_names_the_row_is_no_suspect(portraits):
    male, hair = portraits.attributes["sex"] == "male", portraits.attributes["hair"]
    title = np.where(male, "Mr", np.where(hair == "long", "Ms", "Mrs"))
    columns = portraits.attributes.assign(title=title, beard=hair.where(male, ""), name=portraits.frame["id"])
    result = ranked(replace(portraits, attributes=columns), model(portraits, female=0.5))[0]
    assert result["skipped"] == dict.fromkeys(["title", "beard", "name"], NO_OVERLAP) and result["suspect"] is None


def strata_of(manifest, **columns):
    table = pd.DataFrame({name: np.resize(cells, len(manifest)) for name, cells in columns.items()})
    found, skipped = strata(replace(manifest, attributes=table))
    return {name: codes.tolist() for name, codes in found.items()}, list(skipped)


def test_columns_of_every_kind(portraits):
    ages = np.arange(101).astype(str)
    found, skipped = strata_of(portraits, hat=["Yes", "no", "yes", ""], sign=["+", "-", ""], age=ages, same="1", no="")
    assert found["hat"][:4] == [1, 0, 1, -1] and found["sign"][:3] == [0, 1, -1] and skipped == ["same", "no"]
    assert found["age"][10:101:20] == [0, 1, 2, 3, 4]
    coded = replace(portraits, schema=replace(portraits.schema, inputs=[{"name": "job", "categories": []}]))
    assert strata_of(coded, job=ages)[0]["job"][:101] == list(range(101))


@pytest.mark.parametrize("mark", ["NA", "?", "n/a", "NaN"])
def test_a_mark_for_no_value_is_an_empty_cell(portraits, mark):
    heights = [f"1.{number}" for number in range(10, 100)]
    clean = strata_of(portraits, hat=["yes", "no", ""], height=[*heights, ""])
    assert clean[0]["height"][89:91] == [4, -1]
    commas = [height.replace(".", ",") for height in heights]
    assert strata_of(portraits, hat=["yes", "no", mark], height=[*commas, mark]) == clean
