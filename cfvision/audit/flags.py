"""What qualifies a row of figures. Every table and plot takes its flags, and the words for them, from here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cfvision.audit.glossary import cell_name, with_interval
from cfvision.errors import some

SMALL_CELL = 30
Figures = Mapping[Any, Any]
# The keys of a run's `data` that describe pairs, and what their edits are called.
KINDS = {"pairs": "the edits behind CD", "unseen_pairs": "the unseen editor's edits"}
MOST_CELLS = 8


@dataclass(frozen=True)
class Flag:
    """One qualification.

    Attributes:
        column: The column of a table of results that raises it, by being true or above 0.
        label: Its name.
        mark: What stands for the name where there is no room.
        meaning: What it means to a reader.
        ranked: Whether a row that has it may still be chosen, called best, or put on a Pareto front.
        of_data: Whether it is shown beside the name of the data, and not that of the method.
    """

    column: str
    label: str
    mark: str
    meaning: str
    ranked: bool = True
    of_data: bool = False


FLAGS = (
    Flag("unfinished", "provisional", "*", "runs are unfinished, so the figures and the grid point may change"),
    Flag("failed", "failed runs", "!", "runs ended in an error, which cfvision status shows"),
    Flag("near_constant", "near-constant", "†", "nearly all predictions are the same; not ranked", ranked=False),
    Flag("worse_than_chance", "worse than chance", "‡", "guessing does better; not ranked", ranked=False),
    Flag("model_near_constant", "near-constant model", "°", "without the decision-maker, it is near-constant"),
    Flag("unanswered", "missing decisions", "#", "the model's answer stands in for deferred cases without a decision"),
    Flag("unshifted", "nothing shifted", "=", "shift had too few validation samples or cost too much, and did nothing"),
    Flag("small_cells", "small cells", "§", "rates and gaps rest on few samples", of_data=True),
    Flag("unreviewed_edits", "unreviewed edits", "◊", "no review has confirmed that the pairs are valid", of_data=True),
    Flag("lost_edits", "lost edits", "∅", "CD covers only the samples whose edit was kept", of_data=True),
    Flag("mixed_precision", "mixed precisions", "¶", "floating-point precision differs between runs", of_data=True),
)
FLAG_COLUMNS = [flag.column for flag in FLAGS]
UNRANKED = [flag.column for flag in FLAGS if not flag.ranked]


def audit_flags(result: Figures) -> dict[str, bool]:
    """The flags that one audit raises, by column."""
    deferral, parts = result.get("deferral", {}), result.get("achieved", {}).get("test", {})
    shifts = [name.removesuffix("cells_left_out") for name in parts if name.endswith(".cells_left_out")]
    edits = result.get("pair_quality", {}).values()
    return {
        "unshifted": any(parts.get(f"{shift}weight") == 0 for shift in shifts),
        **{name: result[name] for name in UNRANKED},
        **{name: bool(deferral.get(name)) for name in ("model_near_constant", "unanswered")},
        "small_cells": bool(cell_warnings(result)),
        "unreviewed_edits": result.get("unreviewed_edits", False),
        "lost_edits": any(lost for pairs in edits for lost, _ in pairs["lost"].values()),
    }


def cell_warnings(result: Figures) -> list[str]:
    """A clause each on an audit's cells that are empty, that have few samples, and that have few pairs."""
    found, cells = [], result["cells"]
    if empty := [cell_name(cell) for cell in cells if not cell["n"]]:
        found.append(f"empty cells are left out of every gap: {some(empty, 3)}")
    large = [cell for cell in cells if cell["n"] >= SMALL_CELL]
    for among, count, what, effect in (
        (cells, "n", "samples", "inflates gaps"),
        (large, "pairs", "pairs", "blurs CD"),
        (large, "unseen_pairs", "pairs of the unseen editor", "blurs its CD"),
    ):
        if few := [cell for cell in among if 0 < cell.get(count, 0) < SMALL_CELL]:
            subject = f"{len(few):,} cells have" if len(few) > 1 else "1 cell has"
            least = min(few, key=lambda cell: cell[count])
            found.append(f"{subject} under {SMALL_CELL} {what}, which {effect}: {cell_name(least)} has {least[count]}")
    if few := [cell for cell in large if cell.get("effective_n", SMALL_CELL) < SMALL_CELL - 0.5]:
        subject = f"{len(few):,} cells are" if len(few) > 1 else "1 cell is"
        least = min(few, key=lambda cell: cell["effective_n"])
        found.append(
            f"{subject} worth under {SMALL_CELL} independent samples, which inflates gaps: "
            f"{cell_name(least)} is worth {least['effective_n']:.0f}"
        )
    return found


