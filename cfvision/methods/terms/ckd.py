"""Counterfactual knowledge distillation."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.functional import ckd_loss
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class CounterfactualDistillation(Term):
    """(μ/2)(⟨f(x) − t⟩ + ⟨f(x′) − t⟩) with t = ½(f_T(x) + f_T(x′)): CKD (Jung et al., 2024).

    ⟨u⟩ is the mean of u² over the samples that have a twin, and over elements, as in the authors' implementation.
    Beyond the paper, a teacher of another width is matched through a learned linear map of the student's features,
    and its map of another size by average pooling.

    Paper: https://openreview.net/forum?id=hFDdSd6hSM

    Args:
        weight: μ.
        match: f: the logits, the pooled features, or the last map before pooling (the paper's "features").
    """

    needs_pairs = needs_teacher = True

    def __init__(
        self, weight: NonNegativeFloat = 10.0, match: Literal["logits", "features", "feature_map"] = "logits"
    ) -> None:
        super().__init__()
        self.weight, self.match, self.keep = weight, match, (match,)
        self.adapter: nn.Linear | None = None

    def setup(self, task: Task) -> None:
        if self.match != "logits" and task.widths[self.match] != task.teacher_widths[self.match]:
            self.adapter = nn.Linear(task.widths[self.match], task.teacher_widths[self.match])

    def prepare(self, problem: Problem) -> None:
        if self.match != "logits" and problem.model.backbone.frozen:
            raise UserError(f"Matching the {self.match} does nothing with backbone.frozen. Match the logits.")

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.teacher is not None
        student, teacher = self._pairs(outputs, batch), self._pairs(outputs.teacher, batch)
        if self.adapter is not None:
            student = self.adapter(student.movedim(2, -1)).movedim(-1, 2)
        if student.shape[3:] != teacher.shape[3:]:
            size = student.shape[3], student.shape[4]
            teacher = torch.stack([functional.adaptive_avg_pool2d(side, size) for side in teacher])
        return self.weight * ckd_loss(student[0], student[1], teacher[0], teacher[1])

    def _pairs(self, outputs: Outputs, batch: Batch) -> Tensor:
        """f(x) and f(x′), stacked as (2, m, ...)."""
        return torch.stack([getattr(outputs, self.match)[batch.paired], getattr(outputs.cf, self.match)])
