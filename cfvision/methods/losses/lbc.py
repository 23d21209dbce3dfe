"""Label bias correction."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import cell_members, masked_means
from cfvision.methods.losses import sample_losses
from cfvision.methods.losses.unknown_groups import CellSizes
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class LabelBiasCorrection(Term):
    """The batch mean of sigmoid(Λ_ay)·CE. Each round, Λ_ay falls by η(recall_ay − recall_y) on the training split.

    Jiang and Nachum (2020); "LBC" in Jung et al. (2024). Departures from the latter's implementation: recalls are those
    of the originals, on which DEO is measured, and under `aug` a twin has its original's weight. The validation loss
    is unweighted, so that it compares across rounds. Recalls are those of the samples of known group, and
    `unknown_groups` says how the weights are shared out.

    Paper: https://arxiv.org/abs/1901.04966

    Args:
        rate: η.
        every: The epochs in a round. Jung et al. run 14 rounds of 5.
    """

    reads_groups = False  # A twin stays in its original's cell.
    multipliers: Tensor

    def __init__(self, rate: NonNegativeFloat = 2.0, every: PositiveInt = 1) -> None:
        super().__init__()
        self.rate, self.every = rate, every

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.sizes = CellSizes(task, self)
        self.register_buffer("multipliers", torch.zeros(task.groups, task.classes))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        if epoch and epoch % self.every == 0:
            outputs, batch = problem.predict("train")
            correct = (outputs.prediction == batch.target)[:, None, None]
            members = cell_members(batch, *self.multipliers.shape)
            recalls, present = masked_means(correct, members)
            overall = masked_means(correct, members.sum(dim=1, keepdim=True))[0]
            self.multipliers -= self.rate * (present * (recalls - overall)).to(self.multipliers.device)
        if self.sizes.imputed.any():
            self.sizes.recount(problem.epoch_labels())
        problem.record("cell_weight", self.multipliers.sigmoid())

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        weights = self.sizes.sample_weights(self.multipliers.sigmoid(), batch) if self.training else 1
        return (weights * sample_losses(outputs.logits, batch.target)).mean()
