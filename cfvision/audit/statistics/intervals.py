"""95% intervals for rates and means. All are analytic, so the same predictions always give the same interval."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

TAIL = 0.025  # The chance of error that each end of an interval may take.
Metric = dict[str, float | None]


def metric(value: float | None = None, low: float | None = None, high: float | None = None) -> Metric:
    """A JSON-ready figure. Whatever is undefined or unbounded becomes None."""
    figures = {"value": value, "low": low, "high": high}
    return {key: float(x) if x is not None and math.isfinite(x) else None for key, x in figures.items()}


def rate_bounds(hits: ArrayLike, sizes: ArrayLike, tail: float = TAIL) -> tuple[np.ndarray, np.ndarray]:
    """Clopper–Pearson bounds on hits / sizes, each wrong with probability at most `tail` at any size."""
    hits, misses = np.asarray(hits), np.subtract(sizes, hits)
    low = np.where(hits > 0, betaincinv(np.where(hits > 0, hits, 1), misses + 1, tail), 0.0)
    high = np.where(misses > 0, 1 - betaincinv(np.where(misses > 0, misses, 1), hits + 1, tail), 1.0)
    return low, high


def rate(hits: float, size: float, intervals: bool) -> Metric:
    """One share, undefined without samples."""
    if not size:
        return metric()
    return metric(hits / size, *map(float, rate_bounds(hits, size))) if intervals else metric(hits / size)


def rates(hits: np.ndarray, sizes: np.ndarray, intervals: bool) -> list[Metric]:
    """`rate` for each of many cells."""
    hits, sizes = hits.ravel(), sizes.ravel()
    columns = [hits / np.where(sizes, sizes, 1), *(rate_bounds(hits, sizes) if intervals else ())]
    return [metric(*row) if size else metric() for size, row in zip(sizes, np.transpose(columns).tolist(), strict=True)]


def mean_rate(hits: np.ndarray, sizes: np.ndarray, intervals: bool) -> Metric:
    """The unweighted mean of the rates of all cells that have samples. The ends let an empty cell have any rate.

    Each end is the wider of two. The cells' own margins added in quadrature (MOVER) hold when one small cell
    dominates; Clopper–Pearson at the effective size m² / Σ 1/n holds when many cells are tiny.
    """
    if not sizes.any():
        return metric()
    filled = np.count_nonzero(sizes) / sizes.size
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    shares = hits / sizes
    value = shares.mean()
    if not intervals:
        return metric(value)
    low, high = rate_bounds(hits, sizes)
    effective = sizes.size**2 / (1 / sizes).sum()
    pooled_low, pooled_high = rate_bounds(value * effective, effective)
    lower = min(float(pooled_low), value - np.linalg.norm(shares - low) / sizes.size)
    upper = max(float(pooled_high), value + np.linalg.norm(high - shares) / sizes.size)
    return metric(value, lower * filled, upper * filled + (1 - filled))


def smallest_rate(hits: np.ndarray, sizes: np.ndarray, intervals: bool) -> Metric:
    """The lowest rate of any cell. Any cell could break the upper end, but only the truly worst the lower.

    An empty cell could be the worst, with any rate.
    """
    if not sizes.any():
        return metric()
    complete = sizes.all()
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    value = (hits / sizes).min()
    if not intervals:
        return metric(value)
    lower = rate_bounds(hits, sizes)[0].min() if complete else 0
    return metric(value, lower, rate_bounds(hits, sizes, TAIL / sizes.size)[1].min())


@dataclass(frozen=True)
class SampleMean:
    """A sample's mean, with its standard error, the number of independent values behind it, and their skewness."""

    value: float
    error: float = 0.0
    size: float = 1
    skew: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> "SampleMean":
        """The mean of independent values."""
        size, value = len(values), values.mean()
        if size < 2 or not (deviation := values.std(ddof=1)):
            return cls(value, size=size)
        standard = (values - value) / deviation
        return cls(value, deviation / math.sqrt(size), size, (standard**2 * standard).mean())

    def margins(self, tail: float = TAIL) -> tuple[float, float]:
        """How far the true mean may lie below and above; infinite for a single value.

        This is Student's t, widened on the side of the skew by the Cornish–Fisher term: squared errors and the logits
        of a rare class are far from normal.
        """
        if self.size < 1.5:
            return math.inf, math.inf
        quantile = -stdtrit(self.size - 1, tail)
        shift = self.skew * (2 * quantile**2 + 1) / (6 * math.sqrt(self.size))
        return self.error * (quantile + max(-shift, 0)), self.error * (quantile + max(shift, 0))

    def figure(self, intervals: bool, least: float = -math.inf) -> Metric:
        """The mean and its interval, which starts no lower than `least`."""
        if not intervals:
            return metric(self.value)
        below, above = self.margins()
        return metric(self.value, max(self.value - below, least), self.value + above)


def split_by(values: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    """The values of each code that occurs, in order of code."""
    sizes = np.bincount(codes)
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")  # A radix sort, up to 16 bits.
    return np.split(values[order], np.cumsum(sizes[sizes > 0])[:-1])
