"""Logit adjustment by group."""

import torch
from torch import Tensor
from torch.nn import functional

from cfvision.data.batch import Batch
from cfvision.methods.cells import cell_counts
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class GroupPrior(Term):
    """CE(z + log P(y | a)): logit adjustment (Menon et al., 2021) by group, as in Liu et al. (2023).

    In training, the offset already tells all that the group says about the target. So the logits z gain nothing from
    the group, or from an attribute G that is tied to the target only through it. Predictions use z alone, need no
    group, and treat the classes as equally likely. Each cell's count is raised by a half, so an empty one is finite.
    """

    reads_groups = False  # A twin keeps its original's G, and so takes its original's offset.
    offsets: Tensor

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.register_buffer("offsets", _log_shares(torch.tensor(task.counts)))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        # The shares are those that the sampler draws, so that `balanced` is not corrected twice.
        self.offsets.copy_(_log_shares(cell_counts(problem.epoch_labels(), *self.offsets.shape)))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        return functional.cross_entropy(outputs.logits + self.offsets[batch.group], batch.target)


def _log_shares(counts: Tensor) -> Tensor:
    return (counts + 0.5).log().log_softmax(dim=1)
