"""Accuracy and group fairness of hard decisions."""

from typing import Any

import numpy as np

from cfvision.audit import gaps
from cfvision.audit.design import Cells, Design, cross_count
from cfvision.audit.intervals import Metric, mean_rate, metric, rates, smallest_rate, split_by
from cfvision.audit.predictions import Predictions

CONSTANT_SHARE = 0.1
CONSTANT_RATIO = 0.25


def accuracy_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Accuracy over samples, and its mean and minimum over group × target cells."""
    right, weight = data.target == data.prediction, data.design.weight
    missed, found = cross_count(right.astype(int), data.target, 2, len(data.classes), weight)
    return {
        "accuracy": data.design.rate(right, intervals),
        "balanced_accuracy": mean_rate(*data.cell_counts(right, averaged=True), intervals),
        "worst_group_accuracy": smallest_rate(*data.correct_counts, intervals),
        "near_constant": is_near_constant(data.target, data.prediction, weight),
        "worse_than_chance": is_worse_than_chance(found, found + missed),
    }


def gap_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Gaps between groups.

    With gap(y) the largest |P(Ŷ=y′ | a, Y=y) − P(Ŷ=y′ | a′, Y=y)| over y′ and pairs of groups, `deo` is the largest
    gap(y) (Jung et al. 2024, Eq. 2), `deo_mean` their mean and `separation` their sum. `sufficiency` is that sum with
    Y and Ŷ exchanged. For two classes these are TPR gap + FPR gap and PPV gap + NPV gap (Kliachkin et al. 2025).
    """
    design, shape = data.design[data.known], data.sizes.shape
    group, target, prediction = data.group[data.known], data.target[data.known], data.prediction[data.known]
    by_target = conditional_gaps(design, group, prediction, target, data.sizes, intervals)
    predicted = cross_count(group, prediction, *shape)
    by_prediction = conditional_gaps(design, group, target, prediction, predicted, intervals)
    hits, sizes = (
        (predicted, predicted.sum(axis=1, keepdims=True)) if design.plain else design.table(group, prediction, *shape)
    )
    impact = metric()
    if data.positive is not None:
        impact = gaps.rate_ratio(hits[:, data.positive], np.broadcast_to(sizes, shape)[:, data.positive], intervals)
    target_apart = _are_independent(design, target, data.sizes)
    return {
        "deo": gaps.largest(by_target, ceiling=1),
        "deo_cells": _deo_cells(data, by_target),
        "deo_mean": gaps.total(by_target, target_apart, mean=True),
        "dp": gaps.rate_gap(hits, gaps.count_comparisons(sizes[:, 0], len(data.classes)), intervals, sizes),
        "disparate_impact": impact,
        "separation": gaps.total(by_target, target_apart),
        "sufficiency": gaps.total(by_prediction, _are_independent(design, prediction, predicted)),
    }


def cell_report(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Counts and rates of every group × target cell, and the names of the empty ones. Counts are of rows."""
    flips, pairs = data.cell_counts(data.flipped["cf"], data.paired["cf"])
    columns = {
        "group": [group for group in data.groups for _ in data.classes],
        "target": data.classes * len(data.groups),
        "n": data.sizes.ravel().tolist(),
        "correct": data.correct.ravel().tolist(),
        "accuracy": rates(*data.correct_counts, intervals),
        "pairs": data.count(data.paired["cf"]).ravel().tolist(),
        "flips": data.count(data.flipped["cf"]).ravel().tolist(),
        "cd": rates(flips, np.where(data.count(data.undecided["cf"]), 0, pairs), intervals),
    }
    if not data.design.plain:
        columns["effective_n"] = data.correct_counts[1].ravel().tolist()
    if data.paired["unseen"].any():
        columns["unseen_pairs"] = data.count(data.paired["unseen"]).ravel().tolist()
    cells: list[dict[str, Any]] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    empty = [{"group": cell["group"], "target": cell["target"]} for cell in cells if not cell["n"]]
    return {"cells": cells, "empty_cells": empty}


def is_near_constant(target: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None = None) -> bool:
    """Whether nearly every prediction is one class.

    The other classes must together get at most 10% of the predictions, and at most a quarter of their share of the
    targets. The second condition spares a good classifier of a rare class.
    """
    commonest = np.bincount(prediction, weight).argmax()
    others, true_others = (np.average(labels != commonest, weights=weight) for labels in (prediction, target))
    return bool(others <= min(CONSTANT_SHARE, CONSTANT_RATIO * true_others))


def is_worse_than_chance(correct: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether a uniform guess has the higher accuracy, or the higher mean recall. Both arguments are per class.

    Mean recall catches a model whose accuracy is high only because one class is common.
    """
    recall = (correct[sizes > 0] / sizes[sizes > 0]).mean()
    return bool(min(correct.sum() / sizes.sum(), recall) < 1 / len(sizes) - 1e-12)


def conditional_gaps(
    design: Design, group: np.ndarray, outcome: np.ndarray, given: np.ndarray, sizes: np.ndarray, intervals: bool
) -> list[Metric]:
    """For each class of `given`, the largest gap in P(outcome | group, class). `sizes` counts group × given."""
    comparisons, found = gaps.count_comparisons(sizes, sizes.shape[1]), []
    for rows in split_by(np.arange(len(given)), given):
        hits, out_of = design[rows].table(group[rows], outcome[rows], *sizes.shape)
        found.append(gaps.rate_gap(hits, comparisons, intervals, out_of))
    return found + [metric()] * (sizes.shape[1] - len(found))


def _deo_cells(data: Predictions, by_target: list[Metric]) -> list[dict[str, Any]]:
    """The two cells whose gap is the DEO, the one with the higher rate first. Of equal gaps, the surest class's."""
    occurring = zip(np.flatnonzero(data.sizes.any(axis=0)), by_target, strict=False)
    defined = {code: (gap["value"], gap["low"] or 0) for code, gap in occurring if gap["value"] is not None}
    if not defined:
        return []
    target = max(defined, key=defined.__getitem__)
    rows, groups = data.target == target, np.flatnonzero(data.sizes[:, target])
    groups = groups[np.argsort(-data.sizes[groups, target], kind="stable")]  # Of equal rates, the largest cell's.
    weight = data.design[rows].weight
    counts = cross_count(data.group[rows], data.prediction[rows], len(data.groups), len(data.classes), weight)[groups]
    shares = counts / counts.sum(axis=1, keepdims=True)
    widths = np.ptp(shares, axis=0)
    prediction = target if np.isclose(widths[target], widths.max()) else widths.argmax()
    labels = {"target": data.classes[target], "prediction": data.classes[prediction]}
    cells = []
    for at in shares[:, prediction].argmax(), shares[:, prediction].argmin():
        figures = {"n": int(data.sizes[groups[at], target]), "rate": float(shares[at, prediction])}
        cells.append({"group": data.groups[groups[at]]} | labels | figures)
    return cells


def _are_independent(design: Design, given: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the classes' gaps err independently: no cell is empty, and nobody is in two classes."""
    return bool(sizes.all()) and (design.person is None or not Cells(design, given, sizes.shape[1]).spanned)
