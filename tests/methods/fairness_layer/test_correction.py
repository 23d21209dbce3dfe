"""The rule's modes, with gaps recomputed here from the logits that it returns."""

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision.errors import UserError
from cfvision.methods.rules.correction import Correction, ProjectedValidation


def draw(classes, n=400, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(6, size=n)
    target = rng.integers(classes, size=n) if classes else rng.random(n)
    signal = np.eye(classes)[target] if classes > 2 else 2 * target[:, None] - 1
    scores = signal * (1 + group[:, None] / 5) + rng.normal(size=signal.shape) + (group[:, None] - 2) / 3
    return scores.squeeze(), group, target


def scores_of(outputs, constraint="parity"):
    logits = outputs.logits.double()
    if logits.shape[1] != 2:
        return logits.numpy()
    return (logits.softmax(1)[:, 1:] if constraint == "residual" else logits.diff()).numpy()


def gap(scores, labels, target, constraint):
    if constraint == "residual":
        return pd.DataFrame(scores - target[:, None]).groupby(labels).mean().abs().max().max()
    means = pd.DataFrame(scores).groupby([target * (constraint == "equalized_odds"), labels]).mean().groupby(level=0)
    return (means.max() - means.min()).max().max()


KINDS = [("parity", 0), ("parity", 2), ("parity", 3), ("residual", 0), ("residual", 2)]
KINDS += [("equalized_odds", 2), ("equalized_odds", 3)]


@pytest.mark.parametrize(("constraint", "classes"), KINDS)
@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.slow
def test_frozen_meets_the_bound_on_validation_and_treats_each_sample_alone(
    ready, split, constraint, classes, bounds, separate
):
    scores, group, target = draw(classes)
    outputs, batch = split(scores, group, target)
    rule = ready(Correction("frozen", constraint, 0.01, bounds, separate), classes, (2, 3))
    rule.fit(outputs, batch)
    final = rule(outputs, batch.group, {})
    fair = scores_of(final, constraint)
    achieved = max(
        gap(fair, labels, target, constraint) for labels in ([group // 3, group % 3] if separate else [group])
    )
    assert achieved <= 0.01 + 1e-6
    assert bounds is None or 0 <= fair.min() <= fair.max() <= 1
    report = rule.report(final, batch)
    assert (report["val_pooled_gap_bound"], report["pooled_gap"]) == pytest.approx((0.01, achieved), abs=1e-6)
    assert torch.allclose(rule(outputs.map(lambda rows: rows[:1]), batch.group[:1], {}).logits, final.logits[:1])


def test_frozen_by_hand_on_new_samples(ready, split):
    rule = ready(Correction(eps=1))
    rule.fit(*split([0, 1, 2, 5], [0, 0, 0, 1], [0, 0, 1, 1]))  # Shifts of 0.75 and -2.25.
    outputs, batch = split([-0.5, 2], [0, 1], [0, 0])
    restored = ready(Correction(eps=1))
    restored.load_state_dict(rule.state_dict())
    assert scores_of(restored(outputs, batch.group, {})).ravel().tolist() == pytest.approx([0.25, -0.25])


def test_a_group_that_validation_lacks_is_named_and_left_alone(ready, split, caplog):
    rule = ready(Correction(eps=0), attributes=(3,))
    rule.fit(*split([0, 2], [0, 2], [0, 1]))
    outputs, batch = split([0, 0, 0], [0, 1, 2], [0, 0, 0])
    assert scores_of(rule(outputs, batch.group, {})).ravel().tolist() == pytest.approx([1, 0, -1])
    assert "leaves them out: 1." in caplog.text


def test_the_report_tells_batch_pooled_and_decision_gaps_apart(ready, split):
    # Each batch has equal means, but the first is low and mostly group 0, and the second high and mostly group 1.
    outputs, batch = split([-1, -1, -1, -3, 5, 3, 3, 3], [0, 0, 0, 1, 0, 1, 1, 1], [0] * 8)
    rule = ready(Correction("batch", eps=0, batch_size=4))
    final = rule(outputs, batch.group, {})
    assert scores_of(final).ravel().tolist() == [-1.5] * 4 + [3.5] * 4
    expected = {"batch_gap_bound": 0, "batch_gap": 0, "mean_batch_gap": 0, "pooled_gap": 2.5, "decision_gap": 0.5}
    assert rule.report(final, batch) == pytest.approx(expected)


@pytest.mark.parametrize("mode", ["pooled", "primal-dual", "batch"])
def test_served_one_at_a_time_only_the_pooled_stream_holds_the_gap(ready, split, mode):
    scores, group, target = draw(2, 200)
    outputs, batch = split(scores, group, target)
    rule = ready(Correction(mode, eps=0.1, batch_size=1), attributes=(6,))
    fair = scores_of(rule(outputs, batch.group, {}))
    assert gap(fair, group, target, "parity") <= 0.1 + 1e-6 if mode == "pooled" else np.allclose(fair[:, 0], scores)
    assert np.array_equal(scores_of(rule(outputs, batch.group, {})), fair)


def test_none_only_clips(ready, split):
    outputs, batch = split([-1, 0.5, 3], [0, 1, 1], [0.0, 0.0, 0.0])
    rule = ready(Correction("none", bounds=(0, 1)), classes=0)
    assert rule(outputs, batch.group, {}).prediction.tolist() == [0, 0.5, 1]
    assert not rule.needs_groups


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        ({"mode": "batch", "constraint": "residual"}, 0, "would need test labels"),
        ({"mode": "pooled", "constraint": "equalized_odds"}, 2, "would need test labels"),
        ({"constraint": "equalized_odds"}, 0, "needs classes"),
        ({"constraint": "residual"}, 3, "a number or two classes"),
        ({"bounds": (1, 0)}, 2, "low < high"),
    ],
)
def test_what_cannot_work_is_refused_before_training(ready, settings, classes, message):
    with pytest.raises(UserError, match=message):
        ready(Correction(**settings), classes)


def test_infeasible_validation_data_is_a_user_error(ready, split):
    with pytest.raises(UserError, match="No scores meet"):
        ready(Correction(constraint="residual", bounds=(0, 1)), 0).fit(*split([0, 1], [0, 1], [5.0, 0.5]))


def test_stratified_batches_by_hand(ready, split):
    """The batches are the samples 0 and 2, and 1 and 3. In natural order each would hold one group, and not move."""
    outputs, batch = split([4.0, 2, 0, -4, 7], [0, 0, 1, 1, -1], [1, 1, 0, 0, 1])
    rule = ready(Correction("batch", eps=0, batch_size=2, stratify=True))
    served = rule(outputs, batch.group, {})
    assert served.logits.diff().flatten().tolist() == pytest.approx([2, -1, 2, -1, 7])
    report = rule.report(served, batch)
    assert (report["batch_gap"], report["pooled_gap"]) == pytest.approx((0, 0), abs=1e-6)

    loss = ready(ProjectedValidation(eps=0, batch_size=2))
    assert loss(outputs, batch).item() == pytest.approx(np.logaddexp(0, [-4, -2, 0, -4, -7]).mean())
    assert loss.eval()(outputs, batch).item() == pytest.approx(np.logaddexp(0, [-2, 1, 2, -1, -7]).mean())
