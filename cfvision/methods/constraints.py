"""Bounds on group gaps and on counterfactual disparity.

A solver bounds a differentiable `surrogate`. Each constraint reports it beside the same figure for the hard
`decisions`. An inequality that involves an empty cell has the value 0 and no gradient, so it moves no multiplier.
"""

from abc import abstractmethod
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cfvision.config.settings import Share
from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.cells import masked_means
from cfvision.methods.parts import Constraint, Factors
from cfvision.methods.statistics import FOR_REGRESSION, Name, Statistic, class_shares, sampling_weights
from cfvision.models.task import Outputs, Task

SHARPNESS = 3.0
MAX_INEQUALITIES = 5000


class Bounded(Constraint):
    """A bound on one figure, whose surrogate replaces each decision by softmax(sharpness × logits)."""

    def __init__(self, bound: float, sharpness: float) -> None:
        super().__init__()
        self.bound, self.sharpness = bound, sharpness

    @abstractmethod
    def achieved(self, outputs: Outputs, batch: Batch, sharpness: float | None) -> float | None:
        """The figure for the surrogate or, without a sharpness, for the decisions. None where it is undefined."""

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        figures = {"bound": self.bound, "surrogate": self.achieved(outputs, batch, self.sharpness)}
        if not batch.target.is_floating_point():
            figures["decisions"] = self.achieved(outputs, batch, None)
        return figures


class Gap(Bounded):
    """|S_a − S_b| ≤ bound for all pairs of groups and each mean S of a statistic, as two signed inequalities.

    A batch's estimate of an absolute gap is biased upward, and that of a signed gap is not. `odds` compares true rates,
    where FNNC's authors divide errors by the whole group's size, and `parity` compares rates where they compare counts.

    Args:
        statistic: What must be equal: see `Statistic`.
        bound: The largest gap. For `parity` and `odds`, the decisions' gaps are the audit's `dp` and `deo`.
        sharpness: The factor on the logits in the surrogate. Larger is closer to the decisions, and noisier.
        against: `mean` bounds each group's distance from the groups' mean instead, as Kliachkin et al. (2025) do for
            many groups. That allows twice the gap.
    """

    pairs: Tensor

    def __init__(
        self,
        statistic: Name,
        bound: NonNegativeFloat,
        sharpness: PositiveFloat = SHARPNESS,
        against: Literal["pairs", "mean"] = "pairs",
    ) -> None:
        super().__init__(bound, sharpness)
        self.name, self.against, self.by_class = statistic, against, statistic in ("opportunity", "odds")
        self.known: tuple[Tensor, ...] | None = None  # The last batch's filled cells, and what follows from them.

    def setup(self, task: Task) -> None:
        if not task.classes and self.name not in FOR_REGRESSION:
            raise UserError(
                f"A bound on {self.name} needs classes, and the target {task.schema.target} is a number. "
                "Use --bound.parity or --bound.loss_gap."
            )
        self.statistic = Statistic.of(self.name, task, self)
        self.needs_positive = self.name == "opportunity"
        if self.size > MAX_INEQUALITIES:
            raise UserError(
                f"A bound on {self.name} for {task.groups:,} groups makes {self.size:,} inequalities; the limit is "
                f"{MAX_INEQUALITIES:,}. Use fewer groups or classes, or set the constraint's `against` to mean."
            )
        if task.classes and self.name != "loss" and self.bound >= 1:
            raise UserError(f"The bound on {self.name} is a share, so {self.bound:g} always holds. For 2%, write 0.02.")
        self.register_buffer("pairs", _ordered_pairs(task.groups, 1) if self.against == "pairs" else None, False)

    @property
    def size(self) -> int:
        groups = self.statistic.groups
        return self.statistic.width * groups * (groups - 1 if self.against == "pairs" else 2)

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        means, totals = self.statistic(outputs, batch, self.sharpness)
        return _inequalities(self._contrasts(totals > 0), means, self.bound)

    def factors(self, outputs: Outputs, batch: Batch) -> Factors:
        means, totals = self.statistic(outputs, batch, self.sharpness)
        present = totals > 0
        if self.known is None or self.known[0].device != present.device or not self.known[0].equal(present):
            # Each contrast sums to 0, so the differences from the first group carry it.
            mix = torch.block_diag(*self._contrasts(present)[:, :, 1:])
            unit = torch.eye(len(means), dtype=means.dtype, device=means.device)
            self.known = present, (unit[1:] - unit[0]).T, mix, -self.bound * mix.any(dim=1)
        _, differences, mix, offsets = self.known
        basis = (means.T @ differences).flatten()
        return Factors(torch.addmv(offsets, mix, basis), basis, mix)

    def achieved(self, outputs: Outputs, batch: Batch, sharpness: float | None) -> float | None:
        means, totals = self.statistic(outputs, batch, sharpness)
        contrasts = self._contrasts(totals > 0)
        return float(_inequalities(contrasts, means, 0).max()) if contrasts.any() else None

    def _contrasts(self, present: Tensor) -> Tensor:
        if self.against == "pairs":
            return _without_empty(self.pairs, present)
        filled = present.T.float()[:, None]
        offsets = filled.mT * (
            torch.eye(len(present), device=present.device) - filled / filled.sum(2, True).clamp(min=1)
        )
        return torch.cat([offsets, -offsets], dim=1)


