"""Differences between two models on the same samples, second less first, with 95% intervals.

A difference of two largest gaps is not smooth, and no bootstrap holds for it near a tie or near zero. But it is at most
the second model's truly largest gap less *any* gap of the first. So each gap of the second model gets two upper bounds:
against the same gap of the first, where pairing helps, and against the first's clearest gap. The lower of the two holds
for that gap, and the highest over all gaps holds for the difference. Exchanging the models gives the lower end.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from cfvision.audit.statistics.design import Design, Partition
from cfvision.audit.statistics.intervals import TAIL, Metric, metric, rate_bounds

Z = float(-ndtri(TAIL))
Both = tuple[np.ndarray, np.ndarray]
"""The first and the second model's values on the same rows."""


def difference(first: float, second: float, low: float, high: float) -> Metric:
    """A difference with its interval, beside the two values."""
    return metric(second - first, low, high) | {"first": float(first), "second": float(second)}


def undefined() -> Metric:
    """A difference that cannot be measured."""
    return metric() | {"first": None, "second": None}


def rate_margin(variance: np.ndarray | float, grain: np.ndarray | float) -> np.ndarray:
    """The margin of a change in a rate. As in Wilson's interval, it allows for z² more people who change unseen."""
    return np.asarray(Z * np.sqrt(variance + (Z * grain) ** 2))


def mean_rate_difference(design: Design, hits: Both, cell: np.ndarray | None = None, count: int = 1) -> Metric:
    """The change in a rate, or in the mean of so many cells' rates. An empty cell's may have changed by any amount."""
    if not len(hits[0]):
        return undefined()
    cells = Partition(design, np.zeros(len(hits[0]), int) if cell is None else cell, count)
    first, second = (cells.means(side)[cells.filled].mean() for side in hits)
    variance = (design.by_person(cells.residuals(hits[1].astype(float) - hits[0])) ** 2).sum()
    margin, filled = rate_margin(variance, cells.grain.max()) / cells.filled.sum(), cells.filled.mean()
    low, high = np.clip([second - first - margin, second - first + margin], -1, 1) * filled
    return difference(first, second, low - (1 - filled), high + (1 - filled))


def mean_difference(design: Design, values: Both) -> Metric:
    """The change in a mean. Which way the changes are skewed is too uncertain to widen only one side."""
    if not len(values[0]):
        return undefined()
    change = design.mean(values[1] - values[0])
    first, second = map(design.average, values)
    margin = max(change.margins())
    return difference(first, second, change.value - margin, change.value + margin)


def auc_difference(design: Design, placements: Both, positive: np.ndarray) -> Metric:
    """The change in AUC, with the variance of DeLong et al. (1988) summed by person."""
    cells = Partition(design, positive.astype(int), 2)
    first, second = (cells.means(side)[1] for side in placements)
    variance = (design.by_person(cells.residuals(placements[1] - placements[0])) ** 2).sum()
    margin = rate_margin(variance, cells.grain.max() / 2)
    return difference(first, second, max(second - first - margin, -1), min(second - first + margin, 1))


