"""Accuracy, group fairness and counterfactual fairness of hard decisions."""

from typing import Any

import numpy as np

from cfvision.audit.flags import SMALL_CELL
from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.statistics import gaps
from cfvision.audit.statistics.design import Counts, Design, Partition, cross_count
from cfvision.audit.statistics.intervals import (
    TAIL,
    Metric,
    mean_rate,
    metric,
    rate_bounds,
    rates,
    smallest_rate,
    split_by,
)
from cfvision.audit.statistics.paired import mean_rate_difference
from cfvision.errors import some
from cfvision.utils.vocabulary import MISSING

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
    return bool(sizes.all()) and (design.person is None or not Partition(design, given, sizes.shape[1]).spanned)


def worst_served(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Each group's figures, and the group and the cell that fall furthest behind. Those two need intervals.

    A group's *shortfall* is the accuracy of all other groups less its own, over all classes or within one. Its interval
    holds for all groups or cells at once, those of each attribute alone included, so it holds for the one that is
    picked. A shortfall is *clear* if that interval lies above 0. The worst is the largest clear one, and a small group
    competes with its lower end alone.
    """
    count, known = len(data.groups), data.group != MISSING
    paired = known & data.paired["cf"]
    right = data.design[known].counts((data.target == data.prediction)[known], data.group[known], count)
    flips, pairs = data.design[paired].counts(data.flipped["cf"][paired], data.group[paired], count)
    undecided = data.count(data.undecided["cf"]).any(axis=1)
    columns = {
        "group": data.groups,
        "n": data.sizes.sum(axis=1).tolist(),
        "accuracy": rates(*right, intervals),
        "pairs": data.count(paired).sum(axis=1).tolist(),
        "cd": rates(flips, np.where(undecided, 0, pairs), intervals),
    }
    by_group = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not intervals:
        return {"by_group": by_group, "worst_served": []}
    found, tail = [], TAIL / (1 + len(data.attributes))
    weights = cross_count(data.group, data.target, count, len(data.classes), data.design.weight)
    if worst := _largest_shortfall((right[0][:, None], right[1][:, None]), weights.sum(axis=1, keepdims=True), tail):
        group, _, figures = worst
        found.append({"group": data.groups[group], "target": None, "n": by_group[group]["n"]} | figures)
    if worst := _largest_shortfall(data.correct_counts, weights, tail):
        group, target, figures = worst
        cell = {"group": data.groups[group], "target": data.classes[target], "n": int(data.sizes[group, target])}
        found.append(cell | figures)
    return {"by_group": by_group, "worst_served": found}


def _largest_shortfall(counts: Counts, weights: np.ndarray, tail: float) -> tuple[int, int, dict[str, Any]] | None:
    """The row, column and figures of the worst entry. Arrays are (groups, classes), and `weights` holds totals."""
    filled = weights > 0
    compared = filled & (filled.sum(axis=0) > 1)
    if not compared.any():
        return None
    hits, sizes = counts[0], np.where(filled, counts[1], 1)

    def of_others(values: np.ndarray) -> np.ndarray:
        return np.asarray((values.sum(axis=0) - values)[compared])

    others = (of_others(weights * hits / sizes) / of_others(weights)).clip(0, 1)
    others_size = of_others(weights) ** 2 / of_others(weights**2 / sizes)  # Kish's, or a plain sample's own size.
    accuracy, size, tail = (hits / sizes)[compared], sizes[compared], tail / compared.sum()
    low, high = rate_bounds(hits[compared], size, tail)
    others_low, others_high = rate_bounds(others * others_size, others_size, tail)
    shortfall = others - accuracy
    least = shortfall - np.hypot(others - others_low, high - accuracy)
    most = shortfall + np.hypot(others_high - others, accuracy - low)
    rank = np.where(np.minimum(size, others_size) >= SMALL_CELL, shortfall, least)
    worst = np.lexsort((rank, shortfall >= 0, least > 0))[-1]
    group, target = np.argwhere(compared)[worst]
    figures = {"accuracy": float(accuracy[worst]), "others": float(others[worst])}
    return group, target, figures | {"shortfall": metric(shortfall[worst], least[worst], most[worst])}


def flip_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """The share of pairs whose prediction changes under each edit.

    `cd` changes the sensitive attribute (Jung et al. 2024, Eq. 1), `rfp` the correlated one (Eq. 7), and
    `noop_flip_rate` nothing. `cd_balanced` is the mean CD of the group × target cells that have pairs.
    `cd_unseen` and `cd_unseen_balanced` are the same for a second editor's pairs. `cd_group_only` keeps the image, and
    changes the group that the model is given. `blur_flip_rate` is the share of predictions that a pair's unedited side
    changes by itself, as a smaller copy of the image does.

    A share is undefined if it needs a decision that nobody made: leaving such pairs out would keep only the easy ones.
    """
    pairs = {edit: int(rows.sum()) for edit, rows in data.paired.items()}
    decided = {edit: not rows.any() for edit, rows in data.undecided.items()}
    shares = {
        edit: data.design.rate(data.flipped[edit], intervals, rows) if decided[edit] else metric()
        for edit, rows in data.paired.items()
    }
    balanced = {}
    for edit, name in ("cf", "CD"), ("unseen", "The unseen editor's CD"):
        cell_flips, cell_pairs = data.cell_counts(data.flipped[edit], data.paired[edit], averaged=True)
        balanced[edit] = mean_rate(cell_flips, cell_pairs, intervals) if decided[edit] else metric()
        unpaired = np.argwhere((cell_pairs == 0) & (data.sizes > 0))
        if pairs[edit] and len(unpaired):
            names = some(f"{data.groups[group]} × {data.classes[target]}" for group, target in unpaired)
            data.notes.append(f"{name} leaves out the cells that have no pairs (group × target): {names}.")
    return {
        "cd": shares["cf"],
        "cd_balanced": balanced["cf"],
        "cd_group_only": shares["group_only"],
        "cd_unseen": shares["unseen"],
        "cd_unseen_balanced": balanced["unseen"],
        "rfp": shares["g"],
        "noop_flip_rate": shares["noop"],
        "cd_excess": _placebo_excess(data, intervals) if decided["cf"] and decided["noop"] else metric(),
        "blur_flip_rate": data.design.rate(data.reframed, intervals, data.referenced),
        "pairs": pairs["cf"],
        "g_pairs": pairs["g"],
        "noop_pairs": pairs["noop"],
        "unseen_pairs": pairs["unseen"],
        "cd_by_direction": _by_direction(data, intervals),
    }


def _placebo_excess(data: Predictions, intervals: bool) -> Metric:
    """CD less the placebo's rate, on the samples that have both edits, with a paired interval."""
    both = data.paired["cf"] & data.paired["noop"]
    found = mean_rate_difference(data.design[both], (data.flipped["noop"][both], data.flipped["cf"][both]))
    return metric(found["value"], found["low"], found["high"]) if intervals else metric(found["value"])


def _by_direction(data: Predictions, intervals: bool) -> list[dict[str, Any]]:
    """CD for each source group and group shown; `to` is None where the latter is unknown."""
    names = [*data.groups, None]
    rows = np.flatnonzero(data.paired["cf"] & (data.group != MISSING))
    group, shown = data.group[rows], data.cf_group[rows] % len(names)
    pairs = cross_count(group, shown, len(data.groups), len(names))
    undecided = cross_count(group, shown, len(data.groups), len(names), data.undecided["cf"][rows])
    counts = data.design[rows].counts(data.flipped["cf"][rows], group * len(names) + shown, pairs.size)
    flips, sizes = (part.reshape(pairs.shape) for part in counts)
    figures = rates(flips[pairs > 0], np.where(undecided, 0, sizes)[pairs > 0], intervals)
    return [
        {"from": names[start], "to": names[end], "pairs": int(pairs[start, end])} | figure
        for (start, end), figure in zip(np.argwhere(pairs), figures, strict=True)
    ]
