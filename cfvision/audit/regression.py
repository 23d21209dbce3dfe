"""Error and fairness of numeric predictions, in the target's own units."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cfvision.audit.columns import EDITS, numbers, refuse
from cfvision.audit.gaps import largest_mean, mean_gap
from cfvision.audit.intervals import Metric, mean_margins, mean_size, metric, split_by
from cfvision.audit.labels import encode_groups

CONSTANT_SPREAD = 0.05  # Predictions are near-constant below this share of the targets' standard deviation.


def regression_metrics(
    frame: pd.DataFrame, declared: Iterable[object] | None, intervals: bool, notes: list[str]
) -> dict[str, Any]:
    """Errors, gaps between groups and mean absolute changes under each edit. A residual is prediction − target."""
    groups, group = encode_groups(frame, declared, notes)
    target, prediction = numbers(frame, "target"), numbers(frame, "prediction")
    refuse(frame, np.isnan(target), "target is empty", "Fill or remove such rows.")
    refuse(frame, np.isnan(prediction), "prediction is empty", "Fill or remove such rows.")
    residual = prediction - target
    changes = {edit: _changes(frame, edit, prediction) for edit in EDITS}
    cells = [
        _cell(name, prediction[group == code], residual[group == code], intervals)
        for code, name in enumerate(groups.names)
    ]
    return {
        "groups": groups.names,
        "mse": mean_size(residual**2, intervals),
        "mae": mean_size(np.abs(residual), intervals),
        "prediction_gap": mean_gap(split_by(prediction, group), intervals),
        "worst_group_residual": largest_mean(split_by(residual, group), intervals),
        **{f"{edit}_change": mean_size(change, intervals) for edit, change in changes.items()},
        "near_constant": bool(prediction.std() <= CONSTANT_SPREAD * target.std()),
        "worse_than_chance": bool((residual**2).mean() > target.var() > 0),  # Worse than always giving the mean.
        "pairs": len(changes["cf"]),
        "g_pairs": len(changes["g"]),
        "noop_pairs": len(changes["noop"]),
        "unseen_pairs": len(changes["unseen"]),
        "cells": cells,
        "empty_cells": [{"group": cell["group"]} for cell in cells if not cell["n"]],
    }


def _changes(frame: pd.DataFrame, edit: str, prediction: np.ndarray) -> np.ndarray:
    before = numbers(frame, f"{edit}_reference")
    change = np.abs(numbers(frame, f"{edit}_prediction") - np.where(np.isnan(before), prediction, before))
    return np.asarray(change[~np.isnan(change)])


def _cell(name: str, prediction: np.ndarray, residual: np.ndarray, intervals: bool) -> dict[str, Any]:
    return {
        "group": name,
        "n": len(prediction),
        "mean_prediction": _mean(prediction, intervals),
        "mean_residual": _mean(residual, intervals),
        "mae": mean_size(np.abs(residual), intervals),
    }


def _mean(values: np.ndarray, intervals: bool) -> Metric:
    if not values.size:
        return metric()
    below, above = mean_margins(values) if intervals else (np.inf, np.inf)
    return metric(values.mean(), values.mean() - below, values.mean() + above)
