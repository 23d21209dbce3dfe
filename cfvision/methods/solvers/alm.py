"""Stochastic augmented Lagrangians."""

from dataclasses import dataclass, field
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.methods.parts import Problem
from cfvision.methods.solvers import ConstrainedSolver, sampled_violations


@dataclass(eq=False, repr=False)
class AugmentedLagrangian(ConstrainedSolver):
    """ALM with slacks s ≥ 0 and h = c + s, on two independent balanced batches ζ₁, ζ₂ (Kliachkin et al., 2025).

        y ← y + η·h(ζ₁), or 0 if ‖y‖ ≥ M
        G = ∇f + ∇h(ζ₁)ᵀ(y + ρ·h(ζ₂))

    G takes one backward pass. Departures: the run's optimiser takes the step along G, which with plain SGD is the
    published rule, and there is no final step on the full data.

    Paper: https://arxiv.org/abs/2507.04033

    Args:
        rate: η.
        penalty: ρ.
        limit: M.
        slack_rate: The slacks' step size.
        batch: The rows of each group in ζ. By default, ζ is about as large as the sampler's batch.
    """

    state = ("multipliers", "slacks")
    multipliers: Tensor = field(init=False)
    slacks: Tensor = field(init=False)

    rate: NonNegativeFloat = 0.05
    penalty: NonNegativeFloat = 1.0
    limit: PositiveFloat = 10.0
    slack_rate: PositiveFloat = 0.01
    batch: PositiveInt | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def step(self, problem: Problem, batch: Batch) -> None:
        objective = problem.objective(problem.forward(batch), batch)
        violations = sampled_violations(problem, self.batch)
        with torch.no_grad():
            self.multipliers += self.rate * (violations + self.slacks)
            self.multipliers *= self.multipliers.norm() < self.limit
            pull = self.multipliers + self.penalty * (sampled_violations(problem, self.batch) + self.slacks)
        gradients = problem.gradient(objective + (pull * violations).sum())
        *gradients, pull = self.smooth([*problem.weights, self.slacks], [*gradients, pull])
        problem.update(gradients)
        self.slacks.sub_(self.slack_rate * pull).clamp_(min=0)
        problem.record("violation", violations)
        problem.record("multiplier", self.multipliers)
        problem.record("slack", self.slacks)

    def smooth(self, variables: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        """The gradients to follow, for the weights and then the slacks."""
        return gradients


@dataclass(eq=False, repr=False)
class SmoothedLagrangian(AugmentedLagrangian):
    """SSL-ALM (Huang, Zhang and Alacaoglu, 2025): ALM with a pull to an anchor z that trails u = (weights, slacks).

        G ← G + μ(u − z);  z ← z + β(u − z), with the u before the step

    Paper: https://arxiv.org/abs/2504.07607

    Args:
        proximity: μ.
        follow: β.
    """

    proximity: NonNegativeFloat = 2.0
    follow: Annotated[float, Field(gt=0, le=1)] = 0.5

    def prepare(self, problem: Problem, inequalities: int) -> None:
        super().prepare(problem, inequalities)
        self.anchors = torch.nn.Module()
        for number, variable in enumerate([*problem.weights, self.slacks]):
            self.anchors.register_buffer(str(number), torch.zeros_like(variable))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        if epoch == 0:  # Not in `prepare`, since a teacher may yet initialise the weights.
            for anchor, variable in zip(self.anchors.buffers(), [*problem.weights, self.slacks], strict=True):
                anchor.copy_(variable.detach())

    def step(self, problem: Problem, batch: Batch) -> None:
        super().step(problem, batch)
        problem.record("anchor_distance", self.distance)

    def smooth(self, variables: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        smoothed, lengths = [], []
        for variable, gradient, anchor in zip(variables, gradients, self.anchors.buffers(), strict=True):
            offset = variable.detach() - anchor
            smoothed.append(gradient.add(offset, alpha=self.proximity))
            anchor.add_(offset, alpha=self.follow)
            lengths.append(offset.norm())
        self.distance = torch.stack(lengths).norm()
        return smoothed
