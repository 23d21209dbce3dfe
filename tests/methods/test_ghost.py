import itertools
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import torch

from cfvision.methods.solvers import ghost
from cfvision.methods.solvers.ghost_subproblem import Linearisation, direction, relaxation

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:cvxpy")


def full_size(gradient, jacobian, values, radius, blend, curvature, box):
    """κ and d from the linear and the quadratic programme in all the weights."""
    step = cp.Variable(len(gradient))
    least = cp.Problem(cp.Minimize(cp.pos(cp.max(values + jacobian @ step))), [cp.abs(step) <= radius]).solve(cp.HIGHS)
    kappa = (1 - blend) * max(0, values.max()) + blend * least
    objective = cp.Minimize(gradient @ step + curvature / 2 * cp.sum_squares(step))
    cp.Problem(objective, [values + jacobian @ step <= kappa, cp.abs(step) <= box]).solve(cp.CLARABEL)
    return kappa, step.value


@pytest.mark.parametrize("groups", [2, 5])
@pytest.mark.parametrize(("radius", "box"), [(0.8, 10), (0.01, 10), (0.1, 0.5), (0.005, 0.02)])
@pytest.mark.parametrize("seed", range(4))
def test_the_direction_matches_a_qp_solver(groups, radius, box, seed):
    random = np.random.default_rng([seed, groups])
    unit = np.eye(groups)
    mix = (unit[:, None] - unit)[unit == 0]
    gradient, rows = random.normal(size=40), random.normal(size=(groups, 40)) * 10.0 ** (seed % 3 - 1)
    values = mix @ random.normal(size=groups) - [0, 0.1, 0.5, 5][seed]
    linear = Linearisation(torch.tensor(gradient).float(), torch.tensor(rows).float(), values, mix)
    kappa, step = full_size(gradient, mix @ rows, values, radius, 0.3, 2, box)
    ours = relaxation(linear, radius, 0.3)
    assert ours == pytest.approx(kappa, abs=1e-5)
    np.testing.assert_allclose(direction(linear, ours, 2, box)[0], step, atol=2e-4)


def test_a_violation_with_no_gradient_leaves_plain_descent():
    linear = Linearisation(torch.tensor([2.0, -50]), torch.zeros(1, 2), np.array([0.3, -0.5]), np.array([[1.0], [-1]]))
    kappa = relaxation(linear, 0.8, 0.3)
    assert kappa == pytest.approx(0.3)
    assert direction(linear, kappa, 1, 10)[0].tolist() == [-2, 10]


def test_the_estimator_is_unbiased_for_the_capped_batch(monkeypatch):
    """The data has two kinds of sample, so every expectation is a finite sum."""
    kinds = np.array([[1.0, -2, 1, 0.5, 0.9], [-1, 0.5, -0.3, 2, -0.6]])  # g, the gap's gradient, and the gap.
    mix, solver = np.array([[1.0], [-1]]), ghost.Ghost(batch=1, max_batch=7, stop=0.4, curvature=1)

    def parts(samples):
        mean = kinds[list(samples)].mean(axis=0)
        return mean[:2], mean[None, 2:4], mix @ mean[4:] - 0.1

    def estimate(level, samples):
        def linearise(problem, size, stream=iter(samples)):  # noqa: B008
            gradient, rows, values = parts(itertools.islice(stream, size))
            return Linearisation(torch.tensor(gradient), torch.tensor(rows), values, mix)

        monkeypatch.setattr(ghost, "linearise", linearise)
        return solver.estimate(SimpleNamespace(record=lambda *_: None), level).numpy()

    def exact(samples):
        gradient, rows, values = parts(samples)
        return full_size(gradient, mix @ rows, values, 0.8, 0.5, 1, 10)[1]

    def expectation(function, size):
        return np.mean([function(samples) for samples in itertools.product((0, 1), repeat=size)], axis=0)

    assert solver.chances == pytest.approx([0.4 / 0.64, 0.24 / 0.64])
    ours = sum(
        chance * expectation(lambda samples, level=level: estimate(level, samples), 2 ** (level + 1) + 1)
        for level, chance in enumerate(solver.chances)
    )
    np.testing.assert_allclose(ours, expectation(exact, 4), atol=1e-5)
    assert np.abs(ours - expectation(exact, 1)).max() > 0.1
