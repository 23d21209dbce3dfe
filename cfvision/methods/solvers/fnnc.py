"""Gradient descent and ascent on the Lagrangian."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.optim.adam import adam

from cfvision.data.batches.batch import Batch
from cfvision.methods.parts import Problem
from cfvision.methods.solvers import ConstrainedSolver


class TwoStepLagrangian(ConstrainedSolver):
    """On each batch, a step down L = f + λᵀc in the weights; then, with c computed anew, an Adam step up in λ ≥ 0.

    FNNC (Padala and Gujar, 2020). It uses the sampler's batches, with ordinary batch normalisation. Departures: each
    signed inequality has a multiplier of its own, λ starts at 0, and there is no hinge by default. With a hinge λ can
    only grow, and a batch's noise keeps it growing towards a constant classifier.

    Paper: https://arxiv.org/abs/1811.00247

    Args:
        rate: The multipliers' learning rate. A high one meets the bound sooner, but can make the gap swing.
        start: λ at the start. The authors use 10.
        hinge: Use max(c, 0) in place of c, as the authors do.
    """

    state = ("multipliers", "mean", "mean_square")
    multipliers: Tensor
    mean: Tensor
    mean_square: Tensor
    steps: Tensor

    def __init__(self, rate: NonNegativeFloat = 0.001, start: NonNegativeFloat = 0.0, hinge: bool = False) -> None:
        super().__init__()
        self.rate, self.start, self.hinge = rate, start, hinge

    def prepare(self, problem: Problem, inequalities: int) -> None:
        super().prepare(problem, inequalities)
        self.multipliers.fill_(self.start)
        self.register_buffer("steps", torch.zeros(()))

    def step(self, problem: Problem, batch: Batch) -> None:
        outputs = problem.forward(batch)
        penalty = (self.multipliers * self._hinged(problem.violations(outputs, batch))).sum()
        problem.descend(problem.objective(outputs, batch) + penalty)
        with torch.no_grad():
            violations = problem.violations(problem.forward(batch), batch)
        ascent = [self.multipliers], [self._hinged(violations)], [self.mean], [self.mean_square]
        adam(
            *ascent,
            max_exp_avg_sqs=[],
            state_steps=[self.steps],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=0,
            eps=1e-8,
            maximize=True,
            foreach=False,
            fused=not self.steps.is_cpu,  # The plain form reads the number of steps from the device.
        )
        self.multipliers.clamp_(min=0)
        problem.record("violation", violations)
        problem.record("multiplier", self.multipliers)

    def _hinged(self, violations: Tensor) -> Tensor:
        return violations.relu() if self.hinge else violations
