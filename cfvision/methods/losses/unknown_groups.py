"""Weights for group × target cells when only some samples' groups are known.

The samples of unknown group are taken to fall into the groups as the known ones of their class do. Each gets the least
weight of its class, which it is due whatever its group. The known samples then carry what that leaves their cell
short. So each cell expects the weight that it would have with every group known, and no weight is negative.
"""

import torch
from torch import Tensor, nn

from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import cell_counts
from cfvision.models.task import Task


class CellSizes(nn.Module):
    """The samples in each cell: at first of the training split, and after `recount` of an epoch.

    Attributes:
        known: (groups, classes) the samples of known group.
        imputed: (groups, classes) the others, shared out among the groups.
        shares: (groups, classes) P(group | class) in the training split. A class with no known group has P(group).
    """

    known: Tensor
    imputed: Tensor
    shares: Tensor

    def __init__(self, task: Task, part: object) -> None:
        super().__init__()
        task.require_groups(part)
        known = torch.tensor(task.counts).float()
        seen = known.where(known.any(dim=0), known.sum(dim=1, keepdim=True))
        self.register_buffer("known", known, persistent=False)
        self.register_buffer("shares", seen / seen.sum(dim=0), persistent=False)
        self.register_buffer("imputed", self.shares * torch.tensor(task.ungrouped or [0]), persistent=False)

    @property
    def total(self) -> Tensor:
        """(groups, classes) the estimated size of each cell."""
        return self.known + self.imputed

    def recount(self, labels: Batch) -> None:
        """Count the samples that a sampler drew."""
        groups, classes = self.known.shape
        self.known.copy_(cell_counts(labels, groups, classes))
        self.imputed.copy_(labels.target[labels.group < 0].bincount(minlength=classes)).mul_(self.shares)

    def least(self, weights: Tensor) -> Tensor:
        """(classes,) the least weight among each class's cells that hold samples."""
        return weights.where(self.total > 0, weights.max()).amin(dim=0)

    def sample_weights(self, weights: Tensor, batch: Batch) -> Tensor:
        """(n,) each sample's weight, given the weight of a sample in each cell if all groups were known."""
        least = self.least(weights)
        raised = weights + (weights - least) * self.imputed / self.known.clamp(min=1)
        return torch.where(batch.group >= 0, raised[batch.group.clamp(min=0), batch.target], least[batch.target])


def validation_mean(by_group: Tensor, plain: Tensor, batch: Batch) -> Tensor:
    """The mean of the losses that read groups, over the samples that have one; with none, that of the plain losses."""
    known = batch.group >= 0
    return by_group[known].mean() if known.any() else plain.mean()
