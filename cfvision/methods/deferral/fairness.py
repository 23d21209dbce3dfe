"""The equalized-odds regulariser of a model and a decision-maker together."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cfvision.config.settings import Share
from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import cell_members, masked_means
from cfvision.methods.deferral.heads import gate_of, within_budget
from cfvision.methods.deferral.losses import decision_maker
from cfvision.methods.parts import Term
from cfvision.models.task import Outputs, Task


def recall_gaps(recalls: Tensor, present: Tensor) -> Tensor:
    """The range over groups of (..., groups, classes) recalls, for each class. Absent cells are masked."""
    highest, lowest = recalls.where(present, 0).amax(dim=-2), recalls.where(present, 1).amin(dim=-2)
    return (highest - lowest).clamp(min=0)


def concrete(logits: Tensor, temperature: float) -> Tensor:
    """A relaxed Bernoulli sample: σ((logit + log U − log(1 − U)) / temperature), with U uniform."""
    return ((logits + torch.rand_like(logits).logit(eps=1e-7)) / temperature).sigmoid()


class SystemOdds(Term):
    """α·R(p̃), with R = ½(|ΔFPR| + |ΔFNR|) on probabilities (Madras, Pitassi and Zemel, 2018).

    p̃ = (1 − s) p_M + s p_D is the system's output, and s a Concrete sample of the gate. The paper calls R "disparate
    impact". Beyond the paper, R is the mean over any classes of the range over any groups of the soft recall; an empty
    cell is masked; a sample without a decision counts with s = 0; and one whose group is unknown is in no cell.

    Paper: https://arxiv.org/abs/1711.06664

    Args:
        weight: α.
        temperature: That of the Concrete relaxation.
        system: False gives R(p_M), for rejection learning.
        budget: The largest share to defer.
    """

    def __init__(
        self,
        weight: NonNegativeFloat = 0.2,
        temperature: PositiveFloat = 0.5,
        system: bool = True,
        budget: Share | None = None,
    ) -> None:
        super().__init__()
        self.weight, self.temperature, self.system, self.budget = weight, temperature, system, budget

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.cells = task.groups, task.classes

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        right = outputs.logits.softmax(dim=1).gather(1, batch.target[:, None])[:, 0]
        if self.system:
            theirs, known = decision_maker(batch)
            gate = within_budget(gate_of(outputs), self.budget)[0]
            right = right.lerp(theirs, concrete(gate, self.temperature) * known)
        return self.weight * recall_gaps(*masked_means(right[:, None, None], cell_members(batch, *self.cells))).mean()
