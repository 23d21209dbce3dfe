"""Batch normalisation folded into the convolution before it, for a network that only infers."""

from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cfvision.models.backbones import Backbone

TOLERANCE = 1e-4  # Of the largest output.


@torch.no_grad()
def folded(backbone: Backbone, sample: Tensor) -> Backbone:
    """A faster equal of a backbone in evaluation mode, or else the backbone itself.

    A layer that is declared right after another need not follow it, so the result must agree on the sample inputs.
    """
    if not _neighbours(backbone):
        return backbone
    copy = deepcopy(backbone)
    for parent, first, second in _neighbours(copy):
        setattr(parent, first, fuse_conv_bn_eval(getattr(parent, first), getattr(parent, second)))
        setattr(parent, second, nn.Identity())
    outputs = zip(backbone(sample), copy(sample), strict=True)
    return copy if all((old - new).abs().max() <= TOLERANCE * old.abs().max() for old, new in outputs) else backbone


def _neighbours(network: nn.Module) -> list[tuple[nn.Module, str, str]]:
    """Subclasses are left alone: timm's may standardise their weights, or hold an activation."""
    return [
        (parent, first, second)
        for parent in network.modules()
        for (first, convolution), (second, norm) in pairwise(parent.named_children())
        if (type(convolution), type(norm)) == (nn.Conv2d, nn.BatchNorm2d)
        and norm.track_running_stats
        and norm.num_features == convolution.out_channels
    ]
