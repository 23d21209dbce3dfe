"""The shift by a guessed group, on Gaussian features whose right answers are known."""

from dataclasses import replace

import pytest
import torch
from fairlearn.metrics import equalized_odds_difference
from sklearn.metrics import balanced_accuracy_score
from torch.nn import functional

from cfvision.errors import UserError
from cfvision.methods import GroupShift, Outputs
from cfvision.training.resolve import resolve


@pytest.fixture
def draw(labelled):
    """Features that show the target, A and G, and noise. The model reads the target and G. A twin has the other A."""

    def sample(count, seed, noise=0, bias=1.0):
        random = torch.Generator().manual_seed(seed)
        group, target = torch.randint(2, (2, count), generator=random)
        features = torch.randn(count, 3 + noise, generator=random)
        features[:, :3] += torch.stack([target - 0.5, group - 0.5, group - 0.5], 1) * torch.tensor([2, 4, 2])
        twins = features.clone()
        twins[:, 1] += 4 - 8 * group
        logits = functional.pad(2 * features[:, :1] + bias * features[:, 2:3], (1, 0))
        return Outputs(logits, features, cf=Outputs(logits, twins)), labelled(group, target, range(count))

    return sample


def decide(rule, outputs):
    return rule(outputs, torch.full((len(outputs.logits),), -1), {}).prediction


def deo(prediction, batch):
    return equalized_odds_difference(batch.target, prediction, sensitive_features=batch.group)


@pytest.mark.parametrize("seed", range(3))
def test_it_closes_the_gap_on_new_data_without_their_groups(ready, draw, seed):
    rule, (outputs, batch) = ready(GroupShift(), width=3), draw(8000, 100)
    rule.fit(*draw(4000, seed))
    assert deo(outputs.prediction, batch) > 0.2
    assert deo(decide(rule, outputs), batch) < 0.05
    # The target's feature alone is right in Φ(1) of the cases.
    assert (decide(rule, outputs) == batch.target).float().mean() == pytest.approx(0.841, abs=0.02)


def test_pairing_makes_the_guess_read_g_and_not_a(ready, draw):
    outputs, changed = draw(4000, 100)[0], {}
    for pairing in 0, 20:
        rule = ready(GroupShift(pairing=pairing), width=3)
        rule.fit(*draw(2000, 0))
        changed[pairing] = (decide(rule, outputs) != decide(rule, outputs.cf)).float().mean()
    assert changed[0] > 0.15
    assert changed[20] < 0.02


def test_a_fair_model_is_left_nearly_as_it_is(ready, draw):
    rule, outputs = ready(GroupShift(), width=3), draw(4000, 100, bias=0)[0]
    rule.fit(*draw(4000, 0, bias=0))
    assert (decide(rule, outputs) == outputs.prediction).float().mean() > 0.97


def test_a_probe_that_could_learn_its_samples_by_heart_still_closes_the_gap(ready, draw):
    rule, (outputs, batch) = ready(GroupShift(), width=303), draw(6000, 100, noise=300)
    fitted, labels = draw(600, 0, noise=300)
    rule.fit(replace(fitted, cf=None), labels)
    assert deo(decide(rule, outputs), batch) < deo(outputs.prediction, batch) / 2


def test_three_classes_and_groups_with_and_without_an_empty_cell(ready, labelled):
    random = torch.Generator().manual_seed(0)
    group, target = torch.randint(3, (2, 9000), generator=random)
    shown = 4 * functional.one_hot(group) + torch.randn(9000, 3, generator=random)
    logits = 2 * functional.one_hot(target) + functional.one_hot(group) + torch.randn(9000, 3, generator=random)
    rule = ready(GroupShift(), counts=[[1] * 3] * 3, width=3)
    rule.fit(Outputs(logits, shown), labelled(group, target))
    # Each group's shift takes back the 1 that the model gives its own class.
    undone = rule.shifts + torch.eye(3)
    assert (undone - undone[0]).diff(dim=1).abs().max() < 0.3
    kept = (group != 2) | (target != 2)
    rule.fit(Outputs(logits[kept], shown[kept]), labelled(group[kept], target[kept]))
    assert rule.shifts[:, 2].equal(rule.shifts.amax(dim=1))
    assert rule.shifts[0, 0] < rule.shifts[0, 1] - 0.3 and rule.shifts[1, 1] < rule.shifts[1, 0] - 0.3


def test_samples_of_unknown_group_do_not_move_it(ready, draw, labelled):
    (outputs, batch), known = draw(600, 0), torch.arange(600) % 3 > 0
    whole, part = ready(GroupShift(), width=3), ready(GroupShift(), width=3)
    with torch.inference_mode():
        whole.fit(replace(outputs, cf=None), replace(batch, group=batch.group.where(known, -1)))
    part.fit(outputs.map(lambda own: own[known]), labelled(batch.group[known], batch.target[known]))
    torch.testing.assert_close(whole.state_dict(), part.state_dict())
    with pytest.raises(UserError, match="whose group is known, and there are none"):
        whole.fit(outputs, replace(batch, group=torch.full((600,), -1)))


@pytest.mark.parametrize("seed", range(3))
def test_a_group_that_the_features_hide_does_not_make_the_model_constant(ready, draw, seed):
    def hidden(count, seed):
        outputs, batch = draw(count, seed, bias=1.5)
        return Outputs(outputs.logits, outputs.logits[:, 1:]), batch

    (outputs, batch), accuracy = hidden(4000, 100), {}
    for name, settings in {"default": {}, "unbounded": {"max_cost": 1}}.items():
        rule = ready(GroupShift(weight=50, **settings), width=1)
        rule.fit(*hidden(2000, seed))
        accuracy[name] = balanced_accuracy_score(batch.target, decide(rule, outputs))
        assert (rule.report(outputs, batch)["weight"] < 50) == (name == "default")
    assert accuracy["unbounded"] < 0.55
    assert accuracy["default"] - 0.5 > 0.7 * (balanced_accuracy_score(batch.target, outputs.prediction) - 0.5)


