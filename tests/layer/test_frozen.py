"""Frozen equalized odds for 14 tiny groups, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
import torch

from cfvision.layer import FairnessLayer
from cfvision.layer.frozen import correct, fit_corrections

GROUPS = 14


def draw(seed, n=100):
    random = np.random.default_rng(seed)
    group, target = random.integers(GROUPS, size=n), random.integers(2, size=n)
    signal, level = random.uniform(0, 2, GROUPS), random.normal(size=GROUPS)
    return (2 * target - 1) * signal[group] + level[group] + random.normal(size=n), group, target


def class_means(group, target):
    """For each class, the matrix that takes the means of its filled cells."""
    for label in 0, 1:
        cells = (group == np.arange(GROUPS)[:, None]) & (target == label)
        cells = cells[cells.any(1)]
        yield cells / cells.sum(1, keepdims=True)


def least_change_without_clipping(scores, group, target, eps, box):
    fair = cp.Variable(GROUPS)[group] + cp.multiply(cp.Variable(GROUPS)[group], scores)
    limits = [cp.max(means @ fair) - cp.min(means @ fair) <= eps for means in class_means(group, target)]
    limits += [fair >= box[0], fair <= box[1]] if box else []
    return cp.Problem(cp.Minimize(cp.sum_squares(fair - scores)), limits).solve(cp.CLARABEL)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:cvxpy")
@pytest.mark.parametrize("box", [None, (-1, 1)])
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_the_maps_meet_the_bound_at_about_the_least_change(seed, box):
    scores, group, target = draw(seed)
    column, labels = torch.tensor(scores)[:, None], torch.tensor(group)
    layer = FairnessLayer("equalized_odds", 0.01, box)
    corrections = fit_corrections(layer, column, labels, torch.arange(GROUPS)[:, None], target)
    fair = correct(column, labels, corrections, box)[:, 0].numpy()
    assert max(np.ptp(means @ fair) for means in class_means(group, target)) <= 0.01 + 1e-9
    ratio = np.square(fair - scores).sum() / least_change_without_clipping(scores, group, target, 0.01, box)
    assert ratio <= 1.15 if box else ratio == pytest.approx(1, abs=1e-6)  # Clipping can do better than the oracle.
