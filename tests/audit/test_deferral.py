from itertools import product

import numpy as np
import pandas as pd
import pytest

from cfvision import audit
from cfvision.audit.display import print_audit, warnings
from cfvision.errors import UserError

HAND = pd.DataFrame(
    {
        "group": list("aaaabbbb"),
        "target": [1, 1, 0, 0, 1, 1, 0, 0],
        "model_prediction": [1, 0, 0, 1, 0, 0, 0, 0],
        "decision": [1, 1, 1, 0, 1, 0, 0, 0],
        "deferred": [0, 1, 0, 1, 1, 0, 0, 0],
        "prediction": [1, 1, 0, 0, 1, 0, 0, 0],
        "cf_model_prediction": [0, 0, 0, 1, 0, 0, 0, 0],
        "cf_decision": [1, 0, 0, 0, 1, 1, 0, 0],
        "cf_deferred": [0, 1, 0, 0, 1, 1, 0, 0],
        "cf_prediction": [0, 0, 0, 1, 1, 1, 0, 0],
    }
)


def values(result, *names):
    return [result[name]["value"] for name in names]


def test_hand_computed_system():
    result = audit(HAND)
    assert values(result, "accuracy", "deo", "cd") == [7 / 8, 1 / 2, 4 / 8]
    assert values(result, "model_accuracy", "model_deo", "model_cd") == [4 / 8, 1 / 2, 1 / 8]
    assert values(result, "decision_maker_accuracy", "decision_maker_deo", "decision_maker_cd") == [6 / 8, 1 / 2, 3 / 8]
    assert values(result, "deferral_rate", "deferral_gap", "deferral_flip_rate") == [3 / 8, 1 / 4, 2 / 8]
    assert values(result, "kept_accuracy", "cd_same_decision") == [4 / 5, 2 / 8]
    assert [entry["rate"]["value"] for entry in result["deferral"]["groups"]] == [1 / 2, 1 / 4]
    assert not result["notes"] and result["blur_flip_rate"]["value"] is None


def test_the_models_own_predictions_are_joined_with_the_decisions():
    own = HAND.drop(columns=["prediction", "cf_prediction"]).rename(columns=lambda name: name.replace("model_", ""))
    assert audit(own) == audit(HAND)


def test_the_model_is_not_measured_on_the_cases_that_it_kept():
    result = audit(HAND.drop(columns=["model_prediction", "cf_model_prediction"]))
    assert values(result, "accuracy", "model_accuracy", "model_deo", "model_cd") == [7 / 8, None, None, None]


def test_a_constant_model_is_flagged_behind_a_decision_maker():
    result = audit(HAND[["group", "target", "decision", "deferred"]].assign(prediction=0))
    assert values(result, "model_deo") == [0]
    assert not result["near_constant"]
    assert any("model alone is nearly constant" in text for text in warnings(result))
    assert audit(HAND)["deferral"]["model_near_constant"] is False


def test_cd_is_undefined_if_nobody_saw_the_deferred_edits(capsys):
    result = audit(HAND.drop(columns="cf_decision").assign(cf_prediction=HAND["cf_model_prediction"]))
    assert values(result, "cd", "cd_balanced", "decision_maker_cd") == [None] * 3
    assert values(result, "model_cd", "cd_same_decision") == [1 / 8, 2 / 8]
    assert result["deferral"]["ranges"]["cd"] == [2 / 8, 5 / 8]
    assert [cell["cd"]["value"] for cell in result["cells"]] == [1 / 2, None, 0, None]
    assert [edit["value"] for edit in result["cd_by_direction"]] == [None, None]
    print_audit(result)
    assert "3 pairs need a decision that nobody made. It could be 25.0% to 62.5%" in capsys.readouterr().out


def test_a_flip_is_measured_against_the_pairs_own_factual_side():
    side = {f"cf_reference_{name}": HAND[f"cf_{name}"] for name in ("deferred", "model_prediction")}
    result = audit(HAND.assign(cf_reference=HAND["cf_model_prediction"], **side))
    assert values(result, "cd", "model_cd", "deferral_flip_rate", "cd_same_decision") == [2 / 8, 0, 0, 0]


@pytest.mark.parametrize("seed", range(4))
def test_ranges_hold_every_way_to_fill_the_missing_decisions(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.integers(2, size=30) for name in ("target", "prediction", "deferred")})
    frame = frame.assign(group=np.arange(30) % 3, decision=frame["prediction"].astype(float))
    missing = np.flatnonzero(frame["deferred"])[:4]
    filled = []
    for answers in product([0, 1], repeat=len(missing)):
        frame.loc[missing, "decision"] = answers
        filled.append(values(audit(frame, intervals=False), "accuracy", "deo"))
    frame.loc[missing, "decision"] = None
    result, (low, high) = audit(frame), (np.min(filled, axis=0), np.max(filled, axis=0))
    ranges = result["deferral"]["ranges"]
    assert ranges["accuracy"] == pytest.approx([low[0], high[0]])
    assert ranges["deo"][0] <= low[1] + 1e-12
    assert ranges["deo"][1] == pytest.approx(high[1])
    assert any("4 deferred cases have no decision" in text for text in warnings(result))


def test_flags_as_people_write_them(tmp_path):
    written = HAND.assign(deferred=HAND["deferred"].map({0: "No", 1: "YES"}), cf_deferred=HAND["cf_deferred"] == 1)
    written.rename(columns=str.title).to_csv(tmp_path / "p.csv", sep=";", index=False)
    assert audit(tmp_path / "p.csv") == audit(HAND)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (HAND.drop(columns="cf_deferred"), "cf_deferred is missing"),
        (HAND.assign(deferred=0.7), "deferred is '0.7'"),
        (HAND.assign(decision=0.7), "look like scores"),
    ],
)
def test_mistakes_are_named(frame, message):
    with pytest.raises(UserError, match=message):
        audit(frame)
