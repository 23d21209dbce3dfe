"""Thresholds against exhaustive search, fairlearn, and populations whose true rates are known."""

import itertools

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.stats import norm
from sklearn.linear_model import LinearRegression

from cfvision.errors import UserError
from cfvision.methods.rules.thresholds import Thresholds

SHIFTS, SEPARATIONS = np.array([-1.0, 0.5, 1.0]), np.array([3.0, 1.5, 2.0])


def draw(n, seed, groups=2):
    rng = np.random.default_rng(seed)
    group, target = rng.integers(groups, size=n), rng.integers(2, size=n)
    return SHIFTS[group] + SEPARATIONS[group] * (target - 0.5) + rng.normal(size=n), group, target


def decide(rule, outputs, batch):
    return rule(outputs, batch.group, {}).prediction.numpy()


def gap(decision, group, target, constraint):
    strata = [target == 0, target == 1] if constraint == "equalized_odds" else [target >= 0]
    return max(np.ptp([decision[rows & (group == g)].mean() for g in set(group[rows])]) for rows in strata)


@pytest.mark.parametrize("constraint", ["parity", "equalized_odds"])
def test_no_other_thresholds_within_the_bound_are_more_accurate(ready, split, constraint):
    for seed, eps in enumerate([0, 0.1, 0.2, 0.3, 0.5, 1]):
        scores, group, target = draw(21, seed, groups=3)
        scores = scores.round()  # With ties.
        rule = ready(Thresholds(constraint, eps, dither=False), attributes=(3,))
        rule.fit(*split(scores, group, target))
        ours = decide(rule, *split(scores, group, target))
        cuts = itertools.product(*([-9, *set(scores[group == g])] for g in range(3)))
        rivals = [scores > np.array(cut)[group] for cut in cuts]
        best = max((rival == target).sum() for rival in rivals if gap(rival, group, target, constraint) <= eps + 1e-9)
        assert gap(ours, group, target, constraint) <= eps + 1e-9
        assert (ours == target).sum() == best


@pytest.mark.parametrize(
    ("constraint", "theirs", "measure"),
    [
        ("parity", "demographic_parity", demographic_parity_difference),
        ("equalized_odds", "equalized_odds", equalized_odds_difference),
    ],
)
def test_as_accurate_as_fairlearn_on_new_data(ready, split, constraint, theirs, measure):
    (scores, group, target), (new, new_group, new_target) = draw(6000, 0), draw(20_000, 1)
    outputs, batch = split(scores, group, target)
    rule = ready(Thresholds(constraint, 0.01))
    rule.fit(outputs, batch)
    report = rule.report(rule(outputs, batch.group, {}), batch)
    assert report["decision_gap"] == pytest.approx(
        measure(target, decide(rule, outputs, batch), sensitive_features=group)
    )
    assert report["decision_gap"] <= 0.01 + 1e-9
    identity = LinearRegression().fit([[0], [1]], [0, 1])
    peer = ThresholdOptimizer(estimator=identity, constraints=theirs, prefit=True, predict_method="predict")
    peer.fit(scores[:, None], target, sensitive_features=group)
    peers = peer.predict(new[:, None], sensitive_features=new_group, random_state=0)
    ours = decide(rule, *split(new, new_group, new_target))
    assert (ours == new_target).mean() > (peers == new_target).mean() - 0.01
    assert gap(ours, new_group, new_target, constraint) <= report["population_bound"] < 0.12


def test_the_population_bound_covers_the_true_gap(ready, split):
    covered, above_eps = [], []
    for seed in range(100):
        rule = ready(Thresholds(eps=0.02, confidence=0.9), attributes=(3,))
        rule.fit(*split(*draw(300, seed, groups=3)))
        rates = sum(norm.sf(rule.thresholds.numpy() - SHIFTS - side * SEPARATIONS) for side in (-0.5, 0.5)) / 2
        covered.append(np.ptp(rates) <= rule.population_bound.item())
        above_eps.append(np.ptp(rates) > 0.02)
    assert np.mean(covered) >= 0.9
    assert np.mean(above_eps) > 0.5


def test_the_population_bound_by_hand(ready, split):
    rule = ready(Thresholds(eps=0))
    rule.fit(*split([-1, 1] * 200, [0] * 200 + [1] * 200, [0, 1] * 200))
    assert rule.population_bound.item() == pytest.approx(2 * np.sqrt(np.log(2 * 2 / 0.05) / (2 * 200)))


def test_an_empty_cell_voids_the_population_bound(ready, split, caplog):
    rule = ready(Thresholds("equalized_odds"))
    rule.fit(*split([-1, 1, 2], [0, 0, 1], [0, 1, 1]))
    assert rule.population_bound.item() == 1
    assert "1 empty cells" in caplog.text


def test_more_than_two_classes_are_refused(ready):
    with pytest.raises(UserError, match="two classes"):
        ready(Thresholds(), classes=3)
