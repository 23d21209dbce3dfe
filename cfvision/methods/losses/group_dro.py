"""Group distributionally robust optimisation."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import cell_members, masked_means
from cfvision.methods.losses import sample_losses
from cfvision.methods.losses.unknown_groups import CellSizes
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class GroupDRO(Term):
    """Σ q_c·ℓ_c over group × target cells, after q_c ← q_c·exp(η·ℓ_c) and renormalisation (Sagawa et al., 2020).

    A cell that the batch lacks keeps its weight, where the authors count its loss as 0. Under `aug` a twin stays in its
    original's cell. For regression the cells are the groups. The validation loss is that of the worst cell.

    Samples of unknown group move no q. Those of each class take over the part of its cells' q that `unknown_groups`
    allows them.

    Paper: https://arxiv.org/abs/1911.08731

    Args:
        rate: η.
    """

    reads_groups = False
    log_weights: Tensor

    def __init__(self, rate: NonNegativeFloat = 0.01) -> None:
        super().__init__()
        self.rate = rate

    def setup(self, task: Task) -> None:
        self.shape = task.groups, task.classes
        self.sizes, self.has_unknown = CellSizes(task, self), bool(task.ungrouped)
        filled = (self.sizes.total > 0).float()
        self.register_buffer("log_weights", (filled / filled.sum()).log())

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        problem.record("cell_weight", self.log_weights.exp())

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        each = sample_losses(outputs.logits, batch.target)[:, None, None]
        losses, present = masked_means(each, cell_members(batch, *self.shape))
        if not self.training:
            return torch.where(present.any(), losses.max(), each.mean())
        old = self.log_weights.where(present, -torch.inf).flatten()
        new = (old + self.rate * losses.detach().flatten()).log_softmax(dim=0) + old.logsumexp(dim=0)
        self.log_weights.copy_(new.view_as(present).where(present, self.log_weights))
        weights = self.log_weights.exp()
        if not self.has_unknown:
            return (weights * losses).sum()
        total = self.sizes.total
        handed = self.sizes.least(weights / total.where(total > 0, 1)) * self.sizes.imputed
        unknown = replace(batch, group=torch.where(batch.group < 0, 0, -1))
        unknown_losses = masked_means(each, cell_members(unknown, 1, self.shape[1]))[0]
        return ((weights - handed) * losses + handed * unknown_losses).sum()
