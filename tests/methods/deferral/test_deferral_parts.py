import math
from itertools import product

import numpy as np
import pytest
import torch

from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.methods import Batch, Outputs, Task
from cfvision.methods.deferral.fairness import SystemOdds, concrete
from cfvision.methods.deferral.heads import ExtraClass, Gated
from cfvision.methods.deferral.losses import ConsistentLoss, DeferralLoss, RejectionLoss
from cfvision.methods.deferral.rules import DeferralThresholds, OpenGate

NAN = math.nan


def ready(part, classes=2, width=3, groups=2):
    schema = Schema("y", list("012"[:classes]), ["g"], [[str(group)] for group in range(groups)])
    part.setup(Task(schema, width, False, [], 8, {"features": width}))
    return part


def binary(chances):
    chances = torch.as_tensor(chances, dtype=torch.float32)
    return torch.stack([1 - chances, chances], dim=1)


def batch_of(target, group=None, decisions=None):
    target, extras = torch.as_tensor(target), {}
    if decisions is not None:
        hard = decisions.argmax(dim=1).float().where(decisions[:, 0].isfinite(), NAN)
        extras = {"decision_probabilities": decisions, "decision": hard}
    group = torch.zeros_like(target) if group is None else torch.as_tensor(group)
    return Batch(torch.arange(len(target)), target, group, target[:0], target[:0], extras)


def outputs_of(chances, passing):
    return Outputs(binary(chances).log(), extras={"gate": torch.as_tensor(passing).logit()})


def test_deferral_loss_by_hand_with_a_missing_decision():
    loss = ready(DeferralLoss(cost=0.1, decay=0))
    found = loss(outputs_of([0.8, 0.4], [0.25, 0.9]), batch_of([1, 0], decisions=binary([0.5, NAN])))
    assert found == pytest.approx((-0.75 * math.log(0.8) + 0.25 * (math.log(2) + 0.1) - math.log(0.6)) / 2)


@pytest.mark.parametrize(("classes", "settings"), [(2, {"decay": 0}), (3, {}), (2, {"budget": 0.05})])
def test_deferring_to_a_constant_loss_is_rejection_learning(classes, settings):
    torch.manual_seed(0)
    head, constant = ready(Gated(hidden=4, shared=True), classes), 0.4
    features, target = torch.randn(64, 3, requires_grad=True), torch.randint(classes, (64,))
    right = math.exp(-constant)
    decisions = torch.full((64, classes), (1 - right) / (classes - 1)).scatter(1, target[:, None], right)
    batch = batch_of(target, torch.arange(64) % 2, decisions)

    def measure(loss):
        value = ready(loss, classes)(head(features, batch.group), batch)
        return value, torch.autograd.grad(value, [features, *head.parameters()])

    deferring = measure(DeferralLoss(0.1, **settings))
    torch.testing.assert_close(deferring, measure(RejectionLoss(0.1 + constant, **settings)))
    assert all(gradient.any() for gradient in deferring[1])
    assert not torch.isclose(deferring[0], measure(RejectionLoss(0.1, **settings))[0])


def test_the_gate_reads_the_classifier_but_does_not_train_it():
    torch.manual_seed(0)
    head, features, group = ready(Gated()), torch.randn(5, 3, requires_grad=True), torch.zeros(5, dtype=torch.long)
    gate = head(features, group).extras["gate"]
    gate.sum().backward()
    assert features.grad is None
    assert all(weight.grad is None for weight in head.layers.parameters())
    head.layers[-1].bias.data[0] += 1
    assert not torch.allclose(head(features, group).extras["gate"], gate)


def test_concrete_samples_follow_their_distribution_function():
    torch.manual_seed(0)
    samples = concrete(torch.full((50_000,), 0.3).logit(), 0.5)
    for point in 0.1, 0.5, 0.9:
        below = 0.7 * point**0.5 / (0.7 * point**0.5 + 0.3 * (1 - point) ** 0.5)
        assert (samples < point).float().mean() == pytest.approx(below, abs=0.01)


def test_the_regulariser_sees_the_whole_system():
    batch = batch_of([1, 0, 1, 0], [0, 0, 1, 1], binary([0.1, 0.1, 0.3, NAN]))
    outputs = outputs_of([0.9, 0.2, 0.6, 0.3], [0.0, 0.0, 1.0, 1.0])
    assert ready(SystemOdds(2))(outputs, batch) == pytest.approx((0.9 - 0.3) + (0.3 - 0.2))
    assert ready(SystemOdds(2, system=False))(outputs, batch) == pytest.approx((0.9 - 0.6) + (0.3 - 0.2))
    lone = batch_of([1, 1, 1, 0], [0, 0, 1, 1])
    assert ready(SystemOdds(2, system=False))(outputs, lone) == pytest.approx(0.6 - (0.9 + 0.2) / 2)


def test_consistent_loss_by_hand():
    head = ready(ExtraClass())
    head.layers[-1].load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    outputs = head(torch.tensor([[0.2, 0.3, 0.5]]).log().expand(3, 3), None)
    found = ready(ConsistentLoss(alpha=0.5))(outputs, batch_of([1, 0, 1], decisions=binary([0.9, 0.9, NAN])))
    assert found.item() == pytest.approx(-(0.5 * math.log(0.3) + math.log(0.5) + math.log(0.2) + math.log(0.6)) / 3)


