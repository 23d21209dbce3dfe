"""A file's own column names, several group columns, unknown groups, and what a score is the probability of."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import equalized_odds_difference
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from cfvision import audit
from cfvision.errors import UserError

OWN = {"target": "truth", "prediction": "guess"}
OPTIONS = ("--target", "truth", "--prediction", "guess")


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    truth, sex, region = random.integers(2, size=400), random.choice(["f", "m"], 400), random.choice(list("xyz"), 400)
    chance = expit(2 * truth - 1 + (sex == "f") * (region == "x") + random.normal(size=400))
    columns = {"truth": truth, "guess": (chance > 0.5).astype(int), "sex": sex, "region": region, "p": chance}
    return pd.DataFrame(columns | {"sample_weight": random.uniform(1, 3, 400), "home": np.arange(400) // 4})


def deo(frame, groups, **options):
    return pytest.approx(
        equalized_odds_difference(frame["truth"], frame["guess"], sensitive_features=frame[groups], **options)
    )


@pytest.mark.parametrize("name", ["p.csv.gz", "p.parquet", "p.jsonl"])
def test_the_command_reads_own_names_and_gives_each_attribute(frame, tmp_path, command, name):
    path = tmp_path / name
    writers = {".gz": frame.to_csv, ".parquet": frame.to_parquet}
    writers.get(path.suffix, lambda path: frame.to_json(path, orient="records", lines=True))(path)
    more = "--weight", "Sample Weight", "--identity", "home", "--score", "p"
    result = command.json("audit", path, *OPTIONS, "--group", "sex,region", *more)
    weights = {"sample_weight": frame["sample_weight"]}
    assert result["deo"]["value"] == deo(frame, ["sex", "region"], **weights)
    assert {own["attribute"]: own["deo"]["value"] for own in result["by_attribute"]} == {
        column: deo(frame, column, **weights) for column in ("sex", "region")
    }
    assert result["auc"]["value"] == pytest.approx(roc_auc_score(frame["truth"], frame["p"], **weights))
    assert (result["people"], result["groups"][1], result["unused_columns"]) == (100, "sex=f & region=y", [])


def test_the_terminal_names_options_attributes_and_unused_columns(frame, tmp_path, command):
    frame.assign(words=frame["guess"].map({0: "cat", 1: "dog"})).to_csv(path := tmp_path / "p.csv", index=False)
    shown = command("audit", path, *OPTIONS, "--group", "sex,region")
    for text in "sex × region", "--identity", "not used: p, sample_weight, home":
        assert text in shown
    assert "--target, --group, --prediction" in command.error("audit", path)
    assert "Nearest: region" in command.error("audit", path, *OPTIONS, "--group", "sex,regoin")
    message = command.error("audit", path, "--target", "truth", "--prediction", "words", "--group", "sex")
    assert "--classes" in message and "classes=" not in message


def test_python_takes_names_lists_and_frames(frame):
    results = [
        audit(frame, **OWN, group=group) for group in ("sex,region", ["sex", "region"], frame[["sex", "region"]])
    ]
    assert all(result["deo"]["value"] == deo(frame, ["sex", "region"]) for result in results)
    assert audit(frame, **OWN, group=list(frame["sex"]))["deo"]["value"] == deo(frame, "sex")


def test_identity_is_used_by_default_and_weight_is_not(frame):
    frame = frame.rename(columns={"home": "identity", "sample_weight": "weight"})
    result = audit(frame, **OWN, group="sex")
    assert (result["people"], result["weight"], result["deo"]["value"]) == (100, None, deo(frame, "sex"))
    assert "weight" in result["unused_columns"]
    assert audit(frame, **OWN, group="sex", identity="none")["people"] is None
    assert audit(frame.assign(identity=frame["sex"]), **OWN, group="identity")["people"] is None


def test_a_column_that_may_name_people_has_to_be_settled(frame):
    frame = frame.rename(columns={"home": "Patient ID"})
    with pytest.raises(UserError, match=r"identity='Patient ID'.*identity='none'"):
        audit(frame, **OWN, group="sex")
    assert [audit(frame, **OWN, group="sex", identity=name)["people"] for name in ("Patient ID", "none")] == [100, None]
    assert audit(frame[::4], **OWN, group="sex")["people"] is None


def test_another_models_pairs_and_another_attributes_direction_are_not_used(frame):
    frame = frame.rename(columns={"truth": "target", "guess": "prediction", "sex": "group"})
    frame = frame.assign(cf_prediction=1, cf_group=frame["group"].map({"f": "m", "m": "f"}), other=frame["target"])
    assert audit(frame, prediction="other")["cd"]["value"] is None
    assert audit(frame, prediction="prediction", group="group") == audit(frame)
    regrouped = audit(frame.assign(north=frame["region"] == "x"), group="north")
    assert regrouped["cd"] == audit(frame)["cd"]
    assert [edit["to"] for edit in regrouped["cd_by_direction"]] == [None, None]


def test_an_edits_direction_is_known_only_for_the_column_group_or_from_cf_group(frame):
    def shown(**options):
        result = audit(frame, **OWN, cf_prediction="truth", **options)
        return [edit["to"] for edit in result["cd_by_direction"]], " ".join(result["notes"])

    assert shown(group=frame["sex"])[0] == ["m", "f"] and shown(group="sex")[0] == [None, None]
    directions, notes = shown(group="sex", cf_group=frame["sex"].map({"f": "m", "m": "other"}))
    assert directions == ["m", None] and "no sample has: other" in notes


def test_a_doubtful_decimal_mark_is_settled_by_the_option(tmp_path, command):
    (path := tmp_path / "p.csv").write_text("target;prediction;group\n1.200;1.000;a\n1.400;1.000;b\n")
    assert "--decimal comma" in command.error("audit", path, "--regression")
    errors = [
        command.json("audit", path, "--regression", "--decimal", mark)["mae"]["value"] for mark in ("comma", "point")
    ]
    assert errors == pytest.approx([300, 0.3])


@pytest.mark.parametrize(("word", "options"), [("", {}), ("?", {}), ("NA", {"missing": "NA"}), (-1, {"missing": [-1]})])
@pytest.mark.parametrize("more", [{}, {"weight": "sample_weight", "identity": "home"}])
def test_unknown_groups_count_overall_but_in_no_cell(frame, word, options, more):
    frame = frame.assign(cf_prediction=1, deferred=frame.index % 3 == 0, cf_deferred=0, decision=frame["truth"])
    groups = frame["sex"].astype(object).where(frame.index >= 150, word)
    for extra in {}, {"regression": True}, {"score": "p"}:
        table = frame.drop(columns="deferred") if extra else frame
        result = audit(table, **OWN, group=groups, **options, **more, **extra)
        whole, known = (audit(rows, **OWN, group="sex", **more, **extra) for rows in (table, table[150:]))
        assert (result["unknown_groups"], result["groups"]) == (150, ["f", "m"])
        for name in {"accuracy", "cd", "auc", "deferral_rate", "mae"} & result.keys():
            assert result[name] == whole[name]
        for name in {"deo", "dp", "cd_balanced", "score_gap", "deferral_gap", "prediction_gap"} & result.keys():
            assert result[name] == pytest.approx(known[name])


@pytest.mark.parametrize("more", [{}, {"weight": "sample_weight", "identity": "home"}, {"regression": True}])
def test_declared_groups_win_and_may_all_be_empty(frame, more):
    assert audit(frame, **OWN, group=["NA", "b"] * 200, groups=["NA", "b"], **more)["unknown_groups"] == 0
    result = audit(frame, **OWN, score="p", cf_prediction="truth", group=[""] * 400, groups=["f", "m"], **more)
    assert result["unknown_groups"] == 400 and result.get("deo", result.get("prediction_gap"))["value"] is None


@pytest.mark.parametrize("strays", [[], [0], [0, 0.2, 0.4]])
def test_a_confidence_is_caught_and_can_be_converted(frame, strays):
    confidence = np.maximum(frame["p"], 1 - frame["p"]).to_numpy(copy=True)
    confidence[: len(strays)] = strays
    result = audit(frame, **OWN, group="sex", score=confidence)
    assert result["auc"]["value"] is result["score_gap"]["value"] is None
    assert "score_of='predicted'" in result["notes"][-1]
    converted = audit(frame, **OWN, group="sex", score=confidence, score_of="predicted")
    chance = np.where(frame["guess"], confidence, 1 - confidence)
    assert converted["auc"]["value"] == pytest.approx(roc_auc_score(frame["truth"], chance))


def test_high_thresholds_for_each_group_are_no_confidence(frame):
    score = 0.5 + frame["p"] / 2
    prediction = score > np.where(frame["sex"] == "f", 0.7, 0.8)
    assert audit(frame, target="truth", group="sex", prediction=prediction, score=score)["auc"]["value"] > 0.8


def test_a_score_of_the_other_class_is_caught_despite_a_stray_row(frame):
    score = (1 - frame["p"]).where(frame.index != frame["guess"].argmax(), 1)
    assert audit(frame, **OWN, group="sex", score=score)["auc"]["value"] is None
    with pytest.raises(UserError, match="score_of='0'"):
        audit(frame, **OWN, group="sex", score=1 - frame["p"])


def test_what_depends_on_the_positive_class_waits_for_it(frame):
    usual = audit(frame, **OWN, group="sex", score="p")
    words = frame.assign(**{name: frame[name].map({1: "hired", 0: "rejected"}) for name in OWN.values()})
    unsaid = audit(words, **OWN, group="sex", score="p")
    assert [unsaid[name]["value"] for name in ("disparate_impact", "auc", "average_precision")] == [None] * 3
    assert unsaid["score_gap"] == usual["score_gap"] and any("positive=" in note for note in unsaid["notes"])
    of_rejected = {"group": "sex", "score": 1 - frame["p"], "score_of": "rejected"}
    assert audit(words, **OWN, **of_rejected)["auc"] == pytest.approx(usual["auc"])
    said = audit(words, **OWN, **of_rejected, positive="hired")
    assert said["disparate_impact"] == usual["disparate_impact"]
    assert said["average_precision"]["value"] == pytest.approx(average_precision_score(frame["truth"], frame["p"]))


def test_the_ends_allow_for_an_empty_cell(frame):
    frame = frame[(frame["sex"] == "f") | (frame["truth"] == 0)].assign(cf_prediction=lambda rows: rows["guess"])
    result = audit(frame, **OWN, group="sex")
    assert (result["deo"]["high"], result["worst_group_accuracy"]["low"]) == (1, 0)
    assert result["deo"]["value"] < 0.3 and result["dp"]["high"] < 1
    assert result["deo_mean"]["high"] > 0.5 and result["cd_balanced"]["high"] > 0.25
    assert result["balanced_accuracy"]["low"] < 0.75 * result["balanced_accuracy"]["value"]


def test_the_ends_allow_for_an_empty_group(frame):
    given = {**OWN, "group": "sex", "groups": ["f", "m", "x"]}
    result = audit(frame, **given, score="p")
    assert [result[name]["high"] for name in ("deo", "dp", "separation", "score_gap")] == [1, 1, 2, None]
    assert result["disparate_impact"]["low"] == 0 and result["wasserstein"]["high"] > 0.9
    result = audit(frame, **given, deferred=frame.index % 2, decision="truth")
    assert [result[name]["high"] for name in ("deferral_gap", "model_deo", "decision_maker_deo")] == [1] * 3
    result = audit(frame, **given, regression=True)
    assert result["prediction_gap"]["high"] is result["worst_group_residual"]["high"] is None
