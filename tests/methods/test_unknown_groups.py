"""Samples whose group is -1, against the same parts on the known rows alone and on fully labelled data."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision import methods
from cfvision.data.batches.batch import Batch
from cfvision.data.batches.loaders import Balanced, Stratified
from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.methods.cells import cell_members
from cfvision.methods.terms.sensei import sensitive_subspace
from cfvision.models.layer_heads import Projected
from cfvision.models.task import Outputs, Task
from cfvision.training import run
from cfvision.training.datamodule import FairDataModule
from cfvision.training.inputs import run_manifest
from cfvision.training.method import Method, describe_task, require_shown_groups
from cfvision.training.resolve import resolve
from cfvision.training.step.draws import Strata

TINY = {"data": "portraits", "data.samples": 80, "image_size": 16, "backbone.widths": [4]}
WIDTHS = {"features": 3, "feature_map": 3}
CELLS = np.array([[400, 50], [100, 250], [50, 150]])  # Groups by classes.


def batch_of(group, target):
    group, target = torch.as_tensor(group), torch.as_tensor(target)
    return Batch(torch.arange(len(group)), target, group, group[:0], group[:0])


def set_up(part, batch, classes=("0", "1"), positive=None):
    table = np.zeros((4, 2), int)
    np.add.at(table, (batch.group.numpy(), batch.target.numpy()), 1)
    schema = Schema("y", list(classes), ["a", "b"], [["0", "0"], ["0", "1"], ["1", "0"]], positive=positive)
    ungrouped = table[-1].tolist() if table[-1].any() else []
    part.setup(Task(schema, 3, False, table[:3].tolist(), 8, WIDTHS, WIDTHS, ungrouped))
    return part


def random_batch():
    random = torch.Generator().manual_seed(0)
    batch = batch_of(torch.arange(40) % 4 - 1, torch.randint(2, (40,), generator=random))
    return batch, torch.randn(40, 8, generator=random, requires_grad=True)


def outputs_of(numbers):
    teacher = Outputs(numbers[:, :2], features=numbers[:, 5:].detach())
    return Outputs(numbers[:, :2], features=numbers[:, 2:5], teacher=teacher)


STATISTICS = ("loss", "accuracy", "parity", "opportunity", "odds")
GROUP_PARTS = {
    "cov": methods.Covariance(),
    "mfd": methods.FairFeatureDistillation(match="features"),
    "impact": methods.DisparateImpact(0.8),
    "system odds": methods.SystemOdds(system=False),
    "separate penalty": methods.GapPenalty(separate=True),
    "gap from the mean": methods.Gap("odds", 0.1, against="mean"),
    **{f"{kind} penalty": methods.GapPenalty(constraint=kind) for kind in ("parity", "residual", "equalized_odds")},
    **{f"{name} fairret": methods.GroupRegulariser(name) for name in STATISTICS},
    **{f"{name} gap": methods.Gap(name, 0.1) for name in STATISTICS},
}


@pytest.mark.parametrize("name", GROUP_PARTS)
def test_a_group_term_or_constraint_sees_the_known_rows_alone(name):
    batch, numbers = random_batch()
    part, known = set_up(deepcopy(GROUP_PARTS[name]), batch), batch.group >= 0
    whole, alone = (
        (outputs_of(numbers), batch),
        (outputs_of(numbers[known]), batch_of(batch.group[known], batch.target[known])),
    )
    values = part(*whole), part(*alone)
    gradients = [torch.autograd.grad(value.square().sum(), numbers)[0] for value in values]
    assert gradients[1].any()
    torch.testing.assert_close((values[0], gradients[0]), (values[1], gradients[1]))
    with torch.no_grad():
        assert part.report(*whole) == pytest.approx(part.report(*alone), abs=1e-6)
    nothing = part(outputs_of(numbers), replace(batch, group=torch.full((40,), -1)))
    assert not nothing.any() and not torch.autograd.grad(nothing.sum(), numbers)[0].any()


def test_senseis_directions_come_from_the_known_rows():
    batch, numbers = random_batch()
    members, known = cell_members(batch, 3, 2), batch.group >= 0
    found, expected = (sensitive_subspace(numbers.detach()[rows], members[rows]) for rows in (slice(None), known))
    torch.testing.assert_close((found[0] @ found[0].T, found[1]), (expected[0] @ expected[0].T, expected[1]))


@pytest.mark.parametrize(
    "settings",
    [{}, {"bounds": (-0.3, 0.3)}, {"separate": True}, {"constraint": "residual"}],
)
def test_the_layer_projects_the_known_rows_and_shifts_no_other(settings):
    torch.manual_seed(0)
    batch, numbers = random_batch()
    head, known, features = set_up(Projected(**settings), batch), batch.group >= 0, numbers[:, :3]
    alone = deepcopy(head)
    plain = head.criterion.logits(head.criterion.clip(head.criterion.scores(head.layers(features))))
    outputs = head(features, batch.group, batch.target)
    torch.testing.assert_close(
        outputs.logits[known], alone(features[known], batch.group[known], batch.target[known]).logits
    )
    torch.testing.assert_close(head.running, alone.running)
    assert not torch.allclose(outputs.logits[known], plain[known])
    torch.testing.assert_close(outputs.logits[~known], plain[~known])
    scores = outputs.extras["raw"].detach()
    assert head.criterion.gap(scores, batch.group, batch.target) == head.criterion.gap(
        scores[known], batch.group[known], batch.target[known]
    )
    nobody = torch.full((40,), -1)
    torch.testing.assert_close(head.twins(features, nobody, batch.target, outputs).logits, plain)
    torch.testing.assert_close(head(features, nobody, batch.target).logits, plain)
    torch.testing.assert_close(head.eval()(features, nobody).logits, plain)


def a_tenth_known():
    """Every sample's true group and target, and the groups with nine in ten of each cell hidden."""
    group, target = np.divmod(np.repeat(np.arange(6), CELLS.ravel()), 2)
    return group, target, np.where(np.arange(len(group)) % 10 == 0, group, -1)


