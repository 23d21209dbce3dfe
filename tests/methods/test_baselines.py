import math
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch

from cfvision.errors import UserError
from cfvision.methods import (
    AutomaticReweighting,
    FairContrastive,
    GroupDRO,
    HoldOut,
    JustTrainTwice,
    LabelBiasCorrection,
    Probe,
    Reweighted,
)
from cfvision.methods.losses.q_mean import QMean
from cfvision.methods.rules.dfr import FeatureReweighting, held_out, sparse_logistic
from cfvision.methods.terms.cov import Covariance
from cfvision.methods.terms.mfd import FairFeatureDistillation
from cfvision.methods.terms.sensei import SenSeI
from cfvision.models.task import Outputs


def with_losses(*losses):
    """Outputs whose cross-entropy for class 0 is each of these."""
    return Outputs(torch.tensor([[0, math.log(math.expm1(loss))] for loss in losses]))


def margins(*values):
    return Outputs(torch.tensor([[0.0, value] for value in values]))


def problem(**parts):
    return SimpleNamespace(record=lambda *_: None, **parts)


def test_reweighting_by_hand(ready, labelled):
    loss = ready(Reweighted(), [[40, 10], [20, 30]])  # The weights of class 0 are 50·60/(100·40) and 50·60/(100·20).
    assert float(loss(with_losses(2, 4), labelled([0, 1], [0, 0]))) == pytest.approx((0.75 * 2 + 1.5 * 4) / 2)
    assert float((loss.weights * torch.tensor([[40, 10], [20, 30]])).sum()) == pytest.approx(100)


def test_reweighting_does_not_correct_a_balanced_epoch_again(ready, labelled):
    loss = ready(Reweighted(), [[40, 10], [20, 30]])
    loss.start_epoch(0, problem(epoch_labels=lambda: labelled([0, 0, 1, 1], [0, 1, 0, 1])))
    assert loss.weights.eq(1).all()


def test_lbc_raises_the_weight_of_the_cell_with_lower_recall(ready, labelled):
    loss = ready(LabelBiasCorrection(rate=3, every=2))
    seen = (
        margins(-1, -1, -1, 1, 1),
        labelled([0, 0, 1, 1, 0], [0, 0, 0, 0, 1]),
    )  # Recalls of class 0: 1, ½, and ¾ in all.
    for epoch in range(4):
        loss.start_epoch(epoch, problem(predict=lambda split: {"train": seen}[split]))
    assert loss.multipliers.tolist() == [[-0.75, 0], [0.75, 0]]
    weight, batch = 1 / (1 + math.exp(0.75)), labelled([0, 1], [0, 0])
    assert float(loss(with_losses(2, 4), batch)) == pytest.approx((weight * 2 + (1 - weight) * 4) / 2)
    assert float(loss.eval()(with_losses(2, 4), batch)) == pytest.approx(3)


def test_group_dro_by_hand(ready, labelled):
    loss, batch = ready(GroupDRO(rate=math.log(2)), [[5, 5], [5, 0]]), labelled([0, 0, 1], [0, 0, 0])
    # The two cells present have losses 1 and 3, and share their ⅔ as 2¹ to 2³. The absent one keeps its ⅓.
    assert float(loss(with_losses(0.5, 1.5, 3), batch)) == pytest.approx(2 / 15 * 1 + 8 / 15 * 3)
    assert float(loss.eval()(with_losses(0.5, 1.5, 3), batch)) == pytest.approx(3)
    assert loss.log_weights.exp().flatten().tolist() == pytest.approx([2 / 15, 1 / 3, 8 / 15, 0])


def test_covariance_by_hand(ready, labelled):
    # The mistakes are a margin of −2 in cell (0, 1) and one of −3 in cell (1, 0). The groups' shares are ¾ and ¼.
    value = ready(Covariance(5))(margins(-2, 4, -1, 3), labelled([0, 0, 0, 1], [1, 1, 0, 0]))
    assert float(value) == pytest.approx(5 * (2 * 2 / 4 + 2 * 3 * 3 / 4) / 4)


def test_q_mean_by_hand(ready, labelled):
    loss, batch = ready(QMean()), labelled([0, 0, 0], [0, 1, 1])
    outputs = margins(-math.log(4), math.log(9), -math.log(9))
    assert float(loss(outputs, batch)) == pytest.approx(math.sqrt((0.2**2 + 0.5**2) / 2))
    assert loss.report(outputs, batch) == {"q_mean": pytest.approx(math.sqrt(0.5**2 / 2))}


