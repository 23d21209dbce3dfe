"""The audit: predictions in, a JSON-ready dictionary out."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import pandas as pd

from cfvision.audit import classification, counterfactual, deferral, scores
from cfvision.audit.columns import as_frame, near_misses
from cfvision.audit.predictions import Predictions
from cfvision.audit.regression import regression_metrics

FORMAT = 1
# Each maps (predictions, intervals) to some keys of the result. Further columns are in `Predictions.frame`.
SECTIONS = (
    classification.accuracy_metrics,
    classification.gap_metrics,
    scores.score_metrics,
    counterfactual.flip_metrics,
    deferral.deferral_metrics,
    classification.cell_report,
)


def audit(
    frame: pd.DataFrame | str | PathLike[str] | None = None,
    *,
    positive: object = None,
    regression: bool = False,
    groups: Iterable[object] | None = None,
    classes: Iterable[object] | None = None,
    intervals: bool = True,
    notes: Iterable[str] = (),
    **columns: Any,
) -> dict[str, Any]:
    """Measure accuracy and fairness, with 95% intervals.

    Args:
        frame: A data frame with a row per sample, or the path of a predictions file.
        positive: The class whose probability `score` is. Of two classes, by default the last in natural order.
        regression: Read targets and predictions as numbers instead of labels.
        groups: Every group, so that one without samples is still named.
        classes: Every class, likewise.
        intervals: False skips the intervals and leaves `low` and `high` None.
        notes: Remarks to keep with the result.
        **columns: Arrays of shape (n,), matched by position, in place of or beside the frame's columns: `target`,
            `group`, `prediction`, and optionally `id`, `score`, `cf_prediction`, `g_prediction`, `noop_prediction`,
            `unseen_prediction`, `group_only_prediction`, each edit's reference, such as `cf_reference`, and `cf_group`;
            for a deferring system, `deferred`, `decision` and `model_prediction`, each also with an edit's prefix.

    Returns:
        Each metric as `{"value", "low", "high"}`, None where undefined, beside counts, cells and notes.

    Raises:
        UserError: The columns are incomplete, ambiguous or past a limit.
    """
    table = as_frame(frame, columns)
    remarks = ([notes] if isinstance(notes, str) else list(notes)) + near_misses(table)
    result: dict[str, Any] = {"format": FORMAT, "regression": regression, "n": len(table)}
    if regression:
        if "deferred" in table:
            remarks.append("deferred is not used: the audit of deferral needs classes.")
        result |= regression_metrics(table, groups, intervals, remarks)
    else:
        data = Predictions.from_frame(table, groups, classes, positive, remarks)
        result |= {"groups": data.groups, "classes": data.classes}
        result["positive"] = None if data.positive is None else data.classes[data.positive]
        for section in SECTIONS:
            result |= section(data, intervals)
    return result | {"notes": remarks}
