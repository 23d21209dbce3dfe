"""The optimiser and its schedule."""

import math
from typing import Any

from torch import nn, optim
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from cfvision.training.config import OptimizerConfig

LONGEST_WARMUP = 1000  # Steps.


def build_optimizer(
    config: OptimizerConfig, weights: list[nn.Parameter], backbone: nn.Module, fused: bool
) -> optim.Optimizer:
    """An optimiser in which the backbone has a rate of its own. Lightning cannot clip for a fused one."""
    inside = set(backbone.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight not in inside], "lr": config.lr},
        {"params": [weight for weight in weights if weight in inside], "lr": config.lr * config.backbone_scale},
    ]
    if config.name == "sgd":
        return optim.SGD(groups, momentum=config.momentum, weight_decay=config.weight_decay)
    adam = optim.AdamW if config.name == "adamw" else optim.Adam
    return adam(groups, weight_decay=config.weight_decay, fused=fused)


def build_schedule(config: OptimizerConfig, optimizer: optim.Optimizer, steps: float) -> LRScheduler:
    """A schedule that moves with each step, except for the plateau's, which takes each epoch's validation loss."""
    if config.schedule == "plateau":
        return ReduceLROnPlateau(optimizer, factor=config.factor, patience=config.patience, min_lr=config.min_lr)
    rising = round(min(config.warmup * steps, LONGEST_WARMUP)) if config.warmup else 0

    def share(step: int) -> float:
        if step < rising:
            return (step + 1) / (rising + 1)
        done = min(1, (step - rising) / max(1, steps - rising))
        return (1 + math.cos(math.pi * done)) / 2 if config.schedule == "cosine" else 1.0

    return LambdaLR(optimizer, share)
