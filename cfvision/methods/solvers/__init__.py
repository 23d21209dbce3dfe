"""Solvers, which turn an objective and constraints into an update."""

from typing import ClassVar

import torch
from torch import Tensor

from cfvision.errors import UserError
from cfvision.methods.parts import Problem, Solver


class ConstrainedSolver(Solver):
    """A solver that needs constraints.

    Attributes:
        state: The names of its buffers that hold a number for each inequality. They start at 0.
    """

    state: ClassVar[tuple[str, ...]] = ()

    def prepare(self, problem: Problem, inequalities: int) -> None:
        if not inequalities:
            raise UserError(f"The solver {type(self).__name__} has nothing to meet. Add a bound: --bound.parity 0.02.")
        for name in self.state:
            self.register_buffer(name, torch.zeros(inequalities))


def sampled_violations(problem: Problem, size: int | None) -> Tensor:
    """The constraints' values on a fresh balanced batch, by default about as large as the sampler's."""
    batch = problem.draw(size or problem.stratum_size, balanced=True)
    return problem.violations(problem.forward(batch), batch)
