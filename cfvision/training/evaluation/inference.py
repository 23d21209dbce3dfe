"""Evaluation-mode outputs for many samples."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from operator import itemgetter
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cfvision.data.batches.augment import model_inputs
from cfvision.data.batches.batch import Batch, Readers, labels, share_of
from cfvision.data.batches.loaders import SplitBatches, ViewInputs, evaluation_batch_size, reading_threads
from cfvision.data.inputs.sources import Reader, Rows
from cfvision.data.manifest import Manifest, Role
from cfvision.models.classifier import Classifier
from cfvision.models.task import Outputs
from cfvision.training.step.distributed import ALONE, Processes
from cfvision.utils.hardware import full_float32, override, pinned, upload

Item = TypeVar("Item")
GROUP_ONLY: Literal["group_only"] = "group_only"


@contextmanager
def evaluating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode in full float32, without gradients, and with kernels that no timing has chosen."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        with (
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            full_float32(device),
            override(torch.backends.cudnn, "benchmark", False),
        ):
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def read_ahead(read: Callable[[int], Item], count: int, threads: int = 1) -> Iterator[Item]:
    """`read` of each number below `count`, in order. Meanwhile, each thread reads one of the next."""
    with ThreadPoolExecutor(threads) as pool:
        ahead = deque(pool.submit(read, number) for number in range(min(threads, count)))
        for number in range(threads, threads + count):
            item = ahead.popleft().result()
            if number < count:
                ahead.append(pool.submit(read, number))
            yield item


def input_batches(model: Classifier, read: Reader, rows: Rows, size: int = 0) -> Iterator[Tensor]:
    """The model's inputs for these rows, in order: as it is evaluated or, given a `size`, whole at that size."""
    device = model.device
    step = evaluation_batch_size(read, device)
    step = _enlarged_step(model, size, step) if size else step

    def read_batch(number: int) -> Tensor:
        return pinned(torch.from_numpy(read(rows[number * step :][:step])), device)

    for stored in read_ahead(read_batch, max(1, math.ceil(len(rows) / step)), reading_threads(read, device)):
        pixels = upload(stored, device)
        yield model_inputs(pixels, size) if size else model.evaluation_inputs(pixels)


