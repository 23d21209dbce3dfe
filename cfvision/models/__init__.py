"""Backbones, heads, and the classifier that joins them.

Settings name the classes here by this package, wherever their files are.
"""

from cfvision.models.backbones import MLP, Backbone, CifarResNet, Network, SmallCNN, Timm
from cfvision.models.heads import Head, Linear
from cfvision.models.imported import Imported
from cfvision.models.layer_heads import Projected, Squashed

__all__ = [
    "MLP",
    "Backbone",
    "CifarResNet",
    "Head",
    "Imported",
    "Linear",
    "Network",
    "Projected",
    "SmallCNN",
    "Squashed",
    "Timm",
]