def cell_sums(values, group, target):
    return np.bincount(2 * group + target, values).reshape(3, 2)


@pytest.mark.parametrize("by", ["cell", "group", "target"])
def test_balanced_balances_the_true_cells_with_a_tenth_known(by):
    group, target, shown = a_tenth_known()
    weights = Balanced(by).weights(pd.DataFrame({"group": shown, "target": target}))
    drawn = cell_sums(weights / weights.sum(), group, target)
    shares = {"cell": drawn, "group": drawn.sum(1), "target": drawn.sum(0)}[by]
    np.testing.assert_allclose(shares, 1 / shares.size)
    assert weights.min() > 0


def test_a_class_with_no_known_group_is_still_drawn():
    frame = pd.DataFrame({"group": [0, 1, 1, 0, -1, -1], "target": [0, 0, 0, 0, 1, 1]})
    weights = Balanced().weights(frame)
    assert weights[4:].sum() == pytest.approx(weights[:4].sum())
    with pytest.raises(UserError, match="no training sample has a known one"):
        Balanced().weights(frame.assign(group=-1))


def test_stratified_batches_each_get_their_share_of_the_known():
    _, target, shown = a_tenth_known()
    order = Stratified().order(pd.DataFrame({"group": shown, "target": target}), np.random.default_rng(0))
    assert np.abs((shown[order].reshape(10, 100) >= 0).sum(1) - 10).max() <= 1


def started(loss, group, target):
    batch = batch_of(group, target)
    set_up(loss, batch).start_epoch(0, SimpleNamespace(epoch_labels=lambda: batch, record=lambda *_: None))
    if isinstance(loss, methods.LabelBiasCorrection):
        loss.multipliers.copy_(torch.tensor([[-1.0, 2], [0, 1], [3, -2]]))
    return loss, batch


LOSSES = {
    "plain": methods.MeanLoss(),
    "classes": methods.ClassWeighted(),
    "reweight": methods.Reweighted(),
    "lbc": methods.LabelBiasCorrection(),
    "group-dro": methods.GroupDRO(rate=1),
}


