"""The predictions file, made from a split's outputs."""

from typing import cast

import numpy as np
import pandas as pd
from torch import nn

from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import CHANGE_GROUP, Manifest, Schema
from cfvision.errors import UserError
from cfvision.methods.parts import PROBABILITY, Rule, ViewLabels
from cfvision.models.task import Outputs
from cfvision.training.evaluation.inference import GROUP_ONLY, View

# The most classes for which a predictions file has a column each. A sample has up to nine other versions.
MOST_CLASSES, MOST_TWIN_CLASSES = 100, 10


def output_columns(outputs: Outputs, schema: Schema, most_classes: int | None = None) -> pd.DataFrame:
    """`prediction`, the probabilities, and the parts' own columns.

    Each class has its `probability_<class>`, and of two, the second's is also `score`. With more than `most_classes`,
    `probability` is that of the predicted class alone.
    """
    if not outputs.logits.isfinite().all():
        raise UserError(
            "The model's outputs are not finite, so it has no predictions. Train with a lower optimizer.lr."
        )
    columns = {"prediction": _names(outputs.prediction.numpy(), schema.classes)}
    probabilities = outputs.logits.double().softmax(dim=1).numpy()
    if len(schema.classes) == 2:
        columns["score"] = probabilities[:, 1]
    if most_classes is None or len(schema.classes) <= most_classes:
        columns |= {f"{PROBABILITY}_{name}": probabilities[:, code] for code, name in enumerate(schema.classes)}
    else:
        columns[PROBABILITY] = probabilities[np.arange(len(probabilities)), outputs.prediction.numpy()]
    return pd.DataFrame(columns | {name: values.numpy() for name, values in outputs.columns.items()})


def predictions_frame(
    manifest: Manifest, batch: Batch, views: list[View], rules: nn.ModuleDict | None = None
) -> pd.DataFrame:
    """A row for each sample. A twin's columns start with its role, and are empty for a sample without one."""
    schema = manifest.schema
    samples = {
        "id": manifest.frame["id"].to_numpy()[batch.index.numpy()],
        "target": _names(manifest.frame["target"].to_numpy()[batch.index.numpy()], schema.classes),
        "group": _names(batch.group.numpy(), [*schema.groups, ""]),
    }
    if manifest.people is not None:
        samples["identity"] = manifest.people[batch.index.numpy()]

    def view_columns(view: View) -> pd.DataFrame:
        columns = output_columns(view.outputs, schema, MOST_TWIN_CLASSES if view.role else MOST_CLASSES)
        edit = None if view.factual or view.role == GROUP_ONLY else view.role
        known = ViewLabels(edit, view.group, view.extras(batch), schema.classes)
        for rule in (rules or {}).values():
            columns = cast(Rule, rule).finish_columns(columns, known)
        return columns

    tables = [pd.DataFrame(samples), view_columns(views[0])]
    for view in views[1:]:
        columns = view_columns(view).astype(object).set_axis(view.at)
        if view.factual:
            columns = columns.add_prefix("reference_").rename(columns={"reference_prediction": "reference"})
        elif view.role in CHANGE_GROUP:
            columns["group"] = _names(view.group.numpy(), [*schema.groups, ""])
        tables.append(columns.add_prefix(f"{view.role}_"))
    return pd.concat(tables, axis=1).sort_index()


def _names(codes: np.ndarray, names: list[str]) -> np.ndarray:
    return np.array(names, object)[codes] if names else codes
