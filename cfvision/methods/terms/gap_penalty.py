"""The penalty baselines of the fairness layer."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.methods.parts import Term
from cfvision.models.criterion import Criterion, Kind
from cfvision.models.task import Outputs, Task


class GapPenalty(Term):
    """w Σ |gap|^p over a batch: "Penalty" and "Strict Penalty" in Troxell, Roemer and Montúfar (2026).

    The gaps are those that the layer bounds: m_G − m_H for each pair of groups in the batch (within each class, for
    equalized odds), or each group's mean residual. The paper squares them for images, and not for tables. With more
    than two classes, which the paper lacks, the sum runs over the logits too.

    A batch's squared gap has the expectation gap² + var_G/n_G + var_H/n_H, so a large w also flattens the scores.

    Paper: https://arxiv.org/abs/2605.17118

    Args:
        weight: w.
        power: p.
        constraint: `parity`, `residual` or `equalized_odds`; see `Criterion`.
        separate: Compare within each group column, and not their intersections.
    """

    def __init__(
        self,
        weight: NonNegativeFloat = 1.0,
        power: Literal[1, 2] = 2,
        constraint: Kind = "parity",
        separate: bool = False,
    ) -> None:
        super().__init__()
        self.weight, self.power, self.constraint, self.separate = weight, power, constraint, separate

    def setup(self, task: Task) -> None:
        task.require_groups(self)
        self.criterion = Criterion(self, task, self.constraint, 0, None, self.separate)
        self.sizes = (self.criterion.attributes.amax(0) + 1).tolist()
        self.strata = task.classes if self.constraint == "equalized_odds" else 1

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        scores = self.criterion.scores(outputs.logits)
        if self.constraint == "residual":
            scores = scores - batch.target[:, None]
        stratum = batch.target if self.strata > 1 else 0
        totals = []
        for labels, size in zip(self.criterion.labels(batch.group).T, self.sizes, strict=True):
            cells = functional.one_hot(stratum * size + labels.clamp(min=0), self.strata * size)
            members = (cells * (labels >= 0)[:, None]).T.to(scores)
            counts = members.sum(1).view(self.strata, size, 1)
            gaps = (members @ scores).view(self.strata, size, -1) / counts.clamp(min=1)
            if self.constraint != "residual":
                first, second = torch.triu_indices(size, size, 1, device=scores.device)
                gaps = (gaps[:, first] - gaps[:, second]) * (counts[:, first] * counts[:, second] > 0)
            totals.append(gaps.abs().pow(self.power).sum())
        return self.weight * torch.stack(totals).sum()
