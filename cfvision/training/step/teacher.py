"""The teacher's outputs for a batch."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cfvision.data.batches.augment import mirrored, model_inputs
from cfvision.data.batches.batch import Batch, BatchMaker
from cfvision.data.inputs.sources import Reader, Rows
from cfvision.models.backbones import Backbone
from cfvision.models.classifier import Classifier
from cfvision.models.task import Outputs
from cfvision.training.evaluation.inference import infer
from cfvision.training.step.distributed import ALONE, Processes

MAX_CACHED_BYTES = 2**31
TOLERANCE = 1e-4  # Of the largest output.


@dataclass
class _Shown:
    """Inputs that training shows: `read(positions)`, of these groups, for the samples or twins of the rows `owners`."""

    read: Reader
    positions: Rows
    group: Tensor
    twin: int
    owners: Rows


class Teacher:
    """A trained classifier in evaluation mode. It is no submodule, so it takes no gradient and enters no checkpoint.

    Without random crops an input has one look, or two with flips, and their outputs are computed once if they fit.
    """

    def __init__(self, model: Classifier, keep: Collection[str]) -> None:
        self.model, self.keep = model.eval().requires_grad_(False), keep
        self.model.cached_columns = slice(-model.task.width, None)
        self.cached: Outputs | None = None
        self.slots = torch.empty(0)

    def start(self, maker: BatchMaker, device: torch.device) -> None:
        """Move to the device, and fill the cache, unless the batches hold this model's features already."""
        self.cached = None
        if maker.readers.features:
            self.model.to(device)
            return
        model, size, views = self.model.cpu(), maker.image_size, _views(maker)
        first = views[0]
        if model.task.images:
            sample = model_inputs(torch.from_numpy(first.read(first.positions[:1])), model.task.input_size)
            model.backbone = folded(model.backbone, sample)
        one = infer(model.to(device), first.read, first.positions[:1], first.group[:1], self.keep, size)
        row_bytes = sum(tensor.nbytes for tensor in (one.logits, one.features, one.feature_map) if tensor is not None)
        looks = 2 if maker.augment.flip and model.task.images else 1
        count = looks * sum(len(view.owners) for view in views)
        if maker.augment.crop < 1 or maker.manifest.inputs.varies or row_bytes * count > MAX_CACHED_BYTES:
            return
        slots, parts, used = torch.zeros(looks, 2, len(maker.manifest), dtype=torch.int64), [], 0
        for view in views:
            for flip in range(looks):
                read = partial(mirrored, view.read) if flip else view.read
                parts.append(infer(model, read, view.positions, view.group, self.keep, size))
                slots[flip, view.twin, view.owners] = used + torch.arange(len(view.owners))
                used += len(view.owners)
        self.slots, self.cached = slots.to(device), Outputs.cat(parts).map(lambda tensor: tensor.to(device))

    @torch.no_grad()
    def __call__(self, batch: Batch, inputs: Tensor, processes: Processes = ALONE) -> Outputs:
        """The outputs for the batch's samples and then its twins, given this device's share of the student's inputs."""
        group = torch.cat([batch.group, batch.cf_group])
        if self.cached is not None:
            slots = torch.cat([self.slots[:, 0, batch.index], self.slots[:, 1, batch.index[batch.paired]]], dim=1)
            chosen = slots[0]
            if len(slots) > 1 and batch.crops is not None:
                chosen = torch.where(processes.gather(batch.crops[:, 2], len(group)).bool(), slots[1], chosen)
            return self.cached.map(lambda tensor: tensor[chosen])
        features, feature_map = self.model.forward_features(inputs, self.keep)
        feature_map = None if feature_map is None else processes.gather(feature_map, len(group))
        return self.model.forward_head(processes.gather(features, len(group)), feature_map, group)


def _views(maker: BatchMaker) -> list[_Shown]:
    """All that training batches can hold. A pair's factual image stands in for its sample, as it does there."""
    manifest, readers = maker.manifest, maker.readers
    rows, group = manifest.rows("train"), torch.tensor(manifest.frame["group"].to_numpy())
    views, alone = [], rows
    if maker.pairs:
        twins = manifest.twins["cf"]
        at, positions = twins.find(rows)
        views.append(_Shown(readers.edited["cf"], positions, torch.from_numpy(twins.group[positions]), 1, rows[at]))
        if "cf" in readers.factual:
            views.append(_Shown(readers.factual["cf"], positions, group[rows[at]], 0, rows[at]))
            alone = np.delete(rows, at)
    views.append(_Shown(readers.inputs, alone, group[alone], 0, alone))
    return [view for view in views if len(view.owners)]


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
