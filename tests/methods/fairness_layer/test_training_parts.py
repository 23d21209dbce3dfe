"""The heads and the penalty, against answers worked by hand."""

import pytest
import torch

from cfvision.errors import UserError
from cfvision.methods.terms.gap_penalty import GapPenalty
from cfvision.models.layer_heads import Projected, Squashed


def passing_on(head):
    """Make the regression head's raw score its first feature."""
    head.layers[-1].load_state_dict({"weight": torch.tensor([[1.0, 0, 0]]), "bias": torch.zeros(1)})
    return head


def features(scores):
    return torch.tensor(scores, dtype=torch.float32)[:, None].repeat(1, 3)


def test_training_projects_and_gives_no_gradient_to_a_gap(ready):
    head, inputs = passing_on(ready(Projected(eps=1), 0)), features([0, 1, 2, 5]).requires_grad_()
    fair = head(inputs, torch.tensor([0, 0, 0, 1])).prediction
    assert fair.tolist() == pytest.approx([0.75, 1.75, 2.75, 2.75])
    (fair[3] - fair[:3].mean()).backward()
    assert inputs.grad.abs().max() < 1e-7


def test_twins_and_evaluation_get_the_shift_of_the_group_shown(ready):
    head = passing_on(ready(Projected(eps=1), 0, (3,)))
    outputs = head(features([0, 1, 2, 5]), torch.tensor([0, 0, 0, 1]))
    new, shown = features([0, 0, 0]), torch.tensor([1, 0, 2])
    assert head.twins(new, shown, None, outputs).prediction.tolist() == pytest.approx([-2.25, 0.75, 0])
    served = head.eval()(new, shown)
    assert served.prediction.tolist() == pytest.approx([-2.25, 0.75, 0])
    assert served.extras["raw"].tolist() == [[0]] * 3


def test_a_clipped_score_does_not_blur_the_running_shift(ready):
    head = passing_on(ready(Projected("residual", 0, (0, 1)), 0))
    head(features([9, 0.2]), torch.tensor([0, 0]), torch.tensor([1, 0.5]))
    assert head.eval()(features([0.1, 2]), torch.tensor([0, 0])).prediction.tolist() == pytest.approx(
        [0.4, 1], abs=1e-4
    )


def test_divergence_is_a_user_error(ready):
    with pytest.raises(UserError, match=r"lower optimizer\.lr"):
        ready(Projected())(features([0, torch.nan]), torch.tensor([0, 1]))


def test_the_squashed_head_is_a_scaled_sigmoid(ready):
    head = passing_on(ready(Squashed((1, 5)), 0))
    assert head(features([0, 99, -99]), None).prediction.tolist() == [3, 5, 1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 9 + 25 + 4),  # The means are 1, 4 and 6, and the fourth group is absent.
        ({"power": 1, "weight": 2}, 2 * (3 + 5 + 2)),
        ({"separate": True}, (2 - 6) ** 2 + (8 / 3 - 4) ** 2),
        ({"constraint": "equalized_odds"}, (0 - 4) ** 2 + (2 - 6) ** 2),
    ],
)
def test_penalty_by_hand(ready, split, settings, expected):
    penalty = ready(GapPenalty(**settings), 2, (2, 2))
    assert penalty(*split([0, 2, 4, 6], [0, 0, 1, 2], [0, 1, 0, 1])).item() == pytest.approx(expected)


def test_residual_penalty_by_hand(ready, split):
    penalty = ready(GapPenalty(power=1, constraint="residual"), 0, (3,))
    assert penalty(*split([0, 2, 4], [0, 0, 1], [2.0, 3.0, 1.0])).item() == pytest.approx(1.5 + 3)
