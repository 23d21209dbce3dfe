"""Metrics of a binary classifier's probabilities."""

import math
from typing import Any

import numpy as np
from scipy.special import logit

from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.statistics.design import PLAIN, Design, Partition, cross_count
from cfvision.audit.statistics.gaps import mean_gap, over_groups
from cfvision.audit.statistics.intervals import TAIL, Metric, metric, rate, rate_bounds

BINS = 50
SATURATED = 1e-7  # About the closest that single precision comes to 1.


def score_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """AUC, average precision, and two distances between the groups' scores."""
    found = {name: metric() for name in ("auc", "average_precision", "wasserstein", "score_gap")}
    if data.score is None:
        return found
    saturated = (data.score == 0) | (data.score == 1)
    if saturated.any():
        data.notes.append(
            f"Scores of exactly 0 or 1 ({saturated.sum():,}) enter the score gap as logits of ±{-logit(SATURATED):.1f}."
        )
    logits = logit(np.where(saturated, data.score.clip(SATURATED, 1 - SATURATED), data.score))
    if data.score_of is not None:
        found["auc"] = auc(data.score, data.target == data.score_of, intervals, data.design)
        if data.positive is not None:
            rising = data.score if data.positive == data.score_of else -data.score
            found["average_precision"] = average_precision(rising, data.target == data.positive, intervals, data.design)
    design, group, groups = data.design[data.known], data.group[data.known], len(data.groups)
    return found | {
        "wasserstein": wasserstein(data.score[data.known], group, groups, intervals, design),
        "score_gap": over_groups(mean_gap, design.group_means(logits[data.known], group), groups, intervals),
    }


def auc(score: np.ndarray, positive: np.ndarray, intervals: bool, design: Design = PLAIN) -> Metric:
    """The chance that a positive sample outscores a negative one, ties counting half.

    The interval is Clopper–Pearson at the sample size that matches the larger of DeLong's and Hanley and McNeil's
    variances. DeLong's alone vanishes as the classes separate.
    """
    if positive.all() or not positive.any():
        return metric()
    if design.plain:
        of_positives, of_negatives = np.sort(score.compress(positive)), np.sort(score.compress(~positive))
        beaten = _share_below(of_positives, of_negatives)
        value, positives, negatives = beaten.mean(), len(of_positives), len(of_negatives)
        delong = 0.0
        if intervals:
            delong = beaten.var() / positives + _share_below(of_negatives, of_positives).var() / negatives
    else:
        cells, wins = Partition(design, positive.astype(int), 2), placements(score, positive, design)
        value, (negatives, positives) = cells.means(wins)[1], cells.counts(wins)[1]
        delong = (design.by_person(cells.residuals(wins)) ** 2).sum()
    if not intervals:
        return metric(value)
    shared = ((positives + negatives) / 2 - 1) * ((1 - value) / (2 - value) + value / (1 + value))
    size = _smaller_size(positives * negatives / (1 + shared), value, delong)
    return metric(value, *map(float, rate_bounds(value * size, size)))


def placements(score: np.ndarray, positive: np.ndarray, design: Design) -> np.ndarray:
    """For each sample, the share of the other class that it is rightly ranked against. A class's mean is the AUC."""
    level, (negatives, positives) = _levels(score, positive, design)
    beaten, beating = ((mass.cumsum() - mass / 2) / mass.cumsum()[-1] for mass in (negatives, positives))
    return np.where(positive, beaten[level], 1 - beating[level])


def average_precision(score: np.ndarray, positive: np.ndarray, intervals: bool, design: Design = PLAIN) -> Metric:
    """The mean, over positive samples, of the precision among all that score at least as high.

    The interval is Clopper–Pearson with the positives as the sample. With weights or repeated people the sample is
    smaller where the delta method's variance asks for it, as a few negatives can then matter much.
    """
    if positive.all() or not positive.any():
        return metric()
    if design.plain:
        ordered = np.sort(score.compress(positive))
        hits, called = (len(pool) - np.searchsorted(pool, ordered) for pool in (ordered, np.sort(score)))
        return rate((hits / called).sum(), ordered.size, intervals)
    level, masses = _levels(score, positive, design)
    wrong, hits = masses[:, ::-1].cumsum(axis=1)[:, ::-1]
    precision = (hits / (hits + wrong))[level]
    value = design[positive].average(precision[positive])
    raised, lowered = ((masses[1] * part / (hits + wrong) ** 2).cumsum()[level] for part in (wrong, hits))
    moves = np.where(positive, precision - value + raised, -lowered) / hits[0]
    variance = (design.by_person(moves if design.weight is None else moves * design.weight) ** 2).sum()
    size = _smaller_size(design[positive].effective_size(precision[positive]), value, variance)
    return rate(value * size, size, intervals)


def wasserstein(score: np.ndarray, group: np.ndarray, groups: int, intervals: bool, design: Design = PLAIN) -> Metric:
    """The largest order-2 transport cost between two groups' 50-bin histograms on [0, 1], with no square root.

    This is Wd of Kliachkin et al. 2025. The interval holds whenever every group's distribution function lies within
    its Dvoretzky–Kiefer–Wolfowitz band, so it is conservative. A band counts each person once.
    """
    bins = np.minimum((score * BINS).astype(int), BINS - 1)
    counts = cross_count(group, bins, groups, BINS, design.weight)
    filled = counts.sum(axis=1) > 0
    if filled.sum() < 2:
        return metric()
    counts = counts[filled]
    sizes = counts.sum(axis=1, keepdims=True)
    cdf = counts.cumsum(axis=1)[:, :-1] / sizes
    value = _largest_cost(cdf, cdf)
    if not intervals:
        return metric(value)
    if not design.plain:
        sizes = 1 / Partition(design, group, len(filled)).grain[filled, None]
    band = np.sqrt(math.log(len(counts) / TAIL) / (2 * sizes))
    floor, ceiling = (cdf - band).clip(0, 1), (cdf + band).clip(0, 1)
    widest = ((BINS - 1) / BINS) ** 2
    upper = min(_largest_cost(ceiling, floor), widest) if filled.all() else widest
    return metric(value, _largest_cost(floor, ceiling), upper)


def _largest_cost(left: np.ndarray, right: np.ndarray) -> float:
    """The largest transport cost between two groups, from distribution functions of shape (groups, inner edges).

    Mass (F[j] − G[k])₊ moves rightward across all the edges from j to k. Weighting j = k once and j < k twice sums
    to the squared distance. The cost rises with `left` (F) and falls with `right` (G), so bands bound it.
    """
    start, end = np.triu_indices(BINS - 1)
    weight, ends = np.where(start == end, 1, 2) / BINS**2, right[:, end]
    rightward = np.array([np.maximum(cdf[start] - ends, 0) @ weight for cdf in left])
    np.fill_diagonal(rightward, 0)
    return float((rightward + rightward.T).max())


def _share_below(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return np.asarray(ranks / (2 * len(ordered)))


def _levels(score: np.ndarray, positive: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's rank among the distinct scores, and the weight of the negatives and the positives at each rank."""
    distinct, level = np.unique(score, return_inverse=True)
    return level, cross_count(positive.astype(int), level, 2, len(distinct), design.weight)


def _smaller_size(size: float, value: float, variance: float) -> float:
    """`size`, or the number of trials at which a share has this variance, if that is smaller."""
    return min(size, value * (1 - value) / variance) if variance > 0 and 0 < value < 1 else size
