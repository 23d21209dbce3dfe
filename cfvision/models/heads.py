"""Heads turn features into logits."""

from abc import ABC, abstractmethod

from pydantic import NonNegativeInt
from torch import Tensor, nn

from cfvision.config.settings import BelowOne
from cfvision.models.task import Outputs, Part, Task


class Head(Part, ABC):
    """Features to outputs. In evaluation mode a sample's outputs must not depend on its batch mates."""

    @abstractmethod
    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        """The outputs for (n, width) features. `target` is given in training only."""

    def twins(self, features: Tensor, group: Tensor, target: Tensor | None, beside: Outputs) -> Outputs:
        """The outputs for a training batch's twins, given those for its samples."""
        return self(features, group, target)


class Linear(Head):
    """A linear layer, optionally after one hidden layer.

    Args:
        hidden: The ReLU units before it; 0 for none.
        dropout: The dropout before it.
    """

    def __init__(self, hidden: NonNegativeInt = 0, dropout: BelowOne = 0.0) -> None:
        super().__init__()
        self.hidden, self.dropout = hidden, dropout

    def setup(self, task: Task) -> None:
        hidden = [nn.Linear(task.width, self.hidden), nn.ReLU()] if self.hidden else []
        last = nn.Linear(self.hidden or task.width, task.schema.outputs)
        self.layers = nn.Sequential(*hidden, nn.Dropout(self.dropout), last)
        self.target_scale = task.schema.target_scale

    def pass_through(self) -> None:
        """Take the features for the logits, behind a network that is a classifier already."""
        self.layers, self.target_scale = nn.Sequential(), []

    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        logits = self.layers(features)
        if self.target_scale:  # The weights stay near 1 whatever the target's unit, which the outputs keep.
            centre, spread = self.target_scale
            logits = centre + spread * logits
        return Outputs(logits)
