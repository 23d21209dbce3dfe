"""Time a Ghost step with the subproblem solved in its dual, and at full size.

    python scripts/benchmark_ghost.py --root DIR

Both train the 9-64-32 MLP of Kliachkin et al. (2025) on ACSIncome with their settings, from the same weights and on the
same batches. They differ only in `solve`. The full-size side hands sparse matrices straight to HiGHS and to a QP
solver, with no modelling layer, and skips the linear programme when no constraint is violated. OSQP and Clarabel come
with cvxpy, in the `dev` extra. Times are CPU time on one thread, with the garbage collector off as in `timeit`.
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path

import clarabel
import numpy as np
import osqp
import torch
from scipy import sparse
from scipy.optimize import linprog
from torch import Tensor

from cfvision.methods import Batch, Problem
from cfvision.methods.solvers.ghost import Ghost
from cfvision.methods.solvers.ghost_subproblem import Linearisation, Vector, as_vector
from cfvision.training.resolve import resolve
from cfvision.training.run import train

SECONDS: list[float] = []
WEIGHTS: list[Tensor] = []


class Dual(Ghost):
    """Ghost as shipped, with a clock."""

    def step(self, problem: Problem, batch: Batch) -> None:
        start = time.process_time()
        super().step(problem, batch)
        SECONDS.append(time.process_time() - start)
        WEIGHTS.append(torch.cat([weight.detach().flatten() for weight in problem.weights]))


class FullOSQP(Dual):
    """A linear and a quadratic programme in all the weights."""

    def solve(self, linear: Linearisation) -> tuple[Tensor, Vector]:
        jacobian, values = sparse.csc_matrix(linear.mix @ as_vector(linear.rows)), linear.values
        count, kappa = jacobian.shape[1], 0.0
        if values.max() > 0:
            system = sparse.hstack([jacobian, -np.ones((len(values), 1))])
            bounds = np.vstack([np.tile([-self.radius, self.radius], (count, 1)), [0, np.inf]])
            least = linprog(np.append(np.zeros(count), 1), A_ub=system, b_ub=-values, bounds=bounds).fun
            kappa = (1 - self.blend) * values.max() + self.blend * least
        unit = sparse.identity(count, format="csc")
        step = self.quadratic(unit, as_vector(linear.gradient), jacobian, kappa - values)
        return torch.tensor(step).float(), np.zeros_like(values)  # The multipliers are only logged.

    def quadratic(self, unit: sparse.spmatrix, gradient: Vector, jacobian: sparse.spmatrix, room: Vector) -> Vector:
        box, system, solver = np.full(len(gradient), self.box), sparse.vstack([jacobian, unit], "csc"), osqp.OSQP()
        low, high = np.append(np.full(len(room), -np.inf), -box), np.append(room, box)
        solver.setup(self.curvature * unit, gradient, system, low, high, eps_abs=1e-6, eps_rel=1e-6, verbose=False)
        return solver.solve(raise_error=True).x


class FullClarabel(FullOSQP):
    """The same with an interior-point solver."""

    def quadratic(self, unit: sparse.spmatrix, gradient: Vector, jacobian: sparse.spmatrix, room: Vector) -> Vector:
        system, high = sparse.vstack([jacobian, unit, -unit], "csc"), np.append(room, [self.box] * 2 * len(gradient))
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        cones = [clarabel.NonnegativeConeT(len(high))]
        return clarabel.DefaultSolver(self.curvature * unit, gradient, system, high, cones, settings).solve().x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", help="the folder that holds ACSIncome (default: $CFVISION_DATA)")
    parser.add_argument("--batch-size", type=int, default=200, help="an epoch has 12,541 / this many steps")
    args = parser.parse_args()
    torch.set_num_threads(1)
    gc.disable()
    settings = {"data": "acs-income", "root": args.root, "epochs": 1, "batch_size": args.batch_size}
    settings |= {"bound.loss_gap": 0.005, "machine.accelerator": "cpu"}
    settings["optimizer"] = {"name": "sgd", "lr": 0.05, "weight_decay": 0, "schedule": "constant"}
    results = {}
    for solver in Dual, FullOSQP, FullClarabel:
        SECONDS.clear()
        WEIGHTS.clear()
        part = {"class_path": f"__main__.{solver.__name__}", "batch": 1, "max_batch": 8192, "curvature": 1}
        with tempfile.TemporaryDirectory() as out:
            train(resolve(settings, {"solver": part}), Path(out))
        results[solver] = 1000 * np.mean(SECONDS[1:]), WEIGHTS[9]  # The first step warms up.
    print(f"{len(WEIGHTS[0]):,} weights, mean of {len(SECONDS) - 1} steps")
    print(f"{'subproblem':14}{'ms a step':>10}{'× dual':>8}  largest difference in a weight after 10 steps")
    for solver, (ms, weights) in results.items():
        difference = (weights - results[Dual][1]).abs().max()
        print(f"{solver.__name__:14}{ms:10.1f}{ms / results[Dual][0]:8.1f}  {difference:.1e}")


if __name__ == "__main__":
    main()
