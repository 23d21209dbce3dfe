"""Switching between the objective and the constraints."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cfvision.config.settings import BelowOne
from cfvision.data.batches.batch import Batch
from cfvision.methods.parts import Problem
from cfvision.methods.solvers import ConstrainedSolver, sampled_violations


class Switching(ConstrainedSolver):
    """If the estimated max_i c_i is at most ε, step down the objective; otherwise down that c_i, on a fresh batch.

    The stochastic switching subgradient method (Huang and Lin, 2023; Kliachkin et al., 2025). Departures:

    - The estimate is a running mean over balanced batches. One batch alone nearly always seems to break a tight bound.
    - The estimate names the inequality to descend. The fresh batch's own maximum is an absolute gap, biased upward.
    - ε = ε₀(1 − t)², where t is the share of the run that is done, so the model first learns and then complies.
    - The run's optimiser and schedule take the steps, and the last iterate is kept, not a random one.

    Paper: https://arxiv.org/abs/2301.13314

    Args:
        tolerance: ε₀.
        ratio: The factor on the constraint's gradient: with plain SGD, its step size over the objective's.
        memory: The running mean's weight on the past. 0 uses one batch, as published.
        batch: The rows of each group in a balanced batch. By default, it is about as large as the sampler's.
    """

    state = ("estimate",)
    estimate: Tensor

    def __init__(
        self,
        tolerance: NonNegativeFloat = 0.1,
        ratio: PositiveFloat = 0.2,
        memory: BelowOne = 0.8,
        batch: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.tolerance, self.ratio, self.memory, self.batch = tolerance, ratio, memory, batch

    def step(self, problem: Problem, batch: Batch) -> None:
        outputs = problem.forward(batch)
        with torch.no_grad():
            violations = sampled_violations(problem, self.batch)
        self.estimate.lerp_(violations, 1 - self.memory)
        feasible = bool(self.estimate.max() <= self.tolerance * (1 - problem.progress) ** 2)
        if feasible:
            problem.descend(problem.objective(outputs, batch))
        else:
            worst = sampled_violations(problem, self.batch).gather(0, self.estimate.argmax(dim=0, keepdim=True))
            problem.descend(self.ratio * worst[0])
        problem.record("violation", violations)
        problem.record("objective_steps", float(feasible))
