"""Shifting the logits by a guess of the group."""

from collections.abc import Mapping
from functools import partial

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from cfvision.config.settings import Share
from cfvision.data.batches.batch import Batch
from cfvision.functional import cp_loss
from cfvision.methods.cells import cell_counts, masked_means, to_fit_on
from cfvision.methods.parts import Rule
from cfvision.methods.rules import Standardiser, minimise
from cfvision.models.task import Outputs, Task
from cfvision.utils.terminal import log

FOLDS = 5
SMALLEST_CELL = 20  # Matching the rates of a smaller one opens gaps on new data.
HALVINGS = 8
SMOOTHING = 0.2  # The temperature of a smoothed decision, in standard deviations of the log-odds within a class.
PROBE_RIDGE = 0.1  # Times features / samples, so that a wide probe of few samples stays unsure.
SHIFT_RIDGE = 1e-6  # It only keeps the shifts finite.


class GroupShift(Rule):
    """z + Σ_a p(a | h)·s_a: each sample's logits move by the shifts s of the groups that it seems to be in.

    The shifts close the gaps of equalized odds, and a prediction needs no group. Deciding on a guessed group is from
    OxonFair (Delaney et al., 2024). The pairing of the guess is cfvision's own: a guess that reads the attribute A
    itself would change with an edit of A, and raise CD. One that is the same on both sides of a pair has to read the
    correlated attributes G, which are what is left of a paired model's DEO.

    Both steps are fitted on the validation split, so the run's validation figures are in-sample.

    1. The probe p is a logistic regression of the group on the standardised features h, with a ridge penalty, and with
       `pairing` times CP's loss on the split's pairs, if it has any. It is the mean of five, each fitted on all the
       pairs, but without the groups of a fifth of the people.
    2. The shifts minimise the error plus `weight` times the mean over cells of ‖r − r̄‖². Here r holds a cell's rates of
       each smoothed decision, and r̄ their mean over the groups. Each sample's guess comes from the regression that did
       not see its group. The error counts all classes equally, and all groups within a class, so where a class is rare,
       plain accuracy falls.

    A constant model has no gaps, and shifts can lead toward one, as when the features do not show the group. So the
    weight is halved until they cost at most `max_cost`; the run reports the weight that was used.

    Cells of fewer than 20 validation samples are left out of the second step, and the run reports how many. Nothing
    shows what a shift would cost such a cell, so none may work against it. Its class gets the largest shift in every
    group, since a guess is never sure, and so a sample that was given that class keeps it. A group that has only such
    cells gets no shift of its own, and holds no other back. Samples whose group is unknown are left out of both steps,
    but for their pairs.

    Paper: https://arxiv.org/abs/2407.13710

    Args:
        weight: How much the gaps count against the error.
        pairing: How much it counts that the guess is the same on both sides of a pair.
        max_cost: The share of the model's lead over chance, in balanced accuracy, that the shifts may give up.
    """

    version = 3
    keep = ("features",)
    comes_first = 1
    probe: Tensor
    shifts: Tensor
    figures: dict[str, float | None]

    def __init__(
        self, weight: NonNegativeFloat = 20.0, pairing: NonNegativeFloat = 20.0, max_cost: Share = 0.3
    ) -> None:
        super().__init__()
        self.weight, self.pairing, self.max_cost = weight, pairing, max_cost

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.register_buffer("probe", torch.zeros(task.width + 1, task.groups))
        self.register_buffer("shifts", torch.zeros(task.groups, task.classes))
        self.figures = {}

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        known, labels = to_fit_on(self, outputs, batch)
        assert outputs.features is not None and known.features is not None
        changes = outputs.features[:0]
        if outputs.cf is not None and outputs.cf.features is not None:
            changes = outputs.features[batch.paired] - outputs.cf.features
        # Lightning tests in inference mode, whose tensors have to be copied to take part in a gradient.
        with torch.inference_mode(False), torch.enable_grad():
            guesses = self._fit_probe(known.features.double(), changes.double(), labels)
            self._fit_shifts(known.logits.double(), guesses, labels)

    def _fit_probe(self, features: Tensor, changes: Tensor, labels: Batch) -> Tensor:
        """Store the probe, and return each sample's (n, groups) guess by the regression that did not see it."""
        (count, width), group = features.shape, labels.group.expand(FOLDS, -1).clone()
        scale = Standardiser(features)
        inputs, changes = scale.inputs(features), functional.pad(changes / scale.deviation, (0, 1))
        fold = torch.arange(count) % FOLDS
        if labels.person is not None and len((labels.person % FOLDS).unique()) > 1:  # Else none can be held out.
            fold = labels.person % FOLDS
        seen = (fold != torch.arange(FOLDS)[:, None]).T

        def loss(layers: Tensor) -> Tensor:
            errors = functional.cross_entropy(layers @ inputs.T, group, reduction="none")
            moved = (layers @ changes.T).mT.flatten(0, 1)
            ridge = PROBE_RIDGE * width / count * layers.square().sum() / FOLDS
            return masked_means(errors.T, seen)[0].mean() + self.pairing * cp_loss(moved, 0 * moved) + ridge

        layers = minimise(loss, (FOLDS, *self.probe.T.shape))  # In this layout, all folds share one matrix product.
        self.probe = scale.raw_layer(layers.mean(dim=0).T).float()
        return (layers @ inputs.T)[fold, :, torch.arange(count)].softmax(dim=1)

    def _fit_shifts(self, logits: Tensor, guesses: Tensor, labels: Batch) -> None:
        large = cell_counts(labels, *self.shifts.shape) >= SMALLEST_CELL
        self.shifts = torch.zeros(large.shape)
        self.figures = {"weight": 0.0, "cells_left_out": float((~large).sum())}
        classes = large.any(dim=0)
        if classes.sum() < 2 or large.sum(dim=0).max() < 2:
            log.warning(
                f"Too few validation cells hold {SMALLEST_CELL} samples to compare groups, so nothing is shifted. "
                "Use more validation data, or fewer groups."
            )
            return
        rows = large[labels.group, labels.target]
        counted, seeming, target = logits[rows], guesses[rows], labels.target[rows]
        cell, temperature = labels.group[rows] * large.shape[1] + target, SMOOTHING * _spread(counted, target)
        spared = ~large | ~large[large.any(dim=1)].all(dim=0)

        def sparing(shifts: Tensor) -> Tensor:
            return torch.where(spared, shifts.amax(dim=1, keepdim=True), shifts)

        def loss(shifts: Tensor, weight: float) -> Tensor:
            decisions = (counted / temperature + seeming @ sparing(shifts)).softmax(dim=1)
            rates = _means(decisions, cell, large.numel()).view(*large.shape, -1)  # (groups, classes, decisions)
            common = masked_means(rates, large[..., None])[0]
            gaps = (rates - common).square().sum(dim=2)[large].mean()
            return 1 - common.diagonal()[classes].mean() + weight * gaps + SHIFT_RIDGE * shifts.square().sum()

        for weight in (self.weight / 2**halved for halved in range(HALVINGS + 1)):
            shifts = temperature * sparing(minimise(partial(loss, weight=weight), large.shape))
            if _lead(counted + seeming @ shifts, target) >= (1 - self.max_cost) * _lead(counted, target):
                self.shifts, self.figures["weight"] = shifts.float(), weight
                break
        if (used := self.figures["weight"]) != self.weight:
            log.warning(f"The shifts cost more accuracy than max_cost allows, so their weight was lowered to {used:g}.")

    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        assert outputs.features is not None
        guesses = (outputs.features @ self.probe[:-1] + self.probe[-1]).softmax(dim=1)
        return self.with_logits(outputs, outputs.logits + guesses @ self.shifts)

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        return self.figures


def _means(values: Tensor, index: Tensor, size: int) -> Tensor:
    """(size, columns) means of the rows with each index, or 0. A mask would take `size` times the values' memory."""
    sums = values.new_zeros(size, values.shape[1]).index_add(0, index, values)
    return sums / index.bincount(minlength=size).clamp(min=1)[:, None]


def _lead(logits: Tensor, target: Tensor) -> Tensor:
    """How far the balanced accuracy, over the classes that are present, is above chance."""
    right, present = (logits.argmax(dim=1) == target).double(), target.unique()
    return _means(right[:, None], target, logits.shape[1])[present].mean() - 1 / len(present)


def _spread(logits: Tensor, target: Tensor) -> Tensor:
    """The standard deviation, within a class, of the difference between two logits."""
    centred = logits - logits.mean(dim=1, keepdim=True)
    variance = (centred - _means(centred, target, logits.shape[1])[target]).square().mean(dim=0).sum()
    return (2 * variance / (logits.shape[1] - 1)).sqrt().clamp(min=1e-3)
