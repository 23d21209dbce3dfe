"""The fairness layer as a head, and the bounded head of its penalty baselines."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from cfvision.config.settings import BelowOne
from cfvision.layer.inputs import OPEN
from cfvision.models.criterion import Bounds, Criterion, Kind
from cfvision.models.heads import Linear
from cfvision.models.task import Outputs, Task

RAW = "raw"
REMEMBERED_BATCHES = 20


class Projected(Linear):
    """Trains through u = argmin ‖u − z‖² subject to a constraint on the batch (Troxell, Roemer and Montúfar, 2026).

    The paper projects evaluation batches too, and trains small batches through its online rule. Here training always
    uses the exact projection. In evaluation, each group gets a running mean of its shifts in training, as batch
    normalisation does, so the validation loss suits early stopping and reads no batch mate or label. That alone
    guarantees nothing: the rule `Correction` follows, and finds the scores before any shift in `extras[RAW]`.

    It does not train under equalized odds. That projection shifts each sample by its own label, and a network learns
    to let it supply the answer. Maps that need no label are too noisy when they are fitted on one batch.

    A twin gets the batch's shift for the group that it shows, as it would from the finished model. A sample or twin
    of unknown group is left out of the projection, and gets no shift.

    Args:
        constraint: `parity` or `residual`. `Criterion` describes this and the next three.
        eps: The bound.
        bounds: A box for every score.
        separate: Constrain each group column by itself.
        hidden: The ReLU units before the last linear layer; 0 for none.
        dropout: The dropout before it.
    """

    needs_groups = True
    running: Tensor

    def __init__(
        self,
        constraint: Kind = "parity",
        eps: NonNegativeFloat = 0.01,
        bounds: Bounds = None,
        separate: bool = False,
        hidden: NonNegativeInt = 0,
        dropout: BelowOne = 0.0,
    ) -> None:
        super().__init__(hidden, dropout)
        self.settings = constraint, eps, bounds, separate
        if constraint == "equalized_odds":  # Finished runs of this kind still open.
            self.cannot_train = (
                "the fairness layer needs each sample's label to meet equalized_odds, and loses most of its accuracy "
                "without. To bound that gap, use --method thresholds --rules.thresholds.constraint equalized_odds. "
                "For mean scores, or more than two classes, use --method projection"
            )

    def setup(self, task: Task) -> None:
        super().setup(task)
        task.require_groups(self)
        self.criterion = Criterion(self, task, *self.settings)
        self.decay = 1 - max(1 / REMEMBERED_BATCHES, task.batch_size / task.samples)
        self.register_buffer("running", torch.zeros(2, task.groups, self.criterion.columns))

    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        raw = self.criterion.scores(super().forward(features, group).logits)
        if not self.training:
            return self._shifted(raw, group, self.running)
        fair = self.criterion.project(raw, group, target)
        self.running.mul_(self.decay).add_(self._tally(raw.detach(), fair.detach(), group))
        return self._outputs(raw, fair, group)

    def twins(self, features: Tensor, group: Tensor, target: Tensor | None, beside: Outputs) -> Outputs:
        tally = self._tally(beside.extras[RAW], beside.extras["fair"], beside.extras["group"])
        raw = self.criterion.scores(super().forward(features, group).logits)
        return self._shifted(raw, group, tally.where(tally[1] > 0, self.running.clone()))

    def _tally(self, raw: Tensor, fair: Tensor, group: Tensor) -> Tensor:
        """Each group's summed shifts, and their weights. A clipped score hides its shift, so it barely counts."""
        low, high = self.criterion.layer.bounds or OPEN
        weights = torch.where((fair > low) & (fair < high), 1.0, 1e-6) * (group[:, None] >= 0)
        tally = torch.stack([weights * (fair - raw), weights])
        return torch.zeros_like(self.running).index_add(1, group.clamp(min=0), tally)

    def _shifted(self, raw: Tensor, group: Tensor, tally: Tensor) -> Outputs:
        shifts = (tally[0] / tally[1].clamp(min=1e-30))[group.clamp(min=0)] * (group[:, None] >= 0)
        return self._outputs(raw, self.criterion.clip(raw + shifts), group)

    def _outputs(self, raw: Tensor, fair: Tensor, group: Tensor) -> Outputs:
        return Outputs(self.criterion.logits(fair), extras={RAW: raw, "fair": fair, "group": group})


class Squashed(Linear):
    """low + (high − low)·sigmoid(z): how the penalty baselines of Troxell et al. (2026) keep a regression in a box.

    It is a plain linear head for classes, and where a side of the box is open.

    Args:
        bounds: The box.
        hidden: The ReLU units before the last linear layer; 0 for none.
        dropout: The dropout before it.
    """

    def __init__(self, bounds: Bounds = None, hidden: NonNegativeInt = 0, dropout: BelowOne = 0.0) -> None:
        super().__init__(hidden, dropout)
        self.bounds = bounds

    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        low, high = self.bounds or (None, None)
        if low is None or high is None or self.layers[-1].out_features != 1:
            return super().forward(features, group)
        return Outputs(low + (high - low) * self.layers(features).sigmoid())
