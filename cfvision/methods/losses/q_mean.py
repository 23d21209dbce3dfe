"""A loss for imbalanced classes."""

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import masked_means
from cfvision.methods.parts import Term
from cfvision.methods.statistics import class_shares
from cfvision.models.task import Outputs, Task


class QMean(Term):
    """√(mean_c (1 − recall_c)²) over the classes in the batch, with soft recalls (Padala and Gujar, 2020).

    It reports `q_mean`, the same figure for the decisions.

    Paper: https://arxiv.org/abs/1811.00247

    Args:
        sharpness: The factor on the logits in the soft recalls.
    """

    reads_groups = False

    def __init__(self, sharpness: PositiveFloat = 1.0) -> None:
        super().__init__()
        self.sharpness = sharpness

    def setup(self, task: Task) -> None:
        task.require_classes(self)

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        return _q_mean(class_shares(outputs, self.sharpness), batch.target)

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        return {"q_mean": float(_q_mean(class_shares(outputs, None), batch.target))}


def _q_mean(shares: Tensor, target: Tensor) -> Tensor:
    errors, present = masked_means(1 - shares, functional.one_hot(target, shares.shape[1]))
    return errors.norm() / present.sum().sqrt()
