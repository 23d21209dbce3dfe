"""Constraints as limits on a few linear statistics of the scores.

Parity among K groups has K(K - 1)/2 pairs but needs only K statistics: the means must lie within eps/2 of a common
centre, which is free. Statistics that share a centre form a *family*.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cfvision.layer.errors import InfeasibleError, LayerError
from cfvision.layer.inputs import Labels, ScoredBatch, as_constant

MOST_STATISTICS = 1024


@dataclass
class Affine:
    """Constraints of your own, `lower <= matrix @ scores <= upper`, on each column of the scores.

    Attributes:
        matrix: Shape (rows, n), or (n,) for one row.
        lower: A number or shape (rows,); None or -inf for no limit. Equal limits make an equation.
        upper: Likewise.
    """

    matrix: Any
    lower: Any = None
    upper: Any = None


@dataclass
class Limits:
    """`lower <= statistics - families @ centres <= upper` for some centres, in NumPy arrays on the host.

    Attributes:
        lower: Shape (r,).
        upper: Shape (r,).
        families: Shape (r, families), 1 where a statistic belongs to a family.
    """

    lower: np.ndarray
    upper: np.ndarray
    families: np.ndarray

    def excess(self, statistics: np.ndarray, signs: np.ndarray) -> float:
        """How far the statistics are from their limits, where a sign holds one at its upper or lower limit."""
        above = statistics - np.where(signs < 0, self.lower, self.upper)
        below = np.where(signs > 0, self.upper, self.lower) - statistics
        members = self.families > 0
        spans = sum(np.where(members, side[:, None], -np.inf).max(0, initial=-np.inf) for side in (above, below))
        return max(np.max(spans, initial=0), np.maximum(above, below).max(initial=0, where=~members.any(1)))

    def support(self, multipliers: np.ndarray) -> float:
        """The largest `multipliers @ statistics` within the limits, if the multipliers sum to 0 in each family."""
        return float(multipliers @ np.where(multipliers > 0, self.upper, np.where(multipliers < 0, self.lower, 0)))


@dataclass
class Rows:
    """A block of statistics, `matrix @ scores`, with limits of shape (r,) or (r, columns) and a family or -1 each."""

    matrix: Tensor
    lower: np.ndarray
    upper: np.ndarray
    family: np.ndarray


def group_rows(batch: ScoredBatch, groups: Labels, eps: float) -> Rows:
    """The means of one attribute's groups, or of its groups within each class."""
    cells = groups if batch.classes is None else groups.within(batch.classes)
    if cells.size <= MOST_STATISTICS:
        counts = cells.index.bincount()
        used = counts.nonzero()[:, 0]
        counts = counts[used]
    else:
        used, counts = cells.index.unique(return_counts=True)
    _check_size(len(used))
    matrix = (cells.index == used[:, None]).double().div_(counts[:, None])
    if batch.values is not None:
        means = (matrix @ batch.values).cpu().numpy()
        return Rows(matrix, means - eps, means + eps, np.full(len(used), -1))
    half = np.full(len(used), eps / 2)
    return Rows(matrix, -half, half, used.cpu().numpy() // groups.size)


def affine_rows(affine: Affine, scores: Tensor) -> Rows:
    """Check a user's rows, and scale each like a mean so that one tolerance suits all."""
    if not isinstance(affine, Affine):
        raise LayerError(f"affine is a {type(affine).__name__}; expected Affine(matrix, lower, upper).")
    matrix = torch.atleast_2d(as_constant(affine.matrix, "matrix", scores.device).double())
    if matrix.ndim != 2 or matrix.shape[1] != len(scores):
        raise LayerError(f"matrix has shape {tuple(matrix.shape)}; expected (rows, {len(scores)}).")
    _check_size(len(matrix))
    sizes = matrix.abs().sum(1)
    scale = sizes.cpu().numpy()
    if not np.isfinite(scale).all():
        raise LayerError("matrix holds a value that is not finite.")
    lower, upper = _limit(affine.lower, -np.inf, len(matrix)), _limit(affine.upper, np.inf, len(matrix))
    impossible = (lower > upper) | (lower == np.inf) | (upper == -np.inf) | ((scale == 0) & ((lower > 0) | (upper < 0)))
    if impossible.any():
        row = impossible.argmax()
        raise InfeasibleError(f"Row {row} of the matrix cannot lie between {lower[row]:g} and {upper[row]:g}.")
    kept = scale > 0
    matrix = (matrix / sizes[:, None])[sizes > 0]
    return Rows(matrix, lower[kept] / scale[kept], upper[kept] / scale[kept], np.full(len(matrix), -1))


def stack(blocks: list[Rows], columns: int) -> tuple[Tensor, list[Limits]]:
    """Join blocks into one matrix, and the limits for each column of the scores."""
    size = sum(len(block.family) for block in blocks)
    _check_size(size)
    lower, upper, start = np.empty((columns, size)), np.empty((columns, size)), 0
    members = []
    for block in blocks:
        stop = start + len(block.family)
        lower[:, start:stop], upper[:, start:stop] = block.lower.T, block.upper.T
        members += [start + np.flatnonzero(block.family == family) for family in set(block.family.tolist()) - {-1}]
        start = stop
    families = np.zeros((size, len(members)))
    for family, rows in enumerate(members):
        families[rows, family] = 1
    matrix = blocks[0].matrix if len(blocks) == 1 else torch.cat([block.matrix for block in blocks])
    return matrix, [Limits(low, high, families) for low, high in zip(lower, upper, strict=True)]


def _limit(values: Any, default: float, rows: int) -> np.ndarray:
    name = "lower" if default < 0 else "upper"
    limit = as_constant(default if values is None else values, name, torch.device("cpu")).detach().double().numpy()
    if limit.shape not in ((), (1,), (rows,)) or np.isnan(limit).any():
        raise LayerError(
            f"{name} has shape {limit.shape} or holds NaN; expected one number, or one for each of {rows}."
        )
    return np.broadcast_to(limit, rows)


def _check_size(statistics: int) -> None:
    if statistics > MOST_STATISTICS:
        raise LayerError(
            f"The batch has {statistics:,} groups and affine rows; with a box, several attributes or affine rows "
            f"the limit is {MOST_STATISTICS:,}. Check that groups holds labels, not ids or measurements."
        )