@pytest.mark.parametrize("name", LOSSES)
def test_each_true_cell_keeps_its_weight_with_a_tenth_known(name):
    """A cell's samples share their logits, so the loss and the cells' gradients must be those with all groups known."""
    group, target, shown = a_tenth_known()
    by_cell = torch.randn(3, 2, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    found = []
    for groups in group, shown:
        loss, batch = started(deepcopy(LOSSES[name]), groups, target)
        logits = by_cell[group, target]
        value = loss(Outputs(logits), batch)
        gradient, each = torch.autograd.grad(value, [by_cell, logits])
        assert (each[torch.arange(len(target)), target] < 0).all()  # Every sample trains, towards its own class.
        found.append((value, gradient, loss.state_dict()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("kind", [methods.GroupPrior, methods.Reweighted])
def test_the_group_is_of_no_use_to_the_model_with_a_tenth_known(kind, sampled):
    """The model sees nothing but the true group. At the optimum, all groups must have the same logits."""
    group, target, shown = a_tenth_known()
    loss, batch = started(kind(), shown, target)
    if sampled:  # An epoch of `balanced`, which must not be corrected twice.
        weights = Balanced().weights(pd.DataFrame({"group": shown, "target": target}))
        rows = np.repeat(np.arange(len(group)), (weights / weights.min() * 8).round().astype(int))
        group, batch = group[rows], batch_of(shown[rows], target[rows])
        loss.start_epoch(0, SimpleNamespace(epoch_labels=lambda: batch))
    logits = torch.zeros(3, 2, requires_grad=True)
    optimizer = torch.optim.LBFGS([logits], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (value := loss(Outputs(logits[group]), batch)).backward()
        return value

    optimizer.step(closure)
    assert np.ptp(np.log(CELLS[:, 1] / CELLS[:, 0])) > 3  # Plain training.
    assert np.ptp(logits.detach().diff().numpy()) < 0.03


@pytest.mark.parametrize(
    "loss", [*LOSSES.values(), methods.GroupPrior(), methods.QMean()], ids=lambda own: type(own).__name__
)
def test_a_batch_with_no_known_group_trains_and_validates(loss):
    _, target, shown = a_tenth_known()
    loss = started(deepcopy(loss), shown, target)[0]
    before, logits = deepcopy(loss.state_dict()), torch.zeros(4, 2, requires_grad=True)
    batch = batch_of([-1] * 4, [0, 1, 0, 1])
    loss(Outputs(logits), batch).backward()
    assert (logits.grad.gather(1, batch.target[:, None]) < 0).all()
    torch.testing.assert_close(loss.state_dict(), before)
    assert 0 < loss.eval()(Outputs(logits), batch) < 1


def test_pairs_of_unknown_group_are_aligned_and_cannot_be_scaled_away():
    batch, numbers = random_batch()
    batch = replace(batch, group=batch.group.clamp(max=1), paired=torch.arange(40))
    batch.cf_group = torch.where(batch.group < 0, -1, 1 - batch.group)
    term = methods.AlignedPairing()
    term.setup(Task(Schema("y", ["0", "1"], ["a"], [["0"], ["1"]]), 3, False, [[1, 1]] * 2, 8, ungrouped=[1, 1]))
    term(Outputs(numbers[:, :2], cf=Outputs(numbers[:, 2:4])), batch).backward()
    assert numbers.grad[batch.group < 0, :4].all()
    assert term.log_scales.grad[0] and term.log_scales.grad[-1] == pytest.approx(0, abs=1e-5)


@pytest.fixture(scope="module")
def portraits():
    return run_manifest(resolve(TINY, {"method": "defer"}))


def hide(manifest, hidden):
    twins = {
        role: replace(own, group=np.where(hidden[own.rows], -1, own.group)) for role, own in manifest.twins.items()
    }
    return replace(manifest, frame=manifest.frame.assign(group=manifest.frame["group"].mask(hidden, -1)), twins=twins)


def test_the_task_and_the_solvers_draws_leave_the_unknown_out(portraits):
    manifest, config = hide(portraits, np.arange(80) % 3 == 0), resolve(TINY)
    train, task = manifest.frame.query("split == 'train'"), describe_task(config, manifest)
    assert [task.ungrouped, *task.counts] == pd.crosstab(train["group"], train["target"]).to_numpy().tolist()
    maker, group = FairDataModule.from_config(config, manifest).serve(False, 0).maker, manifest.label_arrays[1]
    for ungrouped, rows in (False, train.query("group >= 0")), (True, train):
        strata, shares = Strata(maker, False, ungrouped), rows["group"].value_counts(normalize=True).sort_index()
        assert list(group[strata.draw(2, np.random.default_rng(0))]) == list(shares.index.repeat(2))
        np.testing.assert_allclose(strata.shares.ravel(), shares, rtol=1e-6)


def test_a_twin_needs_a_group_only_if_its_original_has_one(portraits):
    hidden = hide(portraits, np.arange(80) % 2 == 0)
    require_shown_groups(hidden)
    with pytest.raises(UserError, match="40 edits show an unknown one"):
        require_shown_groups(replace(portraits, twins=hidden.twins))


@pytest.mark.slow
def test_jtt_and_afr_learn_the_same_from_no_groups(tmp_path):
    config = resolve(TINY, {"method": "jtt+afr", "epochs": 2, "batch_size": 16})
    known = run_manifest(config)
    hidden = hide(known, (known.frame["split"] != "test").to_numpy())
    runs = [run.train(config, tmp_path / name, data) for name, data in {"known": known, "hidden": hidden}.items()]
    pd.testing.assert_frame_equal(*(folder.read_predictions("test") for folder in runs), check_exact=True)


def built(settings, manifest):
    config = resolve(TINY, settings)
    task = replace(describe_task(config, manifest), teacher_widths={"features": 4, "feature_map": 4})
    Method(config, task, fetch_weights=False).check(config, manifest)


@pytest.mark.parametrize(
    "method", ["reweight", "lbc", "group-dro", "prior", "cov", "mfd", "penalty", "fairness-layer", "alm"]
)
def test_a_group_method_is_refused_where_no_group_is_known(method, portraits):
    nobody = hide(portraits, np.ones(80, bool))
    built({"method": "ckd+aug"}, nobody)
    with pytest.raises(UserError, match="groups"):
        built({"method": method}, nobody)


@pytest.mark.parametrize(
    ("settings", "one_sided"),
    [
        ({"method": "alm", "bound.opportunity": 0.1}, True),
        ({"method": "alm", "bound.impact": 0.8}, True),
        ({"method": "fairret"}, True),
        ({"method": "fairret", "terms.fairret.statistic": "parity"}, True),
        ({"method": "fairret", "terms.fairret.statistic": "accuracy"}, False),
        ({"method": "alm", "bound.parity": 0.1, "bound.odds": 0.1}, False),
    ],
)
def test_what_depends_on_the_positive_class_asks_for_it(settings, one_sided, portraits):
    unnamed = replace(portraits.schema, classes=["rejected", "hired"])
    built(settings, replace(portraits, schema=replace(unnamed, positive="hired")))
    if one_sided:
        with pytest.raises(UserError, match=r"rejected and hired .* --data\.positive"):
            built(settings, replace(portraits, schema=unnamed))
    else:
        built(settings, replace(portraits, schema=unnamed))


@pytest.mark.parametrize("name", GROUP_PARTS)
def test_no_value_depends_on_the_order_of_the_classes(name):
    batch, numbers = random_batch()
    outputs = outputs_of(numbers)
    usual = set_up(deepcopy(GROUP_PARTS[name]), batch, ["no", "yes"])
    swapped = replace(outputs, logits=outputs.logits.flip(1)), replace(batch, target=1 - batch.target)
    value = usual(outputs, batch).flatten().sort().values
    named = set_up(deepcopy(GROUP_PARTS[name]), batch, ["yes", "no"])
    torch.testing.assert_close(named(*swapped).flatten().sort().values, value)
    unnamed = set_up(deepcopy(GROUP_PARTS[name]), batch, ["hired", "rejected"])
    assert torch.allclose(unnamed(*swapped).flatten().sort().values, value, atol=1e-5) != unnamed.needs_positive
