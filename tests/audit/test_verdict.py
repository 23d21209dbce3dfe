"""Who is served worst, which cells make the DEO, and results in a notebook."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from cfvision import audit, compare
from cfvision.audit.glossary import named
from cfvision.audit.verdict import verdict


def cells(*rows):
    """Predictions from (group, target, right, wrong). A wrong one is the next class of three."""
    samples = []
    for group, target, right, wrong in rows:
        samples += [(group, target, target)] * right + [(group, target, (target + 1) % 3)] * wrong
    return pd.DataFrame(samples, columns=["group", "target", "prediction"])


@pytest.fixture
def frame():
    """The group b is 20 points behind in class 1. The lowest cell, and the lowest group, is tiny."""
    fair = [(group, target, 240, 60) for group in "abc" for target in range(3) if (group, target) != ("b", 1)]
    return cells(*fair, ("b", 1, 180, 120), ("<tiny>", 2, 0, 2))


def test_a_tiny_cell_makes_the_deo_but_is_not_called_the_worst_served(frame):
    result = audit(frame)
    overall, within = result["worst_served"]
    assert (overall["group"], overall["accuracy"]) == ("b", pytest.approx(660 / 900))
    assert overall["others"] == pytest.approx(1440 / 1802)
    assert (within["group"], within["target"], within["shortfall"]["value"]) == ("b", "1", pytest.approx(0.2))
    assert 0.08 < within["shortfall"]["low"] < 0.13 and 0.28 < within["shortfall"]["high"] < 0.32
    assert [(cell["group"], cell["target"], cell["rate"]) for cell in result["deo_cells"]] == [
        ("a", "2", 0.8),
        ("<tiny>", "2", 0),
    ]
    assert all("worst served is b" in sentence for sentence in verdict(named(result)))


def test_a_clear_gap_leads_the_verdict_though_it_cancels_over_the_classes():
    result = audit(cells(("a", 0, 90, 10), ("b", 0, 50, 50), ("a", 1, 55, 45), ("b", 1, 90, 10)))
    assert "b on target=0" in verdict(named(result))[0]


def test_a_small_group_that_is_far_behind_is_found():
    result = audit(cells(("a", 0, 800, 200), ("b", 0, 700, 300), ("c", 0, 0, 20)))
    assert result["worst_served"][0]["group"] == "c"


def test_a_fair_model_is_rarely_said_to_serve_anybody_worse():
    random, lows = np.random.default_rng(0), []
    for _ in range(60):
        group, target = random.geometric(0.4, 600), random.integers(3, size=600)
        result = audit(target=target, group=group, prediction=(target + (random.random(600) < 0.3)) % 3)
        lows.append([worst["shortfall"]["low"] for worst in result["worst_served"]])
    assert ((np.array(lows) > 0).sum(axis=0) <= 3).all()


def test_a_groups_interval_allows_for_the_attributes_that_the_verdict_also_tries():
    frame = cells(*((f"{sex}{age}", 0, *((80, 20), (70, 30))[sex == "m"]) for sex in "fm" for age in range(2)))
    result = audit(frame.assign(sex=frame["group"].str[0], age=frame["group"].str[1]), group="sex,age")
    level = 1 - 0.05 / 3 / 2  # Three groupings, and two groups in this one.
    women, men = (binomtest(right, 200).proportion_ci(level) for right in (160, 140))
    expected = 0.1 - np.hypot(0.8 - women.low, men.high - 0.7)
    assert result["by_attribute"][0]["worst_served"][0]["shortfall"]["low"] == pytest.approx(expected)


def test_groups_and_classes_are_named_alike_within_a_column():
    frame = pd.DataFrame({"age": ["3-9", "old"] * 2, "race": ["Black", "Black", "White", "White"], "male": [0, 1] * 2})
    shown = named(audit(frame, target="age", prediction=["old"] * 4, group="race,male"))
    assert [(cell["group"], cell["target"]) for cell in shown["cells"][:2]] == [
        ("Black & male=0", "age=3-9"),
        ("Black & male=0", "age=old"),
    ]


def test_weights_count_in_a_groups_accuracy_and_in_that_of_the_others(frame):
    frame["w"] = np.random.default_rng(0).uniform(1, 3, len(frame)) * np.where(frame["group"] == "a", 5, 1)
    result = audit(frame, weight="w")
    worst, right = result["worst_served"][0], frame["target"] == frame["prediction"]
    for key, rows in ("accuracy", frame["group"] == "b"), ("others", frame["group"] != "b"):
        assert worst[key] == pytest.approx(np.average(right[rows], weights=frame["w"][rows]))


@pytest.mark.parametrize(("low", "words"), [(0.01, "is clearly more"), (-0.01, "not clearly more")])
def test_cd_is_set_against_the_placebo(frame, low, words):
    twins = frame["prediction"].where(frame.index % 10 > 0, (frame["prediction"] + 1) % 3)
    result = named(audit(frame, cf_prediction=twins, noop_prediction=frame["prediction"]))
    assert words in verdict(result | {"cd_excess": {"value": 0.05, "low": low, "high": 0.1}})[2]


def test_the_excess_over_the_placebo_is_paired_on_the_samples_that_have_both():
    edited, placebo = [0] * 60 + [1] * 140 + [0] * 100, [1] * 40 + [0] * 30 + [1] * 130 + [None] * 100
    result = audit(
        target=[1] * 300, group=[0, 1] * 150, prediction=[1] * 300, cf_prediction=edited, noop_prediction=placebo
    )
    changes = np.array([1] * 40 + [-1] * 10 + [0] * 150)
    margin = 1.96 * np.sqrt(changes.var() / 200 + (1.96 / 200) ** 2)
    assert list(result["cd_excess"].values()) == pytest.approx([0.15, 0.15 - margin, 0.15 + margin], abs=1e-5)
    assert "On the samples that have both" in verdict(named(result))[-1]


def test_combined_groups_are_also_measured_by_each_attribute(frame):
    known = {"groups": ["a", "b", "c", "<tiny>"], "attributes": {"sex": ["f", "m", "f", "m"], "age": list("0011")}}
    by_sex = audit(frame, **known)["by_attribute"][0]
    alone = audit(frame.assign(group=np.where(frame["group"].isin(["a", "c"]), "f", "m")))
    assert by_sex["attribute"] == "sex" and all(by_sex[key] == alone[key] for key in ("deo", "by_group"))


def test_the_verdict_names_an_attribute_where_its_intersections_are_too_small_to_tell():
    frame = cells(*((f"{sex}{age}", 0, *((32, 8), (25, 15))[sex == "m"]) for sex in "fm" for age in range(8)))
    result = audit(frame.assign(sex=frame["group"].str[0], age=frame["group"].str[1]), group="age,sex")
    assert result["worst_served"][0]["shortfall"]["low"] < 0
    assert all("by sex alone" in sentence and "62.5% of 320" in sentence for sentence in verdict(named(result)))


def test_results_are_dictionaries_that_give_frames_and_show_as_tables(frame):
    result, compared = audit(frame), compare(frame, frame.assign(prediction=frame["target"]))
    assert json.loads(json.dumps(result)) == result and isinstance(compared, dict)
    assert result.to_frame().loc["deo"].to_dict() == result["deo"]
    assert result.to_frame("by_group").set_index("group").loc["a", "accuracy"] == 0.8
    assert result.to_frame("cells")["accuracy_low"].count() == 10
    assert compared.to_frame().loc["accuracy", "second"] == 1 and len(compared.to_frame("changed")) == 602
    for shown in result._repr_html_(), compared._repr_html_():
        assert "<table" in shown and "&lt;tiny&gt;" in shown and "<tiny>" not in shown
