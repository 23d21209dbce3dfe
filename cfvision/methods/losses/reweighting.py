"""Reweighting of group × target cells."""

import torch
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.methods.losses import sample_losses
from cfvision.methods.losses.unknown_groups import CellSizes, validation_mean
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class Reweighted(Term):
    """The batch mean of w·CE with w = n_a·n_y / (N·n_ay), which makes group and target independent.

    Kamiran and Calders (2012); "RW" in Jung et al. (2024). Departures from the latter's implementation:

    - The weights are divided by N, so that they average 1 and a stacked term keeps its strength.
    - The counts are those of the epoch as the sampler draws it, so that `balanced` is not corrected twice.
    - Under `aug` a twin has its original's weight, where the authors leave twins unweighted.

    `unknown_groups` says how the weights are shared out where some groups are unknown.

    Paper: https://doi.org/10.1007/s10115-011-0463-8
    """

    reads_groups = False  # A twin stays in its original's cell.
    weights: Tensor

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.sizes = CellSizes(task, self)
        self.register_buffer("weights", independence_weights(self.sizes.total))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        self.sizes.recount(problem.epoch_labels())
        self.weights.copy_(independence_weights(self.sizes.total))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        losses = sample_losses(outputs.logits, batch.target)
        if not self.training:
            return validation_mean(self.weights[batch.group.clamp(min=0), batch.target] * losses, losses, batch)
        return (self.sizes.sample_weights(self.weights, batch) * losses).mean()


def independence_weights(counts: Tensor) -> Tensor:
    """(groups, classes) the weight of a sample in each cell."""
    expected = counts.sum(dim=1, keepdim=True) / counts.sum() * counts.sum(dim=0, keepdim=True)
    return torch.where(counts > 0, expected / counts, 1)