def test_mfd_by_hand(ready, labelled):
    # Every teacher-to-student distance is 1, and the two students are 2 apart. Class 1 is absent.
    outputs = Outputs(torch.zeros(2, 2), torch.tensor([[1.0, 0], [-1, 0]]))
    outputs.teacher = Outputs(torch.zeros(2, 2), torch.zeros(2, 2))
    value = ready(FairFeatureDistillation(3, match="features"))(outputs, labelled([0, 1], [0, 0]))
    assert float(value) == pytest.approx(3 / 2 * 2 * (1 + 1 - 2 * math.exp(-1 / 2)))


def test_mfd_matches_the_sum_over_cells(ready, labelled):
    student, teacher = torch.randn(2, 12, 2, 3, 3, generator=torch.Generator().manual_seed(0))
    batch = labelled([0, 1, 2] * 4, [0, 0, 0, 1, 1, 0] * 2)
    outputs = Outputs(torch.zeros(12, 2), feature_map=student, teacher=Outputs(torch.zeros(12, 2), feature_map=teacher))
    student, teacher = student.flatten(1), teacher.flatten(1)

    def kernel(left, right):
        return (
            (-(torch.cdist(left, right) ** 2) / (2 * 0.7 * torch.cdist(student, teacher).square().mean())).exp().mean()
        )

    expected = 0
    for group, target in set(zip(batch.group.tolist(), batch.target.tolist(), strict=True)):
        ours, theirs = student[(batch.group == group) & (batch.target == target)], teacher[batch.target == target]
        expected += kernel(ours, ours) + kernel(theirs, theirs) - 2 * kernel(ours, theirs)
    torch.testing.assert_close(ready(FairFeatureDistillation(2, 0.7), [[1, 1]] * 3)(outputs, batch), expected)


@pytest.fixture
def sensei(ready, labelled):
    """SenSeI on a head whose second logit is 2·h₀ + h₁. The groups differ in h₀, and the classes in h₁."""
    term, batch = ready(SenSeI(weight=5, budget=0.1)), labelled([0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 1])
    outputs = Outputs(torch.zeros(6, 2), torch.stack([3.0 * batch.group, 7.0 * batch.target], dim=1))
    model = SimpleNamespace(
        head=torch.nn.Identity(), forward_head=lambda features, *_: Outputs(features @ torch.tensor([[0, 2.0], [0, 1]]))
    )
    run = problem(model=model, predict=lambda *_: (outputs, batch))
    term.prepare(run)
    term.start_epoch(0, run)
    return term, outputs, batch


def test_sensei_by_hand(sensei, monkeypatch):
    term, outputs, batch = sensei
    monkeypatch.setattr(term, "search", lambda *_: torch.tensor([[4.0, 0.5]] * 6))
    assert float(term(outputs, batch)) == pytest.approx(5 * (2 * 4 + 0.5) ** 2)
    assert float(term.multiplier) == pytest.approx(1 + 0.25 / 0.1 * (0.25 - 0.1))  # Only the 0.5 costs distance.


def test_sensei_searches_far_along_the_groups_difference_alone(sensei):
    term, outputs, batch = sensei
    torch.manual_seed(0)
    shift = term.search(outputs.features, batch.group).abs()
    assert shift[:, 0].min() > 1.5 and shift[:, 1].max() < 0.21


def test_sparse_logistic_matches_a_convex_solver():
    random = np.random.default_rng(0)
    inputs, target = np.column_stack([random.normal(size=(60, 5)), np.ones(60)]), random.integers(3, size=60)
    inputs[:, 0] += target
    layer = cp.Variable((6, 3))
    logits = inputs @ layer
    loss = cp.sum(cp.log_sum_exp(logits, axis=1)) - cp.sum(cp.multiply(np.eye(3)[target], logits))
    cp.Problem(cp.Minimize(0.3 * loss + cp.sum(cp.abs(layer[:-1])))).solve(cp.CLARABEL)
    ours = sparse_logistic(torch.tensor(inputs).float()[None], torch.tensor(target)[None], 3, 0.3)[0].numpy()
    np.testing.assert_allclose(ours[:-1], layer.value[:-1], atol=5e-3)


