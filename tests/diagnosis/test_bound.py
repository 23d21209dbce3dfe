import itertools

import numpy as np
import pandas as pd
import pytest

from cfvision.audit import audit
from cfvision.audit.result import encode
from cfvision.diagnosis.bound import bounds, conditions, count_answers


def world(decide, copies):
    """`copies[group, target, g]` samples of each content, and the classifier `decide[group, g, target, content]`."""
    rows = [
        (a, y, g, decide[a, g, y, c], decide[1 - a, g, y, c], decide[a, 1 - g, y, c])
        for a, g, y, c in itertools.product(*map(range, decide.shape))
        for _ in range(copies[a, y, g])
    ]
    frame = pd.DataFrame(rows, columns=["group", "target", "g", "prediction", "cf_prediction", "g_prediction"])
    data = encode(frame, classes=[0, 1])
    return frame, data, count_answers(data, frame["g"].to_numpy())


def values(data, counts):
    return {name: bound["value"] for name, bound in bounds(data, counts).items()}


SKEWED = np.array([[[9, 1]] * 2, [[1, 9]] * 2])


def test_a_fair_model_that_follows_g_for_a_quarter_of_the_images_meets_the_tight_bound():
    decide = np.fromfunction(lambda a, g, y, c: np.where(c == 0, g, y), (2, 2, 2, 4), dtype=int)
    frame, data, counts = world(decide, SKEWED)
    assert audit(frame)["deo"]["value"] == pytest.approx(0.2)
    assert values(data, counts) == pytest.approx({"theorem": 0.25, "with_skew": 0.2, "with_cd": 0.2})
    assert values(data, None) == {"theorem": 0.25, "with_skew": None, "with_cd": 0.25}
    assert conditions(data, True, [], {"g": "exact"})[0]["holds"] is True


def test_a_model_that_follows_the_group_breaks_the_theorem_and_its_condition():
    frame, data, counts = world(np.fromfunction(lambda a, g, y, c: a, (2, 2, 2, 1), dtype=int), SKEWED)
    assert audit(frame)["deo"]["value"] == 1
    assert values(data, counts) == {"theorem": 0, "with_skew": 0, "with_cd": 1}
    assert conditions(data, True, [], {"g": "exact"})[0]["holds"] is False


@pytest.mark.parametrize("seed", range(30))
def test_the_bounds_hold_for_random_classifiers(seed):
    random, fair = np.random.default_rng(seed), seed % 2
    decide = random.integers(2, size=(2, 2, 2, 3))
    frame, data, counts = world(decide[[0, 0]] if fair else decide, random.integers(1, 10, (2, 2, 2)))
    deo, found = audit(frame, intervals=False)["deo"]["value"], bounds(data, counts)
    for name in found if fair else ["with_cd"]:
        assert deo - 1e-9 <= found[name]["value"]
        assert found[name]["low"] <= found[name]["value"] <= found[name]["high"]


def test_a_bound_without_its_rates_is_undefined():
    frame, _, counts = world(np.random.default_rng(0).integers(2, size=(2, 2, 2, 3)), SKEWED)
    data = encode(frame.drop(columns="cf_prediction"))
    assert values(data, counts)["with_cd"] is None and values(data, counts)["theorem"] is not None
    assert conditions(data, True, [], {"g": "exact"})[0]["holds"] is None
    partial = frame.assign(g_prediction=frame["g_prediction"].where(frame["target"] == 1))
    assert set(values(encode(partial), counts).values()) == {None}
