"""Backbones turn images in [0, 1], or a table's rows, into features. Each owns its normalisation."""

import hashlib
import math
import warnings
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from cfvision.config.settings import BelowOne
from cfvision.errors import UserError, choose, first_line
from cfvision.models.heads import Head
from cfvision.models.task import Task

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


class Backbone(nn.Module, ABC):
    """Inputs to features.

    Attributes:
        frozen: Nothing in it trains, batch statistics included. Without random crops, its features are then cached.
        takes_images: Whether it reads images or a table's rows; None if it may read either.
    """

    takes_images: bool | None = True
    memory_format = torch.channels_last

    def __init__(self, frozen: bool = False) -> None:
        super().__init__()
        self.frozen = frozen

    @abstractmethod
    def setup(self, task: Task, fetch_weights: bool) -> None:
        """Create the layers. Without `fetch_weights`, a checkpoint will fill them, so nothing is downloaded."""

    @abstractmethod
    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled features (n, width), and the map before pooling (n, channels, height, width)."""

    def start_head(self, head: Head) -> None:
        """Give a new head its first weights, if the backbone came with some."""

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(mode and not self.frozen)

    def digest(self) -> str:
        """A hash of the architecture and its weights."""
        content = hashlib.sha256(repr(self).encode())
        for tensor in self.state_dict().values():
            content.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return content.hexdigest()


class SmallCNN(Backbone):
    """Stages of 3 × 3 convolution, batch normalisation and ReLU, with 2 × 2 max pooling between them.

    Args:
        widths: The channels of each stage.
    """

    def __init__(self, widths: Widths = (16, 32, 64, 64), frozen: bool = False) -> None:
        super().__init__(frozen)
        self.widths = widths

    def setup(self, task: Task, fetch_weights: bool) -> None:
        layers: list[nn.Module] = []
        for before, after in pairwise((3, *self.widths)):
            # Pooling commutes with ReLU, which has a quarter of the work when it comes second.
            layers += [_convolution(before, after), nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]
        del layers[-2]
        self.layers = nn.Sequential(*layers)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        feature_map = self.layers(inputs)
        return feature_map.mean(dim=(2, 3)), feature_map


class CifarResNet(Backbone):
    """The CIFAR ResNet of He et al. (2016), with zero-padding shortcuts and no normalisation of the input.

    Args:
        blocks: The blocks in each of three stages. The depth is 6 × blocks + 2, so 9 gives ResNet-56.
    """

    def __init__(self, blocks: PositiveInt = 9, frozen: bool = False) -> None:
        super().__init__(frozen)
        self.blocks = blocks

    def setup(self, task: Task, fetch_weights: bool) -> None:
        widths = [16] + [width for width in (16, 32, 64) for _ in range(self.blocks)]
        stem = _convolution(3, 16), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
        self.layers = nn.Sequential(*stem, *(_Block(before, after) for before, after in pairwise(widths)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        feature_map = self.layers(inputs)
        return feature_map.mean(dim=(2, 3)), feature_map


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.padding = (after - before) // 2
        first = _convolution(before, after, stride=after // before), nn.BatchNorm2d(after), nn.ReLU(inplace=True)
        self.residual = nn.Sequential(*first, _convolution(after, after), nn.BatchNorm2d(after))

    def forward(self, inputs: Tensor) -> Tensor:
        shortcut = inputs
        if self.padding:
            shortcut = functional.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return torch.relu_(self.residual(inputs) + shortcut)


def _convolution(before: int, after: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, stride, padding=1, bias=False)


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


class Timm(Backbone):
    """A timm model without its classifier, normalised as its weights expect.

    Args:
        model: timm's name, best with its weight tag: `resnet18.a1_in1k`.
        pretrained: Start from the published weights.
        lora_rank: If above 0, freeze the weights and train LoRA adapters of this rank.
        lora_alpha: The adapters' scale, times the rank.
        lora_layers: The ends of the names of the layers to adapt.
        zero_init_last: An untrained ResNet starts with each block's last batch norm at 0, as in timm. torchvision's
            starts with it at 1.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        model: str,
        pretrained: bool = True,
        frozen: bool = False,
        lora_rank: NonNegativeInt = 0,
        lora_alpha: PositiveFloat = 16,
        lora_layers: tuple[str, ...] = ("mlp.fc1", "mlp.fc2"),
        zero_init_last: bool = True,
    ) -> None:
        super().__init__(frozen)
        self.model, self.pretrained = model, pretrained
        self.start: dict[str, Any] = {} if zero_init_last else {"zero_init_last": False}
        self.lora = {"r": lora_rank, "lora_alpha": lora_alpha, "target_modules": list(lora_layers)}

    def setup(self, task: Task, fetch_weights: bool) -> None:
        import timm

        architecture, dot, tag = self.model.partition(".")
        name = choose(architecture, timm.list_models(), "timm model") + dot + tag
        if tag:
            name = choose(name, timm.list_pretrained(f"{architecture}.*"), "timm weight tag")
        config = timm.get_pretrained_cfg(name)
        sized: dict[str, Any] = {"img_size": task.input_size} if config and config.fixed_input_size else {}
        fetch = self.pretrained and fetch_weights
        try:
            with warnings.catch_warnings():  # Resizing Swin's position tables warns of timm's own indexing.
                warnings.filterwarnings("ignore", module="timm.layers.interpolate")
                self.network: Any = timm.create_model(name, pretrained=fetch, num_classes=0, **sized, **self.start)
        except Exception as error:  # The hub client and each architecture raise errors of their own.
            hint = " Check the network, or pass --backbone.pretrained false." if fetch else ""
            raise UserError(f"Cannot build {name} at {task.input_size} px: {first_line(error)}.{hint}") from None
        statistics = timm.data.resolve_model_data_config(self.network)
        self.register_buffer("mean", torch.tensor(statistics["mean"]).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(statistics["std"]).view(1, 3, 1, 1))
        if self.lora["r"]:
            add_lora(self.network, self.lora, self.model)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return timm_features(self.network, (inputs - self.mean) / self.deviation)


def timm_features(network: Any, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The pooled features, and the map before pooling. ViT's tokens and Swin's NHWC are brought to NCHW."""
    unpooled = network.forward_features(inputs)
    pooled = network.forward_head(unpooled, pre_logits=True)
    if unpooled.ndim == 3:
        patches = unpooled[:, getattr(network, "num_prefix_tokens", 0) :].transpose(1, 2)
        side = math.isqrt(patches.shape[2])
        return pooled, patches.unflatten(2, (side, side)) if side**2 == patches.shape[2] else patches[..., None]
    return pooled, unpooled.permute(0, 3, 1, 2) if getattr(network, "output_fmt", "") == "NHWC" else unpooled


def add_lora(network: nn.Module, settings: dict[str, Any], name: str) -> None:
    """Freeze a network's weights, and give it adapters with the settings of a `LoraConfig`."""
    from peft import LoraConfig, inject_adapter_in_model

    try:
        inject_adapter_in_model(LoraConfig(**settings), network)
    except ValueError:
        raise UserError(f"{name} has no layers named as backbone.lora_layers says.") from None
