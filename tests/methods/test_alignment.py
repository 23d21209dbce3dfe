import math

import pytest
import torch

from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import Schema
from cfvision.methods import AlignedPairing, GroupPrior
from cfvision.methods.terms.align import SCALE_RATE
from cfvision.models.task import Outputs, Task


def ready(part, counts=((1, 1), (1, 1))):
    part.setup(
        Task(Schema("y", ["0", "1"], ["a"], [[str(group)] for group in range(len(counts))]), 16, True, counts, 4)
    )
    return part


def batch(group, target=None, pairs=True):
    group, rows = torch.as_tensor(group), torch.arange(len(group))
    paired = rows if pairs else rows[:0]
    return Batch(rows, torch.as_tensor(0 * group if target is None else target), group, paired, 1 - group[paired])


def margins(own, twins):
    own, twins = (two_logits(values) for values in (own, twins))
    return Outputs(own, cf=Outputs(twins))


def two_logits(values):
    values = torch.as_tensor(values, dtype=torch.float32)
    return torch.stack([0 * values, values], dim=1)


def test_the_prior_by_hand():
    loss = ready(GroupPrior(), [[7, 2], [0, 4]])  # With a half added, the shares are 3:1 and 1:9.
    value = loss(Outputs(torch.zeros(2, 2)), batch([0, 1], [1, 1]))
    assert value == pytest.approx(-(math.log(0.25) + math.log(0.9)) / 2)


def test_under_the_prior_a_model_ignores_the_group_and_its_correlate():
    torch.manual_seed(0)
    target = torch.randint(2, (200_000,))
    group = target ^ (torch.rand(200_000) < 0.2)
    correlate = group ^ (torch.rand(200_000) < 0.1)
    inputs = torch.stack([target - 0.5 + torch.randn(200_000), group, correlate, torch.ones(200_000)], dim=1)
    loss = ready(GroupPrior(), torch.bincount(2 * group + target).view(2, 2).tolist())
    weights = torch.zeros(4, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=50)

    def step():
        optimizer.zero_grad()
        value = loss(Outputs(two_logits(inputs @ weights)), batch(group, target))
        value.backward()
        return value

    optimizer.step(step)
    # The log likelihood ratio of N(½, 1) to N(-½, 1) is x. Plain training would give the group 2·log 4.
    assert weights.tolist() == pytest.approx([1, 0, 0, 0], abs=0.08)


def test_pairing_by_hand():
    # The halved margins 1, -1 and 0, 0 have the variance 2/3, and differ by 1.
    assert ready(AlignedPairing(2))(margins([2, -2], [0, 0]), batch([0, 1])).item() == pytest.approx(2 * 1 / (2 / 3))


def test_shrinking_or_shifting_the_logits_gains_nothing():
    term, (own, twins, shift) = (
        ready(AlignedPairing()),
        torch.randn(3, 8, 2, generator=torch.Generator().manual_seed(0)),
    )
    values = [
        term(Outputs(k * own + b * shift[:, :1], cf=Outputs(k * twins)), batch([0, 1] * 4))
        for k, b in [(1, 0), (0.1, 1)]
    ]
    torch.testing.assert_close(*values, rtol=1e-4, atol=0)


def test_a_groups_scale_absorbs_a_difference_that_changes_no_decision():
    term, given = ready(AlignedPairing()), (margins([2, -1, 3], [1, -2, 1.5]), batch([0, 1, 0]))
    assert term(*given) > 0.1
    with torch.no_grad():
        term.log_scales[1] = math.log(2) / SCALE_RATE
    assert term(*given) < 1e-9


def test_the_weight_ramps_up_and_a_batch_without_pairs_costs_nothing():
    term, values = ready(AlignedPairing(2, ramp=3)), []
    for epoch in range(4):
        term.start_epoch(epoch, None)
        values.append(term(margins([2, -2], [0, 0]), batch([0, 1])).item())
    assert values == pytest.approx([0, 0.75, 3, 3])
    assert term(margins([2], []), batch([0], pairs=False)) == 0


def test_the_scales_cannot_mute_the_groups_whose_pairs_disagree():
    # As with sex × race: an edit links group 0 to 1, and 2 to 3. The first pairs agree, and the others flip.
    term, rows = ready(AlignedPairing(1), [[1, 1]] * 4), torch.arange(4)
    given = margins([1, -1, 1, -1], [1, -1, -1, 1]), Batch(rows, 0 * rows, rows, rows, rows ^ 1)
    before, optimizer = term(*given).item(), torch.optim.Adam(term.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        term(*given).backward()
        optimizer.step()
    assert term(*given).item() > 0.99 * before


def test_samples_without_a_twin_and_twins_of_unknown_group():
    term, rows = ready(AlignedPairing(2), [[1, 1]] * 3), torch.arange(3)
    with torch.no_grad():
        term.log_scales[-1] = math.log(2) / SCALE_RATE
    partial = Batch(rows, 0 * rows, rows, torch.tensor([0, 2]), torch.tensor([-1, -1]))
    assert term(margins([2, 99, -4], [1, -2]), partial) < 1e-9
