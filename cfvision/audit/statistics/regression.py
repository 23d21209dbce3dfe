"""Error and fairness of numeric predictions, in the target's own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cfvision.audit.reading.columns import EDITS, PredictionTable
from cfvision.audit.reading.samples import Sampling
from cfvision.audit.statistics.gaps import largest_mean, mean_gap, over_groups
from cfvision.audit.statistics.intervals import metric

CONSTANT_SPREAD = 0.05  # Predictions are near-constant below this share of the targets' standard deviation.


@dataclass
class Measurements(Sampling):
    """Numeric targets and predictions. `changes` has each edit's absolute change, or NaN for a row without a pair."""

    target: np.ndarray
    prediction: np.ndarray
    changes: dict[str, np.ndarray]

    @classmethod
    def of(cls, samples: Sampling) -> "Measurements":
        """Read the samples' numbers."""
        table = samples.table
        target, prediction = table.numbers("target"), table.numbers("prediction")
        table.refuse(np.isnan(target), "target is empty", "Fill or remove such rows.")
        table.refuse(np.isnan(prediction), "prediction is empty", "Fill or remove such rows.")
        if "deferred" in table:
            samples.notes.append("deferred is not used: the audit of deferral needs classes.")
        changes = {edit: _changes(table, edit, prediction) for edit in EDITS}
        return cls(**vars(samples), target=target, prediction=prediction, changes=changes)


def error_metrics(data: Measurements, intervals: bool) -> dict[str, Any]:
    """Errors, and mean absolute changes under each edit."""
    design, residual = data.design, data.prediction - data.target
    paired = {edit: ~np.isnan(change) for edit, change in data.changes.items()}
    spread, true_spread = (design.average((x - design.average(x)) ** 2) for x in (data.prediction, data.target))
    return {
        "mse": design.mean_size(residual**2, intervals),
        "mae": design.mean_size(np.abs(residual), intervals),
        **{f"{edit}_change": design[at].mean_size(data.changes[edit][at], intervals) for edit, at in paired.items()},
        "near_constant": spread <= CONSTANT_SPREAD**2 * true_spread,
        "worse_than_chance": design.average(residual**2) > true_spread > 0,  # Worse than always giving the mean.
        "pairs": int(paired["cf"].sum()),
        **{f"{edit}_pairs": int(paired[edit].sum()) for edit in ("g", "noop", "unseen")},
    }


def group_metrics(data: Measurements, intervals: bool) -> dict[str, Any]:
    """Gaps between groups, and each group's means. A residual is prediction − target."""
    design, group, residual = data.design[data.known], data.group[data.known], data.prediction - data.target
    predictions, residuals = (design.group_means(values[data.known], group) for values in (data.prediction, residual))
    cells = [_cell(data, code, intervals) for code in range(len(data.groups))]
    return {
        "prediction_gap": over_groups(mean_gap, predictions, len(data.groups), intervals),
        "worst_group_residual": over_groups(largest_mean, residuals, len(data.groups), intervals),
        "cells": cells,
        "empty_cells": [{"group": cell["group"]} for cell in cells if not cell["n"]],
    }


def _changes(table: PredictionTable, edit: str, prediction: np.ndarray) -> np.ndarray:
    before = table.numbers(f"{edit}_reference")
    return np.asarray(np.abs(table.numbers(f"{edit}_prediction") - np.where(np.isnan(before), prediction, before)))


def _cell(data: Measurements, code: int, intervals: bool) -> dict[str, Any]:
    rows = np.flatnonzero(data.group == code)
    design, prediction = data.design[rows], data.prediction[rows]
    residual = prediction - data.target[rows]
    return {
        "group": data.groups[code],
        "n": len(rows),
        "mean_prediction": design.mean(prediction).figure(intervals) if len(rows) else metric(),
        "mean_residual": design.mean(residual).figure(intervals) if len(rows) else metric(),
        "mae": design.mean_size(np.abs(residual), intervals),
    }
