import json
import subprocess
import sys
from itertools import combinations, product

import numpy as np
import pytest
from fairlearn import metrics as fairlearn
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from sklearn.metrics import average_precision_score, precision_score, roc_auc_score

from cfvision import audit
from cfvision.audit.display import print_audit
from cfvision.audit.statistics.scores import average_precision

HAND = {
    "group": list("aaaaaabbbb"),
    "target": [1, 1, 1, 1, 0, 0, 1, 1, 0, 0],
    "prediction": [1, 1, 1, 0, 0, 0, 1, 0, 1, 0],
    "cf_prediction": [0, 1, 1, 0, 0, None, 0, 1, None, None],
    "g_prediction": [1, 0, 1, 0, None, None, None, None, None, None],
}
UNDEFINED = {"value": None, "low": None, "high": None}


def values(result, *names):
    return [result[name]["value"] for name in names]


def sample(seed, groups=2, size=300):
    random = np.random.default_rng(seed)
    group, target = random.integers(groups, size=size), random.integers(2, size=size)
    score = expit(2 * target - 1 + 0.3 * group + random.normal(size=size))
    return {"group": group, "target": target, "prediction": (score > 0.5).astype(int), "score": score}


def test_hand_computed_case():
    result = audit(**HAND)
    expected = {
        "accuracy": 7 / 10,
        "balanced_accuracy": (3 / 4 + 1 + 1 / 2 + 1 / 2) / 4,
        "worst_group_accuracy": 1 / 2,
        "deo": 1 / 2,
        "deo_mean": 3 / 8,
        "separation": 3 / 4,
        "sufficiency": (1 - 1 / 2) + (2 / 3 - 1 / 2),
        "dp": 0,
        "disparate_impact": 1,
        "cd": 3 / 7,
        "cd_balanced": (1 / 4 + 0 + 1) / 3,
        "rfp": 1 / 4,
    }
    assert values(result, *expected) == pytest.approx(list(expected.values()))
    directions = [(edit["from"], edit["to"], edit["pairs"], edit["value"]) for edit in result["cd_by_direction"]]
    assert directions == [("a", "b", 5, 1 / 5), ("b", "a", 2, 1)]
    assert [(cell["n"], cell["correct"]) for cell in result["cells"]] == [(2, 2), (4, 3), (2, 1), (2, 1)]
    assert (result["n"], result["pairs"]) == (10, 7)
    assert result["auc"] == result["noop_flip_rate"] == UNDEFINED
    assert "b × 0" in result["notes"][0]


@pytest.mark.parametrize("groups", [2, 5])
@pytest.mark.slow
def test_agrees_with_fairlearn_and_scikit_learn(groups):
    data = sample(groups, groups)
    pair, by = (data["target"], data["prediction"]), {"sensitive_features": data["group"]}
    precision = {"ppv": precision_score, "npv": lambda *pair: precision_score(*pair, pos_label=0)}
    expected = {
        "deo": fairlearn.equalized_odds_difference(*pair, **by),
        "deo_mean": fairlearn.equalized_odds_difference(*pair, **by, agg="mean"),
        "dp": fairlearn.demographic_parity_difference(*pair, **by),
        "disparate_impact": fairlearn.demographic_parity_ratio(*pair, **by),
        "separation": fairlearn.true_positive_rate_difference(*pair, **by)
        + fairlearn.false_positive_rate_difference(*pair, **by),
        "sufficiency": fairlearn.MetricFrame(metrics=precision, y_true=pair[0], y_pred=pair[1], **by)
        .difference()
        .sum(),
        "auc": roc_auc_score(data["target"], data["score"].round(1)),
    }
    assert values(audit(**data | {"score": data["score"].round(1)}), *expected) == pytest.approx([*expected.values()])


def test_deo_sees_gaps_that_recall_does_not():
    result = audit(group=list("aabb"), target=[0] * 4, prediction=[0, 1, 0, 2], classes=[0, 1, 2])
    assert result["deo"]["value"] == 0.5
    assert result["disparate_impact"] == result["separation"] == UNDEFINED


@pytest.mark.parametrize("seed", range(25))
def test_any_shape_matches_brute_force_with_ordered_intervals(seed):
    random = np.random.default_rng(seed)
    groups, classes, size = random.integers(1, 5), random.integers(2, 5), random.integers(1, 60)
    group, target, prediction, edited = (random.integers(top, size=size) for top in (groups, *[classes] * 3))
    data = {"group": group, "target": target, "prediction": prediction, "cf_prediction": edited}
    data |= {"score": (prediction + random.random(size)) / classes, "classes": range(classes)}
    result, fast = audit(**data), audit(**data, intervals=False)
    gaps = [
        abs((first == outcome).mean() - (second == outcome).mean())
        for label, outcome in product(range(classes), repeat=2)
        for first, second in combinations([prediction[(group == a) & (target == label)] for a in range(groups)], 2)
        if first.size and second.size
    ]
    assert result["deo"]["value"] == (pytest.approx(max(gaps)) if gaps else None)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    for name, figure in result.items():
        if isinstance(figure, dict):
            assert fast[name] == UNDEFINED | {"value": figure["value"]}
            ends = [figure[key] for key in ("low", "value", "high") if figure[key] is not None]
            assert ends == sorted(ends), name


