"""Rules that mark the cases to pass on. Once fitted, they need no decision-maker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat
from scipy.special import bdtr
from torch import Tensor

from cfvision.config.settings import OpenShare, Share
from cfvision.data.batches.batch import Batch
from cfvision.data.decisions import DECISION, RELIABLE
from cfvision.errors import UserError
from cfvision.methods.cells import cell_members, of_group, to_fit_on
from cfvision.methods.deferral.heads import gate_of
from cfvision.methods.deferral.losses import DEFER_COST, decision_losses, decision_maker, pick_cost
from cfvision.methods.deferral.search import NEVER, ROUNDING, Cell, search
from cfvision.methods.losses import sample_losses
from cfvision.methods.parts import PROBABILITY, Rule, ViewLabels
from cfvision.models.task import Outputs, Task
from cfvision.utils.terminal import log


def allowance(count: int, budget: float | None, confidence: float) -> int:
    """How many of `count` validation samples may be deferred, for the rate on new ones to be within the budget.

    A threshold at the (k + 1)-th largest score lets more than the budget through with the probability
    P(Binomial(count, budget) ≤ k). If even k = 0 is too likely to, this is −1.
    """
    if budget is None or budget == 1:
        return count
    allowed = int((bdtr(np.arange(count), count, budget) <= 1 - confidence).sum()) - 1
    if allowed < 0 < budget:
        log.warning(f"{count:,} validation samples are too few to assure a budget of {budget:g}: nothing is deferred.")
    return allowed


class Deferring(Rule, ABC):
    """Adds the columns `deferral_score`, and `deferred` where that is above 0. The model's own prediction stays."""

    def __init__(self, budget: Share | None = None, confidence: OpenShare = 0.95) -> None:
        super().__init__()
        self.budget, self.confidence = budget, confidence

    @abstractmethod
    def score(self, outputs: Outputs, group: Tensor) -> Tensor:
        """(n,) how far each sample is past its threshold."""

    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        score = self.score(outputs, group)
        return replace(outputs, columns=outputs.columns | {"deferred": (score > 0).long(), "deferral_score": score})

    def finish_columns(self, columns: pd.DataFrame, view: ViewLabels) -> pd.DataFrame:
        """Make `prediction` the system's: the decision on a deferred sample that has one, and otherwise the model's."""
        unknown = torch.full((len(columns),), torch.nan)
        decided = view.extras.get(f"{view.edit}_{DECISION}" if view.edit else DECISION, unknown)
        if decided.ndim == 2:  # It depends on the group that a twin shows. The last column is for an unknown one.
            decided = decided[torch.arange(len(decided)), view.group]
        decision = np.array([*view.classes, ""], object)[decided.nan_to_num(-1).long().numpy()]
        answers = [name for name in columns if name in ("prediction", "score") or name.startswith(PROBABILITY)]
        columns = columns.rename(columns={name: f"model_{name}" for name in answers})
        answered = (columns["deferred"] == 1) & (decision != "")
        columns.insert(0, "prediction", np.where(answered, decision, columns["model_prediction"]))
        return columns.assign(decision=decision)

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        deferred = outputs.columns["deferred"].double()
        figures: dict[str, float | None] = {}
        if self.budget is not None:
            figures |= {"budget": self.budget, "rate": float(deferred.mean())}
        if RELIABLE in batch.extras:
            for name, value in ("reliable", 1), ("unreliable", 0):
                rows = deferred[batch.extras[RELIABLE] == value]
                figures[f"rate_{name}"] = float(rows.mean()) if len(rows) else None
        return figures


