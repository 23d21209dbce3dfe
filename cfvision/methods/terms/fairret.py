"""A penalty on group statistics."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.cells import masked_means
from cfvision.methods.parts import Term
from cfvision.methods.statistics import Name, Statistic
from cfvision.models.task import Outputs, Task

SMALLEST_MEAN = 1e-6


class GroupRegulariser(Term):
    """w·Σ_s |S_s / S − 1| for each mean of a statistic, S being the whole batch's: fairret's norm (Buyl et al., 2024).

    Empty cells are left out. The first benchmark of Kliachkin et al. (2025) used fairret's KL projection, which needs a
    convex solver for each batch; their later one uses this norm, on `accuracy`.

    Paper: https://arxiv.org/abs/2310.17256

    Args:
        statistic: What should be equal: see `Statistic`.
        weight: w.
        sharpness: The factor on the logits in soft rates.
    """

    def __init__(
        self, statistic: Name = "odds", weight: NonNegativeFloat = 0.1, sharpness: PositiveFloat = 1.0
    ) -> None:
        super().__init__()
        self.name, self.weight, self.sharpness = statistic, weight, sharpness

    def setup(self, task: Task) -> None:
        if not task.classes and self.name != "loss":  # A mean prediction has no natural zero to take a ratio from.
            raise UserError(
                f"A penalty on {self.name} needs classes, and the target {task.schema.target} is a number. "
                "Use --terms.fairret.statistic loss."
            )
        self.statistic = Statistic.of(self.name, task, self)
        self.needs_positive = self.name not in ("loss", "accuracy")  # The two classes' rates have other ratios.

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        means, totals = self.statistic(outputs, batch, self.sharpness)
        overall = masked_means(means, totals)[0]
        distances = (means - overall).abs() / overall.clamp(min=SMALLEST_MEAN)
        return self.weight * torch.where(totals > 0, distances, 0).sum()