def test_dfr_drops_a_feature_that_only_shows_the_group(ready, labelled):
    torch.manual_seed(0)
    target = torch.arange(2000) % 2
    group = torch.where(torch.rand(2000) < 0.9, target, 1 - target)
    features = torch.stack([50 + 10 * (2 * target + torch.randn(2000)), group.float(), torch.ones(2000)], dim=1)
    rule, outputs = ready(FeatureReweighting(), width=3), Outputs(torch.zeros(2000, 2), features)
    rule.fit(outputs, labelled(group, target))
    probes = torch.tensor([[57.0, 0, 1], [57, 1, 1], [63, 0, 1], [63, 1, 1]])  # The ideal threshold is 60.
    assert rule(Outputs(torch.zeros(4, 2), probes), group[:4], {}).prediction.tolist() == [0, 0, 1, 1]
    stale = Outputs(torch.zeros(4, 2), probes, extras={"raw": torch.zeros(4, 1), "gate": torch.zeros(4)})
    assert list(rule(stale, group[:4], {}).extras) == ["gate"]  # A stream would serve the old layer's raw scores.
    with pytest.raises(UserError, match="no sample of the class 1"):
        rule.fit(outputs, labelled(group, 0 * target))


def test_jtt_by_hand(ready, labelled):
    logits = torch.tensor([[0.0, 0], [0, math.log(3)]])  # The labels have the probabilities 1/2 and 1/4.
    outputs = Outputs(logits, teacher=Outputs(torch.tensor([[1.0, 0], [0, 1]])))
    loss = ready(JustTrainTwice(weight=4))(outputs, labelled([-1, -1], [0, 0]))
    assert loss.item() == pytest.approx((math.log(2) + 4 * math.log(4)) / 5)


def test_afr_by_hand_on_the_samples_that_training_never_sees(ready, labelled):
    held = held_out(6, 0.5)
    drawn = HoldOut(0.5).order(pd.DataFrame(index=range(6)), np.random.default_rng(1))
    assert (len(drawn), sorted({*drawn}), len(held)) == (6, sorted({*range(6)} - {*held}), 3)

    logits, target = torch.full((6, 2), torch.nan), torch.zeros(6, dtype=torch.int64)
    logits[held], target[held] = torch.tensor([[1.0, 1], [1, 1], [1, 3]]).log(), torch.tensor([0, 0, 1])
    rule = ready(AutomaticReweighting(gamma=4 * math.log(2), ridge=200, share=0.5), width=1)
    rule.fit(Outputs(logits, torch.full((6, 1), 2.0)), labelled([-1] * 6, target))
    # exp(−γp) / n is 1/8 for each, and so w is 1/3. The second logit's gradient is (1/2 + 1/2 − 1/4) / 3 = 1/4.
    # λ is 200 (2² + 1). Under so strong a ridge, the bias moves by −(1/4) / 2λ, and the slope by twice that.
    moved = rule(Outputs(torch.zeros(1, 2), torch.ones(1, 1)), torch.tensor([-1]), {}).logits
    assert moved[0].tolist() == pytest.approx([3 / 8e3, -3 / 8e3], rel=2e-3)


@pytest.mark.parametrize("normalise", [True, False])
def test_fscl_by_hand(ready, labelled, normalise):
    """Over τ, similarities are 2 along an axis, 0 across and −2 against it.

    The first three anchors have negatives at −2 and 0, two positives of their own group at 2, and one of the other at
    0. That one has no negative. The next two are each other's positive at 0, and have three negatives, at −2 for one
    and at 0 for the other. The last sample has no group.
    """
    embeddings = torch.tensor([[1.0, 0], [3, 0], [2, 0], [0, 1], [-1, 0], [0, 1], [1, 1]])
    batch = labelled([0, 0, 0, 1, 0, 0, -1], [0, 0, 0, 0, 1, 1, 1])
    first, next_two = math.log(math.exp(-2) + 1), math.log(3) - 1
    expected = ((first - 2) + first + next_two) / 3 if normalise else (3 * (first - 4 / 3) + 2 * next_two) / 5
    term = ready(FairContrastive(temperature=0.5, normalise=normalise))
    assert term(Outputs(torch.zeros(7, 2), extras={"embedding": embeddings}), batch).item() == pytest.approx(expected)


def test_fscls_classifier_does_not_train_its_representation(ready):
    features = torch.ones(3, 2, requires_grad=True)
    outputs = ready(Probe())(features, torch.zeros(3))
    assert torch.autograd.grad(outputs.logits.sum(), features, allow_unused=True) == (None,)
    assert torch.autograd.grad(outputs.extras["embedding"].sum(), features)[0].shape == (3, 2)
