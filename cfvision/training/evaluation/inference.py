"""Evaluation-mode outputs for many samples, and the predictions file made from them."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from cfvision.data.augment import model_inputs
from cfvision.data.batch import Batch, Readers, labels
from cfvision.data.manifest import Manifest, Role, Schema
from cfvision.data.sources import Reader, Rows
from cfvision.errors import UserError
from cfvision.models.classifier import Classifier
from cfvision.models.task import Outputs
from cfvision.training.handover import decisions, hand_over
from cfvision.training.step.distributed import gather, place, share_of

PIXELS_PER_BATCH = {"cpu": 2**17, "cuda": 2**23, "mps": 2**21}
TABLE_BATCH = 4096


@contextmanager
def evaluating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode in float32, without gradients."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def input_batches(model: Classifier, read: Reader, rows: Rows, size: int) -> Iterator[Tensor]:
    """The model's inputs for these rows, at `size` pixels, in order. The next batch is read meanwhile."""
    device = next(model.head.parameters()).device
    images = model.task.images and not model.embedded
    step = max(8, PIXELS_PER_BATCH[device.type] // size**2) if images else TABLE_BATCH
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(read, rows[:step])
        for start in range(step, max(1, len(rows)) + step, step):
            stored = ahead.result()
            if start < len(rows):
                ahead = pool.submit(read, rows[start : start + step])
            yield model_inputs(torch.from_numpy(stored).to(device), size)


def infer(
    model: Classifier, read: Reader, rows: Rows, group: Tensor, keep: Collection[str] = (), size: int = 0
) -> Outputs:
    """The outputs for these rows, on the CPU. With several devices, each computes a share and gets the whole."""
    device = next(model.head.parameters()).device
    mine = share_of(len(rows), *place())
    groups, parts, done = group[mine].to(device), [], 0
    with evaluating(model, device):
        for inputs in input_batches(model, read, rows[mine], size or model.task.input_size):
            parts.append(model(inputs, groups[done : done + len(inputs)], keep).map(Tensor.cpu))
            done += len(inputs)
    outputs = Outputs.cat(parts)
    return outputs if done == len(rows) else outputs.map(lambda part: gather(part.to(device), len(rows)).cpu())


@dataclass
class View:
    """The outputs for one version of some of a split's samples: as they are, edited, or as a pair's factual side.

    Attributes:
        role: The twins' role; None for the samples themselves.
        factual: Whether this is the factual side of those twins.
        at: The samples' positions within the split.
        group: The group that each input shows.
        outputs: The outputs.
    """

    role: Role | None
    factual: bool
    at: Rows
    group: Tensor
    outputs: Outputs

    def extras(self, batch: Batch) -> dict[str, Tensor]:
        """The extras of these samples, out of their whole split's."""
        return {name: values[self.at] for name, values in batch.extras.items()}


def infer_split(
    model: Classifier,
    manifest: Manifest,
    readers: Readers,
    split: str,
    roles: Collection[str],
    keep: Collection[str] = (),
) -> tuple[Batch, list[View]]:
    """A split's labels, and its views: first the samples themselves, then their twins of these roles."""
    rows = manifest.rows(split)
    batch = labels(manifest, rows, pairs="cf" in roles)
    views = [
        View(None, False, np.arange(len(rows)), batch.group, infer(model, readers.inputs, rows, batch.group, keep))
    ]
    for role, twins in manifest.twins.items():
        at, positions = twins.find(rows)
        if role not in roles or not len(at):
            continue
        shown = torch.from_numpy(twins.group[positions])
        views.append(View(role, False, at, shown, infer(model, readers.edited[role], positions, shown, keep)))
        if role in readers.factual:
            own = batch.group[at]
            views.append(View(role, True, at, own, infer(model, readers.factual[role], positions, own, keep)))
    return batch, views


def with_twins(views: list[View]) -> Outputs:
    """The samples' outputs, with those of their counterfactual twins as `cf`, as terms expect them."""
    outputs = views[0].outputs.map(lambda tensor: tensor)
    twins = (view.outputs for view in views if view.role == "cf" and not view.factual)
    outputs.cf = next(twins, outputs.map(lambda tensor: tensor[:0]))
    return outputs


def output_columns(outputs: Outputs, schema: Schema) -> pd.DataFrame:
    """`prediction`, the second class's probability as `score` if there are two, and the parts' own columns."""
    if not outputs.logits.isfinite().all():
        raise UserError(
            "The model's outputs are not finite, so it has no predictions. Train with a lower optimizer.lr."
        )
    columns = {"prediction": _names(outputs.prediction.numpy(), schema.classes)}
    if len(schema.classes) == 2:
        columns["score"] = outputs.logits.double().softmax(dim=1)[:, 1].numpy()
    return pd.DataFrame(columns | {name: values.numpy() for name, values in outputs.columns.items()})


def predictions_frame(manifest: Manifest, batch: Batch, views: list[View]) -> pd.DataFrame:
    """A row for each sample. A twin's columns start with its role, and are empty for a sample without one."""
    schema = manifest.schema
    samples = {
        "id": manifest.frame["id"].to_numpy()[batch.index.numpy()],
        "target": _names(manifest.frame["target"].to_numpy()[batch.index.numpy()], schema.classes),
        "group": _names(batch.group.numpy(), schema.groups),
    }
    tables = [pd.DataFrame(samples), _view_columns(views[0], batch, schema)]
    for view in views[1:]:
        columns = _view_columns(view, batch, schema).astype(object).set_axis(view.at)
        if view.factual:
            columns = columns.add_prefix("reference_").rename(columns={"reference_prediction": "reference"})
        elif view.role == "cf":
            columns["group"] = _names(view.group.numpy(), [*schema.groups, ""])
        tables.append(columns.add_prefix(f"{view.role}_"))
    return pd.concat(tables, axis=1).sort_index()


def _view_columns(view: View, batch: Batch, schema: Schema) -> pd.DataFrame:
    columns = output_columns(view.outputs, schema)
    if "deferred" not in columns:
        return columns
    role = None if view.factual else view.role
    return hand_over(columns, decisions(view.extras(batch), role, view.group), schema.classes)


def _names(codes: np.ndarray, names: list[str]) -> np.ndarray:
    return np.array(names, object)[codes] if names else codes
