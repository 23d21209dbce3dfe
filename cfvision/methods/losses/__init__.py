"""The main loss."""

from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.methods.parts import Term
from cfvision.models.task import Outputs


def sample_losses(logits: Tensor, target: Tensor) -> Tensor:
    """Each sample's cross-entropy or, for a regression target, its squared error."""
    if target.is_floating_point():
        return (logits[:, 0] - target).square()
    return functional.cross_entropy(logits, target, reduction="none")


class MeanLoss(Term):
    """The batch mean of the cross-entropy, or of the squared error."""

    reads_groups = False

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        return sample_losses(outputs.logits, batch.target).mean()
