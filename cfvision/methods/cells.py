"""Means over group × target cells. An empty cell is masked, and never NaN."""

import torch
from torch import Tensor

from cfvision.data.batches.batch import Batch


def cell_members(batch: Batch, groups: int, classes: int) -> Tensor:
    """(n, groups, classes) indicators of each sample's cell. Regression, with 0 classes, has one cell a group.

    A sample of unknown group is in no cell.
    """
    columns = max(1, classes)
    cell = batch.group * columns + (batch.target if classes else 0)
    return (cell[:, None] == torch.arange(groups * columns, device=cell.device)).view(-1, groups, columns).float()


def cell_counts(batch: Batch, groups: int, classes: int) -> Tensor:
    """(groups, classes) numbers of samples of known group."""
    cell = (batch.group * classes + batch.target)[batch.group >= 0]
    return torch.bincount(cell, minlength=groups * classes).view(groups, classes).float()


def known_share(known: Tensor) -> Tensor:
    """The share of a mask that is set, or 1 if none is. A batch mean that skips the others is divided by it."""
    share = known.float().mean()
    return torch.where(share > 0, share, 1)


def masked_means(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted means over the first dimension, 0 where there is no weight, and where there is some."""
    totals = weights.sum(dim=0)
    present = totals > 0
    return (values * weights).sum(dim=0) / torch.where(present, totals, 1), present
