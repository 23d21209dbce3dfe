"""The figures that validation and testing log."""

import pandas as pd
import torch

from cfvision.data.batch import Batch
from cfvision.data.manifest import Schema
from cfvision.training.evaluation.inference import View, evaluating, with_twins
from cfvision.training.folder import audit_frame
from cfvision.training.method import Method

LOGGED = ("accuracy", "balanced_accuracy", "worst_group_accuracy", "deo", "dp", "cd", "cd_balanced", "rfp", "mse")


def split_metrics(predictions: pd.DataFrame, schema: Schema) -> dict[str, float]:
    """The audit's main figures. An undefined one is left out."""
    audit = audit_frame(predictions, schema, [], intervals=False)
    return {name: audit[name]["value"] for name in LOGGED if name in audit and audit[name]["value"] is not None}


def validation_loss(method: Method, batch: Batch, views: list[View], device: torch.device) -> dict[str, float]:
    """The main loss on the whole split, and what the constraints report for it."""
    with evaluating(method.loss, device):
        loss = method.loss(views[0].outputs.map(lambda tensor: tensor.to(device)), batch.to(device))
    return {"loss": float(loss)} | method.achieved(with_twins(views), batch)