def _enlarged_step(model: Classifier, side: int, step: int) -> int:
    """How many images suit a teacher that enlarges them, if `step` of its student's side suit the device."""
    enlarges = model.task.images and model.task.input_size > side
    return max(8, step * side**2 // model.task.input_size**2) if enlarges else step


def infer(
    model: Classifier, read: Reader, rows: Rows, group: Tensor, keep: Collection[str] = (), size: int = 0
) -> Outputs:
    """The outputs for these rows, on the CPU."""
    groups, parts, done = group.to(model.device), [], 0
    with evaluating(model, model.device):
        for inputs in input_batches(model, read, rows, size):
            parts.append(_held(model(inputs, groups[done : done + len(inputs)], keep)))
            done += len(inputs)
    return Outputs.cat(parts).map(Tensor.cpu)


def _held(outputs: Outputs) -> Outputs:
    """Logits stay on the device, so that the host need not wait for each batch. A split's features may not fit."""
    return outputs if outputs.features is None and outputs.feature_map is None else outputs.map(Tensor.cpu)


@dataclass
class View:
    """The outputs for one version of some of a split's samples: as they are, edited, or as a pair's factual side.

    Attributes:
        role: The twins' role; None for the samples themselves; `group_only` for them under their twins' groups.
        factual: Whether this is the factual side of those twins.
        at: The samples' positions within the split.
        group: The group that each input shows.
        outputs: The outputs.
    """

    role: Role | Literal["group_only"] | None
    factual: bool
    at: Rows
    group: Tensor
    outputs: Outputs

    def extras(self, batch: Batch) -> dict[str, Tensor]:
        """The extras of these samples, out of their whole split's."""
        return {name: values[self.at] for name, values in batch.extras.items()}


def predict_views(
    model: Classifier,
    batch: list[ViewInputs],
    keep: Collection[str],
    processes: Processes,
    student: Classifier | None = None,
) -> list[View]:
    """The outputs for an evaluation batch. With several devices, each computes a share and gets all.

    They may stay on the device until `join_views`. A teacher sees the inputs of its `student`.
    """
    views, device = [], model.device
    with evaluating(model, device):
        for view in batch:
            count = len(view.at)
            group = upload(view.group[share_of(count, processes.rank, processes.world_size)], device)
            inputs = (student or model).evaluation_inputs(upload(view.inputs, device))
            step = _enlarged_step(model, inputs.shape[-1], max(1, len(inputs)))
            outputs = Outputs.cat(
                [model(*part, keep) for part in zip(inputs.split(step), group.split(step), strict=True)]
            )
            outputs = _held(outputs.map(partial(processes.gather, count=count)))
            # The groups are copied, since a worker's tensor keeps a file open for as long as it lives.
            views.append(View(view.role, view.factual, view.at, view.group.to("cpu", copy=True), outputs))
    return views


def join_views(manifest: Manifest, split: str, pieces: list[View]) -> tuple[Batch, list[View]]:
    """The labels of as much of a split as was seen, and its views: first the samples themselves, then their twins."""
    views = []
    for role, factual in product([None, *manifest.twins, GROUP_ONLY], [False, True]):
        if parts := [piece for piece in pieces if (piece.role, piece.factual) == (role, factual)]:
            at, group = np.concatenate([piece.at for piece in parts]), torch.cat([piece.group for piece in parts])
            outputs = Outputs.cat([piece.outputs for piece in parts]).map(Tensor.cpu)
            views.append(replace(parts[0], at=at, group=group, outputs=outputs))
    return labels(manifest, manifest.rows(split)[views[0].at], pairs=any(view.role == "cf" for view in views)), views


def infer_split(
    model: Classifier,
    manifest: Manifest,
    readers: Readers,
    split: str,
    roles: Collection[str],
    keep: Collection[str] = (),
    processes: Processes = ALONE,
    group_only: bool = False,
    advance: Callable[[int], object] = int,
) -> tuple[Batch, list[View]]:
    """A split's labels, and its views with the twins of these roles.

    `group_only` adds the paired samples as they are, under their twins' groups. For a model that reads groups, it
    tells how much of CD needs no edit. `advance` hears of each batch's number of samples.
    """
    rows, device = manifest.rows(split), model.device
    batches = SplitBatches(manifest, readers, rows, roles, device, processes.rank, processes.world_size)

    def read_batch(number: int) -> list[ViewInputs]:
        return [pinned(view, device) for view in batches[number]]

    pieces = []
    for batch in read_ahead(read_batch, max(1, len(batches)), reading_threads(readers.inputs, device)):
        views = predict_views(model, batch, keep, processes)
        pieces += views
        advance(len(batch[0].at))
        for twins in (view for view in views if group_only and view.role == "cf" and not view.factual):
            samples, paired = views[0], torch.from_numpy(twins.at - views[0].at[0])
            if model.head.needs_groups:
                regrouped = replace(batch[0], group=samples.group.index_put((paired,), twins.group))
                (samples,) = predict_views(model, [regrouped], keep, processes)
            paired = upload(paired, samples.outputs.logits.device)
            pieces.append(View(GROUP_ONLY, False, twins.at, twins.group, samples.outputs.map(itemgetter(paired))))
    return join_views(manifest, split, pieces)


def with_twins(views: list[View], device: torch.device | str = "cpu") -> Outputs:
    """The samples' outputs, with those of their counterfactual twins as `cf`, as terms expect them."""
    outputs = views[0].outputs.map(lambda tensor: tensor.to(device))
    twins = (view.outputs for view in views if view.role == "cf" and not view.factual)
    outputs.cf = next(twins, outputs.map(lambda tensor: tensor[:0])).map(lambda tensor: tensor.to(device))
    return outputs
