"""Fair feature distillation."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.cells import cell_members, known_share
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class FairFeatureDistillation(Term):
    """(λ/2) Σ_y Σ_a MMD²(the teacher's h of class y, the student's h of cell (a, y)): MFD (Jung et al., 2021).

    The estimator is the biased one, on flattened h, and empty cells are skipped. The kernel is exp(−‖u − v‖²/(2σs)),
    where s, the batch's mean squared distance from teacher to student, takes no gradient. It reads the originals only,
    also under `aug`, and of those only the samples of known group. A teacher's map of another size is pooled to the
    student's.

    Paper: https://arxiv.org/abs/2106.04411

    Args:
        weight: λ.
        bandwidth: σ.
        match: h: the last map before pooling, as in Jung et al. (2024), or the pooled features.
    """

    needs_teacher = True

    def __init__(
        self,
        weight: NonNegativeFloat = 3.0,
        bandwidth: PositiveFloat = 1.0,
        match: Literal["features", "feature_map"] = "feature_map",
    ) -> None:
        super().__init__()
        self.weight, self.bandwidth, self.match, self.keep = weight, bandwidth, match, (match,)

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        task.require_groups(self)
        self.shape = task.groups, task.classes
        if (ours := task.widths[self.match]) != (theirs := task.teacher_widths[self.match]):
            raise UserError(f"MFD compares features, and the teacher has {theirs} where the student has {ours}.")

    def prepare(self, problem: Problem) -> None:
        if problem.model.backbone.frozen:
            raise UserError("MFD trains the backbone's features, so it does nothing with backbone.frozen.")

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        student, teacher = getattr(outputs, self.match), getattr(outputs.teacher, self.match)
        if student.shape != teacher.shape:
            teacher = functional.adaptive_avg_pool2d(teacher, student.shape[2:])
        both = torch.cat([student.flatten(1), teacher.flatten(1)])
        products = both @ both.T
        distances = (products.diagonal()[:, None] + products.diagonal() - 2 * products).clamp(min=0)
        known, across = batch.group >= 0, distances.detach().clone()[: len(batch), len(batch) :]
        scale = (across.mul_(known[:, None] & known).mean() / known_share(known) ** 2).clamp(min=1e-12)
        kernel = (-distances / (2 * self.bandwidth * scale)).exp()

        # MMD² is wᵀKw, where w averages the student over the cell and subtracts the teacher's mean over the class.
        cells = cell_members(batch, *self.shape)
        classes = cells.sum(dim=1, keepdim=True).expand_as(cells)
        sides = [members / members.sum(dim=0).clamp(min=1) for members in (cells, classes)]
        contrasts = (torch.cat([sides[0], -sides[1]]) * cells.any(dim=0)).flatten(1)
        return self.weight / 2 * (contrasts * (kernel @ contrasts)).sum()
