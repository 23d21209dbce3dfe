"""The general projection, by a semismooth Newton method on its dual.

For statistics s = Mu and multipliers y, the closest scores are u(y) = clip(z - Mᵀy, low, high). The dual is
piecewise quadratic in y, with Hessian MDMᵀ, where D marks the scores inside the box. Work that grows with the batch
stays on the device; only the statistics and the Hessian go to the host.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cfvision.layer.active_set import newton_step
from cfvision.layer.constraints import Limits
from cfvision.layer.errors import ConvergenceError, InfeasibleError
from cfvision.layer.inputs import OPEN, Box

USUAL_STEPS = 5  # Checks that only a hard problem needs wait until after these.
MOST_STEPS = 500
TOLERANCE = 1e-13  # On the statistics, relative to the size of the scores and of the limits that bind.
DAMPING = 1e-12  # Keeps the Hessian definite when rows are redundant or a whole group is clipped.
FARTHEST = 1e6  # No solution within this multiple of the problem's size counts as none at all.


@dataclass
class Solution:
    """The projection of one column of scores.

    Attributes:
        scores: Shape (n,).
        multipliers: One for each statistic.
        inside: 1 for a score that the box leaves free, else 0.
        rows: MD, the statistics' weights on the free scores.
        hessian: MDMᵀ.
        limits: The limits that were met.
    """

    scores: Tensor
    multipliers: np.ndarray
    inside: Tensor
    rows: Tensor
    hessian: np.ndarray
    limits: Limits

    def tangent(self, direction: Tensor) -> Tensor:
        """Project onto the directions that keep every active constraint at its limit."""
        return direction * self.inside - (self._inverse @ (self.rows @ direction)) @ self.rows

    @cached_property
    def _inverse(self) -> Tensor:
        """Pᵀ(PHPᵀ)⁺P, where P takes each active statistic, less the mean of its family's active ones."""
        active = (self.multipliers != 0) | (self.limits.lower == self.limits.upper)
        members = self.limits.families[active]
        contrasts = np.eye(len(active))[active]
        contrasts -= (members / np.maximum(members.sum(0), 1)) @ (members.T @ contrasts)
        sizes = np.sqrt(contrasts**2 @ self.hessian.diagonal())
        contrasts = contrasts[sizes > 0] / sizes[sizes > 0, None]
        values, vectors = np.linalg.eigh(contrasts @ self.hessian @ contrasts.T)
        kept = values > 1e-11
        basis = vectors[:, kept].T @ contrasts
        return torch.from_numpy((basis.T / values[kept]) @ basis).to(self.rows.device)


def solve(scores: Tensor, matrix: Tensor, limits: Limits, box: Box | None) -> Solution:
    """Find the scores closest to `scores`, of shape (n,), that lie in the box and whose statistics meet the limits.

    It returns only once the optimality conditions hold for the very scores that it returns.
    """
    box = box or OPEN
    damping = np.diag(DAMPING * torch.linalg.vector_norm(matrix, dim=1).cpu().numpy() ** 2)
    multipliers, transposed = np.zeros(len(matrix)), matrix.T
    unclipped, fair = scores, scores.clamp(*box)
    size = fair.abs().max().item()
    for count in range(MOST_STEPS):
        inside = torch.eq(fair, unclipped, out=torch.empty_like(fair))
        rows = matrix * inside
        statistics, hessian = matrix.mv(fair).cpu().numpy(), rows.mm(transposed).cpu().numpy()
        if count >= USUAL_STEPS or size == 0:
            held = np.where(multipliers > 0, limits.upper, limits.lower)[multipliers != 0]
            size = max(size, fair.abs().max().item(), np.abs(held).max(initial=0))
        excess = limits.excess(statistics, multipliers)
        if excess <= TOLERANCE * size or (count >= 4 * USUAL_STEPS and _near(excess, statistics, limits, size, scores)):
            return Solution(fair, multipliers, inside, rows, hessian, limits)
        damped = hessian + damping
        step = newton_step(damped, statistics, multipliers, limits, TOLERANCE * size / 4)
        if count >= USUAL_STEPS:
            _refuse_if_infeasible(step, matrix, limits, box, size)
        move = transposed.mv(torch.from_numpy(step).to(matrix.device))
        after = unclipped - move
        clipped = after.clamp(*box)
        # Armijo's test: the dual's curvature along the step, against a floor on its rate of descent.
        change, floor = clipped - fair, step @ damped @ step
        if change.dot((after - clipped).add_(change, alpha=0.5)).item() > 0.9 * floor:
            descent = step @ statistics - limits.support(multipliers + step) + limits.support(multipliers)
            share = _best_share(unclipped, move, max(descent, floor), box)
            step, after = share * step, unclipped - share * move
            clipped = after.clamp(*box)
        multipliers, unclipped, fair = multipliers + step, after, clipped
    raise ConvergenceError(
        f"The projection was still {excess:.3g} from its conditions after {MOST_STEPS} steps. The constraints may be "
        "infeasible or nearly so: raise eps, widen the bounds or rescale the scores."
    )


def _near(excess: float, statistics: np.ndarray, limits: Limits, size: float, raw: Tensor) -> bool:
    """A looser end for a badly conditioned problem, such as scores a million times as wide as the box.

    The limits must still hold at the scale of the result; optimality is judged at that of the raw scores.
    """
    feasible = limits.excess(statistics, np.zeros_like(statistics)) <= 100 * TOLERANCE * size
    return feasible and excess <= 100 * TOLERANCE * max(size, raw.abs().max().item())


def _best_share(unclipped: Tensor, move: Tensor, descent: float, box: Box) -> float:
    """An exact line search. The slope starts at -descent, and each score adds move² to its rise while in the box."""
    moving = move != 0
    start, speed = unclipped[moving], move[moving]
    crossings = torch.stack([(start - box[0]) / speed, (start - box[1]) / speed]).clamp(0, 1)
    times, order = torch.cat([crossings.amin(0), crossings.amax(0)]).sort()
    rises = torch.cat([speed**2, -(speed**2)])[order].cumsum(0).clamp(min=0)
    slopes = torch.cat([times.new_zeros(1), (rises[:-1] * times.diff()).cumsum(0)])
    return float(np.interp(descent, slopes.cpu().numpy(), times.cpu().numpy(), right=1))


def _refuse_if_infeasible(step: np.ndarray, matrix: Tensor, limits: Limits, box: Box, size: float) -> None:
    """Raise if the step proves, by Farkas' lemma, that no scores in the box meet the limits."""
    step = np.where(np.isfinite(np.where(step > 0, limits.upper, limits.lower)), step, 0)
    step = step - limits.families @ (step @ limits.families / limits.families.sum(0))
    edges = np.abs(np.concatenate([limits.lower, limits.upper, box]))
    size = max(size, edges.max(initial=0, where=np.isfinite(edges)))
    weights = torch.from_numpy(step).to(matrix.device) @ matrix
    least = torch.minimum(weights * max(box[0], -FARTHEST * size), weights * min(box[1], FARTHEST * size)).sum().item()
    if least - limits.support(step) > 100 * TOLERANCE * size * np.abs(step).sum():
        raise InfeasibleError(
            "No scores meet all the constraints at once. Raise eps, widen the bounds (under a residual constraint "
            "they must reach each group's mean target) or loosen the affine rows."
        )
