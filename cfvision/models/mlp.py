"""The backbone for tables."""

from itertools import pairwise
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from cfvision.config.settings import BelowOne
from cfvision.models.backbones import Backbone
from cfvision.models.task import Task

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


class MLP(Backbone):
    """Hidden layers over a table's encoded rows. No layer mixes samples, and the head is the output layer.

    Args:
        widths: The units of each hidden layer. With none, the model is linear.
        activation: What follows each layer.
        layer_norm: Normalise each layer before its activation.
        dropout: The dropout after each activation.
    """

    takes_images = False

    def __init__(
        self,
        widths: tuple[PositiveInt, ...] = (64, 32),
        activation: Literal["relu", "sigmoid", "tanh"] = "relu",
        layer_norm: bool = False,
        dropout: BelowOne = 0.0,
        frozen: bool = False,
    ) -> None:
        super().__init__(frozen)
        self.widths, self.activation, self.layer_norm, self.dropout = widths, activation, layer_norm, dropout

    def setup(self, task: Task, fetch_weights: bool) -> None:
        self.layers = nn.Sequential()
        for before, after in pairwise((task.input_size, *self.widths)):
            self.layers.append(nn.Linear(before, after))
            if self.layer_norm:
                self.layers.append(nn.LayerNorm(after))
            self.layers.append(ACTIVATIONS[self.activation]())
            if self.dropout:
                self.layers.append(nn.Dropout(self.dropout))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.layers(inputs)
        return features, features[:, :, None, None]
