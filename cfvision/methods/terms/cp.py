"""Counterfactual pairing."""

from pydantic import NonNegativeFloat
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.functional import cp_loss
from cfvision.methods.parts import Term
from cfvision.models.task import Outputs


class CounterfactualPairing(Term):
    """λ⟨z(x) − z(x′)⟩ on the logits of the samples that have a twin: CP in Jung et al. (2024).

    The mean runs over elements too, as in the authors' implementation, whose weights therefore carry over.
    The paper's Eq. 4 sums over elements.

    Paper: https://openreview.net/forum?id=hFDdSd6hSM

    Args:
        weight: λ.
    """

    needs_pairs = True

    def __init__(self, weight: NonNegativeFloat = 10.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.cf is not None
        return self.weight * cp_loss(outputs.logits[batch.paired], outputs.cf.logits)
