"""Differentiable statistics of each group, shared by constraints and penalties."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.losses import sample_losses
from cfvision.methods.parts import SAMPLING_WEIGHT
from cfvision.models.task import Outputs, Task

Name = Literal["loss", "accuracy", "parity", "opportunity", "odds"]
FOR_REGRESSION = ("loss", "parity")
TINY = 1e-30


def class_shares(outputs: Outputs, sharpness: float | None) -> Tensor:
    """(n, classes) softmax(sharpness × logits) or, without a sharpness, indicators of the decisions."""
    if sharpness is None:
        return functional.one_hot(outputs.prediction, outputs.logits.shape[1]).to(outputs.logits.dtype)
    return (sharpness * outputs.logits).softmax(dim=1)


def sampling_weights(batch: Batch) -> Tensor:
    """(n,) weights under which the batch stands for the split that it was drawn from."""
    if SAMPLING_WEIGHT in batch.extras:
        return batch.extras[SAMPLING_WEIGHT]
    return torch.ones(len(batch), device=batch.group.device)


@dataclass(frozen=True)
class Statistic:
    """Some means for each group, with p the class shares.

    | Name | Mean of | Over |
    |---|---|---|
    | `loss` | the cross-entropy or squared error; for decisions, the error rate | the group |
    | `accuracy` | p of the true class | the group |
    | `parity` | p of each class; for regression, the prediction | the group |
    | `opportunity` | p of the true class | each class of the group; of two classes, only the positive one |
    | `odds` | p of each class | each class of the group |

    Of two classes, `parity` and `odds` take the positive one's p alone, since the other's has the same gaps. Where no
    class is known to be positive, they take the second. Samples of unknown group are left out.
    """

    name: Name
    groups: int
    classes: int
    positive: int = 1

    @classmethod
    def of(cls, name: Name, task: Task, part: object) -> "Statistic":
        """The statistic for a task, which must have groups to compare."""
        if name not in FOR_REGRESSION:
            task.require_classes(part)
        if sum(any(row) for row in task.counts) < 2:
            raise UserError(f"{type(part).__name__} compares groups, and the training split has fewer than two.")
        positive = task.schema.positive_class
        return cls(name, task.groups, task.classes, 1 if positive is None else task.schema.classes.index(positive))

    @property
    def width(self) -> int:
        """The number of means for each group."""
        rates = self.classes if self.classes > 2 else 1
        return {"parity": rates, "opportunity": rates, "odds": rates * self.classes}.get(self.name, 1)

    def __call__(self, outputs: Outputs, batch: Batch, sharpness: float | None) -> tuple[Tensor, Tensor]:
        """The (groups, width) means, and the weight behind each. A mean with no weight is 0."""
        values, counted = self._each(outputs, batch.target, sharpness)
        members = values.new_zeros(self.groups, len(batch))
        weights = sampling_weights(batch) * (batch.group >= 0)
        members.scatter_(0, batch.group.clamp(min=0)[None], weights[None].to(values.dtype))
        if counted is None:
            totals = members.sum(dim=1, keepdim=True)
            return members / totals.clamp(min=TINY) @ values, totals.expand(-1, self.width)
        totals = members @ counted.to(values.dtype)
        return members @ (values * counted) / torch.where(totals > 0, totals, 1), totals

    def _each(self, outputs: Outputs, target: Tensor, sharpness: float | None) -> tuple[Tensor, Tensor | None]:
        """Each sample's (n, width) values and, unless all count, whether each does."""
        if self.name == "loss" and sharpness is not None:
            return sample_losses(outputs.logits, target)[:, None], None
        if not self.classes:
            return outputs.logits, None
        shares = class_shares(outputs, sharpness)
        if self.name in ("loss", "accuracy"):
            right = shares.gather(1, target[:, None])
            return right if self.name == "accuracy" else 1 - right, None
        rated = slice(self.positive, self.positive + 1) if self.classes == 2 else slice(None)
        rates, classes = shares[:, rated], functional.one_hot(target, self.classes)
        if self.name == "odds":
            return rates.repeat(1, self.classes), classes.repeat_interleave(rates.shape[1], dim=1)
        return rates, classes[:, rated] if self.name == "opportunity" else None