def flags_of(*rows: Figures) -> list[Flag]:
    """The flags of any of these rows, whose columns may hold booleans, their text from a CSV, counts or means."""
    return [flag for flag in FLAGS if any(_is_raised(row.get(flag.column, 0)) for row in rows)]


def method_flags(*rows: Figures) -> list[Flag]:
    """The flags that stand beside the method's name."""
    return [flag for flag in flags_of(*rows) if not flag.of_data]


def data_flags(*rows: Figures) -> list[Flag]:
    """The flags that stand beside the data's name."""
    return [flag for flag in flags_of(*rows) if flag.of_data]


def is_ranked(row: Figures) -> bool:
    """Whether a row may be called best, or put on a Pareto front."""
    return all(flag.ranked for flag in flags_of(row))


def with_marks(name: object, flags: Iterable[Flag]) -> str:
    """A name, with the marks of its flags."""
    return f"{name} {''.join(flag.mark for flag in flags)}".strip()


def flag_words(flags: Iterable[Flag]) -> str:
    """The names of these flags."""
    return ", ".join(flag.label for flag in flags)


def with_words(name: object, flags: Sequence[Flag]) -> str:
    """A name, with its flags in words."""
    return f"{name} ({flag_words(flags)})" if flags else str(name)


def marked(*rows: Figures) -> str:
    """The method of these rows, with its marks."""
    return with_marks(rows[0]["method"], method_flags(*rows))


def setting_name(row: Figures) -> str:
    """A row's data set and backbone."""
    return " · ".join(str(row[key]) for key in ("data", "backbone") if pd.notna(row[key]) and row[key] != "")


def setting_title(rows: Sequence[Figures]) -> str:
    """The data set and backbone of these rows, with their marks."""
    return with_marks(setting_name(rows[0]), data_flags(*rows))


def flag_notes(table: pd.DataFrame) -> list[str]:
    """For each flag in a table, a sentence that explains it and names the methods that have it."""
    rows = [(setting_name(row), str(row["method"]), flags_of(row)) for row in table.to_dict("records")]
    settings, notes = dict.fromkeys(setting for setting, _, _ in rows), []
    for flag in FLAGS:
        places: dict[str, list[str]] = {}
        for setting in settings:
            raised = {method: flag in flags for place, method, flags in rows if place == setting}
            if methods := [method for method in raised if raised[method]]:
                who = "every method" if len(methods) == len(raised) > 1 else ", ".join(methods)
                places.setdefault(who, []).append(setting)
        where = [
            who if len(named) == len(settings) else f"{who} on {', '.join(named)}" for who, named in places.items()
        ]
        if where:
            notes.append(f"{flag.mark} {flag.label.capitalize()} ({'; '.join(where)}): {flag.meaning}.")
    return notes


def _is_raised(value: object) -> bool:
    text = str(value).lower()
    return text == "true" or (text.replace(".", "", 1).isdecimal() and float(text) > 0)


def quality_notes(result: Mapping[str, Any]) -> list[str]:
    """Clauses on each editor's screening and lost edits."""
    notes = []
    for kind, pairs in result.get("pair_quality", {}).items():
        edits = f"{KINDS[kind]} ({pairs['editor']})" if pairs["editor"] else KINDS[kind]
        screening = pairs["screening"] or {}
        person = (screening.get("same_person") or {}).get("value") is not None
        if screening:
            shares = [f"{_share(screening['changed'])} changed the group"]
            shares += [f"{_share(screening['same_person'])} kept the person"] if person else []
            shares[-1] += f" and {_share(screening['target_kept'])} kept the target"
            notes.append(f"of {edits}, {', '.join(shares)}, all model-labelled")
        else:
            notes.append(f"{edits} were not screened")
        if kept := pairs.get("kept"):
            cells = sorted(kept, key=lambda cell: kept[cell][0] / kept[cell][1])
            which = "changed the group and kept the person" if person else "changed the group"
            notes.append(f"the screened CD is on the scored pairs that {which}: {_by_cell(kept, cells)}")
        if lost := {cell: counts for cell, counts in pairs["lost"].items() if counts[0]}:
            total, planned = map(sum, zip(*pairs["lost"].values(), strict=True))
            cells = sorted(lost, key=lambda cell: -lost[cell][0] / lost[cell][1])
            notes.append(f"{total:,} of {planned:,} of {KINDS[kind]} were lost: {_by_cell(lost, cells)}")
    return notes


def _by_cell(counts: Mapping[str, list[int]], cells: list[str]) -> str:
    return some((f"{counts[cell][0]:,} of {counts[cell][1]:,} ({cell})" for cell in cells), MOST_CELLS)


def _share(figure: Mapping[str, float | None] | None) -> str:
    return with_interval(figure) if figure and figure["value"] is not None else "an unknown share"
