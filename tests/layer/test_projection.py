"""The layer against hand-computed answers, and against cvxpy with every pair of groups written out."""

import itertools
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

from cfvision import FairnessLayer
from cfvision.layer import Affine, ConvergenceError, InfeasibleError, LayerError, dual


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def inequalities(constraint, eps, groups, targets):
    """Rows and limits with `rows @ u <= limits`, straight from the definitions."""
    rows, limits = [np.zeros(len(groups))], [0.0]
    strata = [targets == label for label in set(targets)] if constraint == "equalized_odds" else [targets == targets]
    for column, stratum in itertools.product(groups.T, strata):
        members = [(column == group) & stratum for group in set(column[stratum])]
        means = [mask / mask.sum() for mask in members]
        if constraint == "residual":
            pairs = [(sign * mean, eps + sign * mean @ targets) for mean in means for sign in (1, -1)]
        else:
            pairs = [(first - second, eps) for first, second in itertools.permutations(means, 2)]
        rows += [row for row, _ in pairs]
        limits += [limit for _, limit in pairs]
    return np.array(rows), np.array(limits)


def oracle(scores, rows, limits, bounds):
    fair = cp.Variable(len(scores))
    low, high = bounds or (None, None)
    box = ([] if low is None else [fair >= low]) + ([] if high is None else [fair <= high])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(fair - scores)), [rows @ fair <= limits, *box])
    problem.solve(cp.OSQP, eps_abs=1e-10, eps_rel=1e-10, max_iter=200_000)
    return fair.value


def random_case(seed, constraint, bounds, attributes, sizes=(1, 2, 9, 40, 120)):
    rng = np.random.default_rng([seed, len(constraint), attributes, bounds is None])
    n, count = rng.choice(sizes), rng.choice([2, 4, 14])
    groups = rng.integers(count, size=(n, attributes))
    targets = rng.integers(2, size=n).astype(float)
    scores = rng.normal(size=n) * rng.choice([0.3, 3]) + rng.normal(size=count)[groups[:, 0]]
    return FairnessLayer(constraint, rng.choice([0, 1e-4, 0.05, 0.5]), bounds), scores, groups, targets


def every_kind(test):
    kinds = itertools.product(["parity", "residual", "equalized_odds"], [None, (-0.5, 1.5), (0, None)], [1, 3])
    return pytest.mark.parametrize(("constraint", "bounds", "attributes"), list(kinds))(test)


def test_parity_by_hand():
    # Means 1 and 5, counts 3 and 1. The gap closes by 3, and the lone score takes three quarters of that.
    fair = FairnessLayer(eps=1)(double([0, 1, 2, 5]), torch.tensor([0, 0, 0, 1]))
    assert fair.tolist() == pytest.approx([0.75, 1.75, 2.75, 2.75])


def test_residual_by_hand():
    fair = FairnessLayer("residual", 0.5)(double([2, 4, 1]), [0, 0, 1], [1.0, 1.0, 1.2])
    assert fair.tolist() == pytest.approx([0.5, 2.5, 1])


@every_kind
@pytest.mark.slow
def test_agrees_with_cvxpy_and_keeps_the_bound(constraint, bounds, attributes):
    for seed in range(10):
        layer, scores, groups, targets = random_case(seed, constraint, bounds, attributes)
        rows, limits = inequalities(constraint, layer.eps, groups, targets)
        fair = layer(double(scores), groups, targets).numpy()
        assert np.abs(fair - oracle(scores, rows, limits, bounds)).max() < 1e-6
        assert (rows @ fair - limits).max() < 1e-9
        single = layer(double(scores).float(), groups, targets)
        assert single.dtype == torch.float32
        assert (rows @ single.double().numpy() - limits).max() <= 2**-23 * single.abs().max().item() + 1e-11
        gap = (rows @ scores - limits + layer.eps)[1:].max(initial=0)
        assert layer.gap(double(scores), groups, targets) == pytest.approx(gap)


@every_kind
@pytest.mark.slow
def test_jacobian_is_an_orthogonal_projection_that_matches_finite_differences(constraint, bounds, attributes):
    for seed in range(2):
        layer, scores, groups, targets = random_case(seed, constraint, bounds, attributes, sizes=[12])
        groups, scores = groups % 3, double(scores).requires_grad_()

        def project(values, layer=layer, groups=groups, targets=targets):
            return layer(values, groups, targets)

        assert torch.autograd.gradcheck(project, scores)
        jacobian = torch.autograd.functional.jacobian(project, scores)
        assert torch.allclose(jacobian, jacobian.T, atol=1e-9)
        values = torch.linalg.eigvalsh(jacobian)
        assert torch.minimum(values.abs(), (values - 1).abs()).max() < 1e-9