def test_wasserstein_is_the_optimal_transport_cost():
    random = np.random.default_rng(0)
    samples = [random.beta(*shape, size=60) for shape in ((1, 3), (0.3, 0.3), (4, 2))]
    costs = [(np.floor(50 * a)[:, None] / 50 - np.floor(50 * b) / 50) ** 2 for a, b in combinations(samples, 2)]
    score = np.concatenate(samples)
    result = audit(group=np.repeat([0, 1, 2], 60), target=score > 0.4, prediction=score > 0.5, score=score)
    assert result["wasserstein"]["value"] == pytest.approx(max(c[linear_sum_assignment(c)].mean() for c in costs))


def test_score_gap_is_in_logits_and_survives_saturation():
    labels = {"group": list("aabb"), "target": [0, 1, 0, 1], "prediction": [0, 1, 0, 1]}
    assert audit(**labels, score=expit([-1, 3, -4, 2]))["score_gap"]["value"] == pytest.approx(2)
    saturated = audit(**labels, score=[0, 1, 0, 1])
    assert saturated["score_gap"]["value"] == 0
    assert "exactly 0 or 1" in saturated["notes"][0]


def test_empty_cells_are_named_and_left_out(capsys):
    result = audit(group=list("aabb"), target=[0, 1, 0, 0], prediction=[0, 1, 0, 0], groups=list("abc"))
    assert values(result, "deo", "balanced_accuracy", "separation") == [0, 1, None]
    assert [tuple(cell.values()) for cell in result["empty_cells"]] == [("b", "1"), ("c", "0"), ("c", "1")]
    print_audit(result)
    assert "b × target=1" in capsys.readouterr().out


def test_a_filled_reference_replaces_the_prediction():
    data = {"group": list("abc"), "target": [0, 1, 1], "prediction": [0, 1, 1], "cf_group": ["c", "c", None]}
    result = audit(**data, cf_prediction=[1, 0, 1], cf_reference=[1, None, None], noop_prediction=[0, 0, None])
    assert values(result, "cd", "noop_flip_rate") == [1 / 3, 1 / 2]
    assert [(edit["to"], edit["value"]) for edit in result["cd_by_direction"]] == [("c", 0), ("c", 1), (None, 0)]


@pytest.mark.parametrize(
    ("positives", "predicted", "flagged"),
    [(50, 0, True), (50, 96, True), (50, 30, False), (15, 2, True), (15, 9, False), (15, 97, True), (2, 2, False)],
)
def test_near_constant(positives, predicted, flagged):
    rows = np.arange(100)
    assert audit(group=rows % 2, target=rows < positives, prediction=rows < predicted)["near_constant"] is flagged


def test_regression(capsys):
    data = {"group": list("aabb"), "target": [1.5, 2, 3, 4], "prediction": [2.5, 2, 1, 1]}
    result = audit(**data, cf_prediction=[3, None, 0, 1], regression=True)
    names = "mse", "mae", "prediction_gap", "worst_group_residual", "cf_change", "g_change"
    assert values(result, *names) == [14 / 4, 6 / 4, 1.25, 2.5, 0.5, None]
    assert not result["near_constant"]
    assert audit(**data | {"prediction": [2] * 4}, regression=True)["near_constant"]
    print_audit(json.loads(json.dumps(result, allow_nan=False)))
    assert "1.25" in capsys.readouterr().out


def test_large_amounts_are_written_out(capsys):
    print_audit(audit(target=[0, 0], prediction=[39_520, 39_520], group=["a", "b"], regression=True))
    printed = capsys.readouterr().out
    assert "39,520 to 39,520" in printed and "e+" not in printed


def test_display_shows_percentages_and_keeps_text(capsys):
    print_audit(audit(**HAND | {"group": ["[bold]x"] * 6 + ["b"] * 4}, notes=["Drawn data."]))
    shown = capsys.readouterr().out
    for text in ("70.0%", "34.8 to 93.3", "[bold]x", "Note: Drawn data.", "under 30 samples"):
        assert text in shown


@pytest.mark.slow
def test_both_spellings_of_the_call_work_without_torch():
    code = (
        "import sys, cfvision.audit.display; from cfvision import audit;"
        "data = dict(target=[0, 1], group=[0, 1], prediction=[0, 1]);"
        "assert audit(**data) == audit.audit(**data) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_average_precision_matches_sklearn_with_ties_and_its_interval_covers(share):
    random = np.random.default_rng(0)

    def draw(size):
        target = random.random(size) < share
        return target, expit(random.normal(2 * target - 1)).round(2)

    truth, covered = average_precision_score(*draw(200_000)), 0
    for _ in range(100):
        target, score = draw(600)
        found = average_precision(score, target, intervals=True)
        covered += found["low"] <= truth <= found["high"]
    assert covered >= 92
    result = audit(target=target, group=np.arange(600) % 2, prediction=score > 0.5, score=score)
    assert result["average_precision"]["value"] == pytest.approx(average_precision_score(target, score))
