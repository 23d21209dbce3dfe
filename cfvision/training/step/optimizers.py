"""The optimiser and its schedule."""

from typing import Any

from torch import nn, optim
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, LRScheduler, ReduceLROnPlateau

from cfvision.training.config import OptimizerConfig


def build_optimizer(config: OptimizerConfig, weights: list[nn.Parameter], backbone: nn.Module) -> optim.Optimizer:
    """An optimiser in which the backbone has a rate of its own."""
    inside = set(backbone.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight not in inside], "lr": config.lr},
        {"params": [weight for weight in weights if weight in inside], "lr": config.lr * config.backbone_scale},
    ]
    if config.name == "sgd":
        return optim.SGD(groups, momentum=config.momentum, weight_decay=config.weight_decay)
    adam = optim.AdamW if config.name == "adamw" else optim.Adam
    return adam(groups, weight_decay=config.weight_decay, fused=True)


def build_schedule(config: OptimizerConfig, optimizer: optim.Optimizer, steps: int) -> LRScheduler:
    """A schedule that moves with each step, except for the plateau's, which takes each epoch's validation loss."""
    if config.schedule == "plateau":
        return ReduceLROnPlateau(optimizer, factor=config.factor, patience=config.patience)
    if config.schedule == "cosine":
        return CosineAnnealingLR(optimizer, steps)
    return LambdaLR(optimizer, lambda _: 1.0)
