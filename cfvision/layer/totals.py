"""What a stream has served, summed by group."""

from dataclasses import dataclass, field

import numpy as np

from cfvision.layer.errors import LayerError

MOST_GROUPS = 100_000


def sum_by(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum the rows of `values`, of shape (n, columns), into `size` rows."""
    sums = np.zeros((size, values.shape[1]))
    np.add.at(sums, index, values)
    return sums


def grown(table: np.ndarray, size: int) -> np.ndarray:
    """The table with rows of zeros added for new groups."""
    return table if len(table) == size else np.concatenate([table, np.zeros((size - len(table), *table.shape[1:]))])


@dataclass
class GroupTotals:
    """Counts and sums for each combination of attribute values, in order of first appearance.

    Attributes:
        rows: The row of each combination.
        counts: Shape (groups,).
        sums: Of the scores as served, of shape (groups, columns).
    """

    rows: dict[tuple[int, ...], int] = field(default_factory=dict)
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    sums: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))

    def admit(self, groups: list[list[int]], columns: int) -> tuple["GroupTotals", np.ndarray]:
        """A ledger with rows for these groups too, and each sample's row in it. This one is left as it is."""
        labels = [tuple(row) for row in groups]
        if self.rows:
            before = (self.sums.shape[1], len(next(iter(self.rows))))
            if (columns, len(labels[0])) != before:
                raise LayerError(
                    f"The batch has {columns} score columns and {len(labels[0])} attributes; earlier batches had "
                    f"{before[0]} and {before[1]}. Call reset() to start another stream."
                )
        new = [label for label in dict.fromkeys(labels) if label not in self.rows]
        if len(self.rows) + len(new) > MOST_GROUPS:
            raise LayerError(f"A stream takes {MOST_GROUPS:,} groups at most. Check that groups holds labels, not ids.")
        ledger = self
        if new:
            rows = self.rows | {label: row for row, label in enumerate(new, len(self.rows))}
            ledger = GroupTotals(rows, grown(self.counts, len(rows)), grown(self.sums.reshape(-1, columns), len(rows)))
        return ledger, np.array([ledger.rows[label] for label in labels])

    def record(self, index: np.ndarray, served: np.ndarray) -> None:
        """Add a batch."""
        self.counts += np.bincount(index, minlength=len(self.counts))
        self.sums += sum_by(index, served, len(self.counts))

    def gap(self) -> float:
        """The largest difference between two groups' pooled means, over attributes and columns."""
        gap = 0.0
        for labels in zip(*self.rows, strict=True):
            used, index = np.unique(labels, return_inverse=True)
            means = sum_by(index, self.sums, len(used)) / np.bincount(index, self.counts)[:, None]
            gap = max(gap, float(np.ptp(means, axis=0).max()))
        return gap
