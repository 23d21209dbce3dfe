"""Scale-free pairing, the term of `align` and `realign`."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from cfvision.data.batches.batch import Batch
from cfvision.functional import align_loss
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task

SCALE_RATE = 3  # The groups' scales learn this much faster than the weights.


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
    version = 2

    def __init__(self, weight: NonNegativeFloat = 12.0, ramp: PositiveInt = 1) -> None:
        super().__init__()
        self.weight, self.ramp, self.share = weight, ramp, 1.0

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        # With two groups, all known, every pair has both scales, and their product cancels against the variance.
        self.centred = task.groups > 2 or bool(task.ungrouped)
        self.log_scales = nn.Parameter(torch.zeros(task.groups + 1))  # The last is for an unknown group.

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        self.share = (epoch / (self.ramp - 1)) ** 2 if epoch < self.ramp - 1 else 1.0

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.cf is not None
        logits = torch.stack([outputs.logits[batch.paired], outputs.cf.logits])
        log_scales = self.log_scales[torch.stack([batch.group[batch.paired], batch.cf_group])]
        if self.centred:
            log_scales = log_scales - log_scales.mean(dim=0)
        scaled = (SCALE_RATE * log_scales).exp()[..., None] * logits
        return self.share * self.weight * align_loss(scaled[0], scaled[1])
