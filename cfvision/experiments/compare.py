"""Compare two runs, predictions files or data frames."""

from os import PathLike
from pathlib import Path
from typing import Any

from cfvision.audit.display import NO_PAIRS, notes, warnings
from cfvision.audit.glossary import BESIDE_CD, named
from cfvision.audit.reading.columns import PredictionSource
from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.result import ComparisonResult, encode, measure
from cfvision.audit.statistics.comparison import compare_encoded
from cfvision.audit.statistics.regression import Measurements
from cfvision.audit.verdict import edit_sentences
from cfvision.errors import UserError
from cfvision.training.evaluation.current import FOR_RUNS, current_audit, open_run
from cfvision.training.folder import RunFolder

FORMAT = 1


def compare(
    first: PredictionSource,
    second: PredictionSource,
    *,
    split: str = "test",
    root: Path | str | None = None,
    **options: Any,
) -> ComparisonResult:
    """Measure how a second model differs from a first on the same samples, with paired 95% intervals.

    Args:
        first: A run's folder, a predictions file or a data frame.
        second: Another. Samples are matched by `id`, or by position if either has none.
        split: For a run, `test` or `val`.
        root: For a run, its data set's folder, if that has moved and a column of it is named.
        **options: Keywords of `audit`, for both. A run takes `group`, `weight` and `identity` from its data, and
            knows its other columns.

    Returns:
        For each metric, the second's less the first's as `value`, `low` and `high`, beside the `first` and `second`
        values; `changed`, a record for each sample that changed; and `notes`. The dictionary also has `to_frame()`,
        and shows as a table in a notebook.

    Raises:
        UserError: The samples, or their targets, groups, weights or people, differ.

    Examples:
        >>> import pandas as pd
        >>> old = pd.DataFrame({"target": [1, 0, 1, 0], "group": ["a", "a", "b", "b"], "prediction": [1, 0, 0, 0]})
        >>> new = old.assign(prediction=[1, 0, 1, 0])
        >>> compare(old, new)["accuracy"]["value"]
        0.25
    """
    options = {name: value for name, value in options.items() if value is not None}
    runs = [_run(side) for side in (first, second)]
    if split != "test" and not any(runs):
        raise UserError(f"Only a run folder has a {split} split, and neither is one.")
    for_runs = {name: value for name, value in options.items() if name in FOR_RUNS or all(runs)}
    ours, our_report = _side(first, runs[0], split, root, for_runs if runs[0] else options)
    theirs, their_report = _side(second, runs[1], split, root, for_runs if runs[1] else options)
    found = compare_encoded(ours, theirs)
    if found.pairs and not all(runs):
        found.notes.append("Predictions do not record their edits. CD compares the models only if both saw the same.")
    elif found.pairs and len({run.record.fingerprint["pairs"] for run in runs if run}) > 1:
        found.notes.append("The runs were given different pairs, so a difference in CD may come from the edits.")
    result = {
        "format": FORMAT,
        "first": our_report,
        "second": their_report,
        "n": len(ours.table),
        "people": found.design.people,
        "weight": ours.table.weight,
        "group_columns": list(ours.table.groups),
        "pairs": found.pairs,
        **found.differences,
        "changed_columns": list(found.changed),
        "changed": found.changed.astype(object).where(found.changed.notna(), None).to_dict("records"),
        "notes": found.notes,
    }
    return ComparisonResult(result)


def _run(source: PredictionSource) -> RunFolder | None:
    return open_run(Path(source)) if isinstance(source, str | PathLike) and Path(source).is_dir() else None


def _side(
    source: PredictionSource, run: RunFolder | None, split: str, root: Path | str | None, options: dict[str, Any]
) -> tuple[Predictions | Measurements, dict[str, Any]]:
    """One model's encoded predictions, and what qualifies its figures."""
    if run is None:
        data = encode(source, **options)
        result = measure(data)
    else:
        audited = current_audit(run, split, Path(root) if root else None, **options)
        data, result = audited.encoded(), audited.result
    return data, {
        "source": str(source) if isinstance(source, str | PathLike) else None,
        **{name: result[name] for name in BESIDE_CD if name in result},
        "edits": edit_sentences(result),
        "warnings": warnings(named(result)),
        "notes": [note for note in notes(result) if note != NO_PAIRS],
    }
