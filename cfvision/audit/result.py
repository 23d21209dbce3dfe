"""The audit: predictions in, and out a JSON-ready dictionary, which also shows as tables in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cfvision.audit import display
from cfvision.audit.flags import KINDS
from cfvision.audit.glossary import METRICS, named
from cfvision.audit.reading.columns import PredictionSource, read_columns
from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.reading.samples import Sampling
from cfvision.audit.statistics import classification, deferral, regression, scores
from cfvision.audit.statistics.intervals import metric
from cfvision.audit.statistics.regression import Measurements
from cfvision.errors import choose
from cfvision.utils.vocabulary import MISSING, natural_order, split_names

FORMAT = 1
# Each maps (predictions, intervals) to some keys of the result.
SECTIONS = (
    classification.accuracy_metrics,
    classification.gap_metrics,
    scores.score_metrics,
    classification.flip_metrics,
    deferral.deferral_metrics,
    classification.cell_report,
    classification.worst_served,
)
REGRESSION_SECTIONS = (regression.error_metrics, regression.group_metrics)
# The keys that change with the grouping, and so are given for each attribute alone.
BY_GROUP = (
    *("groups", "unknown_groups", "balanced_accuracy", "worst_group_accuracy", "deo", "deo_mean", "dp"),
    *("disparate_impact", "separation", "sufficiency", "wasserstein", "score_gap", "cd_balanced", "cd_unseen_balanced"),
    *("deferral_gap", "model_deo", "decision_maker_deo", "prediction_gap", "worst_group_residual"),
    *("cells", "empty_cells", "by_group", "worst_served", "deo_cells"),
)


class AuditResult(dict[str, Any]):
    """What `audit` and `audit_model` return."""

    def to_frame(self, part: str = "metrics") -> pd.DataFrame:
        """A row for each metric, or for each entry of a list such as `by_group`, `cells` or a comparison's `changed`.

        Rates are fractions. Beside a figure in a list, such as `accuracy`, stand `accuracy_low` and `accuracy_high`.
        """
        lists = {key: entry for key, entry in self.items() if isinstance(entry, list)}
        tables = [key for key, rows in lists.items() if all(isinstance(row, dict) for row in rows)]
        if (part := choose(part, ["metrics", *tables], "part")) != "metrics":
            return pd.json_normalize(self[part], sep="_").rename(columns=lambda name: name.removesuffix("_value"))
        metrics = {name: self[name] for name in METRICS if name in self}
        return pd.DataFrame.from_dict(metrics, orient="index", dtype=float).rename_axis("metric")

    def _repr_html_(self) -> str:
        result = named(self)
        return display.as_html([*display.summary(result), display.group_table(result), display.remarks(result)])


class ComparisonResult(AuditResult):
    """What `compare` returns."""

    def _repr_html_(self) -> str:
        return display.as_html(display.comparison_blocks(self))


def audit(
    frame: PredictionSource = None,
    *,
    positive: object = None,
    score_of: object = None,
    regression: bool = False,
    groups: Iterable[object] | None = None,
    classes: Iterable[object] | None = None,
    missing: Iterable[object] | None = None,
    decimal: str | None = None,
    intervals: bool = True,
    notes: Iterable[str] = (),
    command_line: bool = False,
    attributes: Mapping[str, Sequence[str]] | None = None,
    **columns: Any,
) -> AuditResult:
    """Measure accuracy and fairness, with 95% intervals.

    Args:
        frame: A data frame with a row per sample, the path of a predictions file, or a run's folder. For a run,
            `split`, `root` and `pairs` are as on the command line, and `group`, `weight` and `identity` name columns of
            its data.
        positive: The positive class. It is not needed for 0 and 1, no and yes, or false and true.
        score_of: The class whose probability `score` is, if not the positive one, or `"predicted"` for a confidence.
        regression: Read targets and predictions as numbers instead of labels.
        groups: Every group, so that one without samples is still named.
        classes: Every class, likewise.
        missing: Labels that mean an unknown group. Words such as `NA` and `None` that it leaves out are groups.
        decimal: `"point"` or `"comma"`, for a file whose numbers do not show it.
        intervals: False skips the intervals and leaves `low` and `high` None.
        notes: Remarks to keep with the result.
        command_line: Name the command's options in messages, and not these keywords.
        attributes: If `groups` are combinations, each attribute's value in each of them.
        **columns: For each role, the name of one of the frame's columns, or an array of shape (n,), matched by
            position: `target`, `group`, `prediction`, and optionally `weight`, `identity`, `id`, `score`,
            `cf_prediction`, `g_prediction`, `noop_prediction`, `unseen_prediction`, `group_only_prediction`, each
            edit's reference, such as `cf_reference`, and `cf_group`; for a deferring system, `deferred`, `decision` and
            `model_prediction`, each also with an edit's prefix. `group` may be several names, or a data frame.

    Returns:
        Each metric as `{"value", "low", "high"}`, None where undefined, beside counts, cells and notes. The
        dictionary also has `to_frame()`, and shows as tables in a notebook.

    Raises:
        UserError: The columns are incomplete, ambiguous or past a limit.

    Examples:
        >>> result = audit(target=[1, 0, 1, 0], group=["a", "a", "b", "b"], prediction=[1, 0, 0, 0])
        >>> result["accuracy"]["value"], result["deo"]["value"]
        (0.75, 1.0)
    """
    options: dict[str, Any] = {"positive": positive, "score_of": score_of, "regression": regression or None}
    options |= {"groups": groups, "classes": classes, "missing": missing, "decimal": decimal}
    options |= {"attributes": attributes, "command_line": command_line, **columns}
    remarks = [notes] if isinstance(notes, str) else list(notes)
    if isinstance(frame, str | PathLike) and Path(frame).is_dir():
        from cfvision.training.evaluation.current import audit_run  # Runs rest on this package, so not at the top.

        result = audit_run(Path(frame), intervals, **options)
        return AuditResult(result, notes=remarks + result["notes"])
    return AuditResult(measure(encode(frame, notes=remarks, **options), intervals))


def audit_pairs(
    frame: pd.DataFrame, quality: Mapping[str, Any], intervals: bool = True, **keywords: Any
) -> AuditResult:
    """An audit with `pair_quality`, which every display then shows beside its CD, and with `cd_screened`.

    Args:
        frame: A predictions file as cfvision writes it.
        quality: What `data.pairs.quality.with_screening` gives, or nothing.
        intervals: As for `audit`.
        keywords: Its other keywords.
    """
    data = encode(frame, **keywords)
    result = AuditResult(measure(data, intervals), cd_screened=metric())
    described = {kind: dict(quality[kind]) for kind in KINDS if quality.get(kind)}
    verdicts = {kind: pairs.pop("verdicts", None) for kind, pairs in described.items()}.get("pairs")
    if verdicts is not None and isinstance(data, Predictions) and result["pairs"]:
        ids = data.table.frame["id"]
        verdicts = verdicts[verdicts["id"].isin(ids[data.paired["cf"]])]
        counts = verdicts.groupby("cell")["kept"].agg(["sum", "size"])
        described["pairs"]["kept"] = {cell: row.tolist() for cell, row in counts.iterrows()}
        kept = ids.isin(verdicts["id"][verdicts["kept"]]).to_numpy()
        if not data.undecided["cf"][kept].any():
            result["cd_screened"] = data.design.rate(data.flipped["cf"], intervals, kept)
    result["pair_quality"] = described
    result["unreviewed_edits"] = bool(quality.get("unreviewed"))
    return result


def encode(
    frame: PredictionSource = None,
    *,
    positive: object = None,
    score_of: object = None,
    regression: bool = False,
    groups: Iterable[object] | None = None,
    classes: Iterable[object] | None = None,
    missing: Iterable[object] | None = None,
    decimal: str | None = None,
    notes: Iterable[str] = (),
    command_line: bool = False,
    attributes: Mapping[str, Sequence[str]] | None = None,
    **columns: Any,
) -> Predictions | Measurements:
    """Read and check what `audit` is given."""
    table = read_columns(frame, columns, decimal, command_line)
    remarks = list(notes)
    nulls = None
    if missing is not None:
        nulls = split_names(str(missing)) if isinstance(missing, str | int) else list(map(str, missing))
    data: Predictions | Measurements
    if regression:
        data = Measurements.of(Sampling.read(table, groups, nulls, remarks))
    else:
        data = Predictions.of(table, groups, classes, positive, remarks, score_of, nulls)
    if attributes and groups is not None:
        for name, values in attributes.items():
            labels = sorted(set(values), key=natural_order)
            codes = np.array([*map(labels.index, values), MISSING])
            data.attributes[name] = labels, codes[data.group]
    return data


def measure(data: Predictions | Measurements, intervals: bool = True) -> dict[str, Any]:
    """The audit of encoded predictions."""
    result = {
        "format": FORMAT,
        "regression": isinstance(data, Measurements),
        "n": len(data.table),
        "people": data.design.people,
        "weight": data.table.weight,
        "target_column": data.table.target,
        "group_columns": list(data.table.groups),
        "group_values": data.group_values,
        "regrouped": data.table.regrouped,
        "unused_columns": data.table.unused,
        **_figures(data, intervals),
    }
    if data.attributes:
        result["by_attribute"] = [_attribute(data, name, intervals) for name in data.attributes]
    return result | {"notes": data.notes}


def _figures(data: Predictions | Measurements, intervals: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"groups": data.groups, "unknown_groups": int(np.count_nonzero(data.group == MISSING))}
    if isinstance(data, Measurements):
        parts = [section(data, intervals) for section in REGRESSION_SECTIONS]
    else:
        found |= {"classes": data.classes, "positive": None if data.positive is None else data.classes[data.positive]}
        parts = [section(data, intervals) for section in SECTIONS]
    return found | {key: entry for part in parts for key, entry in part.items()}


def _attribute(data: Predictions | Measurements, name: str, intervals: bool) -> dict[str, Any]:
    groups, group = data.attributes[name]
    alone = replace(data, groups=groups, group=group, notes=[])
    if isinstance(alone, Predictions):
        alone.cf_group = np.full(len(group), MISSING)
    return {"attribute": name} | {key: entry for key, entry in _figures(alone, intervals).items() if key in BY_GROUP}
