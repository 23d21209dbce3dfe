"""The losses that train a classifier and its gate together."""

from abc import ABC, abstractmethod

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cfvision.config.settings import Share
from cfvision.data.batches.batch import Batch
from cfvision.data.decisions import DECISION, HOW_TO_NAME, PROBABILITIES
from cfvision.errors import UserError
from cfvision.methods.deferral.heads import gate_of, within_budget
from cfvision.methods.losses import sample_losses
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task

SMALLEST_PROBABILITY = 0.01
DEFER_COST, REJECT_COST = 0.02, 0.6
PRICE_PER_LOGIT = 0.2


def decision_maker(batch: Batch) -> tuple[Tensor, Tensor]:
    """(n,) the decision-maker's probability of each true class, 1 where nobody decided; and where somebody did."""
    if PROBABILITIES not in batch.extras:
        raise UserError(f"This method learns from a decision-maker, and the data has none. {HOW_TO_NAME}")
    probability = batch.extras[PROBABILITIES].gather(1, batch.target[:, None])[:, 0]
    return probability.nan_to_num(1), probability.isfinite()


def decision_losses(probability: Tensor) -> Tensor:
    """The cross-entropy of such probabilities, capped so that one confident error does not outweigh the rest."""
    return -probability.clamp(min=SMALLEST_PROBABILITY).log()


def pick_cost(cost: float | None, budget: float | None, usual: float) -> float:
    """The cost that was given. Otherwise a budget takes the usual one's place."""
    if cost is not None:
        return cost
    return usual if budget is None else 0.0


class _GateLoss(Term, ABC):
    """A loss that stops the run if no training sample could teach the gate."""

    reads_groups = False
    taught: Tensor

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.register_buffer("taught", torch.tensor(False))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        if epoch:
            self._require_taught()

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        self._require_taught()
        return {}

    def _learn_from(self, known: Tensor) -> None:
        if self.training:
            self.taught |= known.any()

    def _require_taught(self) -> None:
        if not self.taught:
            raise UserError(
                "No training sample has a decision, so the gate cannot learn. Use --method defer-thresholds, which "
                "needs decisions on validation data only, or --method reject, which needs none."
            )


class _Mixture(_GateLoss):
    """mean[(1 − π) ℓ(y, p_M) + π (what passing on loses + γ) + λ logit(π)²].

    Under a budget, each batch's logits are lowered until they meet it, and γ rises in proportion. The logits thus
    settle where that price equals the gain from the last case deferred, as a Lagrange multiplier would.
    """

    usual_cost: float

    def __init__(
        self, cost: NonNegativeFloat | None = None, budget: Share | None = None, decay: NonNegativeFloat = 0.002
    ) -> None:
        super().__init__()
        self.cost, self.budget, self.decay = pick_cost(cost, budget, self.usual_cost), budget, decay

    @abstractmethod
    def passed_on(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """(n,) the loss of each sample if it is passed on, and where that is known."""

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        theirs, known = self.passed_on(batch)
        self._learn_from(known)
        gate, excess = within_budget(gate_of(outputs), self.budget)
        passing = gate.sigmoid() * known
        cost = self.cost + PRICE_PER_LOGIT * excess if self.training else self.cost
        loss = (1 - passing) * sample_losses(outputs.logits, batch.target) + passing * (theirs + cost)
        return (loss + self.decay * known * gate.square()).mean()


class DeferralLoss(_Mixture):
    """mean[(1 − π) ℓ(y, p_M) + π ℓ(y, p_D) + γπ], with ℓ the cross-entropy (Madras, Pitassi and Zemel, 2018).

    Beyond the paper: any number of classes and a budget; p_D counts as at least 0.01; a sample without a decision
    trains the classifier alone, with π = 0; and λ·logit(π)² is added. Without that, the gate saturates in the first
    steps and tends to defer all or nothing. It leaves the best π on the same side of ½.

    Paper: https://arxiv.org/abs/1711.06664

    Args:
        cost: γ, in nats. By default 0.02, or 0 under a budget.
        budget: The largest share to defer.
        decay: λ; 0 gives the paper's loss.
    """

    usual_cost = DEFER_COST

    def passed_on(self, batch: Batch) -> tuple[Tensor, Tensor]:
        probability, known = decision_maker(batch)
        return decision_losses(probability), known


class RejectionLoss(_Mixture):
    """mean[(1 − π) ℓ(y, p_M) + γπ]: rejection learning, which knows nothing of the decision-maker.

    It equals `DeferralLoss` for a decision-maker of constant loss ℓ₀ at the cost γ − ℓ₀ (Madras et al., 2018).

    Paper: https://arxiv.org/abs/1711.06664

    Args:
        cost: γ, the cross-entropy above which a case is passed on. By default 0.6, or 0 under a budget.
        budget: The largest share to pass on.
        decay: As for `DeferralLoss`.
    """

    usual_cost = REJECT_COST

    def passed_on(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(batch.target), torch.ones_like(batch.target, dtype=torch.bool)


class ConsistentLoss(_GateLoss):
    """−(α·1[m = y] + 1[m ≠ y]) log s_y − 1[m = y] log s_⊥: the L_CE^α of Mozannar and Sontag (2020).

    s is the softmax over the classes and ⊥, and m the decision-maker's hard decision. At α = 1 its minimiser defers
    exactly where P(m = y | x) exceeds the largest P(y | x). The formula is that of the authors' code
    (clinicalml/learn-to-defer), which uses base-2 logarithms.

    Beyond it: a cost adds −γ Σ_k log s_k over the classes, so that P(m = y | x) must be larger by γ, at the price of
    flatter scores; and for a sample without a decision the softmax leaves out ⊥.

    Paper: https://arxiv.org/abs/2006.01862

    Args:
        alpha: α, the classifier's weight where the decision-maker is right.
        cost: γ, in errors per deferral.
    """

    def __init__(self, alpha: NonNegativeFloat = 1.0, cost: NonNegativeFloat = 0.0) -> None:
        super().__init__()
        self.alpha, self.cost = alpha, cost

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        known = decision_maker(batch)[1]
        self._learn_from(known)
        right = batch.extras[DECISION] == batch.target
        passing = (gate_of(outputs) + outputs.logits.amax(dim=1)).where(known, torch.finfo(outputs.logits.dtype).min)
        logs = torch.column_stack([outputs.logits, passing]).log_softmax(dim=1)
        true_log = logs.gather(1, batch.target[:, None])[:, 0]
        rewards = torch.where(right, self.alpha * true_log + logs[:, -1], true_log) + self.cost * logs[:, :-1].sum(
            dim=1
        )
        return -rewards.mean()
