"""The most accurate thresholds whose rates lie within eps of each other.

Rates within eps of each other lie in one window [floor, floor + eps] for each stratum. Given the floors, the groups are
independent; and since rates rise as a threshold falls, a group's admissible thresholds are one range of its list.
"""

from dataclasses import dataclass

import numpy as np

MOST_WINDOWS = 90_000  # Past this, an even selection of the floors is tried. The bound holds all the same.
ROUNDING = 1e-12


@dataclass
class Curve:
    """Every threshold of one group's scores, from accepting none to accepting all.

    Attributes:
        thresholds: (k,), each midway between two scores.
        rates: (strata, k), the share accepted in each stratum; NaN for an empty one.
        merit: (k,) the number of right decisions, less any charge.
    """

    thresholds: np.ndarray
    rates: np.ndarray
    merit: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, target: np.ndarray, strata: np.ndarray, charge: float = 0) -> "Curve":
        """Tabulate (n,) scores with their 0 or 1 targets. `strata` is a (strata, n) mask."""
        order = np.argsort(-scores)
        ranked = scores[order]
        cuts = np.flatnonzero(ranked[:-1] > ranked[1:])
        ends = np.r_[cuts, len(scores) - 1]
        totals = np.pad(np.vstack([strata, 2 * target - 1])[:, order].cumsum(1)[:, ends], ((0, 0), (1, 0)))
        sizes = strata.sum(1, keepdims=True)
        thresholds = np.r_[np.inf, (ranked[cuts] + ranked[cuts + 1]) / 2, -np.inf]
        return cls(thresholds, totals[:-1] / np.where(sizes, sizes, np.nan), totals[-1] + (target == 0).sum() - charge)

    def best(self, floors: list[np.ndarray], eps: float) -> tuple[np.ndarray, np.ndarray]:
        """For each combination of floors, the best admissible threshold's merit (-inf for none) and position."""
        shape = np.broadcast_shapes(*(floor.shape for floor in floors))
        start, stop = np.zeros(shape, int), np.full(shape, len(self.merit))
        for rates, floor in zip(self.rates, floors, strict=True):
            if not np.isnan(rates[0]):
                start = np.maximum(start, rates.searchsorted(floor - ROUNDING))
                stop = np.minimum(stop, rates.searchsorted(floor + eps + ROUNDING, "right"))
        some = start < stop
        positions = np.zeros(shape, int)
        positions[some] = _range_argmax(self.merit, start[some], stop[some])
        return np.where(some, self.merit[positions], -np.inf), positions


def search(groups: list[list[Curve]], eps: float) -> list[tuple[int, float]]:
    """Choose one of each group's curves, and a threshold on it. Accepting none, or all, always meets the bound."""
    rates = np.hstack([curve.rates for curves in groups for curve in curves])
    floors = [_floors(row, round(MOST_WINDOWS ** (1 / len(rates)))) for row in rates]
    grid = list(np.ix_(*floors))
    total = sum(np.max([curve.best(grid, eps)[0] for curve in curves], axis=0) for curves in groups)
    window = [row[[at]] for row, at in zip(floors, np.unravel_index(np.argmax(total), np.shape(total)), strict=True)]
    chosen = []
    for curves in groups:
        merits, positions = zip(*(curve.best(window, eps) for curve in curves), strict=True)
        number = int(np.argmax(merits))
        chosen.append((number, curves[number].thresholds[positions[number][0]]))
    return chosen


def _floors(rates: np.ndarray, most: int) -> np.ndarray:
    floors = np.unique(np.nan_to_num(rates))
    return floors if len(floors) <= most else np.unique(floors[floors.searchsorted(np.linspace(0, 1, most))])


def _range_argmax(values: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The position of the largest value in each range, as the better of two spans whose length is a power of two."""
    found, best, span = start.copy(), np.arange(len(values)), 1
    while (asked := stop - start >= span).any():
        left, right = best[start[asked]], best[stop[asked] - span]
        found[asked] = np.where(values[right] > values[left], right, left)
        best, span = np.where(values[best[span:]] > values[best[:-span]], best[span:], best[:-span]), 2 * span
    return found