class OpenGate(Deferring):
    """Defers where π > ½. Under a budget, the threshold rises until validation data assures it.

    Args:
        budget: The largest share of cases to defer.
        confidence: The probability that the rate on new cases from the same population is within the budget.
    """

    threshold: Tensor

    def setup(self, task: Task) -> None:
        self.register_buffer("threshold", torch.zeros(()))

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        logits, allowed = gate_of(outputs), allowance(len(batch), self.budget, self.confidence)
        if allowed < 0:
            self.threshold.fill_(NEVER)
        elif allowed < len(batch):
            self.threshold.copy_((logits.sort(descending=True).values[allowed] + ROUNDING).clamp(min=0))

    def score(self, outputs: Outputs, group: Tensor) -> Tensor:
        return gate_of(outputs) - self.threshold


class DeferralThresholds(Deferring):
    """Defers where t₀ < p_M < t₁, with t₀ ≤ ½ ≤ t₁ for each group: the post-hoc rule of Madras et al. (2018).

    The thresholds minimise mean[(1 − s) ℓ(y, p_M) + s ℓ(y, p_D) + γs] + α·R over the validation samples that have
    a decision, where s is 0 or 1. The authors' code lacks this rule, so the objective is that of their gate, and the
    search is by coordinate descent. That needs no gradient, so R is taken on the system's hard answers, as in the
    audit. With more classes, each group has a threshold on the confidence in each class. A sample whose group is
    unknown is left out of the fit, and is never deferred.

    Paper: https://arxiv.org/abs/1711.06664

    Args:
        cost: γ, in nats. By default 0.02, or 0 under a budget.
        fairness: α.
        budget: The largest share of cases to defer.
        confidence: As for `OpenGate`, but approximate, since several thresholds are fitted.
    """

    needs_groups = True
    thresholds: Tensor

    def __init__(
        self,
        cost: NonNegativeFloat | None = None,
        fairness: NonNegativeFloat = 0.2,
        budget: Share | None = None,
        confidence: OpenShare = 0.95,
    ) -> None:
        super().__init__(budget, confidence)
        self.cost, self.fairness = pick_cost(cost, budget, DEFER_COST), fairness

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.register_buffer("thresholds", torch.zeros(task.groups, task.classes))

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        outputs, batch = to_fit_on(self, outputs, batch)
        theirs, known = decision_maker(batch)
        if not known.any():
            raise UserError(
                "The thresholds are fitted on validation data, and no validation sample has a decision and a group."
            )
        losses, margin = sample_losses(outputs.logits, batch.target), _margin(outputs)
        change = ((decision_losses(theirs) + self.cost - losses) * known / known.sum()).double()
        members = cell_members(batch, *self.thresholds.shape) * known[:, None, None]
        sizes = members.sum(dim=0)
        shares = (members / sizes.clamp(min=1)).sum(dim=1).double()
        ours = (outputs.prediction == batch.target)[:, None] * shares
        shift = (batch.extras[DECISION] == batch.target)[:, None] * shares - ours
        recalls = torch.zeros_like(sizes, dtype=ours.dtype).index_add(0, batch.group, ours)
        place = batch.group * self.thresholds.shape[1] + outputs.prediction
        cells = {}
        for code in place[known].unique().tolist():
            rows = place == code
            cells[code] = Cell.of(code // self.thresholds.shape[1], margin[rows], change[rows], shift[rows])
        allowed = allowance(len(batch), self.budget, self.confidence)
        cuts = search(list(cells.values()), recalls, sizes > 0, self.fairness, max(0, allowed))
        self.thresholds.fill_(-NEVER)
        for (code, cell), cut in zip(cells.items(), cuts, strict=True):
            self.thresholds.view(-1)[code] = cell.thresholds[cut]

    def score(self, outputs: Outputs, group: Tensor) -> Tensor:
        place = group * self.thresholds.shape[1] + outputs.prediction  # Below 0 for an unknown group.
        return of_group(self.thresholds.flatten(), place, -NEVER) - _margin(outputs)


def _margin(outputs: Outputs) -> Tensor:
    """(n,) the log-odds of each predicted class, which unlike its probability does not saturate."""
    chosen = outputs.prediction[:, None]
    return outputs.logits.gather(1, chosen)[:, 0] - outputs.logits.scatter(1, chosen, -torch.inf).logsumexp(dim=1)
