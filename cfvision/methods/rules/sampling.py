"""What sampling does to a gap that a rule closed on validation data: its interval and its likely size on new data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from torch import Tensor
from torch.nn import functional

from cfvision.audit.statistics import gaps
from cfvision.audit.statistics.design import Design
from cfvision.audit.statistics.intervals import Metric
from cfvision.data.batches.batch import Batch
from cfvision.models.task import Outputs

DRAWS = 4000


@dataclass(frozen=True)
class GroupValues:
    """The values whose means a gap compares, on one split.

    Attributes:
        tables: For each attribute, class and column that is compared by itself, each group's values.
        rows: The split's samples.
        absolute: Whether the gap is the largest mean of either sign, and not the largest difference of two.
        people: For each table, the person behind each value, in the same order; None where all stand alone.
    """

    tables: dict[tuple[int, int, int], dict[int, np.ndarray]]
    rows: Tensor
    absolute: bool = False
    people: dict[tuple[int, int, int], np.ndarray] | None = None

    @classmethod
    def of(cls, values: Tensor, groups: Tensor, batch: Batch, by_class: bool, absolute: bool = False) -> "GroupValues":
        """`values` has the shape (n, columns), and `groups` (n,) or (n, attributes)."""
        numbers, attributes = values.double().numpy(), groups.reshape(len(values), -1).T.numpy()
        classes = batch.target.numpy() if by_class else np.zeros(len(values), int)
        tables, people = {}, {}
        for (attribute, labels), target in product(enumerate(attributes), np.unique(classes)):
            among = classes == target
            cells = {label: numbers[among & (labels == label)] for label in np.unique(labels[among])}
            by_group = labels[among].argsort(kind="stable")
            for column in range(numbers.shape[1]):
                tables[attribute, target, column] = {label: cell[:, column] for label, cell in cells.items()}
                if batch.person is not None:
                    people[attribute, target, column] = batch.person.numpy()[among][by_group]
        return cls(tables, batch.index, absolute, people or None)

    @classmethod
    def of_decisions(cls, outputs: Outputs, groups: Tensor, batch: Batch, by_class: bool) -> "GroupValues":
        """Whether each decision is made. Of two decisions, one mirrors the other."""
        made = functional.one_hot(outputs.prediction, outputs.logits.shape[1])
        return cls.of(made[:, 1:] if made.shape[1] == 2 else made, groups, batch, by_class)

    def mean_interval(self, name: str) -> dict[str, float | None]:
        """The 95% interval of the gap in means, as `<name>_low` and `<name>_high`."""
        measure = gaps.largest_mean if self.absolute else gaps.mean_gap
        return _ends(
            name, [measure(design.group_means(*rows), True, len(self.tables)) for design, *rows in self._rows()]
        )

    def rate_interval(self, name: str) -> dict[str, float | None]:
        """The same for values that are 0 or 1."""
        comparisons = max(1, sum(math.comb(len(cells), 2) for cells in self.tables.values()))
        tables = (design.table(group, made.astype(int), group.max() + 1, 2) for design, made, group in self._rows())
        return _ends(name, [gaps.rate_gap(hits, comparisons, True, sizes) for hits, sizes in tables])

    def _rows(self) -> Iterator[tuple[Design, np.ndarray, np.ndarray]]:
        """For each table: how its rows were sampled, their values, and their groups' positions."""
        for key, cells in self.tables.items():
            group = np.repeat(np.arange(len(cells)), [len(cell) for cell in cells.values()])
            yield Design(person=self.people[key] if self.people else None), np.concatenate(list(cells.values())), group

    def expected_gap(self, new: "GroupValues") -> float:
        """The mean gap on new data with cells of `new`'s sizes, if it comes from the same population as these values.

        A cell's new mean is taken as normal about its mean here, with variance s² (1 / n + 1 / n_new). A cell of one
        borrows the others' s. Cells that either split lacks are left out, and tables are treated as independent.
        """
        random, largest = np.random.default_rng(0), np.zeros(DRAWS)
        for key, cells in self.tables.items():
            shared = [
                (cell, len(new.tables[key][label])) for label, cell in cells.items() if label in new.tables.get(key, ())
            ]
            if shared:
                overall = np.concatenate(list(cells.values())).var()
                variances = [
                    (cell.var(ddof=1) if len(cell) > 1 else overall) * (1 / len(cell) + 1 / n) for cell, n in shared
                ]
                means = random.normal([cell.mean() for cell, _ in shared], np.sqrt(variances), (DRAWS, len(shared)))
                largest = np.maximum(largest, np.abs(means).max(axis=1) if self.absolute else np.ptp(means, axis=1))
        return float(largest.mean())


def _ends(name: str, figures: list[Metric]) -> dict[str, float | None]:
    gap = gaps.largest(figures)
    return {f"{name}_low": gap["low"], f"{name}_high": gap["high"]}