@every_kind
def test_non_expansive_and_idempotent(constraint, bounds, attributes):
    for seed in range(5):
        layer, scores, groups, targets = random_case(seed, constraint, bounds, attributes)
        other = scores + np.random.default_rng(seed).normal(size=len(scores)) * 10.0 ** (1 - seed)
        first, second = (layer(double(values), groups, targets) for values in (scores, other))
        assert (first - second).norm() <= np.linalg.norm(scores - other) + 1e-10
        assert torch.allclose(layer(first, groups, targets), first, atol=1e-9)


@every_kind
def test_each_class_is_projected_by_itself(constraint, bounds, attributes):
    layer, scores, groups, targets = random_case(0, constraint, bounds, attributes, sizes=[60])
    scores = double(np.stack([scores, scores[::-1], 1 - scores], 1)).requires_grad_()
    each = np.stack([targets, 1 - targets, targets] if constraint == "residual" else [targets] * 3)
    together = layer(scores, groups, each.T if constraint == "residual" else targets)
    apart = torch.stack([layer(scores[:, column], groups, each[column]) for column in range(3)], 1)
    assert torch.allclose(together, apart, atol=1e-10)
    gradients = [torch.autograd.grad(fair.sin().sum(), scores)[0] for fair in (together, apart)]
    assert torch.allclose(*gradients, atol=1e-9)


@pytest.mark.parametrize("bounds", [None, (-0.5, 1.5), (0, None)])
@pytest.mark.parametrize("columns", [(), (1,), (3,)])
@pytest.mark.slow
def test_the_cpu_short_cut_agrees_with_the_general_path(bounds, columns):
    """Groups in a tensor take the short cut, and groups in an array do not."""
    taken = 0
    for seed in range(20):
        layer, scores, groups, _ = random_case(seed, "parity", bounds, 1)
        noise = np.random.default_rng(seed).normal(size=(*columns, len(scores)))
        scores, results = double((scores + noise).T).requires_grad_(), []
        for labels in groups, torch.tensor(groups):
            fair = layer(scores, labels)
            (first,) = torch.autograd.grad(fair.sin().sum(), scores, create_graph=True)
            results.append(torch.stack([fair, first, *torch.autograd.grad(first.square().sum(), scores)]))
        assert torch.allclose(*results, atol=1e-9)
        taken += "Attached" in fair.grad_fn.name()
    assert taken >= 3


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_short_cut_passes_bad_scores_on_to_be_refused(bad):
    with pytest.raises(LayerError, match="scores holds"):
        FairnessLayer(bounds=(0, 1))(torch.tensor([0, bad]), torch.tensor([0, 1]))


@pytest.mark.parametrize("constraint", ["parity", None])
@pytest.mark.parametrize("bounds", [None, (-1, 1)])
def test_own_rows_agree_with_cvxpy_even_when_repeated(constraint, bounds):
    rng = np.random.default_rng(0)
    for _ in range(5):
        scores, groups = rng.normal(size=20), rng.integers(3, size=(20, 1))
        matrix = rng.normal(size=(3, 20)) * [[1], [100], [0.01]]
        matrix = np.vstack([matrix, 2 * matrix[0], np.zeros(20)])
        affine = Affine(matrix, [1, -np.inf, 0.01, 2, -1], [1, -50, np.inf, 2, 1])
        rows, limits = inequalities("parity", 0.05 if constraint else 1e3, groups, np.zeros(20))
        rows = np.vstack([rows, matrix[0], -matrix[0], matrix[1], -matrix[2]])
        layer = FairnessLayer(constraint, 0.05, bounds)
        expected = oracle(scores, rows, np.r_[limits, 1, -1, -50, -0.01], bounds)
        assert np.abs(layer(double(scores), groups, affine=affine).numpy() - expected).max() < 1e-6
    assert torch.autograd.gradcheck(lambda z: layer(z, groups, affine=affine), double(scores).requires_grad_())


def test_a_box_alone_clips():
    scores = double([-2, 0.5, 3]).requires_grad_()
    fair = FairnessLayer(None, bounds=(0, 1))(scores)
    fair.sum().backward()
    assert (fair.tolist(), scores.grad.tolist()) == ([0, 0.5, 1], [0, 1, 0])