class DisparateImpact(Bounded):
    """r_a / r_b ≥ bound for the positive class's rate r in all pairs of groups.

    It is imposed as bound·r_b − r_a ≤ 0, which a batch estimates without bias, and which is stable near zero rates.

    Args:
        bound: The smallest ratio. 0.8 is the four-fifths rule.
        sharpness: The factor on the logits in the surrogate.
    """

    needs_positive = True
    pairs: Tensor

    def __init__(self, bound: Share, sharpness: PositiveFloat = SHARPNESS) -> None:
        super().__init__(bound, sharpness)

    def setup(self, task: Task) -> None:
        task.require_classes(self, binary=True)
        self.statistic = Statistic.of("parity", task, self)
        if self.size > MAX_INEQUALITIES:
            raise UserError(f"{task.groups:,} groups make more than the limit of {MAX_INEQUALITIES:,} inequalities.")
        self.register_buffer("pairs", _ordered_pairs(task.groups, self.bound), persistent=False)

    @property
    def size(self) -> int:
        return self.statistic.groups * (self.statistic.groups - 1)

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        return self.factors(outputs, batch).values

    def factors(self, outputs: Outputs, batch: Batch) -> Factors:
        rates, totals = self.statistic(outputs, batch, self.sharpness)
        contrasts = _without_empty(self.pairs, totals > 0)
        return Factors(_inequalities(contrasts, rates, 0), rates[:, 0], contrasts[0])

    def achieved(self, outputs: Outputs, batch: Batch, sharpness: float | None) -> float | None:
        rates, totals = self.statistic(outputs, batch, sharpness)
        rates = rates[totals > 0]
        return float(rates.min() / rates.max()) if len(rates) > 1 and rates.any() else None


class SoftCD(Bounded):
    """The mean over pairs of ½‖p(x) − p(x′)‖₁ is at most the bound. For the decisions, this is CD.

    Args:
        bound: The largest share.
        sharpness: The factor on the logits in p.
    """

    needs_pairs = True

    def __init__(self, bound: Share, sharpness: PositiveFloat = SHARPNESS) -> None:
        super().__init__(bound, sharpness)

    def setup(self, task: Task) -> None:
        task.require_classes(self)

    @property
    def size(self) -> int:
        return 1

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        mean, present = self._disparity(outputs, batch, self.sharpness)
        return ((mean - self.bound) * present)[None]

    def achieved(self, outputs: Outputs, batch: Batch, sharpness: float | None) -> float | None:
        mean, present = self._disparity(outputs, batch, sharpness)
        return float(mean) if present else None

    def _disparity(self, outputs: Outputs, batch: Batch, sharpness: float | None) -> tuple[Tensor, Tensor]:
        assert outputs.cf is not None
        change = class_shares(outputs, sharpness)[batch.paired] - class_shares(outputs.cf, sharpness)
        return masked_means(change.abs().sum(dim=1) / 2, sampling_weights(batch)[batch.paired])


def _ordered_pairs(groups: int, ratio: float) -> Tensor:
    """A row ratio·e_a − e_b for each ordered pair of groups."""
    unit = torch.eye(groups)
    return (ratio * unit[:, None] - unit)[unit == 0]


def _without_empty(contrasts: Tensor, present: Tensor) -> Tensor:
    """(width, inequalities, groups): the contrasts for each mean, zeroed where they involve an empty cell."""
    contrasts = contrasts.to(present.device)
    return contrasts * ((~present).T.float() @ contrasts.abs().T == 0)[:, :, None]


def _inequalities(contrasts: Tensor, means: Tensor, bound: float) -> Tensor:
    return ((contrasts * means.T[:, None]).sum(dim=2) - bound * contrasts.any(dim=2)).flatten()
