"""Unconstrained training."""

from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.parts import Problem, Solver


class Descent(Solver):
    """One optimiser step on the objective.

    Args:
        monitor: Accept constraints, and only report their values: the baseline for a constrained run.
    """

    returns_loss = True

    def __init__(self, monitor: bool = False) -> None:
        super().__init__()
        self.monitor = monitor

    def prepare(self, problem: Problem, inequalities: int) -> None:
        if inequalities and not self.monitor:
            raise UserError(
                "This run has a bound, but no solver that meets it. Add one, such as --method ssl-alm, "
                "or pass --solver.monitor true to measure the bounded value only."
            )

    def step(self, problem: Problem, batch: Batch) -> Tensor:
        return problem.objective(problem.forward(batch), batch)