@pytest.mark.parametrize("scale", [1e-6, 30, 1e4])
@pytest.mark.slow
def test_scores_far_from_the_box_and_repeated_attributes(scale):
    rng = np.random.default_rng(1)
    for eps in (0, 1e-4, 0.05) * 4:
        groups = rng.integers(5, size=(60, 2))[:, [0, 1, 0]]
        scores = double(scale * (rng.normal(size=60) + 2 * groups[:, 0] - 4))
        rows, limits = inequalities("parity", eps, groups, np.zeros(60))
        fair = FairnessLayer(eps=eps, bounds=(0, 1))(scores, groups).numpy()
        assert (rows @ fair - limits).max() < 1e-9
        assert 0 <= fair.min() <= fair.max() <= 1


def test_fully_clipped_groups():
    fair = FairnessLayer(eps=0.2, bounds=(0, 1))(double([-5, -5, 5.5, 5.5]), [0, 0, 1, 1])
    assert fair.tolist() == pytest.approx([0.15, 0.15, 0.35, 0.35])


def test_thousands_of_groups_in_closed_form():
    scores, groups = torch.randn(20_000, 2, dtype=torch.float64), torch.arange(20_000) % 5000
    means = FairnessLayer(eps=0.1)(scores, groups).view(4, 5000, 2).mean(0)
    assert (means.amax(0) - means.amin(0)).tolist() == pytest.approx([0.1, 0.1], abs=1e-9)
    assert torch.allclose(means.mean(0), scores.mean(0))


@pytest.mark.parametrize("bounds", [None, (-1, 1)])
@pytest.mark.parametrize("relabel", [lambda g: 7 * g - 9, lambda g: g * 10**12, lambda g: g.float(), lambda g: 20 * g])
def test_any_whole_numbers_serve_as_labels(relabel, bounds):
    scores, groups = torch.linspace(-2, 2, 30), torch.arange(30) // 10
    layer = FairnessLayer(bounds=bounds)
    assert torch.allclose(layer(scores, relabel(groups)), layer(scores, groups), atol=1e-6)


@pytest.mark.parametrize("bounds", [None, (-9, 9)])
@pytest.mark.parametrize("shape", [(0,), (1,), (5,), (5, 2)])
def test_nothing_to_compare_passes_unchanged(shape, bounds):
    scores = torch.randn(shape)
    assert torch.allclose(FairnessLayer(eps=0, bounds=bounds)(scores, torch.full(shape[:1], 3)), scores, atol=1e-7)


@pytest.mark.parametrize("shape", [(6,), (6, 2)])
def test_a_head_that_starts_at_zero_gets_its_whole_gradient(shape):
    scores, direction = torch.zeros(shape, requires_grad=True), torch.randn(shape)
    FairnessLayer(eps=0.01)(scores, [0, 0, 1, 1, 1, 2]).backward(direction)
    assert torch.equal(scores.grad, direction)


@pytest.mark.parametrize(("bounds", "attributes"), [(None, 1), ((-1, 1), 1), (None, 2)])
def test_second_derivatives(bounds, attributes):
    layer, scores, groups, _ = random_case(0, "parity", bounds, attributes, sizes=[12])
    assert torch.autograd.gradgradcheck(lambda z: layer(z, groups % 2) ** 3, double(scores).requires_grad_())


@pytest.mark.parametrize("bounds", [None, (-1, 1)])
def test_autocast_does_not_loosen_the_bound(bounds):
    torch.manual_seed(0)
    head, groups = torch.nn.Linear(8, 1), torch.arange(64) % 2
    with torch.autocast("cpu", torch.bfloat16):
        scores = head(torch.randn(64, 8) + 3 * groups[:, None])
        fair = FairnessLayer(eps=1e-4, bounds=bounds)(scores, groups)
    fair.square().mean().backward()
    assert (scores.dtype, fair.dtype) == (torch.bfloat16, torch.float32)
    assert abs(fair[::2].double().mean() - fair[1::2].double().mean()) <= 1e-4 + 1e-7
    assert head.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("constraint", ["parity", "residual", "equalized_odds"])
