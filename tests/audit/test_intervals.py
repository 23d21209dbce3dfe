"""Coverage by seeded simulation. The bar of 93% leaves room for the noise of a few hundred repeats."""

import numpy as np
import pytest
from scipy.special import expit, ndtr
from scipy.stats import binomtest

from cfvision import audit
from cfvision.audit.statistics import gaps, intervals, scores


def coverage(draw, truth, repeats=300):
    random = np.random.default_rng(0)
    figures = [draw(random) for _ in range(repeats)]
    return np.mean([figure["low"] <= truth <= figure["high"] for figure in figures])


@pytest.mark.parametrize(("hits", "size"), [(0, 40), (7, 40), (40, 40), (500, 10_000)])
def test_one_rate_is_clopper_pearson(hits, size):
    figure = intervals.rate(hits, size, True)
    assert (figure["low"], figure["high"]) == pytest.approx(binomtest(hits, size).proportion_ci())


@pytest.mark.parametrize(
    ("chance", "sizes"),
    [
        ([[0.2, 0.8]] * 2, [[40, 40]] * 2),
        ([[0.2, 0.8]] * 7, [[40, 40]] * 7),
        ([[0.2, 0.6], [0.4, 0.8]], [[300, 300]] * 2),
        ([[0.05, 0.85], [0.01, 0.45]], [[600, 200], [500, 40]]),
    ],
)
@pytest.mark.slow
def test_every_count_metric_covers(chance, sizes):
    random, chance, sizes = np.random.default_rng(1), np.array(chance), np.array(sizes)
    recall, share = np.abs([1, 0] - chance), sizes / sizes.sum(axis=1, keepdims=True)
    selected, gap = (share * chance).sum(axis=1), np.ptp(chance, axis=0)
    ppv, npv = share[:, 1] * recall[:, 1] / selected, share[:, 0] * recall[:, 0] / (1 - selected)
    truth = {
        "balanced_accuracy": recall.mean(),
        "worst_group_accuracy": recall.min(),
        "deo": gap.max(),
        "deo_mean": gap.mean(),
        "separation": gap.sum(),
        "sufficiency": np.ptp(ppv) + np.ptp(npv),
        "dp": np.ptp(selected),
        "disparate_impact": selected.min() / selected.max(),
    }
    group = np.repeat(np.arange(len(sizes)), sizes.sum(axis=1))
    results = []
    for _ in range(250):
        target = (random.random(len(group)) < share[group, 1]).astype(int)
        prediction = (random.random(len(group)) < chance[group, target]).astype(int)
        results.append(audit(group=group, target=target, prediction=prediction))
    for name, value in truth.items():
        assert np.mean([result[name]["low"] <= value <= result[name]["high"] for result in results]) >= 0.93, name


def test_a_gap_interval_is_about_as_narrow_as_the_textbook_one():
    figure = gaps.rate_gap(np.array([[800, 200], [600, 400]]), 1, True)
    margin = 1.96 * np.sqrt((0.16 + 0.24) / 1000)
    assert (figure["low"], figure["high"]) == pytest.approx((0.2 - margin, 0.2 + margin), abs=0.002)


def test_many_outcomes_and_groups_cover_a_gap_of_zero():
    comparisons = gaps.count_comparisons(np.ones(6), 4)
    assert comparisons == 60
    assert coverage(lambda r: gaps.rate_gap(r.multinomial(40, [0.6, 0.3, 0.08, 0.02], 6), comparisons, True), 0) >= 0.93


@pytest.mark.parametrize("sign", [-1, 1])
def test_pruned_search_equals_the_full_one(sign):
    for seed in range(20):
        values, first, second = np.random.default_rng(seed).random((3, 8, 5)) * np.array([1, 0.3, 0.3])[:, None, None]
        full = values[:, :, None] - values[:, None] + sign * np.hypot(first[:, :, None], second[:, None])
        assert gaps._largest_bound(values, first, second, sign) == max(0, full[:, ~np.eye(5, dtype=bool)].max())


def test_the_mean_of_many_tiny_cells_covers():
    sizes = np.full(200, 2)
    assert coverage(lambda r: intervals.mean_rate(r.binomial(sizes, 0.9), sizes, True), 0.9) >= 0.93


@pytest.mark.parametrize(("distance", "spread", "negatives"), [(0, 1, 40), (3.5, 1, 40), (3, 3, 1000)])
def test_auc_covers(distance, spread, negatives):
    positive = np.arange(40 + negatives) < 40

    def draw(random):
        return scores.auc(random.normal(distance * positive, np.where(positive, spread, 1)), positive, True)

    assert coverage(draw, ndtr(distance / np.hypot(1, spread))) >= 0.93


@pytest.mark.parametrize("shift", [0, 0.2])
def test_wasserstein_covers(shift):
    group = np.repeat([0, 1], [40, 400])
    covered = coverage(lambda r: scores.wasserstein(r.uniform(0, 0.6, 440) + shift * group, group, 2, True), shift**2)
    assert covered >= 0.93


@pytest.mark.parametrize("shifts", [[0, 0, 0, 0], [0, 1]])
def test_a_gap_of_skewed_means_covers(shifts):
    def draw(random):
        return gaps.mean_gap([intervals.SampleMean.of(random.exponential(size=40) + shift) for shift in shifts], True)

    assert coverage(draw, max(shifts)) >= 0.93


def test_regression_covers():
    random, group = np.random.default_rng(0), np.repeat([0, 1, 2], 40)
    results = [
        audit(
            group=group, target=(target := expit(random.normal(size=120))), prediction=target + error, regression=True
        )
        for error in random.normal(size=(250, 120))
    ]
    for name, value in {"mse": 1, "mae": np.sqrt(2 / np.pi), "prediction_gap": 0, "worst_group_residual": 0}.items():
        assert np.mean([result[name]["low"] <= value <= result[name]["high"] for result in results]) >= 0.93, name
