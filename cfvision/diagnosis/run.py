"""Diagnose a finished run, or a model from outside."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.audit.display import warnings
from cfvision.audit.reading.columns import read_columns
from cfvision.audit.reading.predictions import Predictions
from cfvision.config.presets import Settings
from cfvision.config.settings import build
from cfvision.data.dataset import DataSet
from cfvision.data.datasets.listed import ListedDataSet
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.reading.columns import codes_of
from cfvision.diagnosis.bound import bounds, conditions, count_answers
from cfvision.diagnosis.ranking import rank, read_labels, strata
from cfvision.errors import UserError, fold
from cfvision.training.evaluation.outside import Subject
from cfvision.training.evaluation.predictions import predictions_frame
from cfvision.training.folder import RunFolder, audit_frame
from cfvision.training.inputs import open_readers, pair_notes
from cfvision.training.method import require_shown_groups
from cfvision.training.stored_data import reload_data
from cfvision.training.trained import TrainedModel
from cfvision.utils.vocabulary import Vocabulary

FORMAT = 2
AUDITED = ("deo", "cd", "rfp", "pairs", "g_pairs", "near_constant", "empty_cells")


def diagnose(run: Path | str, pairs: Sequence[Path] = (), root: Path | None = None) -> dict[str, Any]:
    """Rank a run's attributes as suspects for G and, where there are G pairs, set its DEO beside the bounds.

    The ranking reads the validation split, and the rest the test split. The run's files stay as they are.

    Args:
        run: The run's folder.
        pairs: Pair folders. They replace the run's pairs of the same role.
        root: The data set's folder, if it has moved.

    Returns:
        A JSON-ready dictionary, as docs/reference/diagnose.md describes it.

    Examples:
        >>> from cfvision import train
        >>> run = train(data="portraits", epochs=1, out="runs/erm", **{"data.samples": 200})
        >>> diagnose("runs/erm")["g_pairs"]
        60
    """
    folder = RunFolder(Path(run)).require_finished()
    schema = folder.schema()
    if not schema.classes:
        raise UserError(f"A diagnosis explains DEO, which needs classes, and the target {schema.target} is a number.")
    trained = TrainedModel.load(run)
    manifest, notes = _manifest(folder, trained, pairs, root)
    if manifest.fingerprint["pairs"] == folder.record.fingerprint["pairs"]:
        frame = folder.read_predictions("test")
    else:
        test = manifest.take(manifest.rows("test"))
        if trained.needs_groups:
            require_shown_groups(test)
        batch, views = trained.evaluate(test, open_readers(test, trained.side), "test", test.twins)
        frame = predictions_frame(test, batch, views, trained.rules)
    return _diagnosis(manifest, trained.config.data, folder.read_predictions("val"), frame, notes)


def diagnose_model(model: Any, data: str | Path | Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    """The same for a model from outside. The arguments are those of `audit_model`."""
    subject = Subject.of(model, data, settings)
    if isinstance(subject.model, RunFolder):
        raise UserError(f"A run is diagnosed on its own data: cfvision diagnose {model}")
    manifest = subject.manifest
    validation = replace(subject.manifest, twins={}).take(manifest.rows("val"))
    if not len(validation):
        raise UserError(f"The ranking needs a validation split, and {manifest.name} lacks one.")
    test, about, notes = subject.predict(subject.split("test"))
    notes = [*notes, *manifest.notes, *pair_notes(manifest, subject.side)]
    return _diagnosis(manifest, subject.config.data, subject.predict(validation)[0], test, notes) | {"model": about}


def _diagnosis(
    manifest: Manifest, settings: Settings, validation: pd.DataFrame, test: pd.DataFrame, notes: list[str]
) -> dict[str, Any]:
    """The diagnosis, given the data's settings and the predictions for two of its splits."""
    schema, rows = manifest.schema, manifest.rows("val")
    audit = audit_frame(test, schema, notes)
    dataset = build(settings, DataSet, "data")
    attributes, skipped = strata(manifest, dataset.source if isinstance(dataset, ListedDataSet) else str)
    prediction = codes_of(validation["prediction"], Vocabulary(schema.classes))
    ranking = rank(manifest.take(rows), prediction, {name: codes[rows] for name, codes in attributes.items()})
    ranking["skipped"] |= skipped
    result: dict[str, Any] = {"format": FORMAT, "target": schema.target, "group": ",".join(schema.group_columns)}
    result |= {name: audit[name] for name in AUDITED} | ranking
    if schema.inputs and result["suspect"] not in (None, *(code["name"] for code in schema.inputs)):
        audit["notes"].append(f"{result['suspect']} is not among the model's inputs, so it acts only through others")
    bound = None
    if audit["g_pairs"]:
        data = Predictions.of(read_columns(test, {}), schema.groups, schema.classes, None, [])
        suspects = [entry["attribute"] for entry in result["attributes"] if entry["score"]["low"]]
        bound = _bound(manifest, data, suspects)
    return result | {"scored_rows": len(rows), "bound": bound, "notes": audit["notes"], "warnings": warnings(audit)}


def _manifest(
    folder: RunFolder, trained: TrainedModel, pairs: Sequence[Path], root: Path | None
) -> tuple[Manifest, list[str]]:
    """The run's data with its own pairs, as far as they are still there, and then those given."""
    config = trained.config
    manifest = reload_data(folder, config, root)
    gone = [path for path in config.pairs if not path.is_dir()]
    trained_on = attach_pairs(manifest, [path for path in config.pairs if path not in gone], config.screened)
    manifest = attach_pairs(trained_on, pairs)
    for role, twins in manifest.twins.items():
        if twins is not trained_on.twins.get(role) and not len(twins.find(manifest.rows("test"))[0]):
            raise UserError("--pairs holds no usable pair of the test split (after a review, only kept pairs count).")
    return manifest, [
        *manifest.notes,
        *pair_notes(manifest, config.image_size),
        *(f"the run's pairs in {path} are gone; --pairs can replace them" for path in gone),
    ]


def _bound(manifest: Manifest, data: Predictions, suspects: list[str]) -> dict[str, Any]:
    name, test = manifest.twins["g"].attribute, manifest.rows("test")
    column = next((column for column in manifest.attributes if name and fold(column) == fold(name)), None)
    binary, counts = None, None
    if column is not None:
        codes, labels = read_labels(manifest.attributes[column])
        binary = len(labels) == 2 if len(labels) > 1 else None
        if binary:
            counts = count_answers(data, codes[test])
    others = [suspect for suspect in suspects if suspect != column]
    origins = {str(role): twins.origin for role, twins in manifest.twins.items()}
    return {"attribute": name, **bounds(data, counts), "conditions": conditions(data, binary, others, origins)}
