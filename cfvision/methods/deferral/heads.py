"""Heads that may pass a case on."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from cfvision.config.settings import BelowOne
from cfvision.errors import UserError
from cfvision.models.heads import Linear
from cfvision.models.task import Outputs, Task

GATE = "gate"


def gate_of(outputs: Outputs) -> Tensor:
    """(n,) the gate's logits. Above 0, it would defer."""
    if GATE not in outputs.extras:
        raise UserError("This part needs a head with a gate, as in --method defer or --method reject.")
    return outputs.extras[GATE]


def within_budget(gate: Tensor, budget: float | None) -> tuple[Tensor, Tensor]:
    """A batch's logits, lowered until at most `budget` of them are above 0; and by how much, without a gradient."""
    excess = gate.new_zeros(()) if budget in (None, 1) else gate.detach().quantile(1 - (budget or 0)).clamp(min=0)
    return gate - excess, excess


class Gated(Linear):
    """A classifier p_M, and a gate π = σ(MLP(features, group, stopgrad(p_M))) (Madras, Pitassi and Zemel, 2018).

    Departures: the gate reads the backbone's features and not the input, and its units are ReLUs. The log-odds of the
    likeliest class are one more input, and are subtracted from its logit, so that it starts by keeping sure cases.

    Paper: https://arxiv.org/abs/1711.06664

    Args:
        hidden: The classifier's ReLU units; 0 for none.
        dropout: The dropout before its last layer.
        gate_hidden: The gate's ReLU units.
        group: Give the gate the group, which predictions then need. By default, for a table but not for images.
            It has an input for each group, and an unknown group sets none.
        shared: Let the gate's gradient reach the backbone. In the paper the two networks are separate.
    """

    def __init__(
        self,
        hidden: NonNegativeInt = 0,
        dropout: BelowOne = 0.0,
        gate_hidden: PositiveInt = 16,
        group: bool | None = None,
        shared: bool = False,
    ) -> None:
        super().__init__(hidden, dropout)
        self.gate_hidden, self.group, self.shared = gate_hidden, group, shared

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        super().setup(task)
        self.needs_groups, self.groups = not task.images if self.group is None else self.group, task.groups
        width = task.width + task.classes + 1 + (task.groups if self.needs_groups else 0)
        self.gate = nn.Sequential(nn.Linear(width, self.gate_hidden), nn.ReLU(), nn.Linear(self.gate_hidden, 1))

    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        logits = self.layers(features)
        belief = logits.detach().softmax(dim=1)
        sureness = belief.amax(dim=1, keepdim=True).logit(eps=1e-4)
        seen = [features if self.shared else features.detach(), belief, sureness]
        if self.needs_groups:
            seen.append((group[:, None] == torch.arange(self.groups, device=group.device)).to(features.dtype))
        return Outputs(logits, extras={GATE: self.gate(torch.cat(seen, dim=1))[:, 0] - sureness[:, 0]})


class ExtraClass(Linear):
    """One more output, g_⊥, which defers where it is the largest (Mozannar and Sontag, 2020).

    The gate's logit is g_⊥ − max_k g_k.

    Paper: https://arxiv.org/abs/2006.01862
    """

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        super().setup(task)
        self.layers[-1] = nn.Linear(self.hidden or task.width, task.classes + 1)

    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        scores = self.layers(features)
        return Outputs(scores[:, :-1], extras={GATE: scores[:, -1] - scores[:, :-1].amax(dim=1)})
