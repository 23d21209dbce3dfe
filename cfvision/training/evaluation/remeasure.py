"""Measure a finished run on new pairs, or on other data, without training."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cfvision.data.inputs.copies import require_held_out, sample_record
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.quality import pair_quality
from cfvision.errors import UserError, some
from cfvision.models.outside.classes import GroupInput, match_classes, require_target
from cfvision.models.outside.options import ModelOptions
from cfvision.training.folder import RunFolder, audit_frame
from cfvision.training.inputs import pair_notes
from cfvision.training.stored_data import learned_samples, reload_data
from cfvision.training.trained import TrainedModel
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import log

SCORE = re.compile(r"(?!.*(probability|deferral)_)(\w+_)?(score|threshold)")  # A sample's, or one of its twins'.


def audit_on_pairs(
    folder: RunFolder,
    pairs: Sequence[Path],
    root: Path | None,
    split: str = "test",
    required: bool = True,
    **keywords: Any,
) -> dict[str, Any]:
    """Audit a split with these pairs in place of the run's own. `predictions` names the file that this adds to it.

    If pairs are `required`, folders that hold none of this split are refused.
    """
    trained = TrainedModel.load(folder.path)
    plain = reload_data(folder, trained.config, root)
    paired = attach_pairs(plain, pairs)
    given = {role for role, twins in paired.twins.items() if twins is not plain.twins.get(role)}
    manifest = paired.take(plain.rows(split))
    if required and not any(len(manifest.twins[role].rows) for role in given):
        raise UserError(
            f"These folders hold no usable pair of the run's {split} split (after a review, only kept pairs count)."
        )
    frame = trained.measure(manifest, split)
    path = folder.path / "audits" / f"{split}-{manifest.fingerprint['pairs'][:12]}.csv"
    write_table(path, frame)
    log.info(f"The predictions on these pairs are in {path}.")
    notes = [*manifest.notes, *pair_notes(manifest, trained.config.image_size)]
    result = audit_frame(frame, manifest.schema, notes, pair_quality(manifest) if split == "test" else {}, **keywords)
    result["predictions"] = str(path)
    return result


def run_predictions(
    folder: RunFolder, manifest: Manifest, options: ModelOptions
) -> tuple[pd.DataFrame, str, list[str]]:
    """The predictions for a manifest of one split, how the classes were matched, and notes on the model."""
    name, trained = str(folder.path), TrainedModel.load(folder.path)
    ours, theirs = manifest.schema, trained.schema
    if stated := sorted(options.model_fields_set - {"classes"}):
        raise UserError(f"{name} is a run, which knows how it is fed. Leave out {some(stated)}.")
    if (ours.inputs, bool(ours.classes)) != (theirs.inputs, bool(theirs.classes)):
        raise UserError(f"{name} was trained on other inputs. Give the data settings of its config.yaml.")
    if options.classes is None:
        require_target(name, theirs.target, ours.target)
    split = manifest.frame["split"].iloc[0]
    require_held_out(name, learned_samples(folder, trained.config, manifest), sample_record(manifest), [split])
    recoded, text = manifest, "the target is a number"
    if ours.classes:
        classes = match_classes(theirs.classes, len(theirs.classes), ours.classes, options.classes)
        if sorted(classes.used) != list(range(len(ours.classes))) or len(theirs.classes) != len(ours.classes):
            raise UserError(f"{name} has the classes {some(theirs.classes)}. Each must be one class of the data.")
        recoded, text = _with_classes(manifest, classes.used), classes.text
    if trained.needs_groups:
        recoded = _with_groups(recoded, trained, name)
    frame = trained.measure(recoded, split)
    if recoded.schema.classes != ours.classes:  # A score is the probability of the data's second class.
        scores = [column for column in frame if SCORE.fullmatch(column)]
        frame[scores] = 1 - frame[scores]
    return frame, text, folder.record.outside_notes


def _with_classes(manifest: Manifest, outputs: list[int]) -> Manifest:
    """The manifest with its classes in the run's order, where `outputs` gives the run's number for each."""
    if outputs == sorted(outputs):
        return manifest
    if manifest.extras:
        raise UserError("The run and the data order their classes differently. Give --data.positive as the run did.")
    schema = replace(manifest.schema, classes=[manifest.schema.classes[code] for code in np.argsort(outputs)])
    frame = manifest.frame.assign(target=np.array(outputs)[manifest.frame["target"]])
    return replace(manifest, frame=frame, schema=schema)


def _with_groups(manifest: Manifest, trained: TrainedModel, name: str) -> Manifest:
    """The manifest with its groups under the run's numbers, and their own names."""
    ours, theirs = manifest.schema, trained.schema
    codes = GroupInput.of(theirs).codes(manifest, name)
    named = dict(zip(codes.tolist(), ours.group_values, strict=False))
    schema = replace(ours, group_values=[named.get(code, values) for code, values in enumerate(theirs.group_values)])
    twins = {role: replace(twins, group=codes[twins.group]) for role, twins in manifest.twins.items()}
    frame = manifest.frame.assign(group=codes[manifest.frame["group"]])
    return replace(manifest, frame=frame, schema=schema, twins=twins)
