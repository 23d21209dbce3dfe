"""Weights and repeated people: how the rows were sampled, and how many independent rows they are worth.

A weighted rate's variance is estimated from each person's summed residuals. The rate then gets the interval of a plain
sample of the size that has this variance (Korn and Graubard 1998), so all that follows works on counts.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cfvision.audit.statistics.intervals import Metric, SampleMean, metric, rate, split_by

# A few errors say little on how errors cluster. So the estimate starts from this many people whose rows all err.
PRIOR_PEOPLE = 1.0
Counts = tuple[np.ndarray, np.ndarray]
"""Hits and sizes. With weights or repeated people, they are those of a plain sample that is as informative."""


@dataclass(frozen=True)
class Design:
    """Each row's weight and person.

    Attributes:
        weight: Positive numbers, or None where all are equal.
        person: Codes from 0, or None where no two rows share a person.
    """

    weight: np.ndarray | None = None
    person: np.ndarray | None = None

    @property
    def plain(self) -> bool:
        """Whether the rows are independent, and count equally."""
        return self.weight is None and self.person is None

    @property
    def people(self) -> int | None:
        """How many people the whole sample has, if any of them repeats."""
        return None if self.person is None else int(self.person.max() + 1)

    def __getitem__(self, rows: np.ndarray | slice) -> "Design":
        return Design(*(None if column is None else column[rows] for column in (self.weight, self.person)))

    def average(self, values: np.ndarray) -> float:
        """The weighted mean."""
        return float(np.average(values, weights=self.weight))

    def by_person(self, values: np.ndarray) -> np.ndarray:
        """Each person's sum, by code."""
        return values if self.person is None else np.bincount(self.person, values)

    def effective_size(self, values: np.ndarray) -> float:
        """How many independent rows the mean of these values, from 0 to 1, is worth."""
        return len(values) if self.plain else Partition(self, np.zeros(len(values), int), 1).counts(values)[1][0]

    def rate(self, hits: np.ndarray, intervals: bool, rows: np.ndarray | None = None) -> Metric:
        """The share of hits among the marked rows."""
        if rows is not None:
            return self[rows].rate(hits[rows], intervals)
        if self.plain:
            return rate(int(np.count_nonzero(hits)), len(hits), intervals)
        if not hits.size:
            return metric()
        size = self.effective_size(hits)
        return rate(self.average(hits) * size, size, intervals)

    def counts(self, hits: np.ndarray, cell: np.ndarray, cells: int) -> Counts:
        """Each cell's hits and size."""
        if self.plain:
            return np.bincount(cell[hits], minlength=cells), np.bincount(cell, minlength=cells)
        return Partition(self, cell, cells).counts(hits)

    def table(self, group: np.ndarray, outcome: np.ndarray, groups: int, outcomes: int) -> Counts:
        """Counts of shape (groups, outcomes), for comparing groups. A plain sample's sizes have one column."""
        seen = cross_count(group, outcome, groups, outcomes)
        if self.plain:
            return seen, seen.sum(axis=1, keepdims=True)
        cells = Partition(self, group, groups)
        hits, sizes = (np.tile(part[:, None], outcomes) for part in cells.counts(np.zeros(len(group))))
        for code in np.flatnonzero(seen.any(axis=0)):
            hits[:, code], sizes[:, code] = np.divide(cells.counts(outcome == code), cells.opposition(outcome == code))
        return hits, sizes

    def mean(self, values: np.ndarray) -> SampleMean:
        """The mean of some values, with its error by the jackknife over people."""
        if self.plain:
            return SampleMean.of(values)
        cells = Partition(self, np.zeros(len(values), int), 1)
        value, people = self.average(values), len(cells.part_share)
        if cells.part_share.max() > 1 - 1e-9:
            return SampleMean(value, size=1)
        moves = cells.influence(values) / (1 - cells.part_share)
        grain, square, spread = cells.grain[0], (moves**2).sum(), self.average((values - value) ** 2)
        if not spread:
            return SampleMean(value, size=1 / grain)
        variance = square * (people - 1) / people + PRIOR_PEOPLE * spread * grain**2
        # A sample that lacks a heavy person with a rare value also lacks the skew, which its rows still show.
        skews = self.average((values - value) ** 3) / spread**1.5, (moves**3).sum() / np.sqrt(variance**3 * grain)
        return SampleMean(value, np.sqrt(variance), 1 / grain, max(skews, key=abs))

    def mean_size(self, values: np.ndarray, intervals: bool) -> Metric:
        """The mean of values that cannot be negative."""
        return self.mean(values).figure(intervals, least=0) if values.size else metric()

    def group_means(self, values: np.ndarray, group: np.ndarray) -> list[SampleMean]:
        """The mean of each group that occurs, for comparing groups."""
        if not values.size:
            return []
        if self.plain:
            return [SampleMean.of(part) for part in split_by(values, group)]
        cells = Partition(self, group, group.max() + 1)
        means = [self[rows].mean(values[rows]) for rows in split_by(np.arange(len(group)), group)]
        factors = np.sqrt(cells.opposition(values)[cells.filled])
        return [replace(mean, error=mean.error * factor) for mean, factor in zip(means, factors, strict=True)]


