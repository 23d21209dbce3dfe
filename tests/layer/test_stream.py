"""Each stream rule against what it promises, recomputed here from the scores that it returned."""

import io
import itertools
import json

import cvxpy as cp
import numpy as np
import pytest
import torch

from cfvision import FairnessLayer, FairStream
from cfvision.layer import LayerError

pytestmark = pytest.mark.slow

EPS = 0.05


def draw(kind, n, seed=0):
    rng, time = np.random.default_rng(seed), np.arange(n) / n
    phase = np.arange(n) // 128 % 2
    share, first, second = {
        "steady": (0.3, 0, 1),
        "drift": (0.1 + 0.8 * time, 0, 1 + time),
        "common drift": (0.2 + 0.6 * time, 2 * time, 1 + 2 * time),
        "waves": (0.5 + 0.35 * np.sin(12 * time), 0.3 * np.sin(20 * time), 1 + 0.3 * np.sin(20 * time + 2)),
        "alternating": (0.1 + 0.8 * phase, 4 * phase - 2, 4 * phase - 2),
    }[kind]
    groups = (rng.random(n) < share).astype(int)
    return np.where(groups, second, first) + rng.normal(size=n), groups


def serve(stream, scores, groups, size):
    batches = zip(torch.as_tensor(scores).split(size), torch.as_tensor(groups).split(size), strict=True)
    return torch.cat([stream(*batch) for batch in batches]).double().numpy()


def pooled_gaps(fair, groups, size):
    """The pooled gap after each batch."""
    members = groups[:, None] == np.unique(groups)
    counts = members.cumsum(0)
    means = np.ma.masked_where(counts == 0, (members * fair[:, None]).cumsum(0) / np.maximum(counts, 1))
    return (means.max(1) - means.min(1)).filled()[[*range(size - 1, len(fair), size), -1]]


def least_correlation(scores, fair, groups, start):
    masks = [(groups == group) & (np.arange(len(groups)) >= start) for group in np.unique(groups)]
    return min(np.corrcoef(scores[mask], fair[mask])[0, 1] for mask in masks)


@pytest.mark.parametrize(
    ("kind", "size"),
    [("drift", 1), *itertools.product(["steady", "drift", "common drift", "waves", "alternating"], [8, 128])],
)
def test_pooled_holds_the_bound_and_the_order_on_drifting_streams(kind, size):
    scores, groups = draw(kind, 5000)
    stream = FairStream(EPS)
    fair = serve(stream, scores, groups, size)
    gaps = pooled_gaps(fair, groups, size)
    assert gaps.max() <= EPS + 1e-9
    assert least_correlation(scores, fair, groups, start=1000) > 0.97
    assert (stream.count, stream.pooled_gap) == (5000, pytest.approx(gaps[-1]))