def test_the_models_confidence_changes_no_decision(ready, draw):
    decisions = []
    for scale in 1, 1000:
        rule, (fitted, batch), outputs = ready(GroupShift(), width=3), draw(1000, 0), draw(2000, 100)[0]
        rule.fit(replace(fitted, logits=scale * fitted.logits), batch)
        decisions.append(decide(rule, replace(outputs, logits=scale * outputs.logits)))
    assert (decisions[0] == decisions[1]).float().mean() > 0.999


def test_a_tiny_cell_does_not_make_a_fair_model_unfair(ready, draw):
    rule, (fitted, labels), (outputs, batch) = (
        ready(GroupShift(), width=3),
        draw(3000, 0, bias=0),
        draw(8000, 9, bias=0),
    )
    cell = (labels.group == 1) & (labels.target == 1)
    missed = cell & (fitted.prediction == 0)
    known = ~cell | (missed & (missed.cumsum(dim=0) <= 3))  # Three samples are left, and by chance all are wrong.
    rule.fit(fitted, replace(labels, group=labels.group.where(known, -1)))
    assert deo(decide(rule, outputs), batch) < 0.06
    assert (decide(rule, outputs) == outputs.prediction).float().mean() > 0.95
    assert rule.report(outputs, batch) == {"weight": 20, "cells_left_out": 1}


@pytest.mark.parametrize("lacking", ["target", "group"])
def test_with_one_class_or_one_group_to_fit_on_nothing_moves(ready, draw, caplog, lacking):
    rule, (outputs, batch) = ready(GroupShift(), width=3), draw(600, 0)
    rule.fit(outputs, batch)
    rule.fit(outputs, replace(batch, group=batch.group.where(getattr(batch, lacking) == 0, -1)))
    assert decide(rule, outputs).equal(outputs.prediction)
    assert rule.report(outputs, batch) == {"weight": 0, "cells_left_out": 2}
    assert "nothing is shifted" in caplog.text


def test_an_absent_class_is_not_lowered_and_an_absent_group_is_not_shifted(ready, draw):
    (outputs, batch), rule = draw(2000, 0), ready(GroupShift(), counts=[[1] * 3] * 3, width=3)
    outputs = replace(outputs, logits=functional.pad(outputs.logits, (1, 0), value=-9))
    batch = replace(batch, target=batch.target + 1)
    rule.fit(outputs, batch)
    assert deo(decide(rule, outputs) - 1, replace(batch, target=batch.target - 1)) < 0.05
    assert rule.shifts[:, 0].equal(rule.shifts.amax(dim=1))
    assert not rule.shifts[2].diff().any()


def test_the_samples_of_a_single_person_are_fitted_one_by_one(ready, draw):
    (outputs, batch), alone, one = draw(600, 0), ready(GroupShift(), width=3), ready(GroupShift(), width=3)
    alone.fit(outputs, batch)
    one.fit(outputs, replace(batch, person=torch.zeros(600, dtype=torch.int64)))
    torch.testing.assert_close(one.state_dict(), alone.state_dict())


def test_constant_features_cannot_move_the_guess(ready, draw):
    (outputs, batch), rule = draw(600, 0), ready(GroupShift(), width=3)
    rule.fit(replace(outputs, features=torch.ones(600, 3)), batch)
    moved = rule(outputs, batch.group, {}).logits - outputs.logits
    torch.testing.assert_close(moved, moved[:1].expand(600, -1))


def test_memory_does_not_grow_with_the_square_of_the_classes(ready, labelled):
    count, classes, sizes = 2000, 25, []
    group, target = torch.arange(count) % 2, torch.arange(count) // 2 % classes
    noise = torch.randn(count, classes, generator=torch.Generator().manual_seed(0))
    rule = ready(GroupShift(), counts=[[1] * classes] * 2, width=1)

    class Sizes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if isinstance(result := function(*args, **kwargs or {}), torch.Tensor):
                sizes.append(result.numel())
            return result

    with Sizes():
        rule.fit(Outputs(5 * functional.one_hot(target) + noise, group[:, None].float()), labelled(group, target))
    assert max(sizes) == count * classes


def test_it_runs_after_dfr_and_before_other_rules():
    assert list(resolve({"data": "portraits", "method": "thresholds+shift+dfr"}).rules) == [
        "dfr",
        "shift",
        "thresholds",
    ]


@pytest.mark.parametrize("proxy", [4, 1])
@pytest.mark.parametrize("few", [0, 10])
def test_a_cell_that_is_too_small_to_fit_on_is_not_sacrificed(ready, labelled, few, proxy):
    """The second group is the harder one, and its false positives fall as it is shifted towards the first class."""

    def sample(counts, seed):
        cell = torch.arange(4).repeat_interleave(torch.tensor(counts))
        group, target = cell // 2, cell % 2
        noise = torch.randn(len(cell), 2, generator=torch.Generator().manual_seed(seed))
        signal = noise[:, 0] + (5 - 3.5 * group) * target
        logits = functional.pad((signal - 2.5 + group)[:, None], (1, 0))
        return Outputs(logits, noise[:, 1:] + proxy * group[:, None]), labelled(group, target)

    rule, outputs = ready(GroupShift(), width=1), sample([0, 0, 0, 2000], 1)[0]
    rule.fit(*sample([200, 200, 200, few], 0))
    assert decide(rule, outputs).float().mean() > outputs.prediction.float().mean() - 0.08
