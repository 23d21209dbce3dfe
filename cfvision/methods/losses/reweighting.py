"""Main losses that weight the samples: by cell, by class, or by a first model's mistakes."""

import torch
from pydantic import PositiveFloat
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


class ClassWeighted(Term):
    """The batch mean of w·CE with w = N / (classes · n_y), from the training split's counts. The weights average 1."""

    reads_groups = False
    weights: Tensor

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        counts = torch.tensor(task.counts).sum(dim=0) + torch.tensor(task.ungrouped or [0])
        self.register_buffer("weights", counts.sum() / (counts.count_nonzero() * counts.clamp(min=1)))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        return (self.weights[batch.target] * sample_losses(outputs.logits, batch.target)).mean()


class JustTrainTwice(Term):
    """Σ w·CE / Σ w, where w is λ for the samples that a briefly trained model gets wrong, and otherwise 1.

    JTT (Liu et al., 2021). The first model is the teacher, and no group is read. Departures from the authors' code:
    mistakes are weighted where they repeat them, so that an epoch keeps its length, and the teacher judges each sample
    as the student sees it, cropped and flipped.

    Paper: https://arxiv.org/abs/2107.09044

    Args:
        weight: λ. Choose it, and the teacher's epochs, on validation data.
    """

    needs_teacher = True
    reads_groups = False

    def __init__(self, weight: PositiveFloat = 3.0) -> None:
        super().__init__()
        self.weight = weight

    def setup(self, task: Task) -> None:
        task.require_classes(self)

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.teacher is not None
        weights = torch.where(outputs.teacher.prediction == batch.target, 1.0, self.weight)
        return (weights * sample_losses(outputs.logits, batch.target)).sum() / weights.sum()


def independence_weights(counts: Tensor) -> Tensor:
    """(groups, classes) the weight of a sample in each cell."""
    expected = counts.sum(dim=1, keepdim=True) / counts.sum() * counts.sum(dim=0, keepdim=True)
    return torch.where(counts > 0, expected / counts, 1)