@pytest.mark.parametrize("bounds", [None, (0, 1), (0, None)])
@pytest.mark.parametrize("eps", [0, 1e-4, 0.3])
def test_pooled_bound_needs_no_assumption(eps, bounds):
    """Groups come in runs, appear late and vanish; the means jump; the scores have heavy tails."""
    rng = np.random.default_rng(1)
    for size in (1, 3, 16):
        groups = np.repeat(rng.integers(1 + np.arange(30) // 4), rng.integers(1, 9, size=30))
        scores = rng.standard_cauchy(len(groups)) + 10 * np.sign(np.sin(np.arange(len(groups)) / 9))
        fair = serve(FairStream(eps, bounds=bounds), scores, groups, size)
        assert pooled_gaps(fair, groups, size).max() <= eps + 1e-9
        assert bounds is None or 0 <= fair.min() <= fair.max() <= (bounds[1] or np.inf)


def test_a_first_score_is_served_beside_the_other_groups():
    stream = FairStream(0.5)
    assert stream(torch.tensor([1.0, 1.0]), [7, 7]).tolist() == [1, 1]
    assert stream(torch.tensor([9.0]), [-2]).tolist() == [1.5]


def test_a_late_group_and_a_returning_one_get_their_order_back():
    rng = np.random.default_rng(2)
    groups = np.r_[rng.integers(2, size=2000), rng.choice([0, 2], size=2000), rng.integers(3, size=2000)]
    scores = rng.normal(size=6000) + groups
    fair = serve(FairStream(EPS), scores, groups, 8)
    assert pooled_gaps(fair, groups, 8).max() <= EPS + 1e-9
    assert least_correlation(scores, fair, groups, start=4000) > 0.97
    assert np.abs(fair - scores)[2500:].max() < 3


def test_pooled_leaves_a_fair_stream_alone():
    scores, groups = draw("steady", 2000)
    assert np.array_equal(serve(FairStream(1.5), scores, groups, 50), scores)


def test_pooled_keeps_order_within_a_batch_and_is_free_of_units():
    scores, groups = draw("drift", 640)
    fair = serve(FairStream(EPS), scores, groups, 32)
    assert np.ptp((fair - scores)[-32:][groups[-32:] == 1]) < 1e-12
    assert np.allclose(serve(FairStream(100 * EPS), 100 * scores + 7, groups, 32), 100 * fair + 7)


def test_pooled_covers_every_attribute_and_class_in_float32():
    rng = np.random.default_rng(3)
    groups = rng.integers(2, size=(600, 2))
    scores = (rng.normal(size=(600, 3)) + groups @ [[1, 0, -1], [0, 2, 1]]).astype(np.float32)
    fair = serve(FairStream(EPS), scores, groups, 5)
    for column, attribute in itertools.product(fair.T, groups.T):
        assert pooled_gaps(column, attribute, 5).max() <= EPS + 1e-6


@pytest.mark.parametrize(("bounds", "attributes"), [(None, 1), ((-1, 2), 1), (None, 2)])
def test_primal_dual_follows_the_papers_equations(bounds, attributes):
    rng, multiplier = np.random.default_rng(4), 0.0
    stream = FairStream(EPS, "primal-dual", bounds, step=0.1)
    for time in range(1, 9):
        groups = rng.integers(3, size=(10, attributes))
        scores, fair = rng.normal(size=10) + groups.sum(1), cp.Variable(10)
        means = [cp.hstack([cp.mean(fair[column == group]) for group in set(column)]) for column in groups.T]
        gap = cp.max(cp.hstack([cp.max(mean) - cp.min(mean) for mean in means]))
        box = [fair >= bounds[0], fair <= bounds[1]] if bounds else []
        problem = cp.Problem(cp.Minimize(cp.sum_squares(fair - scores) + multiplier * 10 * gap), box)
        problem.solve(cp.CLARABEL, canon_backend="SCIPY", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        assert np.abs(stream(torch.tensor(scores), groups).numpy() - fair.value).max() < 1e-5
        multiplier = max(0, multiplier + 0.1 / np.sqrt(time) * 10 * (gap.value - EPS))


@pytest.mark.parametrize("kind", ["steady", "drift"])
def test_primal_dual_theorem_bounds_the_mean_batch_gap_and_not_the_pooled_one(kind):
    scores, groups = draw(kind, 4000)
    stream, gaps, served = FairStream(EPS, "primal-dual"), [], []
    for batch, members in zip(scores.reshape(-1, 4), groups.reshape(-1, 4), strict=True):
        fair = stream(torch.tensor(batch), members).numpy()
        gaps.append(np.ptp([fair[members == group].mean() for group in set(members)]))
        served.append(fair)
        assert np.mean(gaps) <= stream.bound + 1e-12
    assert stream.mean_batch_gap == pytest.approx(np.mean(gaps))
    assert stream.bound < EPS + 0.03
    assert stream.pooled_gap == pytest.approx(pooled_gaps(np.concatenate(served), groups, 4)[-1])
    assert stream.pooled_gap > 4 * EPS


def test_primal_dual_does_nothing_at_batch_size_one_and_projects_large_batches():
    scores, groups = draw("steady", 200)
    assert np.array_equal(serve(FairStream(EPS, "primal-dual"), scores, groups, 1), scores)
    hard = FairnessLayer(eps=EPS)(torch.tensor(scores), groups)
    assert np.allclose(serve(FairStream(EPS, "primal-dual"), scores, groups, 200), hard)


@pytest.mark.parametrize("rule", ["pooled", "primal-dual"])
@pytest.mark.parametrize("stop", [0, 80])
def test_a_restored_stream_continues_exactly(rule, stop):
    scores, groups = draw("drift", 160)
    whole, first, second = (FairStream(EPS, rule) for _ in range(3))
    expected = serve(whole, scores, groups, 8)
    serve(first, scores[:stop], groups[:stop], 8)
    file = io.BytesIO()
    torch.save(json.loads(json.dumps(first.state_dict(), allow_nan=False)), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert np.array_equal(serve(second, scores[stop:], groups[stop:], 8), expected[stop:])
    assert second.state_dict() == whole.state_dict()
    second.reset()
    assert np.array_equal(serve(second, scores, groups, 8), expected)


def test_foreign_states_are_refused():
    state = FairStream(0.1).state_dict()
    with pytest.raises(LayerError, match="saved with"):
        FairStream(0.2).load_state_dict(state)
    state["_extra_state"]["version"] = 2
    with pytest.raises(LayerError, match="version 2"):
        FairStream(0.1).load_state_dict(state)


@pytest.mark.parametrize("rule", ["pooled", "primal-dual"])
def test_a_refused_batch_changes_nothing(rule):
    stream = FairStream(EPS, rule)
    stream(torch.tensor([0.0, 1.0]), [0, 1])
    before = stream.state_dict()
    for scores, groups in [([np.nan], [2]), ([[1.0, 2.0]], [2]), ([1.0], [[2, 2]]), ([1.0], [0.5])]:
        with pytest.raises(LayerError):
            stream(torch.tensor(scores), groups)
    assert stream.state_dict() == before


def test_a_batch_that_the_solver_refuses_leaves_no_group_behind():
    stream = FairStream(EPS, "primal-dual")
    stream(torch.tensor([0.0, 1.0]), [[0, 0], [1, 1]])
    before = stream.state_dict()
    with pytest.raises(LayerError, match="not ids"):
        stream(torch.zeros(1100), torch.arange(2200).view(-1, 2))
    assert (stream.pooled_gap, stream.state_dict()) == (1, before)


@pytest.mark.parametrize("damage", [{"sums": [[np.nan], [0.0]]}, {"counts": [1.0]}, {"rule": {}}])
def test_a_damaged_state_is_refused(damage):
    stream = FairStream(EPS)
    stream(torch.tensor([0.0, 1.0]), [0, 1])
    with pytest.raises(LayerError, match="damaged"):
        FairStream(EPS).load_state_dict({"_extra_state": stream.get_extra_state() | damage})


def test_unknown_rule():
    with pytest.raises(LayerError, match="pooled, primal-dual"):
        FairStream(rule="online")
