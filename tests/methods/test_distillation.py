import math

import pytest
import torch

from cfvision.data.batches.batch import Batch
from cfvision.methods import CounterfactualDistillation, HintonDistillation
from cfvision.methods.terms.cp import CounterfactualPairing
from cfvision.models.task import Outputs


def batch(count, paired):
    zeros = torch.zeros(count, dtype=torch.int64)
    return Batch(torch.arange(count), zeros, zeros, torch.tensor(paired, dtype=torch.int64), zeros[: len(paired)])


def outputs(logits, twins, teacher=None):
    return Outputs(torch.tensor(logits), cf=Outputs(torch.tensor(twins).reshape(-1, 2)), teacher=teacher)


def test_cp_averages_over_pairs_and_elements():
    given = outputs([[1.0, 2.0], [9.0, 9.0], [0.0, 0.0]], [[0.0, 0.0], [3.0, 0.0]])
    assert CounterfactualPairing(2)(given, batch(3, [0, 2])) == 2 * (1 + 4 + 9 + 0) / 4


def test_ckd_pulls_both_images_to_the_teachers_mean():
    teacher = outputs([[7.0, 7.0], [2.0, 0.0]], [[0.0, 4.0]])  # The mean over the pair is (1, 2).
    given = outputs([[5.0, 5.0], [1.0, 0.0]], [[4.0, 2.0]], teacher)
    assert CounterfactualDistillation(10)(given, batch(2, [1])) == 10 / 2 * ((0 + 4) / 2 + (9 + 0) / 2)


@pytest.mark.parametrize(("match", "shape"), [("features", (6, 5)), ("feature_map", (6, 5, 3, 3))])
def test_ckd_splits_into_a_mean_and_a_pairing_term(match, shape):
    own, twin, teachers, teachers_twin = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))

    def pair(first, second):
        return Outputs(torch.zeros(6, 2), cf=Outputs(torch.zeros(6, 2), **{match: second}), **{match: first})

    given = pair(own, twin)
    given.teacher = pair(teachers, teachers_twin)
    expected = ((own + twin - teachers - teachers_twin) / 2).square().mean() + (own - twin).square().mean() / 4
    torch.testing.assert_close(CounterfactualDistillation(3, match)(given, batch(6, list(range(6)))), 3 * expected)


@pytest.mark.parametrize("term", [CounterfactualPairing(), CounterfactualDistillation()])
def test_a_batch_without_pairs_costs_nothing(term):
    assert term(outputs([[1.0, 2.0]], [], outputs([[3.0, 4.0]], [])), batch(1, [])) == 0


def test_hinton_by_hand():
    given = Outputs(torch.zeros(1, 2), teacher=Outputs(torch.tensor([[2 * math.log(3), 0.0]])))
    divergence = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert HintonDistillation(5, temperature=2)(given, batch(1, [])) == pytest.approx(5 * 4 * divergence, rel=1e-5)
