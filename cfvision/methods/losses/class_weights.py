"""A main loss in which every class counts alike."""

import torch
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.methods.losses import sample_losses
from cfvision.methods.parts import Term
from cfvision.models.task import Outputs, Task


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
