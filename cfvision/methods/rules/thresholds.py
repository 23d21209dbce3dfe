"""Per-group thresholds, which bound decisions and not mean scores."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cfvision.config.settings import OpenShare, Share
from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import of_group, to_fit_on, with_known_group
from cfvision.methods.parts import DECIDING, Rule, ViewLabels
from cfvision.methods.rules.correction import decision_gap
from cfvision.methods.rules.sampling import GroupValues
from cfvision.methods.rules.threshold_search import Curve, search
from cfvision.models.task import Outputs, Task
from cfvision.utils.terminal import log

WIDTHS = (0.0, *(2 ** (power / 8) for power in range(-8, 49)))  # In logits. Fixed, so that the bound can count them.
PERIOD = 1 / 32
SURE = 1e4  # The margin in a group that is accepted, or refused, whatever its scores.


class Thresholds(Rule):
    """Accept where the log-odds s exceed the group's threshold (after Hardt, Price and Srebro, 2016).

    The thresholds are the most accurate on validation data among those whose rates of acceptance differ by at most
    `eps` between groups: overall for `parity`, and within each class for `equalized_odds`. A bound on the groups holds
    for each of their columns too. A sample whose group is unknown is in no fit or gap, and has the threshold 0.

    Equalized odds may need a group to fall below its own ROC curve. Hardt et al. toss a coin for that. Here such a
    group is judged on s + w·saw(s), where saw runs from −½ to ½ every 1/32 logit. So a score always gets the same
    decision, and the bound holds for the decisions made, not only in expectation. Since this gives up the order of
    nearby scores, a group of n is dithered only to gain more than √n / 4 right decisions.

    For new data, the DKW inequality (Massart, 1990) puts the true rate of a cell of n samples within
    √(ln(2·cells·widths / (1 − confidence)) / 2n) of its validation rate, for all thresholds at once. `population_bound`
    is the largest gap that these intervals allow. It assumes independent samples from one population, and a model that
    was not fitted or selected on them.

    Paper: https://arxiv.org/abs/1610.02413

    Args:
        constraint: `parity` or `equalized_odds`.
        eps: The bound on validation data, as a fraction.
        confidence: The probability with which `population_bound` holds.
        dither: Allow w > 0 under equalized odds.
    """

    needs_groups = True
    thresholds: Tensor
    widths: Tensor
    population_bound: Tensor
    fitted: GroupValues | None = None

    def __init__(
        self,
        constraint: Literal["parity", "equalized_odds"] = "parity",
        eps: Share = 0.05,
        confidence: OpenShare = 0.95,
        dither: bool = True,
    ) -> None:
        super().__init__()
        self.odds, self.eps, self.confidence = constraint == "equalized_odds", eps, confidence
        self.choices = WIDTHS if dither and self.odds else WIDTHS[:1]

    def setup(self, task: Task) -> None:
        task.require_classes(self, binary=True)
        self.register_buffer("thresholds", torch.zeros(task.groups, dtype=torch.float64))
        self.register_buffer("widths", torch.zeros(task.groups, dtype=torch.float64))
        self.register_buffer("population_bound", torch.ones((), dtype=torch.float64))

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        outputs, batch = to_fit_on(self, outputs, batch)
        target, group = batch.target.numpy(), batch.group.numpy()
        strata = np.stack([target == 0, target == 1]) if self.odds else np.ones((1, len(target)), bool)
        scores = {width: _dithered(outputs, width).numpy() for width in self.choices}
        present = np.unique(group)
        curves = [
            [
                Curve.of(values[rows], target[rows], strata[:, rows], math.sqrt(rows.sum()) / 4 if width > 0 else 0.0)
                for width, values in scores.items()
            ]
            for rows in (group == number for number in present)
        ]
        for number, (choice, threshold) in zip(present, search(curves, self.eps), strict=True):
            self.widths[number], self.thresholds[number] = self.choices[choice], threshold
        accepted = self._margin(outputs, batch.group).numpy() > 0
        self.fitted = GroupValues.of_decisions(self(outputs, batch.group, {}), batch.group, batch, self.odds)
        sizes, hits = (
            np.stack([np.bincount(group[rows], minlength=len(self.widths)) for rows in masks])
            for masks in (strata, strata & accepted)
        )
        self.population_bound.fill_(self._population_bound(sizes, hits))
        if not sizes.all():
            log.warning(
                f"The validation split has {(sizes == 0).sum()} empty cells, which the thresholds cannot bound."
            )
        if accepted.all() or not accepted.any():
            log.warning(
                f"The best thresholds within {self.eps:g} give everyone one decision. The smallest validation cell has "
                f"{sizes[sizes > 0].min():,} samples: raise eps, or use fewer groups or more validation data."
            )

    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        margin = self._margin(outputs, group)
        logits = torch.stack([-margin, margin], dim=1).clamp(-SURE, SURE).float() / 2
        return replace(outputs, decision=(margin > 0).long(), extras=outputs.extras | {DECIDING: logits})

    def finish_columns(self, columns: pd.DataFrame, view: ViewLabels) -> pd.DataFrame:
        """Add `threshold`: the score that each sample had to exceed."""
        log_odds = torch.tensor(columns["score"].to_numpy()).logit(1e-15)
        margin = self._margin(Outputs(torch.stack([torch.zeros_like(log_odds), log_odds], dim=1)), view.group)
        return columns.assign(threshold=(log_odds - margin).sigmoid().numpy())

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        """The bounds on the decision gap, for validation data and for the population, and this split's gap.

        On new data the gap has an interval, beside the gap that sampling alone leads one to expect.
        """
        outputs, batch = with_known_group(outputs, batch)
        figures: dict[str, float | None] = {
            "val_decision_gap_bound": self.eps,
            "population_bound": self.population_bound.item(),
            "decision_gap": decision_gap(outputs, batch.group, batch.target, self.odds) if len(batch) else None,
        }
        if self.fitted and len(batch) and not batch.index.equal(self.fitted.rows):
            made = GroupValues.of_decisions(outputs, batch.group, batch, self.odds)
            figures |= made.rate_interval("decision_gap") | {"expected_decision_gap": self.fitted.expected_gap(made)}
        return figures

    def _margin(self, outputs: Outputs, group: Tensor) -> Tensor:
        """(n,) how far each sample is above its threshold."""
        return _dithered(outputs, of_group(self.widths, group, 0)) - of_group(self.thresholds, group, 0)

    def _population_bound(self, sizes: np.ndarray, hits: np.ndarray) -> float:
        """Both arguments have the shape (strata, groups). An empty cell could have any rate."""
        counts, chances = np.maximum(sizes, 1), 2 * sizes.size * len(self.choices) / (1 - self.confidence)
        radius = np.where(sizes, np.sqrt(math.log(chances) / (2 * counts)), 1)
        high, low = (hits / counts + radius).clip(0, 1), (hits / counts - radius).clip(0, 1)
        return float((high[:, :, None] - low[:, None, :]).max(initial=0, where=~np.eye(sizes.shape[1], dtype=bool)))


def _dithered(outputs: Outputs, width: float | Tensor) -> Tensor:
    log_odds = outputs.logits[:, 1].double() - outputs.logits[:, 0].double()
    return log_odds + width * ((log_odds / PERIOD) % 1 - 0.5)
