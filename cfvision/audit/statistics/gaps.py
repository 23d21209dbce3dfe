"""Largest gaps between groups, with intervals that allow for taking a maximum.

A maximum of noisy gaps is biased upward, so resampling it gives intervals that miss a true gap of 0. Here each
pair of groups has its own interval, made by adding the two groups' margins in quadrature (MOVER: Newcombe 1998).
Any comparison could push the *lower* end too high, so they share its error (Bonferroni). The *upper* end fails only
if the one truly largest gap is underestimated, and needs no correction. A group without samples is left out of the
value, and the upper end lets it have any rate.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cfvision.audit.statistics.intervals import TAIL, Metric, SampleMean, metric, rate_bounds


def rate_gap(counts: np.ndarray, comparisons: int, intervals: bool, sizes: np.ndarray | None = None) -> Metric:
    """The largest gap in P(outcome | group) over outcomes and pairs of groups that have samples.

    Args:
        counts: Shape (groups, outcomes).
        comparisons: How many gaps share the lower end's error, this table's included.
        intervals: Whether to compute the interval.
        sizes: What each count is out of, if not its group's total.
    """
    sizes = counts.sum(axis=1, keepdims=True) if sizes is None else sizes
    filled = sizes[:, 0] > 0
    if filled.sum() < 2:
        return metric()
    seen = counts.sum(axis=0) > 0
    seen[seen.argmin()] = True  # One outcome that never occurs stands for all such.
    hits = counts[filled][:, seen].T
    sizes = sizes[filled, 0] if sizes.shape[1] == 1 else sizes[filled][:, seen].T
    rates = hits / sizes
    value = np.ptp(rates, axis=1).max()
    if not intervals:
        return metric(value)
    low, high = _table_bounds(hits, sizes, TAIL / comparisons)
    lower = _largest_bound(rates, rates - low, high - rates, sign=-1)
    if not filled.all():
        return metric(value, lower, 1)
    low, high = _table_bounds(hits, sizes, TAIL)
    upper = _largest_bound(rates, high - rates, rates - low, sign=1)
    return metric(value, lower, min(upper, 1))


def count_comparisons(sizes: np.ndarray, outcomes: int) -> int:
    """How many gaps tables with these group sizes, shape (groups, tables), hold. Two outcomes mirror each other."""
    present = (sizes > 0).sum(axis=0)
    return max(1, int((present * (present - 1) // 2).sum()) * (outcomes if outcomes > 2 else 1))


def largest(gaps: Sequence[Metric], ceiling: float = 0) -> Metric:
    """The largest of the defined gaps, whose lower ends hold jointly. An undefined one may reach `ceiling`."""
    figures = _figures(gaps)
    if not len(figures):
        return metric()
    value, low, high = figures.max(axis=0)
    return metric(value, low, np.maximum(high, ceiling) if len(figures) < len(gaps) else high)


def total(gaps: Sequence[Metric], independent: bool, mean: bool = False) -> Metric:
    """The sum or mean of gaps between rates, whose lower ends hold jointly.

    A mean leaves undefined gaps out of its value. A sum with a term missing would look too small, so it is undefined.
    Lower ends add plainly, because the gaps' biases do. Upper margins add in quadrature if they are `independent`.
    """
    figures = _figures(gaps)
    undefined = len(gaps) - len(figures)
    if not len(figures) or (undefined and not mean):
        return metric()
    value, low, high = figures.T
    upper = value.sum() + np.linalg.norm(high - value) if independent else high.sum()
    if mean:
        return metric(value.sum() / len(figures), low.sum() / len(gaps), (upper + undefined) / len(gaps))
    return metric(value.sum(), low.sum(), upper)


def rate_ratio(hits: np.ndarray, sizes: np.ndarray, intervals: bool) -> Metric:
    """The lowest group's rate over the highest group's (MOVER for ratios: Donner and Zou 2012)."""
    complete = sizes.all()
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    if len(sizes) < 2 or not hits.any():
        return metric()
    rates = hits / sizes
    value = rates.min() / rates.max()
    if not intervals:
        return metric(value)
    lower = _ratio_floors(hits, sizes, TAIL).min() if complete else 0
    widest = _ratio_floors(hits, sizes, TAIL / math.comb(len(sizes), 2)).max()
    return metric(value, lower, 1 / max(widest, 1))


def mean_gap(groups: Sequence[SampleMean], intervals: bool, tables: int = 1) -> Metric:
    """The largest gap between the groups' means. So many such `tables` share the lower end's error."""
    if len(groups) < 2:
        return metric()
    means = np.array([[group.value for group in groups]])
    if not intervals:
        return metric(np.ptp(means))
    shared = TAIL / math.comb(len(groups), 2) / tables
    below, above = np.array([[group.margins(shared) for group in groups]]).transpose(2, 0, 1)
    lower = _largest_bound(means, below, above, sign=-1)
    below, above = np.array([[group.margins() for group in groups]]).transpose(2, 0, 1)
    return metric(np.ptp(means), lower, _largest_bound(means, above, below, sign=1))


def largest_mean(groups: Sequence[SampleMean], intervals: bool, tables: int = 1) -> Metric:
    """The largest absolute mean of a group. As for a gap, the groups and `tables` share the lower end's error."""
    if not groups:
        return metric()
    means = np.array([group.value for group in groups])
    if not intervals:
        return metric(np.abs(means).max())
    below, above = np.transpose([group.margins(TAIL / len(groups) / tables) for group in groups])
    lower = max(0, (means - below).max(), (-means - above).max())
    below, above = np.transpose([group.margins() for group in groups])
    return metric(np.abs(means).max(), lower, max((means + above).max(), (below - means).max()))