@pytest.mark.parametrize(("right", "cost", "defers"), [(6, 0, False), (8, 0, True), (8, 0.15, False), (9, 0.15, True)])
def test_the_consistent_loss_defers_to_whoever_is_right_more_often(right, cost, defers):
    target = (torch.arange(10) < 7).long()
    batch = batch_of(target, decisions=binary(target.where(torch.arange(10) < right, 1 - target)))
    free, loss = torch.tensor([0, 0.1, 0], requires_grad=True), ready(ConsistentLoss(cost=cost))
    for _ in range(60):
        value = loss(Outputs(free[:2].expand(10, 2), extras={"gate": (free[2] - free[:2].max()).expand(10)}), batch)
        free.data -= torch.autograd.grad(value, free)[0]
    assert (free.argmax() == 2) == defers


def test_a_gate_that_saw_no_decision_is_refused():
    loss = ready(DeferralLoss())
    loss(outputs_of([0.8], [0.5]), batch_of([1], decisions=binary([NAN])))
    with pytest.raises(UserError, match="No training sample has a decision"):
        loss.start_epoch(1, None)


def test_a_budget_holds_on_new_cases_as_often_as_promised():
    torch.manual_seed(0)
    rates = []
    for _ in range(400):
        rule = ready(OpenGate(budget=0.2))
        rule.fit(Outputs(torch.zeros(500, 2), extras={"gate": torch.rand(500)}), batch_of([0] * 500))
        rates.append(1 - float(rule.threshold))
    assert 0.92 < np.mean(np.array(rates) <= 0.2) < 0.99


@pytest.mark.parametrize(("budget", "expected"), [(None, 10), (0.9, 10), (0.01, 0), (0, 0)])
def test_a_budget_is_a_ceiling(budget, expected):
    outputs, rule = Outputs(torch.zeros(40, 2), extras={"gate": torch.arange(40.0) - 29}), ready(OpenGate(budget))
    rule.fit(outputs, batch_of([0] * 40))
    assert rule(outputs, None, {}).columns["deferred"].sum() == expected


def test_rounding_does_not_defer_the_case_that_set_the_threshold():
    gate, rule = torch.tensor([1.0, 2.0]).repeat(50), ready(OpenGate(0.7))
    rule.fit(Outputs(torch.zeros(100, 2), extras={"gate": gate}), batch_of([0] * 100))
    assert rule(Outputs(torch.zeros(100, 2), extras={"gate": gate + 1e-6}), None, {}).columns["deferred"].sum() == 50


def test_thresholds_keep_a_budget_on_new_cases_of_many_groups():
    torch.manual_seed(0)
    rates = []
    for _ in range(20):
        chances, group, rule = torch.rand(20_400), torch.randint(14, (20_400,)), DeferralThresholds(budget=0.2)
        target = chances[:400].bernoulli()
        batch = batch_of(target.long(), group[:400], binary(0.1 + 0.8 * target))
        ready(rule, groups=14).fit(Outputs(binary(chances[:400]).log()), batch)
        rates.append(rule(Outputs(binary(chances).log()), group, {}).columns["deferred"].double().mean())
    assert np.mean(np.array(rates) <= 0.2) >= 0.85
    assert np.mean(rates) > 0.14


def test_thresholds_weigh_the_gap_in_answers_and_not_in_probabilities():
    target, group = torch.tensor([1, 0, 1, 0]), torch.tensor([0, 0, 1, 1])
    outputs, batch = Outputs(binary([0.49, 0.1, 0.51, 0.1]).log()), batch_of(target, group, binary([0.7, 0.1] * 2))
    # Deferring the first case alone closes the gap in answers, and would widen that in probabilities.
    rule = ready(DeferralThresholds(cost=0.5, fairness=1))
    rule.fit(outputs, batch)
    assert rule(outputs, group, {}).columns["deferred"].tolist() == [1, 0, 0, 0]


def threshold_problem(seed, size):
    random = np.random.default_rng(seed)
    target, group = np.arange(size) % 2, np.arange(size) // 2 % 2
    ours, theirs = (np.clip(0.35 + 0.3 * target + random.normal(0, 0.2, size), 0.02, 0.98) for _ in range(2))

    def objective(deferred, weight):
        system = np.where(deferred, theirs, ours)
        own = np.where(target, system, 1 - system)
        recalls = (own > 0.5).reshape(-1, 2, 2).mean(axis=0)
        return -np.log(own).mean() + 0.05 * deferred.mean() + weight * np.ptp(recalls, axis=0).mean()

    def marks(**settings):
        rule, outputs = ready(DeferralThresholds(cost=0.05, **settings)), Outputs(binary(ours).log())
        rule.fit(outputs, batch_of(target, group, binary(theirs)))
        return rule(outputs, torch.as_tensor(group), {}).columns["deferred"].numpy() == 1

    return ours, group, objective, marks


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_match_an_exhaustive_search(seed):
    ours, group, objective, marks = threshold_problem(seed, 20)
    ends = [[0.5, *ours[(group == code) & ((ours > 0.5) == side)]] for code in (0, 1) for side in (False, True)]
    bands = (np.reshape(cuts, (2, 2))[group].T for cuts in product(*ends))
    best = min(objective((low <= ours) & (ours <= high), 0) for low, high in bands)
    assert objective(marks(fairness=0), 0) == pytest.approx(best)


def test_thresholds_trade_loss_for_fairness_and_keep_a_budget():
    _, _, objective, marks = threshold_problem(0, 400)
    plain, fair = marks(fairness=0), marks(fairness=10)
    assert objective(fair, 10) < objective(plain, 10)
    assert 0.05 < marks(budget=0.1).mean() < 0.1 < plain.mean()
