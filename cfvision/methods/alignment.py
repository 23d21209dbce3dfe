"""The two parts of `align`, which aims at a low CD and a low DEO together."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.batch import Batch
from cfvision.methods.cells import cell_counts
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task

SCALE_RATE = 3  # The groups' scales learn this much faster than the weights.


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


class AlignedPairing(Term):
    """λ_e·⟨u − u′⟩ / Var(u, u′), where u = s_a·(z − mean z) are a sample's centred logits, and u′ its twin's.

    This term is cfvision's own. CP can be met by shrinking the logits, and asks for equal logits where CD needs only
    equal decisions. Here the batch's variance divides out the first, and a learned scale s_a > 0 for each group allows
    for the second. So a pair's decisions come to agree, though its probabilities need not. The scales play no part in
    a prediction. Only the ratio of a pair's two scales counts: were their size free, the groups whose pairs agree least
    could be scaled out of the term.

    The weight rises as λ_e = λ·(e / (E − 1))² over the epochs e = 0 … E − 1: at full strength from the start, the term
    keeps the model from learning.

    Args:
        weight: λ.
        ramp: E. The weight stays at λ from then on.
    """

    needs_pairs = True

    def __init__(self, weight: NonNegativeFloat = 12.0, ramp: PositiveInt = 1) -> None:
        super().__init__()
        self.weight, self.ramp, self.share = weight, ramp, 1.0

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.groups = task.groups
        self.log_scales = nn.Parameter(torch.zeros(task.groups + 1))  # The last is for twins of unknown group.

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        self.share = (epoch / (self.ramp - 1)) ** 2 if epoch < self.ramp - 1 else 1.0

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.cf is not None
        if not len(batch.paired):
            return outputs.logits.new_zeros(())
        logits = torch.stack([outputs.logits[batch.paired], outputs.cf.logits])
        log_scales = self.log_scales[torch.stack([batch.group[batch.paired], batch.cf_group])]
        if self.groups > 2:  # With two, every pair has both scales, and their product cancels against the variance.
            log_scales = log_scales - log_scales.mean(dim=0)
        scaled = (SCALE_RATE * log_scales).exp()[..., None] * (logits - logits.mean(dim=2, keepdim=True))
        variance = scaled.var(dim=(0, 1)).mean()
        return self.share * self.weight * (scaled[0] - scaled[1]).square().mean() / (variance + 1e-8)


def _log_shares(counts: Tensor) -> Tensor:
    return (counts + 0.5).log().log_softmax(dim=1)