def test_the_closed_form_reads_the_device_once(constraint):
    """Meta tensors have no values, so any read but the one answered here would raise."""
    reads = []

    class Answer(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.tolist:
                reads.append(func)
                return [3.0] * len(args[0])
            return func(*args, **(kwargs or {}))

    scores = torch.empty(32, device="meta", requires_grad=True)
    labels = torch.empty(32, dtype=torch.long, device="meta")
    with Answer():
        FairnessLayer(constraint)(scores, labels, labels).sum().backward()
    assert len(reads) == 1
    assert scores.grad.device.type == "meta"


@pytest.mark.parametrize(
    ("scores", "groups", "targets", "message"),
    [
        ([0, np.nan], [0, 1], [0, 1], "scores holds nan"),
        ([0, -np.inf], [0, 1], [0, 1], "scores holds inf"),
        ([0, 1], [0, 0.5], [0, 1], "groups must be whole numbers"),
        ([0, 1], [0, np.nan], [0, 1], "groups must be whole numbers"),
        ([0, 1], ["f", "m"], [0, 1], "encode names as integers"),
        ([0, 1], [0, 1, 1], [0, 1], r"groups has shape \(3,\)"),
        ([0, 1], None, [0, 1], "groups is None"),
        ([0, 1], [0, 1], None, "needs targets"),
        ([0, 1], [0, 1], [0, np.nan], "targets holds nan"),
        ([0, 1], [0, 1], [0], r"targets has shape \(1,\)"),
        ([[0, 1], [1, 0]], [0, 1], [0, 1], "one_hot"),
        ([[[0]]], [0], [0], "scores has shape"),
        ([0, 1], [0, 1], torch.zeros(2, requires_grad=True), "scores only"),
    ],
)
def test_bad_batches_are_refused(scores, groups, targets, message):
    with pytest.raises(LayerError, match=message):
        FairnessLayer("residual")(double(scores), groups, targets)


@pytest.mark.parametrize(
    "settings", [{"eps": -1}, {"eps": np.nan}, {"constraint": "odds"}, {"bounds": (1, 0)}, {"bounds": 1}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        FairnessLayer(**settings)


@pytest.mark.parametrize(
    "groups",
    [pd.Series([0, 0, 0, 1], index=[7, 8, 9, 3]), pd.DataFrame({"sex": [0, 0, 0, 1]}), np.array([1, 0, 0, 0])[::-1]],
)
def test_groups_may_be_columns_of_a_data_frame_or_any_array(groups):
    assert FairnessLayer(eps=1)(torch.tensor([0.0, 1, 2, 5]), groups).tolist() == [0.75, 1.75, 2.75, 2.75]


@pytest.mark.parametrize(("constraint", "expected"), [("parity", [0.25] * 4), ("residual", [0] * 4)])
def test_refilling_the_groups_does_not_change_the_gradient(constraint, expected):
    scores, groups = torch.tensor([0.0, 1, 2, 5], requires_grad=True), torch.tensor([0, 0, 0, 1])
    fair = FairnessLayer(constraint, eps=0.5)(scores, groups, torch.zeros(4))
    groups.copy_(torch.tensor([1, 0, 0, 0]))
    fair[3].backward()
    assert scores.grad.tolist() == pytest.approx(expected)


def test_sizes_that_would_overflow_are_refused():
    with pytest.raises(LayerError, match="at most"):
        FairnessLayer()(torch.tensor([3e38, -3e38, 3e38]), torch.tensor([0, 0, 1]))
    with pytest.raises(LayerError, match="eps"):
        FairnessLayer(eps=1e308)


def test_infeasible_constraints_are_named():
    scores, groups = double([0.1, 0.2, 0.3, 0.4]), [0, 0, 1, 1]
    with pytest.raises(InfeasibleError):
        FairnessLayer("residual", 0.1, (0, 1))(scores, groups, [2, 2, 0, 0])
    with pytest.raises(InfeasibleError):
        FairnessLayer(eps=0.1)(scores, groups, affine=Affine([0.5, 0.5, -0.5, -0.5], lower=0.11))
    with pytest.raises(InfeasibleError, match="Row 0"):
        FairnessLayer()(scores, groups, affine=Affine([1, 1, 1, 1], 1, 0))


def test_an_unfinished_solve_raises(monkeypatch):
    monkeypatch.setattr(dual, "MOST_STEPS", 1)
    with pytest.raises(ConvergenceError):
        FairnessLayer()(double([0, 1, 5]), [[0, 0], [0, 1], [1, 1]])


def test_ids_given_as_groups_are_refused_quickly():
    with pytest.raises(LayerError, match="not ids"):
        FairnessLayer()(torch.randn(5000), torch.arange(5000)[:, None].expand(-1, 2))


@pytest.mark.slow
def test_imports_only_torch_and_numpy():
    code = (
        "import sys, numpy, torch; before = set(sys.modules); from cfvision import FairnessLayer, FairStream;"
        "print(*(name for name in set(sys.modules) - before if name.split('.')[0] not in sys.stdlib_module_names))"
    )
    added = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in added if not name.startswith(("cfvision.layer", "numpy", "torch"))] == ["cfvision"]
