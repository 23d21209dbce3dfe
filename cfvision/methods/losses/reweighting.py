"""Reweighting of group × target cells."""

import torch
from torch import Tensor

from cfvision.data.batch import Batch
from cfvision.methods.cells import cell_counts
from cfvision.methods.losses import sample_losses
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class Reweighted(Term):
    """The batch mean of w·CE with w = n_a·n_y / (N·n_ay), which makes group and target independent.

    Kamiran and Calders (2012); "RW" in Jung et al. (2024). Departures from the latter's implementation:

    - The weights are divided by N, so that they average 1 and a stacked term keeps its strength.
    - The counts are those of the epoch as the sampler draws it, so that `balanced` is not corrected twice.
    - Under `aug` a twin has its original's weight, where the authors leave twins unweighted.
    """

    reads_groups = False  # A twin stays in its original's cell.
    weights: Tensor

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.register_buffer("weights", _independence_weights(torch.tensor(task.counts)))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        self.weights.copy_(_independence_weights(cell_counts(problem.epoch_labels(), *self.weights.shape)))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        return (self.weights[batch.group, batch.target] * sample_losses(outputs.logits, batch.target)).mean()


def _independence_weights(counts: Tensor) -> Tensor:
    expected = counts.sum(dim=1, keepdim=True) / counts.sum() * counts.sum(dim=0, keepdim=True)
    return torch.where(counts > 0, expected / counts, 1)
