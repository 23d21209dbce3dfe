"""The covariance between groups and mistakes."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import cell_members, known_share
from cfvision.methods.parts import Term
from cfvision.models.task import Outputs, Task


class Covariance(Term):
    """λ Σ_c Σ_a |mean_i (1[a_i = a] − p_a)·1[y_i = c]·min(0, m_i)|, for two classes.

    m = (2y − 1)(z₁ − z₀) is the signed margin, and p_a the group's share of the batch. It is the constraint of Zafar et
    al. (2017) as a penalty: "COV" in Jung et al. (2024). It reads the originals only, also under `aug`, and of
    those only the samples of known group.

    Paper: https://arxiv.org/abs/1610.08452

    Args:
        weight: λ.
    """

    def __init__(self, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def setup(self, task: Task) -> None:
        task.require_classes(self, binary=True)
        task.require_groups(self)
        self.groups = task.groups

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        margin = (2 * batch.target - 1) * (outputs.logits[:, 1] - outputs.logits[:, 0])
        mistakes = functional.one_hot(batch.target, 2) * margin.clamp(max=0)[:, None]
        known = batch.group >= 0
        members, share = cell_members(batch, self.groups, 0)[:, :, 0].to(margin.dtype), known_share(known)
        centred = (members - members.mean(dim=0) / share) * known[:, None]
        return self.weight * (centred.T @ mistakes).abs().sum() / len(batch) / share