def over_groups(
    measure: Callable[[list[SampleMean], bool], Metric], means: list[SampleMean], groups: int, intervals: bool
) -> Metric:
    """`mean_gap` or `largest_mean`, with no upper end unless each of so many groups has a mean."""
    figure = measure(means, intervals)
    return figure if len(means) == groups else figure | {"high": None}


def _figures(gaps: Sequence[Metric]) -> np.ndarray:
    """The defined gaps as rows of value, low and high, with NaN for an interval that was skipped."""
    return np.array([list(gap.values()) for gap in gaps if gap["value"] is not None], dtype=float)


def _table_bounds(hits: np.ndarray, sizes: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """`rate_bounds` for a table (outcomes, groups). With many classes it is mostly zeros, which share their bounds."""
    if sizes.ndim > 1:
        return rate_bounds(hits, sizes, tail)
    low, high = (np.tile(bound, (len(hits), 1)) for bound in rate_bounds(0, sizes, tail))
    outcome, group = np.nonzero(hits)
    low[outcome, group], high[outcome, group] = rate_bounds(hits[outcome, group], sizes[group], tail)
    return low, high


def _largest_bound(values: np.ndarray, first: np.ndarray, second: np.ndarray, sign: int) -> float:
    """The largest of 0 and values[i] − values[j] ± √(first[i]² + second[j]²), over rows and over groups i ≠ j.

    Arrays have shape (rows, groups). Rows are tried in order of a cheap ceiling, until none can do better.
    """
    weight = 1 if sign > 0 else -math.sqrt(0.5)  # (a + b) / √2 ≤ √(a² + b²) ≤ a + b
    ceiling = (values + weight * first).max(axis=1) - (values - weight * second).min(axis=1)
    best = 0.0
    for row in np.argsort(-ceiling):
        if ceiling[row] <= best:
            break
        bounds = values[row, :, None] - values[row] + sign * np.hypot(first[row, :, None], second[row])
        np.fill_diagonal(bounds, 0)
        best = max(best, bounds.max())
    return best


def _ratio_floors(hits: np.ndarray, sizes: np.ndarray, tail: float) -> np.ndarray:
    """Lower bounds on rate[i] / rate[j] for all i ≠ j."""
    rates = hits / sizes
    low, high = rate_bounds(hits, sizes, tail)
    above, below, product = (low * (2 * rates - low))[:, None], high * (2 * rates - high), np.outer(rates, rates)
    divisor = product + np.sqrt(np.maximum(product**2 - above * below, 0))
    floors = np.divide(above, divisor, out=np.zeros_like(divisor), where=divisor > 0)
    return np.asarray(floors[~np.eye(len(rates), dtype=bool)])
