"""What a reader must know about the data behind a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cfvision.audit.flags import cell_warnings
from cfvision.audit.pair_quality import quality_notes
from cfvision.errors import some

Clauses = dict[str, list[str]]  # By data label.


def data_clauses(audits: Sequence[Mapping[str, Any]], runs: pd.DataFrame) -> list[str]:
    """Whether the data of these runs is drawn, injected or a subset, its small cells, and any mixed precisions."""
    clauses = list(dict.fromkeys(note.rstrip(".") for result in audits for note in result["notes"]))
    cells: dict[tuple[str, str], Mapping[str, Any]] = {}
    for cell in (cell for result in audits for cell in result["cells"]):  # Each seed may have its own split.
        key = cell["group"], cell.get("target", "")
        cells[key] = min(cells.get(key, cell), cell, key=lambda own: (own["n"], own.get("pairs", 0)))
    clauses += cell_warnings({"cells": list(cells.values())})
    if runs["mixed_precision"].any():
        methods = runs.groupby("training_precision")["method"].unique()
        clauses.append("trained " + " and ".join(f"in {kind} ({some(own)})" for kind, own in methods.items()))
    return clauses


def pair_clauses(audits: Sequence[Mapping[str, Any]]) -> list[str]:
    """How good the edits behind these runs' CD are."""
    return list(dict.fromkeys(note for result in audits for note in quality_notes(result)))


def sentences(about: Clauses) -> list[str]:
    """A sentence for each data label. What all have in common is said once."""
    if len(about) > 1:
        shared = [note for note in next(iter(about.values())) if all(note in own for own in about.values())]
        about = {"All data": shared} | {name: [n for n in own if n not in shared] for name, own in about.items()}
    return [f"{name}: {'; '.join(own)}." for name, own in about.items() if own]
