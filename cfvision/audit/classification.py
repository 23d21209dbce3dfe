"""Accuracy and group fairness of hard decisions."""

from typing import Any

import numpy as np

from cfvision.audit import gaps
from cfvision.audit.intervals import Metric, mean_rate, metric, rate, rate_bounds, smallest_rate, split_by
from cfvision.audit.predictions import Predictions, cross_count

CONSTANT_SHARE = 0.1
CONSTANT_RATIO = 0.25


def accuracy_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Accuracy over samples, and its mean and minimum over group × target cells."""
    return {
        "accuracy": rate(data.correct.sum(), data.sizes.sum(), intervals),
        "balanced_accuracy": mean_rate(data.correct, data.sizes, intervals),
        "worst_group_accuracy": smallest_rate(data.correct, data.sizes, intervals),
        "near_constant": is_near_constant(data.target, data.prediction),
        "worse_than_chance": is_worse_than_chance(data.correct.sum(axis=0), data.sizes.sum(axis=0)),
    }


def gap_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Gaps between groups.

    With gap(y) the largest |P(Ŷ=y′ | a, Y=y) − P(Ŷ=y′ | a′, Y=y)| over y′ and pairs of groups, `deo` is the largest
    gap(y) (Jung et al. 2024, Eq. 2), `deo_mean` their mean and `separation` their sum. `sufficiency` is that sum with
    Y and Ŷ exchanged. For two classes these are TPR gap + FPR gap and PPV gap + NPV gap (Kliachkin et al. 2025).
    """
    predicted = cross_count(data.group, data.prediction, len(data.groups), len(data.classes))
    group_sizes = predicted.sum(axis=1)
    by_target = conditional_gaps(data.group, data.prediction, data.target, data.sizes, intervals)
    by_prediction = conditional_gaps(data.group, data.target, data.prediction, predicted, intervals)
    impact = metric() if data.positive is None else gaps.rate_ratio(predicted[:, data.positive], group_sizes, intervals)
    return {
        "deo": gaps.largest(by_target),
        "deo_mean": gaps.total(by_target, mean=True),
        "dp": gaps.rate_gap(predicted, gaps.count_comparisons(group_sizes, len(data.classes)), intervals),
        "disparate_impact": impact,
        "separation": gaps.total(by_target),
        "sufficiency": gaps.total(by_prediction),
    }


def cell_report(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Counts and rates of every group × target cell, and the names of the empty ones."""
    pairs, flips = data.count(data.paired["cf"]), data.count(data.flipped["cf"])
    columns = {
        "group": [group for group in data.groups for _ in data.classes],
        "target": data.classes * len(data.groups),
        "n": data.sizes.ravel().tolist(),
        "correct": data.correct.ravel().tolist(),
        "accuracy": _rates(data.correct.ravel(), data.sizes.ravel(), intervals),
        "pairs": pairs.ravel().tolist(),
        "flips": flips.ravel().tolist(),
        "cd": _rates(flips.ravel(), np.where(data.count(data.undecided["cf"]), 0, pairs).ravel(), intervals),
    }
    if data.paired["unseen"].any():
        columns["unseen_pairs"] = data.count(data.paired["unseen"]).ravel().tolist()
    cells: list[dict[str, Any]] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    empty = [{"group": cell["group"], "target": cell["target"]} for cell in cells if not cell["n"]]
    return {"cells": cells, "empty_cells": empty}


def is_near_constant(target: np.ndarray, prediction: np.ndarray) -> bool:
    """Whether nearly every prediction is one class.

    The other classes must together get at most 10% of the predictions, and at most a quarter of their share of the
    targets. The second condition spares a good classifier of a rare class.
    """
    commonest = np.bincount(prediction).argmax()
    others = (prediction != commonest).mean()
    return bool(others <= min(CONSTANT_SHARE, CONSTANT_RATIO * (target != commonest).mean()))


def is_worse_than_chance(correct: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether a uniform guess has the higher accuracy, or the higher mean recall. Both arguments are per class.

    Mean recall catches a model whose accuracy is high only because one class is common.
    """
    recall = (correct[sizes > 0] / sizes[sizes > 0]).mean()
    return bool(min(correct.sum() / sizes.sum(), recall) < 1 / len(sizes) - 1e-12)


def conditional_gaps(
    group: np.ndarray, outcome: np.ndarray, given: np.ndarray, sizes: np.ndarray, intervals: bool
) -> list[Metric]:
    """For each class of `given`, the largest gap in P(outcome | group, class). `sizes` counts group × given."""
    groups, classes = sizes.shape
    comparisons = gaps.count_comparisons(sizes, classes)
    parts = zip(split_by(group, given), split_by(outcome, given), strict=True)
    found = [gaps.rate_gap(cross_count(*part, groups, classes), comparisons, intervals) for part in parts]
    return found + [metric()] * (classes - len(found))


def _rates(hits: np.ndarray, sizes: np.ndarray, intervals: bool) -> list[Metric]:
    columns = [hits / np.maximum(sizes, 1), *(rate_bounds(hits, sizes) if intervals else ())]
    return [metric(*row) if size else metric() for size, row in zip(sizes, np.transpose(columns).tolist(), strict=True)]
