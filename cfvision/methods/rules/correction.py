"""The fairness layer after training: frozen corrections, per-batch projection, or a stream."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError, some
from cfvision.layer import FairnessLayer, FairStream
from cfvision.layer.frozen import correct, fit_corrections
from cfvision.methods.cells import to_fit_on, with_known_group
from cfvision.methods.losses import MeanLoss
from cfvision.methods.parts import Rule
from cfvision.methods.rules.sampling import GroupValues
from cfvision.models.criterion import Bounds, Criterion, Kind, as_user_error
from cfvision.models.layer_heads import RAW
from cfvision.models.task import Outputs, Task
from cfvision.utils.terminal import log

Mode = Literal["frozen", "batch", "pooled", "primal-dual", "none"]
GUARANTEES = {
    "frozen": "val_pooled_gap_bound",
    "batch": "batch_gap_bound",
    "pooled": "pooled_gap_bound",
    "primal-dual": "mean_batch_gap_limit",
}


class Correction(Rule):
    """Brings a trained model's mean scores within `eps` between groups (Troxell, Roemer and Montúfar, 2026).

    - `frozen`: u = clip(z + δ_group), with δ from the projection of the validation split; under equalized odds, an
      affine map for each group. It bounds the pooled gap on validation data. This departs from the paper, so that no
      prediction depends on batch mates or on its label.
    - `batch`: the paper's protocol, which projects each batch and bounds its gap. With `stratify`, the batches have
      the split's group shares, as the paper's do. It repeats and drops images for that; here each counts once.
    - `pooled`, `primal-dual`: the rules of `FairStream`, started afresh for each split.
    - `none`: only clip to the box, and report the gaps.

    Only `frozen` and `none` take a constraint that needs labels. A sample whose group is unknown is only clipped to the
    box: it is in no fit, batch or gap.

    Paper: https://arxiv.org/abs/2605.17118

    Args:
        mode: One of the above.
        constraint: `parity`, `residual` or `equalized_odds`. `Criterion` describes this and the next three.
        eps: The bound.
        bounds: A box for every score.
        separate: Constrain each group column by itself.
        batch_size: The batches that are served and measured; by default, as in training.
        step: For `primal-dual`, the multiplier's first step size.
        hard_from: For `primal-dual`, the batch size from which it projects.
        stratify: Spread each group evenly over batches of equal size. Otherwise they are cut in natural order.
    """

    version = 2
    corrections: Tensor
    fitted: GroupValues | None = None

    def __init__(
        self,
        mode: Mode = "frozen",
        constraint: Kind = "parity",
        eps: NonNegativeFloat = 0.01,
        bounds: Bounds = None,
        separate: bool = False,
        batch_size: PositiveInt | None = None,
        step: PositiveFloat = 0.5,
        hard_from: PositiveInt = 64,
        stratify: bool = False,
    ) -> None:
        super().__init__()
        if constraint != "parity" and mode not in ("frozen", "none"):
            raise UserError(
                f"The mode {mode} would need test labels for the constraint {constraint}. "
                "Use the mode frozen, which fits on validation data."
            )
        self.mode, self.settings = mode, (constraint, eps, bounds, separate)
        self.batch_size, self.step, self.hard_from, self.stratify = batch_size, step, hard_from, stratify
        self.needs_groups = mode != "none"
        if mode not in ("frozen", "none"):
            self.cannot_export = (
                f"in the mode {mode}, a prediction depends on the other samples that are served with it or before it. "
                "Train with the mode frozen, which corrects each sample by itself"
            )

    def setup(self, task: Task) -> None:
        self.task, self.criterion = task, Criterion(self, task, *self.settings)
        self.size, columns = self.batch_size or task.batch_size, self.criterion.columns
        self.register_buffer("corrections", torch.zeros(task.groups, 1 + columns, columns, dtype=torch.float64))

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        if self.mode != "frozen":
            return
        criterion = self.criterion
        outputs, batch = to_fit_on(self, outputs, batch)
        with as_user_error():
            scores = criterion.scores(outputs.logits)
            self.corrections = fit_corrections(criterion.layer, scores, batch.group, criterion.attributes, batch.target)
        self.fitted = self._values(correct(scores, batch.group, self.corrections, criterion.layer.bounds), batch)
        if unfitted := self._unfitted(batch.group):
            log.warning(f"The validation split lacks these groups, so the bound leaves them out: {some(unfitted)}.")

    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        criterion, scores = self.criterion, self.criterion.scores(outputs.logits)
        if self.mode == "none":
            if criterion.layer.bounds is None:
                return outputs
            fair = criterion.clip(scores)
        elif self.mode == "frozen":
            fair = correct(scores, group, self.corrections, criterion.layer.bounds)
        else:
            fair = self._serve(outputs.extras.get(RAW, scores), group)
        return replace(outputs, logits=criterion.logits(fair))

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        """The bound, under the name of what it bounds, and the gaps: pooled, per batch, and in decisions.

        Where each score stands alone, on data that it was not fitted on, the pooled gaps have intervals. A frozen rule
        adds the gap that sampling alone leads one to expect there.
        """
        bound: dict[str, float | None] = {}
        if self.mode in GUARANTEES:
            bound[GUARANTEES[self.mode]] = self.criterion.layer.eps
        outputs, batch = with_known_group(outputs, batch)
        if not len(batch):
            return bound | {"pooled_gap": None}
        parts = self.criterion.scores(outputs.logits), batch.group, batch.target
        batches = [[part[rows] for part in parts] for rows in served_batches(batch.group, self.size, self.stratify)]
        gaps = [self.criterion.gap(*rows) for rows in batches]
        figures: dict[str, float | None] = {
            "pooled_gap": self.criterion.gap(*parts),
            "batch_gap": max(gaps),
            "mean_batch_gap": sum(gap * len(rows[0]) for gap, rows in zip(gaps, batches, strict=True)) / len(batch),
        }
        groups, odds = self.criterion.attributes[batch.group], self.criterion.layer.constraint == "equalized_odds"
        if self.task.classes:
            figures["decision_gap"] = decision_gap(outputs, groups, batch.target, odds)
        if self.mode == "none" or (self.fitted and not batch.index.equal(self.fitted.rows)):
            values = self._values(parts[0], batch)
            figures |= values.mean_interval("pooled_gap")
            if self.task.classes:
                figures |= GroupValues.of_decisions(outputs, groups, batch, odds).rate_interval("decision_gap")
            if self.fitted:
                figures["expected_pooled_gap"] = self.fitted.expected_gap(values)
        return bound | figures

    def _values(self, scores: Tensor, batch: Batch) -> GroupValues:
        kind, groups = self.criterion.layer.constraint, self.criterion.attributes[batch.group]
        values = scores - batch.target[:, None] if kind == "residual" else scores
        return GroupValues.of(values.detach(), groups, batch, kind == "equalized_odds", absolute=kind == "residual")

    def _serve(self, scores: Tensor, group: Tensor) -> Tensor:
        layer = self.criterion.layer
        serve = (
            layer if self.mode == "batch" else FairStream(layer.eps, self.mode, layer.bounds, self.step, self.hard_from)
        )
        fair = self.criterion.clip(scores).clone()
        with as_user_error():
            for rows in served_batches(group, self.size, self.stratify):
                fair[rows] = serve(scores[rows], self.criterion.attributes[group[rows]])
        return fair

    def _unfitted(self, group: Tensor) -> list[str]:
        known = torch.stack([torch.isin(labels, labels[group]) for labels in self.criterion.attributes.T]).all(0)
        return [name for name, fitted in zip(self.task.schema.groups, known, strict=True) if not fitted]


class ProjectedValidation(MeanLoss):
    """The plain loss, but on validation data that of the scores after each stratified batch is projected.

    Troxell et al. (2026) lower the rate, stop and choose the epoch by it, with the layer and with projection alone.

    Args:
        eps: The bound on parity.
        separate: Constrain each group column by itself.
        batch_size: The batches that are projected; by default, as in training.
    """

    def __init__(
        self, eps: NonNegativeFloat = 0.01, separate: bool = False, batch_size: PositiveInt | None = None
    ) -> None:
        super().__init__()
        self.eps, self.separate, self.batch_size = eps, separate, batch_size

    def setup(self, task: Task) -> None:
        self.criterion = Criterion(self, task, "parity", self.eps, None, self.separate)
        self.size = self.batch_size or task.batch_size

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        if self.training:
            return super().forward(outputs, batch)
        scores = outputs.extras.get(RAW, self.criterion.scores(outputs.logits)).clone()
        for rows in served_batches(batch.group.cpu(), self.size, stratify=True):
            scores[rows] = self.criterion.project(scores[rows], batch.group[rows])
        return super().forward(Outputs(self.criterion.logits(scores)), batch)


def served_batches(group: Tensor, size: int, stratify: bool) -> tuple[Tensor, ...]:
    """The positions in each batch of at most `size`. Every sample of known group is in one."""
    known = (group >= 0).nonzero()[:, 0]
    if not (stratify and len(known)):
        return known.split(size)
    count = math.ceil(len(known) / size)
    by_group = known[group[known].argsort(stable=True)]
    return tuple(by_group[first::count] for first in range(count))


def decision_gap(outputs: Outputs, groups: Tensor, target: Tensor, odds: bool) -> float:
    """The largest gap between two groups in the rate of any decision; with `odds`, among samples of one class."""
    decisions = functional.one_hot(outputs.prediction, outputs.logits.shape[1])
    return FairnessLayer("equalized_odds" if odds else "parity").gap(decisions, groups, target)
