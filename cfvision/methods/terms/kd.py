"""Knowledge distillation."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.functional import kd_loss
from cfvision.methods.parts import Term
from cfvision.models.task import Outputs, Task


class HintonDistillation(Term):
    """w·τ²·KL(softmax(z_T/τ) ‖ softmax(z/τ)), averaged over the batch (Hinton, Vinyals and Dean, 2015).

    Where another part brings twins into the batch, they are distilled too, as in KD+CP of Jung et al. (2024).

    Paper: https://arxiv.org/abs/1503.02531

    Args:
        weight: w.
        temperature: τ.
    """

    needs_teacher = True

    def __init__(self, weight: NonNegativeFloat = 1.0, temperature: PositiveFloat = 3.0) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def setup(self, task: Task) -> None:
        task.require_classes(self)

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.teacher is not None
        return self.weight * kd_loss(_all_logits(outputs), _all_logits(outputs.teacher), self.temperature)


def _all_logits(outputs: Outputs) -> Tensor:
    return outputs.logits if outputs.cf is None else torch.cat([outputs.logits, outputs.cf.logits])
