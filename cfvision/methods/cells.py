"""Group × target cells. An empty cell is masked, and never NaN. A sample of unknown group, -1, is in none."""

import torch
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.models.task import Outputs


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


def with_known_group(outputs: Outputs, batch: Batch) -> tuple[Outputs, Batch]:
    """The outputs and labels of the samples whose group is known, without their twins."""
    known, no_twins = batch.group >= 0, batch.paired[:0]
    extras = {name: values[known] for name, values in batch.extras.items()}
    labels = Batch(
        batch.index[known],
        batch.target[known],
        batch.group[known],
        no_twins,
        no_twins,
        extras,
        person=None if batch.person is None else batch.person[known],
    )
    return outputs.map(lambda values: values[known]), labels


def to_fit_on(rule: object, outputs: Outputs, batch: Batch) -> tuple[Outputs, Batch]:
    """`with_known_group` for a validation split, which must have such a sample."""
    if not (batch.group >= 0).any():
        raise UserError(
            f"{type(rule).__name__} is fitted on validation samples whose group is known, and there are none. "
            "Give some of them a group, or choose a method that needs none."
        )
    return with_known_group(outputs, batch)


def of_group(values: Tensor, group: Tensor, unknown: float) -> Tensor:
    """Each sample's entry of (groups,) values, or `unknown` where it has no group."""
    return values[group.clamp(min=0)].masked_fill(group < 0, unknown)
