"""What qualifies a row of figures. Every table and plot takes its flags, and the words for them, from here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cfvision.audit.names import cell_name
from cfvision.audit.pair_quality import has_lost_edits
from cfvision.errors import some

SMALL_CELL = 30
Record = Mapping[Any, Any]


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
    Flag("near_constant", "near-constant", "†", "nearly all predictions are the same; not ranked", ranked=False),
    Flag("worse_than_chance", "worse than chance", "‡", "guessing does better; not ranked", ranked=False),
    Flag("model_near_constant", "near-constant model", "°", "without the decision-maker, it is near-constant"),
    Flag("unanswered", "missing decisions", "#", "the model's answer stands in for deferred cases without a decision"),
    Flag("small_cells", "small cells", "§", "rates and gaps rest on few samples", of_data=True),
    Flag("unreviewed_edits", "unreviewed edits", "◊", "no review has confirmed that the pairs are valid", of_data=True),
    Flag("lost_edits", "lost edits", "∅", "CD covers only the samples whose edit was kept", of_data=True),
    Flag("mixed_precision", "mixed precisions", "¶", "floating-point precision differs between runs", of_data=True),
)
FLAG_COLUMNS = [flag.column for flag in FLAGS]
UNRANKED = [flag.column for flag in FLAGS if not flag.ranked]


def audit_flags(result: Record) -> dict[str, bool]:
    """The flags that one audit raises, by column."""
    deferral = result.get("deferral", {})
    return {
        **{name: result[name] for name in UNRANKED},
        **{name: bool(deferral.get(name)) for name in ("model_near_constant", "unanswered")},
        "small_cells": bool(cell_warnings(result)),
        "unreviewed_edits": result.get("unreviewed_edits", False),
        "lost_edits": has_lost_edits(result),
    }


def cell_warnings(result: Record) -> list[str]:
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


def flags_of(*rows: Record) -> list[Flag]:
    """The flags of any of these rows, whose columns may hold booleans, their text from a CSV, counts or means."""
    return [flag for flag in FLAGS if any(_is_raised(row.get(flag.column, 0)) for row in rows)]


def method_flags(*rows: Record) -> list[Flag]:
    """The flags that stand beside the method's name."""
    return [flag for flag in flags_of(*rows) if not flag.of_data]


def data_flags(*rows: Record) -> list[Flag]:
    """The flags that stand beside the data's name."""
    return [flag for flag in flags_of(*rows) if flag.of_data]


def is_ranked(row: Record) -> bool:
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


def marked(*rows: Record) -> str:
    """The method of these rows, with its marks."""
    return with_marks(rows[0]["method"], method_flags(*rows))


def setting_name(row: Record) -> str:
    """A row's data set and backbone."""
    return " · ".join(str(row[key]) for key in ("data", "backbone") if pd.notna(row[key]) and row[key] != "")


def setting_title(rows: Sequence[Record]) -> str:
    """The data set and backbone of these rows, with their marks."""
    return with_marks(setting_name(rows[0]), data_flags(*rows))


def flag_notes(table: pd.DataFrame) -> list[str]:
    """For each flag in a table, a sentence that explains it and names the methods that have it."""
    rows = [(setting_name(row), str(row["method"]), flags_of(row)) for row in table.to_dict("records")]
    settings, notes = dict.fromkeys(setting for setting, _, _ in rows), []
    for flag in FLAGS:
        places: dict[str, list[str]] = {}
        for setting in settings:
            raised = {method: flag in flags for own, method, flags in rows if own == setting}
            if methods := [method for method in raised if raised[method]]:
                who = "every method" if len(methods) == len(raised) > 1 else ", ".join(methods)
                places.setdefault(who, []).append(setting)
        where = [who if len(own) == len(settings) else f"{who} on {', '.join(own)}" for who, own in places.items()]
        if where:
            notes.append(f"{flag.mark} {flag.label.capitalize()} ({'; '.join(where)}): {flag.meaning}.")
    return notes


def _is_raised(value: object) -> bool:
    text = str(value).lower()
    return text == "true" or (text.replace(".", "", 1).isdecimal() and float(text) > 0)
