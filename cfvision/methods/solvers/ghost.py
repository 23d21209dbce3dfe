"""Stochastic Ghost."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cfvision.config.settings import OpenShare
from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.parts import Problem
from cfvision.methods.solvers import ConstrainedSolver
from cfvision.methods.solvers.ghost_subproblem import Linearisation, Vector, as_vector, direction, relaxation


class Ghost(ConstrainedSolver):
    """Steps along a multilevel estimate of a direction d that respects the linearised constraints.

    Facchinei and Kungurtsev (2023), as benchmarked by Kliachkin et al. (2025); `ghost_subproblem` defines d. With
    P(N) ∝ (1 − p)ᴺ, a batch S₁ of b rows and an independent S of b·2ᴺ⁺¹, for the objective and for each group:

        d̃ = d(S₁) + [d(S) − ½d(first half of S) − ½d(second half)] / P(N)

    Departures:

    - S is capped and P renormalised, since the published batch has no finite mean size for p ≤ ½. d̃ is unbiased for
      the direction at the largest batch.
    - By default b is 16 and τ is 10, where both were 1. τ scales the multipliers, which at 1 hardly move a noisy gap.
    - S's gradients are the mean of its halves'.
    - κ takes ρ and λ in their stated places, which the benchmark's first version swaps.
    - The run's optimiser takes the step along d̃. With plain SGD at the rate γ₀, that is the published rule.

    Paper: https://arxiv.org/abs/2307.02943

    Args:
        batch: b.
        max_batch: The cap on b·2ᴺ⁺¹.
        stop: p.
        radius: ρ.
        blend: λ.
        box: β, which must exceed ρ.
        curvature: τ.
        decay: ζ in γ ← γ(1 − ζγ).
    """

    pace: Tensor

    def __init__(
        self,
        batch: PositiveInt = 16,
        max_batch: PositiveInt = 128,
        stop: OpenShare = 0.4,
        radius: PositiveFloat = 0.8,
        blend: OpenShare = 0.5,
        box: PositiveFloat = 10.0,
        curvature: PositiveFloat = 10.0,
        decay: NonNegativeFloat = 0.05,
    ) -> None:
        super().__init__()
        if max_batch < 2 * batch or radius >= box:
            raise UserError("Ghost needs solver.max_batch of at least twice solver.batch, and radius below box.")
        self.batch, self.radius, self.blend, self.box = batch, radius, blend, box
        self.curvature, self.decay = curvature, decay
        odds = [(1 - stop) ** level for level in range((max_batch // batch).bit_length() - 1)]
        self.chances = [share / sum(odds) for share in odds]
        self.register_buffer("pace", torch.ones(()))

    def step(self, problem: Problem, batch: Batch) -> None:
        level = int(torch.multinomial(torch.tensor(self.chances), 1))
        sizes = self.batch * 2**level, self.batch * 2**level, self.batch
        problem.expect((size, balanced) for size in sizes for balanced in (False, True))
        weights = problem.weights
        pieces = self.estimate(problem, level).mul_(-self.pace).split([weight.numel() for weight in weights])
        problem.update([piece.view(weight.shape) for piece, weight in zip(pieces, weights, strict=True)])
        self.pace *= (1 - self.decay * problem.optimizer.param_groups[0]["lr"] * self.pace).clamp(min=0.5)
        problem.record("ghost_batch", self.batch * 2.0 ** (level + 1))

    def estimate(self, problem: Problem, level: int) -> Tensor:
        """d̃ for N = `level`."""
        first, second = (linearise(problem, self.batch * 2**level) for _ in range(2))
        whole = first.mean_with(second)
        correction, multipliers = self.solve(whole)
        correction -= self.solve(first)[0].lerp(self.solve(second)[0], 0.5)
        problem.record("violation", torch.from_numpy(whole.values))
        problem.record("multiplier", torch.from_numpy(multipliers))
        del first, second, whole
        return self.solve(linearise(problem, self.batch))[0].add(correction, alpha=1 / self.chances[level])

    def solve(self, linear: Linearisation) -> tuple[Tensor, Vector]:
        """d on one batch, and its multipliers."""
        return direction(linear, relaxation(linear, self.radius, self.blend), self.curvature, self.box)


def linearise(problem: Problem, size: int) -> Linearisation:
    """The gradients on a fresh batch of this size, and on a balanced one with as many rows of each group."""
    batch = problem.draw(size)
    gradient = _flat(problem.gradient(problem.objective(problem.forward(batch), batch), retain_graph=True))
    batch = problem.draw(size, balanced=True)
    values, basis, mix = problem.factors(problem.forward(batch), batch)
    rows = _flat([part for row in range(len(basis)) for part in problem.gradient(basis[row], retain_graph=True)])
    return Linearisation(gradient, rows.view(len(basis), -1), as_vector(values), as_vector(mix))


def _flat(gradients: list[Tensor]) -> Tensor:
    return torch.cat([gradient.flatten() for gradient in gradients])
