"""What a reader must know about the data and the choices behind a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cfvision.audit.flags import cell_warnings, quality_notes
from cfvision.audit.glossary import HIGHER_IS_BETTER, label
from cfvision.errors import some
from cfvision.experiments.spec import Selection, TableSpec, row_selection

Clauses = dict[str, list[str]]  # By data label.


def data_clauses(audits: Sequence[Mapping[str, Any]], runs: pd.DataFrame) -> list[str]:
    """The runs' own notes, their small cells, and any mixed precisions. A note that some rows lack names its own."""
    having: dict[str, dict[str, None]] = {}
    for result, method in zip(audits, runs["method"], strict=True):
        for note in result["notes"]:
            having.setdefault(note.rstrip("."), {})[method] = None
    count = runs["method"].nunique()
    clauses = [note if len(methods) == count else f"{note} ({', '.join(methods)})" for note, methods in having.items()]
    cells: dict[tuple[str, str], Mapping[str, Any]] = {}
    for cell in (cell for result in audits for cell in result["cells"]):  # Each seed may have its own split.
        key = cell["group"], cell.get("target", "")
        cells[key] = min(cells.get(key, cell), cell, key=lambda cell: (cell["n"], cell.get("pairs", 0)))
    clauses += cell_warnings({"cells": list(cells.values())})
    if runs["mixed_precision"].any():
        methods = runs.groupby("training_precision")["method"].unique()
        clauses.append("trained " + " and ".join(f"in {kind} ({some(names)})" for kind, names in methods.items()))
    return clauses


def pair_clauses(audits: Sequence[Mapping[str, Any]]) -> list[str]:
    """How good the edits behind these runs' CD are."""
    return list(dict.fromkeys(note for result in audits for note in quality_notes(result)))


def placebo_clause(excess: pd.DataFrame) -> str:
    """Which of one data set's rows have a `cd_excess` whose interval's `low` end is above 0."""
    names = excess["method"]
    if excess["backbone"].nunique() > 1:
        names = names + " on " + excess["backbone"]
    clear = excess["low"] > 0
    if not clear.any():
        outcome = "no method's CD clearly exceeds the placebo's rate"
    elif clear.all():
        outcome = "every method's CD clearly exceeds the placebo's rate"
    else:
        above, others = ", ".join(names[clear]), ", ".join(names[~clear])
        outcome = f"CD clearly exceeds the placebo's rate for {above}, and not for {others}"
    return f"by a paired 95% interval on the first seed, {outcome}"


def selection_notes(spec: TableSpec, cells: pd.DataFrame) -> list[str]:
    """How the grid points were chosen, if any row has a grid."""
    points = cells.groupby(["data", "method"], sort=False)["point"].nunique()
    rules: dict[str, list[tuple[str, str]]] = {}
    for data, method in points.index[points > 1]:
        rules.setdefault(_rule_text(row_selection(spec, data, method), spec.baseline), []).append((data, method))
    if not rules:
        return []
    how = f"of seed {spec.seeds[0]}"
    if len(spec.seeds) > 1:
        repeated = f"{how} alone, and then repeated on the other seeds"
        how = repeated if spec.search == "first_seed" else f"by their means over {len(spec.seeds)} seeds"
    texts = [text if len(rules) == 1 else f"{text} ({_rows_text(rows)})" for text, rows in rules.items()]
    return [f"Grid points were chosen on the validation split {how}: {'; '.join(texts)}."]


def _rule_text(rule: Selection, baseline: str) -> str:
    conditions = [f"{name} at most {bound:g}" for name, bound in rule.at_most.items()]
    if rule.accuracy:
        conditions.append(f"at least {100 * rule.accuracy:g}% of the {rule.floor.replace('_', ' ')} of {baseline}")
    best = f"the {'highest' if rule.metric.endswith(HIGHER_IS_BETTER) else 'lowest'} {in_sentence(label(rule.metric))}"
    return f"{best} with {' and '.join(conditions)}" if conditions else best


def _rows_text(rows: list[tuple[str, str]]) -> str:
    data, methods = (dict.fromkeys(labels) for labels in zip(*rows, strict=True))
    return f"{', '.join(methods)} on {some(data)}"


def in_sentence(text: str) -> str:
    """A name as it stands within a sentence. One such as CD keeps its capitals."""
    return text[0].lower() + text[1:] if text[1].islower() else text


def sentences(about: Clauses) -> list[str]:
    """A sentence for each data label. What all have in common is said once."""
    if len(about) > 1:
        shared = [note for note in next(iter(about.values())) if all(note in clauses for clauses in about.values())]
        about = {"All data": shared} | {
            name: [n for n in clauses if n not in shared] for name, clauses in about.items()
        }
    return [f"{name}: {'; '.join(clauses)}." for name, clauses in about.items() if clauses]
