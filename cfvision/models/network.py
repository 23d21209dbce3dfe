"""A user's own network as a backbone."""

import torch
from torch import Tensor, nn

from cfvision.errors import UserError
from cfvision.models.backbones import Backbone
from cfvision.models.task import Task


class Network(Backbone):
    """Holds an `nn.Module` that gives logits, features or a feature map. It trains in place, on images from 0 to 1."""

    takes_images = None
    memory_format = torch.preserve_format

    def holding(self, network: nn.Module) -> "Network":
        """Take the network. Layers that were singled out for evaluation mode, such as batch norms, stay in it."""
        self.network = network
        self.evaluating = [layer for layer in network.modules() if network.training and not layer.training]
        return self

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        for layer in self.evaluating:
            layer.training = False
        return self

    def setup(self, task: Task, fetch_weights: bool) -> None:
        if not hasattr(self, "network"):
            raise UserError("This model is built around a network of your own. Pass it again, as backbone=.")
        self.classes = task.classes

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(inputs.contiguous())
        outputs = getattr(outputs, "logits", outputs)  # As transformers' classifiers give them.
        if not isinstance(outputs, Tensor) or outputs.ndim not in (2, 4):
            raise UserError("Your network must give a tensor of (n, outputs) or (n, channels, height, width).")
        if outputs.shape[1:] == (1,) and self.classes:
            raise UserError("Your network gives one number for each sample. Give it an output for each class.")
        return (outputs, outputs[:, :, None, None]) if outputs.ndim == 2 else (outputs.mean(dim=(2, 3)), outputs)
