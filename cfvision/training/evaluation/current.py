"""A finished run's audit as it stands now. Every command that gives a run's CD takes it from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.audit import read_predictions
from cfvision.audit.page import FIGURES, PREDICTIONS, describe_data
from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.result import encode
from cfvision.audit.statistics.regression import Measurements
from cfvision.data.pairs.quality import stale_pairs
from cfvision.errors import UserError, choose
from cfvision.training.evaluation.regroup import FROM_DATA, run_keywords
from cfvision.training.folder import RunFolder, schema_keywords
from cfvision.utils.terminal import log

FOR_RUNS = (*FROM_DATA, "positive", "missing", "decimal", "command_line")


@dataclass(frozen=True)
class RunAudit:
    """One split of a run.

    Attributes:
        result: The audit, with `data`: what was measured, and the names of the groups.
        pairs: The folders on which the run was measured anew. With none, its saved predictions hold.
        keywords: Those of `audit`, with the values of any columns of the data that they name.
    """

    folder: RunFolder
    result: dict[str, Any]
    pairs: Sequence[Path]
    keywords: dict[str, Any]

    @property
    def predictions(self) -> pd.DataFrame:
        """The predictions behind the result."""
        if self.pairs:
            return read_predictions(self.result["predictions"])
        return self.folder.read_predictions(self.result["data"]["split"])

    def encoded(self) -> Predictions | Measurements:
        """The same, as the audit reads them."""
        return encode(self.predictions, **schema_keywords(self.folder.schema()) | self.keywords)


def current_audit(
    folder: RunFolder,
    split: str = "test",
    root: Path | None = None,
    pairs: Sequence[Path] = (),
    intervals: bool = True,
    **options: Any,
) -> RunAudit:
    """Audit the saved predictions, or measure the run again if its pairs have changed or others are given.

    Args:
        folder: A run.
        split: `test` or `val`.
        root: The data set's folder, if it has moved.
        pairs: Pair folders to use in place of the run's.
        intervals: False skips the intervals.
        **options: Keywords of `audit`. `group`, `weight` and `identity` name columns of the run's data.
    """
    if unused := [name for name in options if name not in FOR_RUNS]:
        name = f"--{unused[0].replace('_', '-')}" if options.get("command_line") else f"{unused[0]}="
        raise UserError(f"{name} is for a predictions file. A run knows its columns and classes.")
    trained_with = [Path(path) for path in folder.require_finished().settings()["pairs"]]
    stale = not pairs and stale_pairs(folder.record.data, folder.record.reviews, trained_with)
    if stale:
        log.info(f"The pairs of {folder.path} have changed since it finished, so it is measured on them again.")
        pairs = [path for path in trained_with if path.is_dir()]
    keywords = run_keywords(folder, split, root, options, saved=not pairs)
    if pairs:
        from cfvision.training.evaluation.remeasure import audit_on_pairs

        result = audit_on_pairs(folder, pairs, root, split, required=not stale, intervals=intervals, **keywords)
        gone = [f"the run's pairs in {path.name} are gone" for path in trained_with if stale and path not in pairs]
        result["notes"] = list(dict.fromkeys([*folder.corrections(), *folder.record.notes, *result["notes"], *gone]))
    else:
        result = folder.audit(split, intervals, **keywords)
    schema = folder.schema()
    columns, values = schema.group_columns, schema.group_values
    if result["regrouped"]:
        columns, values = result["group_columns"], result["group_values"]
    result |= describe_data(folder.settings()["data"]["name"], split, schema.target, columns, values)
    # What the run's parts reported is for its own groups, with no weights.
    result["achieved"] = {} if result["regrouped"] or result["weight"] else folder.achieved()
    return RunAudit(folder, result | {"unused_columns": []}, pairs, keywords)


def audit_run(
    path: Path,
    intervals: bool = True,
    split: str = "test",
    root: Path | str | None = None,
    pairs: Path | str | Sequence[Path | str] = (),
    **options: Any,
) -> dict[str, Any]:
    """What `audit` gives for a run's folder."""
    given = {name: value for name, value in options.items() if value is not None}
    folders = [Path(pairs)] if isinstance(pairs, str | Path) else [Path(folder) for folder in pairs]
    split = choose(split, ("test", "val"), "split")
    return current_audit(open_run(path), split, Path(root) if root else None, folders, intervals, **given).result


def open_run(path: Path) -> RunFolder:
    """A finished run. The folder of an audit looks much like one."""
    if (path / FIGURES).is_file() and not RunFolder(path).started:
        raise UserError(f"{path} holds an audit, and not a run. Use its predictions, {path / PREDICTIONS}.")
    return RunFolder(path).require_finished()