PLAIN = Design()


class Partition:
    """Rows sorted into cells. A *part* is the rows that one person has in one cell.

    Attributes:
        filled: Which cells have rows.
        share: Each row's share of its cell's weight.
        part_share: Each part's.
        grain: For each cell, the share of the person behind a typical row: 1 / people, if all count equally.
        spanned: Whether anybody is in several cells.
    """

    def __init__(self, design: Design, cell: np.ndarray, count: int) -> None:
        self.cell, self.count = cell, count
        self.weight = np.ones(len(cell)) if design.weight is None else design.weight
        self.totals = self._sum(cell, self.weight)
        self.filled, self.share = self.totals > 0, self.weight / self.totals[cell]
        self.part = self.part_person = np.arange(len(cell))
        self.part_cell, self.spanned = cell, False
        if design.person is not None:
            self.part, keys = pd.factorize(design.person * count + cell)
            self.part_person, people = pd.factorize(keys // count)
            self.part_cell, self.spanned = keys % count, len(people) < len(keys)
        self.part_share = np.bincount(self.part, self.share)
        self.grain = self._sum(self.part_cell, self.part_share**2)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each cell's weighted mean, or 0 for an empty one."""
        return self._ratio(self._sum(self.cell, self.weight * values), self.totals)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """How far each row moves its cell's mean."""
        return np.asarray(self.share * (values - self.means(values)[self.cell]))

    def influence(self, values: np.ndarray) -> np.ndarray:
        """How far each part moves its cell's mean."""
        return np.bincount(self.part, self.residuals(values))

    def variances(self, values: np.ndarray) -> np.ndarray:
        """The variance of each cell's mean."""
        return self._sum(self.part_cell, self.influence(values) ** 2)

    def counts(self, values: np.ndarray) -> Counts:
        """Effective hits and sizes. A cell is never worth more than if its rows were independent (Kish's size)."""
        means = self.means(values)
        spread, widest = self.means((values - means[self.cell]) ** 2), means * (1 - means)
        prior = PRIOR_PEOPLE * self.grain * np.where(spread > 1e-12, self._ratio(spread, widest), 1)
        sizes = self._ratio(spread + prior, self.variances(values) + prior * self.grain)
        sizes = np.minimum(sizes, self._ratio(np.ones(self.count), self._sum(self.cell, self.share**2)))
        return means * sizes, sizes

    def opposition(self, values: np.ndarray) -> np.ndarray:
        """For each cell, a factor on its variance that lets a difference from any other be taken as independent.

        It is 1 − ρ for the cell's most negative correlation ρ. A positive one would narrow a gap, and is not used.
        """
        if not self.spanned:
            return np.ones(self.count)
        from scipy.sparse import csr_array

        deviations = np.sqrt(self.variances(values))[self.part_cell]
        scaled = self._ratio(self.influence(values), deviations)
        matrix = csr_array((scaled, (self.part_person, self.part_cell)), (self.part_person.max() + 1, self.count))
        return np.asarray(1 - (matrix.T @ matrix).toarray().min(axis=0).clip(max=0))

    def agreement(self, values: np.ndarray) -> float:
        """The factor by which people in several cells raise the variance of the cells' mean."""
        if not self.spanned:
            return 1.0
        influence, prior = self.influence(values), PRIOR_PEOPLE * self.grain.max() ** 2
        most = (np.bincount(self.part_person, self.part_share) ** 2).sum() / self.grain.sum()
        together = (np.bincount(self.part_person, influence) ** 2).sum()
        return max(1.0, float((together + prior * most) / ((influence**2).sum() + prior)))

    def _sum(self, cell: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, self.count)

    @staticmethod
    def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.asarray(np.divide(above, below, out=np.zeros(len(below)), where=below > 0))


def cross_count(
    row: np.ndarray, column: np.ndarray, rows: int, columns: int, weight: np.ndarray | None = None
) -> np.ndarray:
    """Count pairs of codes into a table of shape (rows, columns). A pair whose row is -1 is left out."""
    codes = row * columns
    codes += column
    codes += columns
    return np.bincount(codes, weight, (rows + 1) * columns)[columns:].reshape(rows, columns)