@dataclass(frozen=True)
class CellValues:
    """Some rows' values under both models, whose means are compared between cells.

    Attributes:
        rows: The rows' positions among all.
        design: Their weights and people.
        cells: Their cells.
        values: Booleans for rates, or numbers.
        gaps: Whether the contrasts are the differences of two cells, and not single cells.
    """

    rows: np.ndarray
    design: Design
    cells: Partition
    values: Both
    gaps: bool = True

    @property
    def contrasts(self) -> Both:
        """For each contrast, the cell that is added and the one that is taken away, or -1 for none."""
        filled = np.flatnonzero(self.cells.filled)
        if not self.gaps:
            return filled, np.full(len(filled), -1)
        plus, minus = np.nonzero(~np.eye(len(filled), dtype=bool))
        return filled[plus], filled[minus]

    def contrast(self, by_cell: np.ndarray) -> np.ndarray:
        """Each contrast of the cells' numbers."""
        plus, minus = self.contrasts
        return np.asarray(by_cell[plus] - np.append(by_cell, 0)[minus])

    def quadrature(self, added: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Each contrast's margin, from those of the cell that is added and the one that is taken away."""
        plus, minus = self.contrasts
        return np.asarray(np.hypot(added[plus], np.append(taken, 0)[minus]))

    def estimates(self, values: np.ndarray, tail: float = TAIL) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each contrast of these values, and its margins below and above."""
        cells, means = self.cells, self.cells.means(values)
        below, above = np.zeros((2, cells.count))
        if self.values[0].dtype != bool:
            margins = [mean.margins(tail) for mean in self.design.group_means(values, cells.cell)]
            below[cells.filled], above[cells.filled] = np.transpose(margins)
        else:
            factor = cells.opposition(values) if self.gaps else 1
            if values.dtype == bool:
                hits, sizes = np.divide(cells.counts(values), factor)
                low, high = rate_bounds(hits, sizes, tail)
                below, above = means - low, high - means
            else:
                below = above = rate_margin(cells.variances(values) * factor, cells.grain)
        return self.contrast(means), self.quadrature(below, above), self.quadrature(above, below)


@dataclass(frozen=True)
class _Clearest:
    """One model's largest contrast, and the one with the highest lower end: its value, margin and rows' influence."""

    largest: float
    value: float
    margin: float
    influence: np.ndarray


def largest_difference(design: Design, size: int, tables: Callable[[], Iterable[CellValues]]) -> Metric:
    """The change in the largest contrast of any table. `design` and `size` are those of all the rows."""
    count = sum(len(table.contrasts[0]) for table in tables())
    if not count:
        return undefined()
    first, second = (_clearest(design, size, tables(), side, TAIL / count) for side in (0, 1))
    low = -max(_upper_end(table, 0, second) for table in tables() if len(table.contrasts[0]))
    high = max(_upper_end(table, 1, first) for table in tables() if len(table.contrasts[0]))
    change = second.largest - first.largest
    return difference(first.largest, second.largest, min(low, change), max(high, change))


def _clearest(design: Design, size: int, tables: Iterable[CellValues], side: int, tail: float) -> _Clearest:
    largest, candidates = -np.inf, []
    for table in tables:
        value, below, _ = table.estimates(table.values[side], tail)
        if value.size:
            at, largest = (value - below).argmax(), max(largest, value.max())
            candidates.append((value[at], below[at], at, table))
            candidates = [max(candidates, key=lambda candidate: candidate[0] - candidate[1])]
    best, margin, at, table = candidates[0]
    plus, minus = (table.cells.cell == cells[at] for cells in table.contrasts)
    influence = np.zeros(size)
    influence[table.rows] = table.cells.residuals(table.values[side]) * (plus.astype(int) - minus)
    influence = design.by_person(influence)
    influence /= np.linalg.norm(influence) or 1
    return _Clearest(largest, best, margin, influence if design.person is None else influence[design.person])


def _upper_end(table: CellValues, side: int, other: _Clearest) -> float:
    """How far any of a table's contrasts under one model may exceed the other model's largest."""
    values, cells = table.values[side], table.cells
    change, _, change_margin = table.estimates(values.astype(float) - table.values[1 - side])
    value, _, margin = table.estimates(values)
    deviations = np.sqrt(cells.variances(values))
    deviation = table.quadrature(deviations, deviations)
    covariance = table.contrast(
        np.bincount(cells.cell, cells.residuals(values) * other.influence[table.rows], cells.count)
    )
    opposed = np.divide(-covariance, deviation, out=np.zeros_like(deviation), where=deviation > 0).clip(0, 1)
    with np.errstate(invalid="ignore"):  # A group of one has infinite margins.
        across = value - other.value + np.sqrt(margin**2 + other.margin**2 + 2 * opposed * margin * other.margin)
    return float(np.fmin(change + change_margin, across).max())
